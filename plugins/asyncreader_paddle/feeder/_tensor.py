"""The tensor that stands in for Paddle's."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from asyncreader.feed import Ragged


class LoDTensor:
    """A host array and the lengths of its sequences. NumPy and DLPack both take it."""

    def __init__(self, data: NDArray[Any] | Ragged) -> None:
        self._array: NDArray[Any] = data.values if isinstance(data, Ragged) else data
        self._lengths = data.lengths if isinstance(data, Ragged) else ()
        self._offsets = data.offsets if isinstance(data, Ragged) else ()

    def recursive_sequence_lengths(self) -> list[list[int]]:
        """The sequences' lengths at each level, outermost first."""
        return [level.tolist() for level in self._lengths]

    def lod(self) -> list[list[int]]:
        """The running sums of the lengths, each starting at 0."""
        return [level.tolist() for level in self._offsets]

    def has_valid_recursive_sequence_lengths(self) -> bool:
        """Always true: lengths that disagree with the rows are refused when they are made."""
        return True

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is None:  # NumPy 1 does not take None.
            return np.asarray(self._array, dtype)
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<LoDTensor {self._array.dtype}{self.shape()}, lod {self.lod()}>"
