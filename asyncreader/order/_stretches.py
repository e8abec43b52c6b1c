"""Epochs of a fixed number of samples, over a sequence that goes round without end."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..base.errors import ConfigError
from ._orders import GlobalSequence

ENDLESS = 1 << 52
"""A length that no run reaches, and that any JSON reader keeps."""


class Stretches(GlobalSequence):
    """Each epoch is the next `samples` of the rounds. An endless one begins at its own round."""

    def __init__(self, rounds: GlobalSequence, samples: int) -> None:
        self._rounds, self._samples = rounds, samples
        self._name = f"{rounds._name}, in epochs of {samples}"

    def _length(self, size: int) -> int:
        if not size:
            raise ConfigError("The source is empty, so it cannot fill epoch_steps.")
        self._rounds._length(size)
        return self._samples

    def _spares(self, size: int) -> int:
        return self._rounds._length(size)

    def _any(self, position: int, size: int, epoch: int, seed: int) -> int:
        return self._rounds._any(position, size, epoch, seed)

    def _at(
        self, positions: NDArray[np.int64], size: int, epoch: int, seed: int
    ) -> NDArray[np.int64]:
        length = self._rounds._length(size)
        first = epoch * (length if self._samples == ENDLESS else self._samples)
        numbers, places = np.divmod(positions + first, length)
        indices = np.empty(len(positions), np.int64)
        for number in np.unique(numbers).tolist():
            indices[numbers == number] = self._rounds._at(
                places[numbers == number], size, number, seed
            )
        return indices
