"""How long a model's call takes: a fixed time, and a time for each row."""

from __future__ import annotations

import itertools
import math
import statistics
import sys
from collections import deque

_SIZES, _CALLS = 8, 9
_ROWS_SHARE = 1 / 3  # A request may wait for one call, and then needs its own.
_HOPELESS, _GROWTH = 1.3, 4


class CallTimes:
    """Medians, so that one slow call changes nothing. What is unknown is taken to cost nothing."""

    def __init__(self, *, is_warm: bool = False) -> None:
        self.fixed = self.each_row = 0.0
        self._by_rows: dict[int, float] = {}  # The least recently seen first.
        self._latest = deque[tuple[int, float]](maxlen=_CALLS)
        self._is_warm = is_warm

    def seconds(self, rows: int) -> float:
        return self.fixed + self.each_row * rows

    def most_rows(self, budget: float) -> float:
        """For callers who wait that long. There is no limit for those whom none would help."""
        if not (self._by_rows and _HOPELESS * self.seconds(1) < budget < math.inf):
            return math.inf
        # Far beyond the sizes that have been seen, all of a call's time may turn out to be by row.
        largest = max(self._by_rows)
        by_proportion = largest * _ROWS_SHARE * budget / max(1e-6, self.seconds(largest))
        most = max(_GROWTH * len(self._by_rows) * largest, by_proportion)
        if self.each_row:
            spare = budget - self.fixed
            # Where the fixed time is most of a call, fewer rows gain little and cost much.
            most = min(most, max(_ROWS_SHARE * spare, min(self.fixed, spare / 2)) / self.each_row)
        return max(1, int(min(most, sys.maxsize)))  # A vast budget overflows to infinity.

    def learn(self, rows: int, seconds: float) -> None:
        if not self._is_warm:  # A first call loads and compiles.
            self._is_warm = True
            return
        by_rows = self._by_rows
        by_rows[rows] = (by_rows.pop(rows, seconds) + seconds) / 2
        if len(by_rows) > _SIZES:
            del by_rows[next(iter(by_rows))]
        self._latest.append((rows, seconds))
        pairs = itertools.combinations(by_rows.items(), 2)
        slopes = [(took - other) / (size - its) for (size, took), (its, other) in pairs]
        # No row costs more than its share of any call.
        most = min(took / size for size, took in by_rows.items())
        self.each_row = min(most, max(0, statistics.median(slopes or [0])))
        rests = [took - self.each_row * size for size, took in self._latest]
        self.fixed = max(0, statistics.median_low(rests))
