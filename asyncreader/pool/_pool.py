"""The pool that users hold."""

from __future__ import annotations

import pickle
from contextlib import AbstractAsyncContextManager
from typing import Any

from ..aio.lifetime import Lifetime, Openable
from ..base import host
from ..base.checks import whole
from ..data.stats import PoolStats
from ..data.values import dumps
from ._meter import PoolMeter
from ._process import ProcessWorker, fresh_interpreter, launch, search_path
from ._supervisor import Supervisor, open_supervisor
from ._thread import ThreadWorker
from ._worker import Listener, Worker


class Pool(Openable[Supervisor]):
    """Warm workers that any number of readers and batchers share fairly.

    `workers` defaults to this rank's share of the usable CPUs; 0 means one thread in this
    process. Use it in `with` or `async with`.

    Provisional: a subclass may override `start_worker` and set `shares_memory` to false, to run
    workers elsewhere.
    """

    shares_memory = True

    def __init__(self, workers: int | None = None) -> None:
        self.workers = host.default_workers() if workers is None else whole("workers", workers)
        self._threaded = self.shares_memory and (self.workers == 0 or not host.POSIX)
        self._meter = PoolMeter()

    def stats(self) -> PoolStats:
        """From any thread, also outside the block."""
        supervisor = self._inside
        return supervisor.stats() if supervisor else self._meter.snapshot(max(1, self.workers))

    @classmethod
    def _of_threads(cls) -> Pool:
        """To finish batches here when the workers are elsewhere: NumPy lets go of the GIL."""
        pool = Pool(min(4, host.default_workers()))
        pool._threaded = True
        return pool

    def start_worker(self, listener: Listener) -> Worker:
        """Called on the supervisor's loop. A replacement gets its predecessor's listener."""
        if self._threaded:
            return ThreadWorker(listener)
        return ProcessWorker(listener, launch(fresh_interpreter))

    def _ship(self, program: Any) -> Any:
        """The program in the form that this pool's workers take. May be slow."""
        if self._threaded:
            return program
        return pickle.dumps((search_path(), dumps(program)))

    def _open(self) -> Lifetime[Supervisor]:
        return Lifetime(self, self._supervise)

    def _supervise(self) -> AbstractAsyncContextManager[Supervisor]:
        return open_supervisor(
            self.start_worker,
            max(1, self.workers),
            not self._threaded,
            self.shares_memory,
            self._meter,
        )
