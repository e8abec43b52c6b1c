"""Where the time goes."""

from __future__ import annotations

import contextlib
import time
from collections import Counter, defaultdict
from collections.abc import Iterator

from ..core.verdict import verdict
from ..data.stats import StageStats, Stats

_STAGES = ("read", "transform", "await", "batch", "mix", "device")
_BITS = {name: 1 << n for n, name in enumerate((*_STAGES, "source", "pass", "saturated"))}
_LEAST_WAITS = 3  # Fewer batches than that may all have been made at once.


class Meter:
    """Adds up the time spent in each combination of busy stages.

    Besides the stages there are "pass", "source" (being pulled) and "saturated" (no idle worker).
    """

    def __init__(self) -> None:
        self.workers = 1
        self.cache_hits = 0
        self.decoded: Counter[str] = Counter()  # By why the kernel declined; "" if it did not.
        self.worker_seconds = 0.0
        self._read_cpu_seconds = 0.0  # Of a blocking source too.
        self.workers_lost = 0
        self._active = dict.fromkeys(_BITS, 0)
        self._state = 0
        self._since = time.monotonic()
        self._seconds: defaultdict[int, float] = defaultdict(float)
        self._samples: Counter[str] = Counter()
        self._batches = self._delivered = self._waits = 0
        self._elapsed = self._waited = self._warm_up = 0.0

    @contextlib.contextmanager
    def busy(self, name: str) -> Iterator[None]:
        self._change(name, 1)
        try:
            yield
        finally:
            self._change(name, -1)

    def count(self, stage: str, samples: int) -> None:
        self._samples[stage] += samples

    def add_read_cpu(self, seconds: float) -> None:
        self._read_cpu_seconds += seconds

    def worker_lost(self) -> None:
        self.workers_lost += 1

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
        """From any thread."""
        latest = self._state, time.monotonic() - self._since
        spans = [
            (frozenset(name for name, bit in _BITS.items() if state & bit), span)
            for state, span in [*self._seconds.copy().items(), latest]
            if state & _BITS["pass"]
        ]
        running = sum(span for _, span in spans)
        stages = {}
        for stage in _STAGES:
            if (samples := self._samples[stage]) or stage in ("read", "transform", "batch"):
                idle = [(state, span) for state, span in spans if stage not in state]
                blocked = sum(span for state, span in idle if _is_blocked(stage, state))
                rate = samples / running if running else 0.0
                stages[stage] = StageStats(
                    samples, rate, sum(s for _, s in idle) - blocked, blocked
                )
        # Workers had no work, and what would have given them some was being fetched.
        starved = sum(span for state, span in spans if _starves_workers(state))
        starved -= self._read_cpu_seconds
        steady = self._elapsed - self._warm_up
        name, advice = "unknown", "too few batches have been delivered to name a bottleneck"
        if self._waits >= _LEAST_WAITS and steady > 0 and running > 0:
            working = min(1.0, self.worker_seconds / self.workers / steady)
            awaiting = sum(s for state, s in spans if "await" in state and "saturated" not in state)
            waiting = self._waited / steady
            name, advice = verdict(waiting, working, starved / running, awaiting / running)
        declined = Counter(dict(self.decoded))  # A copy, since the engine may be adding to it.
        native_samples = declined.pop("", 0)
        return Stats(
            samples=self._delivered,
            batches=self._batches,
            seconds=self._elapsed,
            samples_per_second=self._delivered / self._elapsed if self._elapsed else 0.0,
            consumer_wait_seconds=self._waited,
            stages=stages,
            bottleneck=name,
            verdict=advice,
            cache_hits=self.cache_hits,
            workers_lost=self.workers_lost,
            native_samples=native_samples,
            declined=dict(declined.most_common()),
        )

    def _change(self, name: str, by: int) -> None:
        now, active = time.monotonic(), self._active
        self._seconds[self._state] += now - self._since
        self._since = now
        active[name] += by
        state = self._state | _BITS[name] if active[name] else self._state & ~_BITS[name]
        saturated = active["transform"] + active["batch"] + active["mix"] >= self.workers
        self._state = state | _BITS["saturated"] if saturated else state & ~_BITS["saturated"]


def _starves_workers(state: frozenset[str]) -> bool:
    return "saturated" not in state and ("read" in state or "source" in state)


def _is_blocked(stage: str, state: frozenset[str]) -> bool:
    upstream = ("source", *_STAGES[: _STAGES.index(stage)])
    return not any(name in state for name in upstream)
