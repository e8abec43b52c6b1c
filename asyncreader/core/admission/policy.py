"""Admission by time: the model's time goes to requests whose callers will still be there.

A request with a time-out is refused on arrival if it cannot finish, and is otherwise served in
order. One without is never refused. While such callers are giving up, the newest goes first, and
those who have outlasted them all go before that. Requests with a time-out join that second line
while their callers are cancelling well before it.
"""

from __future__ import annotations

import enum
import math
import statistics
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .call_times import CallTimes
from .patience import Patience

# The share of a caller's spare time that queueing may use. Under overload there is an excess
# anyway, and a short queue is sooner gone.
_QUEUE_SHARE, _OVERLOADED_QUEUE_SHARE = 0.8, 0.5
_OVERLOADED_BUDGET = 0.9
_OVERLOAD_SECONDS = 1.0  # After a refusal.
_SURELY = 0.8  # A call takes at least this share of its usual time.
_MOST_ERROR = 8.0
_EARLY = 0.8  # A caller who cancels before this share of its time-out was not bound by it.
_MOST_LAG_SHARE = 0.7  # Of the callers' spare time. The rest keeps the model busy.


class RequestEnding(enum.Enum):
    ANSWERED = enum.auto()  # Also with an error.
    TIMED_OUT = enum.auto()
    CANCELLED = enum.auto()


class Preparation(NamedTuple):
    """A stage before the model."""

    seconds: float  # For a row.
    at_once: int


class _Outlook(NamedTuple):
    at: float
    least: float  # Seconds, if nothing were ahead but the model's present calls.
    queueing: float


@dataclass(slots=True, eq=False)
class Arrival:
    number: int
    at: float
    timeout: float = math.inf
    outlook: _Outlook | None = None
    is_trial: bool = False  # It is served whatever is expected, since that may be out of date.
    is_hopeless: bool = False  # It has waited until the work ahead leaves too little time.


