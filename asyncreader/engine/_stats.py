"""Where the time goes."""

from __future__ import annotations

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

_STAGES = ("read", "transform", "batch", "mix", "device")
_LEAST_WAITS = 3  # Fewer batches than that may all have been made at once.
_ADVICE = {
    "consumer": "the consumer is the bottleneck: it waited for batches {waiting:.0%} of the time",
    "workers": "the workers are the bottleneck: the consumer waited {waiting:.0%} of the time. "
    "Add workers, make the transforms cheaper, or try cache=",
    "storage": "storage is the bottleneck: workers waited for reads or the source {hungry:.0%} of "
    "the time. Raise read_concurrency, or try cache=",
    "unknown": "too few batches have been delivered to name a bottleneck",
}


@dataclass(frozen=True)
class StageStats:
    samples: int
    samples_per_second: float
    starved_seconds: float  # Idle for lack of input: look upstream.
    blocked_seconds: float  # Idle behind a full queue: look downstream.


@dataclass(frozen=True)
class Stats:
    """Totals over all passes so far. `bottleneck` is storage, workers, consumer or unknown."""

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

    def __str__(self) -> str:
        lines = [f"{'stage':<10}{'samples':>12}{'per second':>12}{'starved':>10}{'blocked':>10}"]
        lines += [
            f"{name:<10}{stage.samples:>12,}{stage.samples_per_second:>12,.0f}"
            f"{stage.starved_seconds:>8.1f} s{stage.blocked_seconds:>8.1f} s"
            for name, stage in self.stages.items()
        ]
        return "\n".join([*lines, self.verdict])


class _Busy:
    __slots__ = ("_meter", "_name")

    def __init__(self, meter: Meter, name: str) -> None:
        self._meter, self._name = meter, name

    def __enter__(self) -> None:
        self._meter._change(self._name, 1)

    def __exit__(self, *_: object) -> None:
        self._meter._change(self._name, -1)


class Meter:
    """Adds up the time spent in each combination of busy stages.

    Besides the stages there are "pass" and "source" (being pulled).
    """

    def __init__(self) -> None:
        self.workers = 1
        self.cache_hits = 0
        self._workers_lost = 0
        self._lock = threading.Lock()
        self._active: Counter[str] = Counter()
        self._state: frozenset[str] = frozenset()
        self._since = time.monotonic()
        self._seconds: defaultdict[frozenset[str], float] = defaultdict(float)
        self._samples: Counter[str] = Counter()
        self._batches = self._delivered = self._waits = 0
        self._elapsed = self._waited = self._warm_up = 0.0

    def busy(self, name: str) -> _Busy:
        return _Busy(self, name)

    def count(self, stage: str, samples: int) -> None:
        self._samples[stage] += samples

    def worker_lost(self) -> None:
        self._workers_lost += 1

    def delivered(self, samples: int, elapsed: float, waited: float, first: bool) -> None:
        """From the consumer's thread. A pass's first wait says nothing about the steady state."""
        self._batches += 1
        self._delivered += samples
        self._elapsed += elapsed
        if first:
            self._warm_up += elapsed
        else:
            self._waited += waited
            self._waits += 1

    def snapshot(self) -> Stats:
        self._change("pass", 0)
        with self._lock:
            spans = [(state, span) for state, span in self._seconds.items() if "pass" in state]
        running = sum(span for _, span in spans)
        stages = {}
        for name in _STAGES:
            if name in _STAGES[:3] or self._samples[name]:
                idle = [(state, span) for state, span in spans if name not in state]
                blocked = sum(span for state, span in idle if _is_blocked(name, state))
                starved = sum(span for _, span in idle) - blocked
                rate = self._samples[name] / running if running else 0.0
                stages[name] = StageStats(self._samples[name], rate, starved, blocked)
        # Workers had no work, and what would have given them some was being fetched.
        hungry = sum(span for state, span in spans if _is_hungry(state)) / (running or 1)
        steady = self._elapsed - self._warm_up
        waiting = self._waited / steady if steady > 0 else 0.0
        if self._waits < _LEAST_WAITS or steady <= 0:
            bottleneck = "unknown"
        elif waiting < 0.1:
            bottleneck = "consumer"
        else:
            bottleneck = "storage" if hungry > 0.4 * waiting else "workers"
        return Stats(
            samples=self._delivered,
            batches=self._batches,
            seconds=self._elapsed,
            samples_per_second=self._delivered / self._elapsed if self._elapsed else 0.0,
            consumer_wait_seconds=self._waited,
            stages=stages,
            bottleneck=bottleneck,
            verdict=_ADVICE[bottleneck].format(waiting=waiting, hungry=hungry),
            cache_hits=self.cache_hits,
            workers_lost=self._workers_lost,
        )

    def _change(self, name: str, by: int) -> None:
        with self._lock:
            now, active = time.monotonic(), self._active
            self._seconds[self._state] += now - self._since
            self._since = now
            active[name] += by
            jobs = active["transform"] + active["batch"] + active["mix"]
            active["saturated"] = jobs >= self.workers
            self._state = frozenset(key for key, count in active.items() if count)


def _is_hungry(state: frozenset[str]) -> bool:
    return "saturated" not in state and ("read" in state or "source" in state)


def _is_blocked(stage: str, state: frozenset[str]) -> bool:
    upstream = ("source", *_STAGES[: _STAGES.index(stage)])
    return not any(name in state for name in upstream)
