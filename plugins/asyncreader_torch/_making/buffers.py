"""The memory for one batch: a *buffer* for each large value.

The script will change it, and a worker's is shared memory that will be reused. So user code must
never be left holding any. Only the default collation, which runs after all user code, writes a
whole buffer. Before that, single rows are *lent* for images to be written to. If a row outlives its
sample, the buffer stays with the data set, and the script gets a copy.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from asyncreader.internal import Memory, map_pages

LARGE_BYTES = 16 << 10  # Less is cheaper to send through the socket.

Bytes: TypeAlias = NDArray[np.uint8]
Span: TypeAlias = tuple[int, int]
"""An offset in the arena, and a length."""


@dataclass(eq=False)
class _LentBuffer:
    offset: int
    rows: Bytes  # Of two dimensions.
    # Each row's array is the base of whatever refers to that row.
    lent: dict[int, weakref.ref[Any]] = field(default_factory=dict)
    is_stacked: bool = False

    def in_use(self) -> list[int]:
        return [row for row, array in self.lent.items() if array() is not None]


def private_buffer(nbytes: int) -> tuple[int, Bytes] | None:
    """NumPy asks for huge pages, which are much cheaper to touch for the first time."""
    return (0, np.empty(nbytes, np.uint8)) if nbytes >= LARGE_BYTES else None


class SharedBuffers:
    """A worker's."""

    def __init__(self) -> None:
        self._free: list[tuple[Span, Memory]] = []
        self._mapped: set[Span] = set()

    def refill(self, spans: Sequence[Span], memory: Memory) -> None:
        self._free = [(span, memory) for span in sorted(spans, key=lambda span: span[1])]

    def take(self, nbytes: int) -> tuple[int, Bytes] | None:
        """The smallest that holds so many bytes, with its offset."""
        found = next((one for one in self._free if one[0][1] >= nbytes >= LARGE_BYTES), None)
        if found is None:
            return None
        self._free.remove(found)
        span, memory = found
        buffer = memory.array(span[0], (nbytes,), np.uint8)
        if span not in self._mapped:
            self._mapped.add(span)
            map_pages(buffer)
        return span[0], buffer


class BatchBuffers:
    """Rows are lent only if `rows`, the number of samples, is given."""

    def __init__(self, take: Callable[[int], tuple[int, Bytes] | None], rows: int) -> None:
        self._take = take
        self._filled: dict[tuple[int, int], int] = {}  # Offsets, by address and size.
        self._lent: list[_LentBuffer | None] = []  # For a sample's first image, its second, ...
        self._rows, self._row, self._images, self._is_in_turn = rows, -1, 0, False

    def begin_row(self, row: int) -> None:
        self._row, self._images, self._is_in_turn = row, 0, False

    def begin_all_rows(self) -> None:
        """For samples that one call makes. Each image is taken to be the next sample's."""
        self._row, self._is_in_turn = -1, True

    def lend_row(self, nbytes: int) -> Bytes | None:
        if self._is_in_turn:
            self._row, self._images = self._row + 1, 0
        if not 0 <= self._row < self._rows:
            return None
        if self._images == len(self._lent):
            found = self._take(self._rows * nbytes)
            self._lent.append(found and _LentBuffer(found[0], found[1].reshape(-1, nbytes)))
        buffer, self._images = self._lent[self._images], self._images + 1
        if buffer is None or buffer.rows.shape[1] != nbytes or self._row in buffer.lent:
            return None
        owner = np.frombuffer(buffer.rows[self._row].data, np.uint8)  # The base of its views.
        buffer.lent[self._row] = weakref.ref(owner)
        return owner

    def for_stack(self, addresses: Sequence[int], nbytes: int) -> tuple[Bytes, list[int]] | None:
        """Memory for rows of that size and at those addresses, and those that are there already."""
        shape = len(addresses), nbytes
        lent = [one for one in self._lent if one and not one.is_stacked and one.rows.shape == shape]
        for buffer in sorted(lent, key=lambda one: -len(one.in_use())):
            start, there = buffer.rows.ctypes.data, buffer.in_use()
            if all(addresses[row] == start + row * nbytes for row in there):
                buffer.is_stacked = True
                self._filled[start, buffer.rows.size] = buffer.offset
                return buffer.rows.reshape(-1), there
        whole = self.claim(len(addresses) * nbytes)
        return None if whole is None else (whole, [])

    def claim(self, nbytes: int) -> Bytes | None:
        if (found := self._take(nbytes)) is None:
            return None
        self._filled[found[1].ctypes.data, nbytes] = found[0]
        return found[1]

    def place(self, value: Bytes) -> Span | Bytes:
        """Where it lies, after a copy unless it was made there. With no buffer, a copy of it."""
        if (value.ctypes.data, value.size) not in self._filled:
            if (buffer := self.claim(value.size)) is None:
                return value.copy() if self._lent else value
            buffer[:], value = value, buffer
        return self._filled[value.ctypes.data, value.size], value.size

    def kept(self) -> list[int]:
        """The offsets of those that user code still refers to. Ask when the samples are gone."""
        return [buffer.offset for buffer in self._lent if buffer and buffer.in_use()]

    def lending_pays(self, is_whole: bool) -> bool:
        """Not if rows are kept, or if those of a batch with no failure were stacked elsewhere."""
        in_vain = is_whole and any(buffer and not buffer.is_stacked for buffer in self._lent)
        return not (in_vain or self.kept())
