"""What a pool's workers have done."""

from __future__ import annotations

from ..data.histogram import HistogramCounter
from ..data.stats import PoolStats


class PoolMeter:
    """The pool's loop writes it, and any thread may read it."""

    def __init__(self) -> None:
        self.outcomes = dict.fromkeys(("done", "failed", "withdrawn", "interrupted"), 0)
        self.queue_seconds, self.work_seconds = HistogramCounter(), HistogramCounter()
        self.workers_lost = 0

    def snapshot(self, workers: int, ready: int = 0, busy: int = 0, waiting: int = 0) -> PoolStats:
        seconds = {"queue": self.queue_seconds.snapshot(), "work": self.work_seconds.snapshot()}
        return PoolStats(
            workers, ready, busy, waiting, dict(self.outcomes), seconds, self.workers_lost
        )
