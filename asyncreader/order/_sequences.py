"""Global sequences: the index at each position of an epoch, whatever the world and batch size."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..base.checks import whole
from ..base.errors import ConfigError
from ._hashing import permute, words
from ._orders import BuiltInOrder, Cursor, GlobalSequence
from ._step import Step


class Sequential(GlobalSequence):
    _name = "sequential"

    def _at(
        self, positions: NDArray[np.int64], size: int, epoch: int, seed: int
    ) -> NDArray[np.int64]:
        return positions


class Shuffled(GlobalSequence):
    _name = "shuffled"

    def _at(
        self, positions: NDArray[np.int64], size: int, epoch: int, seed: int
    ) -> NDArray[np.int64]:
        return permute(positions, size, "shuffle", seed, epoch)


class WeightedSampler(GlobalSequence):
    """Draws samples with replacement, each in proportion to its weight.

    An epoch has `num_samples` draws over all ranks: by default, as many as there are samples.
    Like the built-in order, it resumes on any world and batch size.
    """

    def __init__(self, weights: ArrayLike, *, num_samples: int | None = None) -> None:
        try:
            values = np.asarray(weights, "<f8")
        except (TypeError, ValueError) as error:
            raise ConfigError(f"weights must be numbers: {error}") from None
        if values.ndim != 1 or not np.isfinite(values.sum()) or (values < 0).any():
            raise ConfigError("weights must be one finite number, 0 or more, for each sample.")
        if not values.any():
            raise ConfigError("At least one of the weights must be above 0.")
        self._draws = len(values) if num_samples is None else whole("num_samples", num_samples, 1)
        self._cumulative = np.cumsum(values)
        checksum = hashlib.blake2b(values.tobytes(), digest_size=8).hexdigest()
        self._name = f"{self._draws} draws by weights {checksum}"

    @classmethod
    def balanced(cls, labels: ArrayLike, *, num_samples: int | None = None) -> WeightedSampler:
        """Every class is drawn equally often, however many samples it has."""
        _, classes, counts = np.unique(np.asarray(labels), return_inverse=True, return_counts=True)
        return cls(1.0 / counts[classes], num_samples=num_samples)

    def steps(
        self, size: int, epoch: int, seed: int, rank: int, world_size: int, *, batch_size: int = 1
    ) -> Iterator[Step]:
        order = BuiltInOrder(self, size, seed, rank, world_size, batch_size, drop_last=False)
        for block in order.blocks(epoch, Cursor()):
            yield from (Step(step.indices.tolist(), step.padding.tolist()) for step in block)

    def _length(self, size: int) -> int:
        if size != len(self._cumulative):
            raise ConfigError(
                f"The sampler has {len(self._cumulative)} weights, but the source has {size} "
                "samples."
            )
        return self._draws

    def _any(self, position: int, size: int, epoch: int, seed: int) -> int:
        return int(self._at(np.array([position]), size, epoch, seed)[0])

    def _at(
        self, positions: NDArray[np.int64], size: int, epoch: int, seed: int
    ) -> NDArray[np.int64]:
        fractions = (words(positions, "weighted", seed, epoch) >> np.uint64(12)) * 2.0**-52
        found = np.searchsorted(self._cumulative, fractions * self._cumulative[-1], side="right")
        return np.asarray(found, np.int64)