class Admission:
    """A request *waits*, is then *inside*, and is *called* when the model has its batch."""

    def __init__(
        self,
        batch_size: int,
        concurrency: int,
        most_inside: int,
        preparations: Callable[[], Sequence[Preparation]] = tuple,
    ) -> None:
        self._batch_size = batch_size
        self.concurrency = concurrency  # Less the calls that are stuck.
        self._most_inside, self._preparations = most_inside, preparations
        self.times, self._patience = CallTimes(), Patience()
        self._timed_patience = Patience()  # Of callers who give a time-out, and may cancel sooner.
        self.most_rows = batch_size  # Of a batch, so that its callers are answered in time.
        self.usual_rows = math.inf  # Of a batch that left others behind.
        self._timed, self._untimed = OrderedDict[int, Arrival](), OrderedDict[int, Arrival]()
        self._inside: set[int] = set()
        self._unprepared: set[int] = set()
        self._uncalled: set[int] = set()
        self._calls: dict[Hashable, tuple[float, int]] = {}  # When each began, and its rows.
        self._timeouts = deque[float](maxlen=15)
        self._refused_at, self._refused_timeout = -math.inf, 0.0
        self._error = 1.0  # How much longer queueing has taken than was expected.
        self._lag = 0.0  # Seconds from an answer until its caller runs.

    @property
    def waiting(self) -> int:
        return len(self._timed) + len(self._untimed)

    @property
    def unprepared(self) -> int:
        return len(self._unprepared)

    @property
    def uncalled(self) -> int:
        return len(self._uncalled)

    def offer(self, arrival: Arrival, now: float) -> float | None:
        """None if it is accepted. Otherwise, the seconds that it would have needed."""
        if (timeout := arrival.timeout) == math.inf:
            self._wait_untimed(arrival)
            return None
        is_shedding = self._patience.usual(now) < math.inf
        ahead = len(self._timed) + (0 if is_shedding else len(self._untimed))
        outlook = arrival.outlook = self._outlook(ahead, now)
        # The refusal of a hurried caller says nothing of one who has far more time.
        is_overloaded = now < self._refused_at + _OVERLOAD_SECONDS
        if not self._fits(outlook, timeout, is_overloaded and timeout <= 2 * self._refused_timeout):
            if ahead or self._inside or self._calls:
                self._refused_at, self._refused_timeout = now, timeout
                return outlook.least + self._error * outlook.queueing
            arrival.is_trial = True
        elif self._may_cancel(arrival, now):
            self._wait_untimed(arrival)
            return None
        else:
            self._timeouts.append(timeout)
            self._size_batches(now)
        self._timed[arrival.number] = arrival
        return None

    def next(self, now: float) -> Arrival | None:
        """The one to go inside now, if any. While some wait, time alone may change that."""
        if len(self._inside) >= self._most_inside:
            return None
        timed, untimed = next(iter(self._timed.values()), None), self._next_untimed(now)
        return timed if timed and (not untimed or timed.number < untimed.number) else untimed

    def admit(self, arrival: Arrival, now: float) -> None:
        if self._untimed.pop(arrival.number, None) is None:
            del self._timed[arrival.number]
        elif arrival.timeout < math.inf:  # On arrival, it was not known who would go before it.
            left, outlook = arrival.at + arrival.timeout - now, self._outlook(0, now)
            arrival.is_hopeless = not self._fits(outlook, left, is_overloaded=True)
            arrival.outlook = None if arrival.is_hopeless else outlook
        elif self._patience.usual(now) < math.inf:
            arrival.outlook = self._outlook(0, now)
        for numbers in self._inside, self._unprepared, self._uncalled:
            numbers.add(arrival.number)

    def prepared(self, arrival: Arrival) -> None:
        self._unprepared.discard(arrival.number)

    def is_late(self, arrival: Arrival, rows: int, now: float) -> bool:
        """Whether a call of that many rows, begun now, would end after its time-out."""
        end = now + _SURELY * self.times.seconds(rows)
        return arrival.is_hopeless or (end > arrival.at + arrival.timeout and not arrival.is_trial)

    def rows_in_time(self, arrivals: Sequence[Arrival], now: float) -> int:
        """How many of a batch should go into one call, if most of them would be late together."""
        rows = len(arrivals)
        if 2 * sum(self.is_late(each, rows, now) for each in arrivals) > rows:
            while rows > 1 and any(self.is_late(each, rows, now) for each in arrivals[:rows]):
                rows //= 2
        return rows

    def latest_start(self, arrival: Arrival) -> float:
        """Until then it may wait for others to share its call."""
        return arrival.at + arrival.timeout / 2 - self.times.seconds(self.most_rows)

    def call_began(self, call: Hashable, arrivals: Iterable[Arrival], now: float) -> None:
        numbers = [arrival.number for arrival in arrivals]
        self._uncalled.difference_update(numbers)
        self._calls[call] = now, len(numbers)

    def call_ended(self, call: Hashable, now: float, *, is_typical: bool = True) -> None:
        began, rows = self._calls.pop(call)
        if is_typical:
            self.times.learn(rows, now - began)
        self._error = 1 + 0.97 * (self._error - 1)  # Or a large one would never be put right.
        self._size_batches(now)

    def leave(self, arrival: Arrival, now: float, ending: RequestEnding) -> bool:
        """It has its answer, or has gone. Returns whether it was inside."""
        number, waited = arrival.number, now - arrival.at
        was_inside = number in self._inside
        for numbers in self._inside, self._unprepared, self._uncalled:
            numbers.discard(number)
        for line in self._timed, self._untimed:
            line.pop(number, None)
        is_early = ending is RequestEnding.CANCELLED and waited < _EARLY * arrival.timeout
        patiences = [self._patience] if self._may_cancel(arrival, now) else []
        patiences += [self._timed_patience] if arrival.timeout < math.inf else []
        for patience in patiences:
            if not is_early:
                patience.was_answered(waited)
            elif waited > self.times.seconds(1):  # Else nothing helps.
                patience.gave_up(waited, now)
        if (outlook := arrival.outlook) and outlook.queueing > outlook.least / 4:
            error = (now - outlook.at - outlook.least) / outlook.queueing
            error = max(self._error, 1.5 * error) if ending is not RequestEnding.ANSWERED else error
            self._error += 0.05 * (min(_MOST_ERROR, max(1, error)) - self._error)
        return was_inside

    def woke(self, after: float) -> None:
        """A caller has run again, so many seconds after its answer was ready."""
        self._lag += 0.05 * (after - self._lag)

    def callers_time(self, now: float) -> float:
        """How long most callers wait. It is infinite if nothing shows that they ever leave."""
        patience = self._patience.usual(now)
        return statistics.median_low(
            [patience if each == math.inf else each for each in self._timeouts] or [math.inf]
        )

    def _may_cancel(self, arrival: Arrival, now: float) -> bool:
        """Whether it is patience, and not a time-out, that limits its wait."""
        timeout = arrival.timeout
        return timeout == math.inf or self._timed_patience.usual(now) < _EARLY * timeout

    def _wait_untimed(self, arrival: Arrival) -> None:
        self._timeouts.append(math.inf)
        self._untimed[arrival.number], arrival.outlook = arrival, None

    def _size_batches(self, now: float) -> None:
        self.most_rows = int(min(self._batch_size, self.times.most_rows(self.callers_time(now))))

    def _next_untimed(self, now: float) -> Arrival | None:
        if not self._untimed:
            return None
        patience, oldest = self._patience, next(iter(self._untimed.values()))
        if (usual := patience.usual(now)) == math.inf or patience.is_beyond_all(now - oldest.at):
            return oldest
        outlook = self._outlook(len(self._timed), now)
        # A loop that is late with its answers is as late to show that a caller has gone.
        usual -= min(2 * self._lag, _MOST_LAG_SHARE * max(0, usual - 2 * outlook.least))
        if self._fits(outlook, usual / 2 - (now - oldest.at), is_overloaded=True):
            return oldest
        newest = next(reversed(self._untimed.values()))
        is_idle = not (self._inside or self._calls)  # A guess is no reason to stand still.
        fits = self._fits(outlook, usual - (now - newest.at), is_overloaded=True)
        return newest if fits or is_idle else None

    def _fits(self, outlook: _Outlook, seconds: float, is_overloaded: bool) -> bool:
        share = _OVERLOADED_QUEUE_SHARE if is_overloaded else _QUEUE_SHARE
        budget = _OVERLOADED_BUDGET * seconds if is_overloaded else seconds
        return self._error * outlook.queueing <= share * (budget - outlook.least)

    def _outlook(self, waiting: int, now: float) -> _Outlook:
        """For a request behind all that are inside, and that many others."""
        stages, ahead = self._preparations(), waiting + len(self._unprepared)
        preparing = sum(stage.seconds for stage in stages)
        prepared = preparing + max((ahead // n * seconds for seconds, n in stages), default=0)
        size = round(min(self.most_rows, self.usual_rows))
        batches, beside = divmod(waiting + len(self._uncalled), size)
        # A call that is overdue is given as long again.
        ends = [abs(began + self.times.seconds(rows) - now) for began, rows in self._calls.values()]
        free = sorted([*ends, *[0.0] * (self.concurrency - len(ends))])
        turns, lane = divmod(batches, self.concurrency)
        soonest = max(preparing, free[0])
        begins = max(prepared, free[lane] + turns * self.times.seconds(size))
        own = self.times.seconds(size if batches else beside + 1)
        return _Outlook(now, soonest + own, begins - soonest)
