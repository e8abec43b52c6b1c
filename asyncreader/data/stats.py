"""What `stats()` returns, of a Reader, a Batcher or a Pool."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from .histogram import Histogram


@dataclass(frozen=True)
class StageStats:
    samples: int
    samples_per_second: float
    starved_seconds: float  # Idle for lack of input: look upstream.
    blocked_seconds: float  # Idle behind a full queue: look downstream.


@dataclass(frozen=True)
class Stats:
    """Totals of all passes. `bottleneck` is storage, workers, async, host, consumer or unknown."""

    samples: int
    batches: int
    seconds: float
    samples_per_second: float
    consumer_wait_seconds: float
    stages: Mapping[str, StageStats]
    bottleneck: str
    verdict: str
    cache_hits: int
    workers_lost: int
    native_samples: int = 0  # Files that the native kernel decoded.
    declined: Mapping[str, int] = field(default_factory=dict)  # The others, by its reason.

    def _decoding(self) -> str | None:
        if not (files := self.native_samples + sum(self.declined.values())):
            return None
        reasons = ", ".join(f"{reason} {count:,}" for reason, count in self.declined.items())
        share = f"{100 * self.native_samples // files}% of {files:,} files"
        return f"the native kernel decoded {share}" + (f"; declined: {reasons}" if reasons else "")

    def __str__(self) -> str:
        lines = [f"{'stage':<10}{'samples':>12}{'per second':>12}{'starved':>10}{'blocked':>10}"]
        lines += [
            f"{name:<10}{stage.samples:>12,}{stage.samples_per_second:>12,.0f}"
            f"{stage.starved_seconds:>8.1f} s{stage.blocked_seconds:>8.1f} s"
            for name, stage in self.stages.items()
        ]
        return "\n".join(filter(None, [*lines, self._decoding(), self.verdict]))


@dataclass(frozen=True)
class BatcherStats:
    """Totals of all blocks, and the present moment. docs/operating.md describes each."""

    outcomes: Mapping[str, int]
    depths: Mapping[str, int]  # The requests that are in each stage now.
    batch_sizes: Histogram
    seconds: Mapping[str, Histogram]  # By stage, and "total".
    workers_lost: int
    stuck_calls: int
    is_ready: bool


@dataclass(frozen=True)
class PoolStats:
    """Totals of all blocks, and the present moment. A job is one message to a worker."""

    workers: int
    ready_workers: int
    busy_workers: int
    waiting_jobs: int
    outcomes: Mapping[str, int]  # Of jobs.
    seconds: Mapping[str, Histogram]  # A job's, in "queue" and at "work".
    workers_lost: int
