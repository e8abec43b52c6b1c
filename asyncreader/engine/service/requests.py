"""A Batcher's requests, from their callers' threads to their answers.

Every request that is accepted gets one answer, unless its caller has gone.
"""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import anyio

from ...aio.threads import Loop, Notifier
from ...base.errors import QueueFull, ReaderError, SampleError
from ...core.admission import Admission, Arrival, RequestEnding
from .meter import STAGES, ServiceMeter

_ENDINGS = {"timed_out": RequestEnding.TIMED_OUT, "cancelled": RequestEnding.CANCELLED}
_ANSWER_TURNS = 16
_WAKING_SHARE = 0.05  # Of the callers' time.


@dataclass(eq=False, slots=True)
class Request:
    arrival: Arrival
    record: dict[str, Any]
    stage_began: float
    stage: str = STAGES[0]
    loop: Loop = field(default_factory=Loop)  # The caller's, as is the event.
    answered: anyio.Event = field(default_factory=anyio.Event)
    value: Any = None
    error: Exception | None = None


class Requests:
    """For any thread. `admission` and `meter` change only under `lock`."""

    def __init__(
        self,
        admission: Admission,
        meter: ServiceMeter,
        why_refused: Callable[[], str | None],
        withdraw: Callable[[int], object],
    ) -> None:
        self.admission, self._meter = admission, meter
        self._why_refused, self._withdraw = why_refused, withdraw
        self.lock = threading.RLock()  # A signal's handler may ask for statistics, or swap.
        self.changed = Notifier()
        self.unanswered: dict[int, Request] = {}
        self._numbers = itertools.count()
        self.is_closed = False

    async def submit(self, record: dict[str, Any], timeout: float) -> Any:
        request = self._accept(record, timeout)
        try:
            if timeout == math.inf:
                await request.answered.wait()
            else:
                with anyio.move_on_after(timeout):
                    await request.answered.wait()
        except BaseException:
            self._give_up(request, "cancelled")
            raise
        try:
            if self._give_up(request, "timed_out"):
                raise timed_out(request)
            if request.error is not None:
                raise request.error
            return request.value
        finally:
            del request  # It holds the error, whose traceback holds this frame.

    def turn_away(self, error: Exception) -> NoReturn:
        """Counts a request that is not accepted, and raises its error."""
        with self.lock:
            self._meter.outcomes[_name_of(error)] += 1
        try:
            raise error
        finally:
            del error  # Its traceback holds this frame, and the caller's with the record.

    def next(self) -> Request | None:
        with self.lock:
            arrival = self.admission.next(time.monotonic())
            return None if arrival is None else self.unanswered[arrival.number]

    def admit_next(self) -> Request | None:
        with self.lock:
            if (arrival := self.admission.next(now := time.monotonic())) is None:
                return None
            self.admission.admit(arrival, now)
            self.move_on(request := self.unanswered[arrival.number], "transform", now)
            return request

    def move_on(self, request: Request, stage: str, now: float) -> None:
        self._meter.seconds[request.stage].add(now - request.stage_began)
        request.stage, request.stage_began = stage, now

    def answer(self, numbers: Iterable[int], outcome: list[Any] | Exception) -> None:
        callers: defaultdict[Loop, list[Request]] = defaultdict(list)
        with self.lock:
            name, now = _name_of(outcome), time.monotonic()
            for place, number in enumerate(numbers):
                if (request := self.unanswered.get(number)) is None:
                    continue
                if isinstance(outcome, Exception):
                    request.error = outcome
                else:
                    request.value = outcome[place]
                    self._meter.seconds["total"].add(now - request.arrival.at)
                self._close(request, name, now)
                callers[request.loop].append(request)
            due = now + _WAKING_SHARE * self.admission.callers_time(now)
        for loop, requests in callers.items():
            loop.post(_wake, loop, requests, -(-len(requests) // _ANSWER_TURNS), due)
        self.changed.notify()

    async def until_answered(self) -> None:
        await self.changed.until(lambda: not self.unanswered)
        for _ in range(_ANSWER_TURNS + 2):  # So that this loop's callers have been woken.
            await anyio.lowlevel.checkpoint()

    def close(self) -> None:
        with self.lock:
            self.is_closed = True
            numbers = list(self.unanswered)
        for number in numbers:
            self.answer([number], _closed_error())

    def _accept(self, record: dict[str, Any], timeout: float) -> Request:
        with self.lock:
            if self.is_closed:
                raise _closed_error()
            arrival = Arrival(next(self._numbers), now := time.monotonic(), timeout)
            why, needed = self._why_refused(), None
            if why is None and (needed := self.admission.offer(arrival, now)) is not None:
                why = f"would need about {needed:.2g} s, too long for timeout={timeout:g}"
            if why is not None:
                message = f"The Batcher {why}. Try again later."
                self.turn_away(QueueFull(message, retry_after=needed or 1.0))
            request = self.unanswered[arrival.number] = Request(arrival, record, now)
        self.changed.notify()
        return request

    def _give_up(self, request: Request, outcome: str) -> bool:
        """False if it has its answer already."""
        with self.lock:
            if request.arrival.number not in self.unanswered:
                self.admission.woke(time.monotonic() - request.stage_began)
                return False
            was_inside = self._close(request, outcome, time.monotonic())
        if was_inside:
            self._withdraw(request.arrival.number)
        self.changed.notify()
        return True

    def _close(self, request: Request, outcome: str, now: float) -> bool:
        del self.unanswered[request.arrival.number]
        self._meter.outcomes[outcome] += 1
        self.move_on(request, "ended", now)
        return self.admission.leave(
            request.arrival, now, _ENDINGS.get(outcome, RequestEnding.ANSWERED)
        )


class RequestTimeout(TimeoutError):
    """Not the model's own, which is a failure."""


def timed_out(request: Request) -> TimeoutError:
    return RequestTimeout(f"The record could not be answered in {request.arrival.timeout:g} s.")


def _name_of(outcome: list[Any] | Exception) -> str:
    if isinstance(outcome, SampleError):
        return "bad_record"
    if isinstance(outcome, QueueFull):
        return "refused"
    if isinstance(outcome, RequestTimeout):
        return "timed_out"
    return "failed" if isinstance(outcome, Exception) else "answered"


def _wake(loop: Loop, requests: list[Request], each_turn: int, due: float) -> None:
    """A few at a time: a whole batch's handlers, woken at once, would stall their loop.

    All the rest once they are `due`, or a loop with slow turns would keep them until they had gone.
    """
    if time.monotonic() > due:
        each_turn = len(requests)
    for request in requests[:each_turn]:
        request.answered.set()
    if rest := requests[each_turn:]:
        loop.post(_wake, loop, rest, each_turn, due)


def _closed_error() -> ReaderError:
    return ReaderError("This record got no result: its Batcher or pool has been closed.")
