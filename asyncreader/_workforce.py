"""Which pool a reader or a batcher works on."""

from __future__ import annotations

import functools
from typing import Any

from ._errors import ConfigError
from ._lifetime import Lifetime
from .engine import Meter, Options, Source, open_engine
from .pool import Pool


class Workforce:
    def __init__(self, workers: int | None, pool: Pool | None, options: Options) -> None:
        if pool is not None and workers is not None:
            raise ConfigError("Give workers= or pool=, not both: a pool has its own workers.")
        if pool is not None and not isinstance(pool, Pool):
            raise ConfigError(f"pool must be an asyncreader.Pool, not {pool!r}.")
        self._shared = pool is not None
        self.pool = Pool(workers) if pool is None else pool
        if options.sample_timeout is not None and self.pool._threaded:
            raise ConfigError(
                "sample_timeout needs worker processes, since a thread cannot be stopped. "
                "Set workers to 1 or more."
            )
        if options.cache_bytes and not self.pool.shares_memory:
            raise ConfigError("cache needs workers on this machine, which share its memory.")

    def open(
        self,
        owner: object,
        source: Source,
        options: Options,
        meter: Meter,
        block: Any = open_engine,
    ) -> Lifetime[Any]:
        """A shared pool's loop runs the stages too, so jobs need not cross between threads."""
        supervisor = self.pool._entered() if self._shared else None
        opener = functools.partial(block, source, options, meter, self.pool, supervisor)
        return Lifetime(owner, opener, supervisor.loop if supervisor else None)
