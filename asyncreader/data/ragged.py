"""Nested sequences of varying length, held as one array and their lengths."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NoReturn, SupportsIndex, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

_LEAST_MASK_PIXELS = 1 << 14


class Rows(np.ndarray[Any, Any]):
    """One sample's array, whose length varies from sample to sample. It is batched as a Ragged."""

    __array_priority__ = 1.0  # So that np.concatenate and np.stack keep the class.

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(Rows)

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """Objects' masks are mostly zeros, so only the box around each is pickled."""
        array = np.asarray(self)
        if not _are_masks(array):
            return _as_rows, (array,)
        patches = []
        for plane in array:
            down = nonzero_stretch(plane.max(1))
            across = nonzero_stretch(plane[down].max(0, initial=0))
            patches.append((down, across, plane[down, across]))
        return _painted, (array.shape, array.dtype, patches)


def _are_masks(array: NDArray[Any]) -> bool:
    large = array.ndim == 3 and array.shape[1] * array.shape[2] >= _LEAST_MASK_PIXELS
    return large and array.dtype.kind in "bu"


def _as_rows(array: NDArray[Any]) -> Rows:
    return array.view(Rows)


def _painted(shape: tuple[int, ...], dtype: Any, patches: list[Any]) -> Rows:
    masks = np.zeros(shape, dtype)
    for plane, (down, across, patch) in zip(masks, patches, strict=True):
        plane[down, across] = patch
    return masks.view(Rows)


def nonzero_stretch(values: NDArray[Any]) -> slice:
    places = np.flatnonzero(values)
    return slice(int(places[0]), int(places[-1]) + 1) if len(places) else slice(0, 0)


class Ragged:
    """Sequences of varying length, nested to any depth.

    `values` holds the innermost rows, end to end. `lengths` has one array per level, outermost
    first: the first has an entry per sample, each adds up to the size of the next, and the last
    adds up to `len(values)`. `offsets` are their running sums, starting at 0.
    """

    __slots__ = ("lengths", "offsets", "values")

    def __init__(self, values: ArrayLike, lengths: Sequence[ArrayLike]) -> None:
        self.values: NDArray[Any] = np.asarray(values)
        self.lengths = tuple(_as_lengths(level) for level in lengths)
        if not self.lengths or self.values.ndim == 0:
            raise ValueError("a Ragged needs an array of rows and at least one list of lengths")
        self.offsets: tuple[NDArray[np.int64], ...] = tuple(
            np.concatenate(([0], level.cumsum()), dtype=np.int64) for level in self.lengths
        )
        for depth, below in enumerate([*self.lengths[1:], self.values]):
            if (total := self.offsets[depth][-1]) != len(below):
                name = "values" if below is self.values else f"lengths[{depth + 1}]"
                raise ValueError(
                    f"lengths[{depth}] adds up to {total}, but {name} has {len(below)} entries"
                )

    @property
    def level(self) -> int:
        """How many levels vary in length."""
        return len(self.lengths)

    def __len__(self) -> int:
        return len(self.lengths[0])

    @overload
    def __getitem__(self, index: int) -> Ragged | NDArray[Any]: ...
    @overload
    def __getitem__(self, index: slice) -> Ragged: ...
    def __getitem__(self, index: int | slice) -> Ragged | NDArray[Any]:
        """One sample, which has one level less, or a run of samples. `values` is not copied."""
        if isinstance(index, slice):
            start, stop, step = index.indices(len(self))
            if step != 1:
                raise ValueError(f"a Ragged is sliced in steps of 1, not {step}")
            return Ragged(*self._cut(start, max(start, stop)))
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"there is no sample {index} among {len(self)}")
        start = operator.index(index) % len(self)
        values, lengths = self._cut(start, start + 1)
        return Ragged(values, lengths[1:]) if self.level > 1 else values

    def _cut(self, start: int, stop: int) -> tuple[NDArray[Any], list[NDArray[np.int64]]]:
        kept = []
        for lengths, offsets in zip(self.lengths, self.offsets, strict=True):
            kept.append(lengths[start:stop])
            start, stop = offsets[start], offsets[stop]
        return self.values[start:stop], kept

    def __iter__(self) -> Iterator[Ragged | NDArray[Any]]:
        return (self[index] for index in range(len(self)))

    def tolist(self) -> list[Any]:
        """The samples as nested lists."""
        nested: list[Any] = self.values.tolist()
        for offsets in reversed(self.offsets):
            nested = [nested[start:stop] for start, stop in pairwise(offsets.tolist())]
        return nested

    def padded(
        self, *, fill: Any = 0, to: int | Sequence[int | None] | None = None
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """A new array with an axis for each level, and a mask that is true where it holds a row.

        Each level is as wide as its longest sequence, unless `to` gives its width.
        """
        widths = self._widths(to)
        mask = np.ones(len(self), dtype=bool)
        for lengths, width in zip(self.lengths, widths, strict=True):
            spread = np.zeros(mask.shape, dtype=np.int64)
            spread[mask] = lengths
            mask = np.arange(width) < spread[..., None]
        # np.full would wrap a fill that the dtype cannot hold; np.array refuses it.
        refuse_overflow([fill], self.values.dtype)
        filler = np.array(fill, dtype=self.values.dtype)
        dense = np.full(mask.shape + self.values.shape[1:], filler, dtype=self.values.dtype)
        dense[mask] = self.values
        return dense, mask

    def _widths(self, to: int | Sequence[int | None] | None) -> list[int]:
        longest = [int(lengths.max(initial=0)) for lengths in self.lengths]
        if to is None:
            return longest
        wanted = list(to) if isinstance(to, Sequence) else [to]
        if len(wanted) != self.level:
            raise ValueError(f"to={to!r} needs one width for each of the {self.level} levels")
        widths = [n if width is None else width for n, width in zip(longest, wanted, strict=True)]
        for depth, width in enumerate(widths):
            if width < longest[depth]:
                raise ValueError(
                    f"cannot pad to {width}: lengths[{depth}] has a sequence of {longest[depth]}"
                )
        return widths

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        # Otherwise NumPy would succeed only on the batches whose lengths happen to be equal.
        raise TypeError("a Ragged is not one array: use its .values or .padded()")

    def __reduce__(self) -> tuple[Any, ...]:
        values = self.values.view(Rows) if _are_masks(self.values) else self.values
        return type(self), (values, self.lengths)

    def __repr__(self) -> str:
        rows = f"{self.values.dtype}{list(self.values.shape)}"
        return f"<Ragged of {len(self)}, level {self.level}: {rows}>"


def _as_lengths(level: ArrayLike) -> NDArray[np.int64]:
    lengths = np.asarray(level)
    if lengths.ndim != 1 or (
        lengths.size and (lengths.dtype.kind not in "iu" or lengths.min() < 0)
    ):
        raise ValueError(f"each level's lengths are a list of integers from 0 up, not {lengths!r}")
    return lengths.astype(np.int64, copy=False)


def refuse_overflow(values: Iterable[Any], dtype: np.dtype[Any]) -> None:
    """NumPy 2 refuses a Python integer that the dtype cannot hold, but NumPy 1 would wrap it."""
    if dtype.kind in "iu" and np.__version__.startswith("1."):
        limits = np.iinfo(dtype)
        for value in values:
            if isinstance(value, list | tuple):
                refuse_overflow(value, dtype)
            elif type(value) is int and not limits.min <= value <= limits.max:
                raise OverflowError(f"Python integer {value} out of bounds for {dtype}")
