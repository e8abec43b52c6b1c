"""What recent samples say about the next, and so how many to read or transform at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import Hashable, Sequence

from .columns import Forms, bytes_of

MOST_ROWS = 1024
LONG_JOB_SECONDS = 0.07  # A message costs the host about half a millisecond, with cold caches.
SHORT_JOB_SECONDS = 0.015  # For when somebody waits for the worker, or for the first row.
_READ_SECONDS = 0.02
_JOB_BYTES = 64 << 20
_READ_BYTES = 16 << 20
_STEADY_AFTER_JOBS = 4
_MOST_KINDS = 256


def _blend(known: float | None, seen: float) -> float:
    return seen if known is None else 0.7 * known + 0.3 * seen


class UsualSeconds:
    """The median of the latest few, so that one slow sample changes nothing. For any thread."""

    def __init__(self) -> None:
        self._latest = deque[float](maxlen=7)
        self.add = self._latest.append

    def __float__(self) -> float:
        latest = sorted(self._latest)
        return latest[(len(latest) - 1) // 2] if latest else 0.0


class ReadSizer:
    """Fast storage is read in long runs, since each costs a hop to a thread and back.

    Slow storage is read in short ones, so that many files are in flight at once.
    """

    def __init__(self) -> None:
        self.row_seconds: float | None = None
        self._row_bytes: float | None = None

    def rows(self, least: int) -> int:
        if self.row_seconds is None:
            return max(least, 32)
        rows = min(_READ_SECONDS / self.row_seconds, _READ_BYTES / ((self._row_bytes or 0) + 1))
        return min(MOST_ROWS, max(least, int(rows)))

    def room(self, rows: int) -> int:
        """Bytes that will probably hold that many files."""
        return int(min(_READ_BYTES, 1.25 * (rows + 1) * (self._row_bytes or 0))) + 4096

    def is_slow(self, rows: int, seconds: float) -> bool:
        """Whether a run should stop, so that its other rows need not wait."""
        return seconds > min(0.25, max(0.04, 3 * rows * (self.row_seconds or 0)))

    def learn(self, rows: int, seconds: float, nbytes: int | None = None) -> None:
        self.row_seconds = _blend(self.row_seconds, max(1e-7, seconds / rows))
        if nbytes is not None:
            self._row_bytes = _blend(self._row_bytes, nbytes / rows)


class Forecast:
    """The cost, size and shapes of transformed samples."""

    def __init__(self) -> None:
        self.row_bytes = 0
        self.usual_seconds = UsualSeconds()
        self.row_seconds: float | None = None
        self._forms: dict[Hashable, Forms] = {}
        self._unsteady_jobs = 0

    def job_rows(self, seconds: float) -> int:
        if self.row_seconds is None:
            return 1
        rows = min(seconds / self.row_seconds, _JOB_BYTES / (self.row_bytes + 1))
        return max(1, min(MOST_ROWS, int(rows)))

    def forms(self, kind: Hashable) -> Forms | None:
        """None while they are unknown, or vary."""
        return None if self._unsteady_jobs else self._forms.get(kind)

    def learn_cost(self, rows: int, good_rows: int, seconds: float) -> None:
        # Failing is often far quicker than succeeding, so failures set only a first guess.
        if good_rows or (rows and self.row_seconds is None):
            self.row_seconds = _blend(self.row_seconds, max(1e-6, seconds / (good_rows or rows)))
            self.usual_seconds.add(seconds / (good_rows or rows))

    def learn_forms(self, kind: Hashable, seen: Sequence[Forms]) -> None:
        """`seen` has an entry for each change from one sample to the next."""
        if not seen:
            return
        varies = len(seen) > 1 or self._forms.get(kind, seen[-1]) != seen[-1]
        self._unsteady_jobs = _STEADY_AFTER_JOBS if varies else max(0, self._unsteady_jobs - 1)
        if len(self._forms) > _MOST_KINDS:
            self._forms.clear()
        self._forms[kind] = seen[-1]
        self.row_bytes = max(int(self.row_bytes * 0.98), *map(bytes_of, seen))
