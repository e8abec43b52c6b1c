"""Which of a pool's users gets the next free worker, and whom a worker's death blames."""

from __future__ import annotations

import enum
import heapq
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

J = TypeVar("J")

IDLE = -1
INSTALLING = -2
MOST_STARTS = 5
_MOST_RERUNS = 20
_QUIET_SECONDS = 2.0


class Progress(NamedTuple):
    """The job that a worker began last, and the item that it is on, or IDLE, or INSTALLING."""

    job: int
    item: int


@dataclass(eq=False)
class Share(Generic[J]):
    """One reader's or batcher's claim on the workers."""

    may_queue: bool  # One of its jobs may wait behind another in a worker.
    waiting: list[tuple[int, int, J]] = field(default_factory=list)
    running: int = 0
    served_seconds: float = 0.0
    submitted_at: float = -math.inf


class Scheduler(Generic[J]):
    """Serves the share with the fewest jobs running, then the one that has had the least time."""

    def __init__(self) -> None:
        self.shares: list[Share[J]] = []
        self._serials = itertools.count()
        self._fair_seconds = 0.0

    def submit(self, share: Share[J], job: J, priority: int, now: float) -> None:
        """Lower priorities go first."""
        heapq.heappush(share.waiting, (priority, next(self._serials), job))
        # Time spent idle earns no credit, or a reader could save up and starve the others.
        share.served_seconds = max(share.served_seconds, self._fair_seconds)
        share.submitted_at = now

    def remove(self, share: Share[J], job: J) -> None:
        share.waiting[:] = sorted(entry for entry in share.waiting if entry[2] is not job)

    def finished(self, share: Share[J], seconds: float) -> None:
        share.running -= 1
        share.served_seconds += seconds

    def assign(
        self, loads: Sequence[Sequence[Share[J] | None]], now: float
    ) -> tuple[int, J] | None:
        """A worker's number and its next job.

        `loads` has the share of each job that each worker holds, or None for a withdrawn job.
        """
        waiting = [share for share in self.shares if share.waiting]
        if not (waiting and loads):
            return None
        share = min(waiting, key=lambda share: (share.running, share.served_seconds))
        worker = min(range(len(loads)), key=lambda number: len(loads[number]))
        if loads[worker] and not (list(loads[worker]) == [share] and self._may_queue(share, now)):
            return None
        self._fair_seconds = max(self._fair_seconds, min(s.served_seconds for s in waiting))
        share.running += 1
        return worker, heapq.heappop(share.waiting)[2]

    def _may_queue(self, share: Share[J], now: float) -> bool:
        """A second job hides the round trip, but would make other users wait twice as long."""
        others = (other.submitted_at for other in self.shares if other is not share)
        return share.may_queue and now - max(others, default=-math.inf) > _QUIET_SECONDS


class Blame(enum.Enum):
    NOBODY = enum.auto()  # The job runs again.
    INSTALLING = enum.auto()
    CRASH = enum.auto()
    TIMEOUT = enum.auto()


def blame(number: int, reruns: int, last: Progress, stuck_at: Progress | None) -> Blame:
    """For a lost worker's oldest job. `stuck_at` is where we saw it if we killed it ourselves."""
    begun = last.job == number
    if stuck_at is not None:
        if stuck_at == last and begun and last.item >= 0:
            return Blame.TIMEOUT
    elif last.item == INSTALLING:
        return Blame.INSTALLING
    elif begun:
        return Blame.CRASH
    return Blame.CRASH if reruns >= _MOST_RERUNS else Blame.NOBODY
