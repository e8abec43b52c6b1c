"""Keeps the output of the deterministic head of the transforms, by index, within a budget.

Each job borrows one region of memory and appends entries to it. An entry is indexed only when
its worker has answered, so a worker killed mid-write leaves nothing but free space. Nothing is
evicted: an epoch visits every sample once, so no policy could do better.
"""

from __future__ import annotations

import numpy as np

from ..aio.threads import in_thread
from ..core.chunk import Chunk
from ..core.chunk_state import ChunkState
from ..core.columns import Space
from ..memory import Arena, Lease, size_class
from ..worker import Transformed, read_cache_entry

_REGION_BYTES = 32 << 20


class Cache:
    def __init__(self, arena: Arena, size: int, budget: int, borrowers: int) -> None:
        self._arena, self._unspent = arena, budget
        self._region_bytes = min(_REGION_BYTES, budget // (2 * borrowers))
        self._offsets = np.zeros(size, np.int64)
        self._lengths = np.zeros(size, np.uint32)
        self._leases: list[Lease] = []
        self._regions: list[Space] = []
        self._largest = 0
        self._typical = 1.0

    def split(self, chunk: Chunk) -> list[Chunk]:
        """The rows that are cached, with their entries, and the others."""
        lengths = self._lengths[chunk.indices]
        if not (places := np.flatnonzero(lengths).tolist()):
            return [chunk]
        spans = np.stack([self._offsets[chunk.indices[places]], lengths[places]], 1)
        cached = chunk.take(places, spans=spans, cached=True).become(ChunkState.READ)
        return [cached, *chunk.without(places)]

    def path(self, chunk: Chunk, place: int) -> str | None:
        assert chunk.spans is not None
        return read_cache_entry(tuple(chunk.spans[place].tolist()), self._arena.memory)[0]

    async def borrow(self, entries: int) -> Space | None:
        """A region that will probably hold that many, or the roomiest that is left."""
        self._regions = [region for region in self._regions if region.room >= self._typical]
        self._regions.sort(key=lambda region: region.room)
        need = 2 * entries * self._largest
        if not self._regions or self._regions[-1].room < need:
            nbytes = min(size_class(max(need, self._region_bytes)), self._affordable())
            if nbytes >= self._typical:
                self._unspent -= nbytes
                try:
                    self._leases.append(await in_thread(self._arena.take, nbytes, True))
                except BaseException:
                    self._unspent += nbytes
                    raise
                return Space(self._leases[-1].offset, self._leases[-1].offset + nbytes)
        return self._regions.pop() if self._regions else None

    def give_back(self, region: Space, result: object) -> None:
        """Once no worker can write to it any more."""
        self._regions.append(region)
        if not isinstance(result, Transformed):
            return
        writes = result.cache
        used, region.offset = writes.end - region.offset, writes.end
        self._largest = max(int(self._largest * 0.98), writes.largest)
        if writes.entries:
            indices, offsets, lengths = np.array(writes.entries).T
            self._offsets[indices], self._lengths[indices] = offsets, lengths
            self._typical = used / len(writes.entries)
        elif writes.largest:  # It did not fit, so expect more of the next region.
            self._typical = min(writes.largest, region.room + 1, 2 * self._typical + 4096)

    def _affordable(self) -> int:
        """The arena rounds sizes up, and the budget is for what it really takes."""
        nbytes = self._unspent
        while nbytes and size_class(nbytes) > self._unspent:
            nbytes = nbytes * 15 // 16
        return size_class(nbytes) if nbytes else 0
