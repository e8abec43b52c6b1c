"""Backpressure: how far reading and transforming may run ahead of the consumer."""

from __future__ import annotations

import asyncio
from collections import deque

from ._parts import Parts


class Window:
    """Counts samples, so that batches of any size cost about the same to keep workers busy.

    A step may be transformed while fewer samples are ahead of it than `prefetch` batches plus
    two chunks for each worker. It may be read `read_concurrency` samples earlier.
    """

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._issued = 0
        self._consumed = 0
        self._waiting: deque[tuple[int, int, asyncio.Event]] = deque()
        self._moved = asyncio.Event()

    def issue(self, samples: int, capacity: int) -> asyncio.Event:
        """The event is set when these samples may be transformed."""
        admitted = asyncio.Event()
        self._waiting.append((self._issued, capacity, admitted))
        self._issued += samples
        self._admit()
        return admitted

    async def room(self, capacity: int) -> None:
        """Wait until more may be read."""
        ahead = self._parts.options.read_concurrency
        while self._issued - self._consumed >= self._limit(capacity) + ahead:
            self._moved.clear()
            await self._moved.wait()

    def release(self, samples: int) -> None:
        self._consumed += samples
        self._admit()
        self._moved.set()

    def _admit(self) -> None:
        while self._waiting:
            start, capacity, admitted = self._waiting[0]
            if start - self._consumed >= self._limit(capacity):
                break
            self._waiting.popleft()
            admitted.set()

    def _limit(self, capacity: int) -> int:
        parts = self._parts
        chunk = 1 if parts.options.by_sample else min(capacity, parts.chunk_rows)
        return parts.options.prefetch * capacity + 2 * parts.workers * chunk
