"""What every stage of an open reader uses: its options, its memory, and names for its samples."""

from __future__ import annotations

from dataclasses import dataclass, field

from .._options import Options
from ..aio.threads import in_thread
from ..base.errors import SampleError
from ..core.chunk import Chunk, Hold
from ..core.columns import Buffers, Forms, Space, Stored
from ..core.failure import Failure, Loss
from ..data.field_types import FieldTypes
from ..memory import Arena, nbytes_of
from ..sources.internal import Source, name_of
from ._cache import Cache
from ._stats import Meter


@dataclass
class Resources:
    source: Source
    options: Options
    meter: Meter
    arena: Arena
    cache: Cache | None
    field_types: FieldTypes = field(default_factory=dict)  # As a stream's sources tell them.

    async def buffers(self, forms: Forms, rows: int, hold: Hold) -> Buffers:
        """A lease for each field, so that keeping one field does not hold the others."""
        buffers = {}
        for name, (shape, dtype) in forms.items():
            space = await self._take(nbytes_of((rows, *shape), dtype), hold)
            buffers[name] = Stored(space.offset, (rows, *shape), dtype)
        return buffers

    async def scratch(self, nbytes: int, hold: Hold) -> Space:
        """A power of two, so that jobs of many sizes can reuse each other's."""
        return await self._take(1 << (nbytes - 1).bit_length(), hold) if nbytes else Space()

    async def _take(self, nbytes: int, hold: Hold) -> Space:
        lease = self.arena.reuse(nbytes) or await in_thread(self.arena.take, nbytes)
        hold.items.append(lease)
        return Space(lease.offset, lease.offset + lease.nbytes)

    def path(self, chunk: Chunk, place: int = 0) -> str | None:
        if chunk.cached and self.cache is not None:
            return self.cache.path(chunk, place)
        path = chunk.paths[place] if chunk.paths else None
        if path is None and chunk.step.is_of_stream:
            return name_of(chunk.step.record(chunk.rows[place]))
        return path

    def name(self, chunk: Chunk, place: int = 0) -> str:
        return self.source.name(int(chunk.indices[place]), self.path(chunk, place))

    def blame(self, chunk: Chunk, failure: Failure) -> SampleError:
        """Its first row."""
        return self.error_for(Loss(int(chunk.indices[0]), self.path(chunk), failure))

    def error_for(self, loss: Loss) -> SampleError:
        (path, origin), failure = self.source.whence(loss.index, loss.path), loss.failure
        if failure.path not in (None, path):  # One of several files.
            path, origin = failure.path, ", ".join(filter(None, (path, origin))) or None
        where = {"path": path, "origin": origin, "traceback": failure.traceback}
        return SampleError(failure.reason, index=loss.index, stage=failure.stage, **where)
