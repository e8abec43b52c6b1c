"""Counts of values by range, in the form that Prometheus takes."""

from __future__ import annotations

import bisect
import itertools
import math
from dataclasses import dataclass

SECONDS = tuple(digit / 10**power for power in range(4, -2, -1) for digit in (10, 25, 50))
ROWS = tuple(2**power for power in range(11))


@dataclass(frozen=True)
class Histogram:
    """`counts[n]` values were at most `bounds[n]`, and over the bound before. The last is inf."""

    bounds: tuple[float, ...]
    counts: tuple[int, ...]
    total: float

    @property
    def count(self) -> int:
        return sum(self.counts)

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else math.nan

    def quantile(self, share: float) -> float:
        """The lowest bound that at least that share of the values kept to."""
        if not self.count:
            return math.nan
        running = list(itertools.accumulate(self.counts))
        return self.bounds[bisect.bisect_left(running, max(1, share * self.count))]


class HistogramCounter:
    def __init__(self, bounds: tuple[float, ...] = SECONDS) -> None:
        self._bounds = (*bounds, math.inf)
        self._counts, self._total = [0] * len(self._bounds), 0.0

    def add(self, value: float) -> None:
        self._counts[bisect.bisect_left(self._bounds, value)] += 1
        self._total += value

    def snapshot(self) -> Histogram:
        return Histogram(self._bounds, tuple(self._counts), self._total)
