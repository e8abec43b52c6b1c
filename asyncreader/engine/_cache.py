"""Keeps the output of the deterministic head of the transforms, by index, within a budget.

Each job borrows one *lane* of memory and appends entries to it. An entry is indexed only when
its worker has answered, so a worker killed mid-write leaves nothing but free space. Nothing is
evicted: an epoch visits every sample once, so no policy could do better.
"""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass

import numpy as np

from ..memory import Arena, Lease, size_class
from ._messages import Space, Span, Transformed
from ._rows import take

_LANE_BYTES = 32 << 20


@dataclass(slots=True)
class Loan:
    """Goes back when nothing refers to it, which is when its worker has answered or died."""

    lane: Space
    home: deque[Space]

    def __del__(self) -> None:
        self.home.append(self.lane)


class Cache:
    def __init__(self, arena: Arena, size: int, budget: int, borrowers: int) -> None:
        self._arena, self._unspent = arena, budget
        self._lane_bytes = min(_LANE_BYTES, budget // (2 * borrowers))
        self._offsets = np.zeros(size, np.int64)
        self._lengths = np.zeros(size, np.uint32)
        self._leases: list[Lease] = []
        self._returned: deque[Space] = deque()
        self._lanes: list[Space] = []
        self._largest = 0
        self._typical = 1.0

    def find(self, index: int) -> Span | None:
        length = self._lengths.item(index)
        return (self._offsets.item(index), length) if length else None

    async def borrow(self, entries: int) -> Loan | None:
        while self._returned:
            self._lanes.append(self._returned.popleft())
        self._lanes = [lane for lane in self._lanes if _room(lane) >= self._typical]
        self._lanes.sort(key=_room)
        need = 2 * entries * self._largest
        if not self._lanes or _room(self._lanes[-1]) < need:
            nbytes = min(size_class(max(need, self._lane_bytes)), self._affordable())
            if nbytes >= self._typical:
                self._unspent -= nbytes
                try:
                    self._leases.append(lease := await take(self._arena, nbytes))
                except BaseException:
                    self._unspent += nbytes
                    raise
                return Loan(Space(lease.offset, lease.offset + nbytes), self._returned)
        return Loan(self._lanes.pop(), self._returned) if self._lanes else None

    def commit(self, loan: Loan, result: Transformed) -> None:
        used, loan.lane.offset = result.cache_offset - loan.lane.offset, result.cache_offset
        for index, offset, length in result.entries:
            self._offsets[index], self._lengths[index] = offset, length
        self._largest = max(int(self._largest * 0.98), result.entry_bytes)
        if result.entries:
            self._typical = used / len(result.entries)
        elif result.entry_bytes:  # It did not fit, so expect more of the next lane.
            self._typical = min(result.entry_bytes, _room(loan.lane) + 1, 2 * self._typical + 4096)

    def _affordable(self) -> int:
        """The arena rounds sizes up, and the budget is for what it really takes."""
        nbytes = self._unspent
        while nbytes and size_class(nbytes) > self._unspent:
            nbytes = nbytes * 15 // 16
        return size_class(nbytes) if nbytes else 0


def _room(lane: Space) -> int:
    return lane.end - lane.offset
