"""Many samples' fields, held by column, with large arrays named by their place in the arena."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..memory import Memory, aligned, nbytes_of

LARGE_BYTES = 1024  # Smaller arrays are cheaper to pickle than to find room for.

Numbers: TypeAlias = NDArray[np.int64]
Places: TypeAlias = slice | list[int]
Form: TypeAlias = tuple[tuple[int, ...], np.dtype[Any]]
Forms: TypeAlias = dict[str, Form]
"""The shape and dtype of each large field of a sample."""


class Stored(NamedTuple):
    """An array in the arena."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def view(self, memory: Memory) -> NDArray[Any]:
        return memory.array(self.offset, self.shape, self.dtype)

    def row(self, number: int) -> Stored:
        shape = self.shape[1:]
        return Stored(self.offset + number * nbytes_of(shape, self.dtype), shape, self.dtype)


Buffers: TypeAlias = dict[str, Stored]
"""An array for each large field, with a row for each sample, for workers to write into."""


@dataclass(slots=True)
class InBuffer:
    """A column whose values lie in these rows of one buffer."""

    buffer: Stored
    rows: list[int]


Column: TypeAlias = list[Any] | NDArray[Any] | InBuffer
"""Python's values in a list, NumPy's stacked if they are small and alike, or rows of a buffer."""

Columns: TypeAlias = dict[str, Column]


def select(column: Any, places: Places) -> Any:
    """Some rows of a column, or of each in a dict of them."""
    if type(column) is dict:
        return {name: select(each, places) for name, each in column.items()}
    if type(column) is InBuffer:
        return InBuffer(column.buffer, select(column.rows, places))
    if type(column) is list and type(places) is list:
        return [column[place] for place in places]
    return column[places]


def value_at(column: Column, place: int) -> Any:
    """A large array comes as its `Stored`."""
    return column.buffer.row(column.rows[place]) if isinstance(column, InBuffer) else column[place]


def join(columns: Sequence[Column]) -> Column:
    """One after another, in the most compact form that holds them all."""
    first: Any = columns[0]
    if len(columns) == 1:
        return columns[0]
    alike: Sequence[Any] = columns if all(type(c) is type(first) for c in columns) else ()
    if alike and type(first) is list:
        return [value for column in alike for value in column]
    if alike and type(first) is InBuffer and all(c.buffer == first.buffer for c in alike):
        return InBuffer(first.buffer, [row for column in alike for row in column.rows])
    if alike and type(first) is np.ndarray and len({(c.dtype, c.shape[1:]) for c in alike}) == 1:
        return np.concatenate(alike)
    return [value for column in columns for value in values_of(column)]


def values_of(column: Column) -> list[Any]:
    if isinstance(column, InBuffer):
        return [column.buffer.row(row) for row in column.rows]
    return list(column)


def views_of(column: Column, memory: Memory) -> list[Any]:
    """Its values, with a view in place of each address."""
    if isinstance(column, InBuffer):
        buffer = column.buffer.view(memory)
        return [buffer[row] for row in column.rows]
    return [value.view(memory) if type(value) is Stored else value for value in column]


def samples_in(columns: Columns, count: int, memory: Memory) -> list[dict[str, Any]]:
    """Each row as a dict that owns its arrays."""
    owned = [
        [value.copy() if type(value) is np.ndarray else value for value in views_of(column, memory)]
        if type(column) is not list or has_large(column)
        else column
        for column in columns.values()
    ]
    if len(owned) == 1:  # As for packed tokens, and several times as fast.
        [name] = columns
        return [{name: value} for value in owned[0]]
    rows = zip(*owned, strict=True) if owned else [()] * count
    return [dict(zip(columns, row, strict=True)) for row in rows]


def is_large(value: Any) -> bool:
    return type(value) is np.ndarray and value.nbytes >= LARGE_BYTES and not value.dtype.hasobject


def has_large(column: Column) -> bool:
    if not isinstance(column, list):
        return isinstance(column, InBuffer)
    kinds = set(map(type, column))
    return Stored in kinds or (np.ndarray in kinds and any(map(is_large, column)))


def bytes_of(forms: Forms) -> int:
    return sum(aligned(nbytes_of(*form)) for form in forms.values())


@dataclass(slots=True)
class Space:
    """Free bytes of the arena that one job may fill."""

    offset: int = 0
    end: int = 0

    @property
    def room(self) -> int:
        return self.end - self.offset

    def claim(self, nbytes: int) -> int | None:
        if nbytes > self.room:
            return None
        offset, self.offset = self.offset, self.offset + aligned(nbytes)
        return offset

    def store(self, array: NDArray[Any], memory: Memory) -> Any:
        """Its `Stored`; or, if there is no room, a copy to be pickled."""
        if (offset := self.claim(array.nbytes)) is None:
            return array.copy()
        stored = Stored(offset, array.shape, array.dtype)
        stored.view(memory)[...] = array
        return stored
