"""What has become of a Batcher's requests, and where their time went."""

from __future__ import annotations

from ...data.histogram import ROWS, HistogramCounter
from ...data.stats import BatcherStats
from .._stats import Meter

_OUTCOMES = "answered", "bad_record", "failed", "refused", "timed_out", "cancelled"
STAGES = "queue", "transform", "batch", "model"


class ServiceMeter:
    """It outlasts a block, so that its counters never go back."""

    def __init__(self) -> None:
        self.engine = Meter()
        self.outcomes = dict.fromkeys(_OUTCOMES, 0)
        self.batch_sizes = HistogramCounter(ROWS)
        self.seconds = {name: HistogramCounter() for name in (*STAGES, "total")}

    def snapshot(
        self, depths: tuple[int, ...] = (0, 0, 0, 0), stuck_calls: int = 0, is_ready: bool = False
    ) -> BatcherStats:
        return BatcherStats(
            outcomes=dict(self.outcomes),
            depths=dict(zip(STAGES, depths, strict=True)),
            batch_sizes=self.batch_sizes.snapshot(),
            seconds={name: counter.snapshot() for name, counter in self.seconds.items()},
            workers_lost=self.engine.workers_lost,
            stuck_calls=stuck_calls,
            is_ready=is_ready,
        )
