"""Chunks that have been read, and how they are cut and combined into jobs for workers."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable

from .chunk import Chunk


class JobQueue:
    """The earliest rows go first, since the consumer needs them first."""

    def __init__(self, admits: Callable[[Chunk], bool]) -> None:
        self._admits = admits
        self._heap: list[tuple[int, int, Chunk]] = []
        self._serials = itertools.count()
        self._rows = 0

    def add(self, chunk: Chunk) -> None:
        heapq.heappush(self._heap, (chunk.start, next(self._serials), chunk))
        self._rows += len(chunk)

    def has_job(self) -> bool:
        return bool(self._heap) and self._admits(self._heap[0][2])

    @property
    def next_segment(self) -> int:
        return self._heap[0][2].segment

    def take_job(self, most_rows: int, workers: int) -> list[Chunk]:
        """A large chunk is cut. Small ones are combined, while enough are left for every worker."""
        room = min(most_rows, -(-self._rows // workers))
        alone = self._heap[0][2].suspect
        first, rest = self._pop().split(1 if alone else most_rows)
        if rest is not None:
            self.add(rest)
        job, room = [first], 0 if alone else room - len(first)
        while self.has_job() and len(chunk := self._heap[0][2]) <= room and not chunk.suspect:
            if chunk.segment != first.segment:
                break
            job.append(self._pop())
            room -= len(chunk)
        return job

    def _pop(self) -> Chunk:
        chunk = heapq.heappop(self._heap)[2]
        self._rows -= len(chunk)
        return chunk
