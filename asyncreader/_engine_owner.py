"""What a Reader and a Batcher have in common: an engine on their own pool or a shared one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager
from typing import TypeVar

from ._options import DefaultSeconds, Options
from .aio.lifetime import Lifetime, Openable
from .base.errors import ConfigError
from .data.async_step import Async, segments_of
from .data.context import Transform
from .engine import Engine, Meter, open_engine
from .feed.internal import as_cuda
from .ops.internal import check_joints
from .pool import Pool
from .sources import Coco
from .sources.internal import Source

T = TypeVar("T")


class EngineOwner(Openable[T]):
    def __init__(
        self, source: Source, options: Options, workers: int | None, pool: Pool | None
    ) -> None:
        if pool is not None and workers is not None:
            raise ConfigError("Give workers= or pool=, not both: a pool has its own workers.")
        if pool is not None and not isinstance(pool, Pool):
            raise ConfigError(f"pool must be an asyncreader.Pool, not {pool!r}.")
        if options.device is not None:  # On the caller's thread, which may have chosen a device.
            options.device = as_cuda(options.device)
        check_joints(options.transforms, ["boxes"] if type(source.original) is Coco else [])
        self._source, self._options = source, options
        self._pool, self._pool_is_shared = Pool(workers) if pool is None else pool, pool is not None
        if self._pool._threaded and not isinstance(options.sample_timeout, DefaultSeconds | None):
            raise ConfigError(
                "sample_timeout needs worker processes, since a thread cannot be stopped. "
                "Set workers to 1 or more."
            )
        if options.cache_bytes and not self._pool.shares_memory:
            raise ConfigError("cache needs workers on this machine, which share its memory.")

    def _wrap_transforms(self, wrap: Callable[[Sequence[Transform]], Transform]) -> None:
        """From the next block on, workers run `wrap(segment)` in the place of each segment.

        What was concluded from the transforms as given, such as which files to read, still holds.
        """
        assert not self._options.forms_batches, "Wrapping would hide those steps from the engine."
        given = self._options.transforms
        first, *later = map(wrap, segments_of(given))
        awaited = [op for op in given if isinstance(op, Async)]
        pairs = zip(awaited, later, strict=True)
        self._options.transforms = (first, *(op for pair in pairs for op in pair))

    def _open_engine(
        self,
        meter: Meter,
        around: Callable[[AbstractAsyncContextManager[Engine]], AbstractAsyncContextManager[T]],
    ) -> Lifetime[T]:
        """A shared pool's loop runs the stages too, so jobs need not cross between threads."""
        supervisor = self._pool._entered() if self._pool_is_shared else None
        # Not self: it may be collected.
        parts = self._source, self._options, meter, self._pool, supervisor
        outer = self._pool._lifetime if self._pool_is_shared else None
        return Lifetime(self, lambda: around(open_engine(*parts)), outer)
