"""Runs users' coroutines on their own loop, asyncio's or trio's, a limited number at a time."""

from __future__ import annotations

import asyncio
import contextvars
import importlib
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import anyio

from .threads import Loop, running_loop

_T = TypeVar("_T")

_LOOK_SECONDS = 0.05


@dataclass(slots=True, eq=False)
class AwaitedCall:
    run: Callable[[], Coroutine[Any, Any, None]]  # It raises nothing but a cancellation.
    on_end: Callable[[], object]  # Called on the loop, however it ends.
    context: contextvars.Context  # It gets a copy.
    is_cancelled: bool = False
    cancel: Callable[[], object] | None = None


class LoopCalls:
    """`start` and `cancel` are for any thread. A task for each call keeps calls apart."""

    def __init__(self, loop: Loop, limit: int) -> None:
        self._loop, self._limit = loop, limit
        self._waiting: deque[AwaitedCall] = deque()
        self.running: set[AwaitedCall] = set()

    def start(self, calls: Iterable[AwaitedCall]) -> bool:
        """False if the loop has closed."""
        self._waiting += calls
        return self._loop.post(self._fill)

    def cancel(self, calls: list[AwaitedCall]) -> None:
        for call in calls:
            call.is_cancelled = True
        self._loop.post(lambda: [call.cancel() for call in calls if call.cancel is not None])

    def _fill(self) -> None:
        while self._waiting and len(self.running) < self._limit:
            if not (call := self._waiting.popleft()).is_cancelled:
                self.running.add(call)
                self._spawn(call)

    def _spawn(self, call: AwaitedCall) -> None:
        if self._loop.is_asyncio:
            # A scope would also cancel the awaits of a `finally`, which asyncio code must run.
            task = asyncio.get_running_loop().create_task(call.run(), context=call.context.copy())
            call.cancel = task.cancel
            task.add_done_callback(lambda task: self._ended(call, task.cancelled()))
            return
        trio = importlib.import_module("trio")
        scope = trio.CancelScope()
        call.cancel = scope.cancel

        async def run() -> None:
            try:
                with scope:
                    await call.run()
            finally:
                self._ended(call, False)

        trio.lowlevel.spawn_system_task(run, context=call.context.copy())

    def _ended(self, call: AwaitedCall, was_cancelled: bool) -> None:
        self.running.discard(call)
        call.cancel = None
        call.on_end()
        if was_cancelled and not call.is_cancelled:
            # The loop is shutting down, and would not finish new tasks.
            while self._waiting:
                self._waiting.popleft().on_end()
        self._fill()


class TimeLimitPassed(Exception):
    """Not a TimeoutError, which the user's own code may raise."""


class TimeLimits:
    """Limits of one length on one loop. Time for which that loop is blocked does not count."""

    def __init__(self, loop: Loop, seconds: float | None) -> None:
        self._is_asyncio, self._seconds = loop.is_asyncio, seconds
        self._pause = min(_LOOK_SECONDS, (seconds or 0) / 4)
        self._deadlines: dict[Callable[[], object], float] = {}  # By what ends the call, in order.
        self._counted = self._looked_at = 0.0
        self._is_watching = False

    async def limit(self, coming: Awaitable[_T]) -> _T:
        if not self._is_asyncio:
            with anyio.CancelScope() as scope:
                return await self._watch(coming, scope.cancel)
            raise TimeLimitPassed
        try:
            async with asyncio.timeout(None) as limit:
                return await self._watch(coming, lambda: limit.reschedule(0))
        except TimeoutError:
            if limit.expired():
                raise TimeLimitPassed from None
            raise

    async def _watch(self, coming: Awaitable[_T], expire: Callable[[], object]) -> _T:
        if self._seconds is not None:
            self._deadlines[expire] = self._now() + self._seconds
            if not self._is_watching:
                self._look_later()
        try:
            return await coming
        finally:
            self._deadlines.pop(expire, None)

    def _now(self) -> float:
        before, self._looked_at = self._looked_at, time.monotonic()
        self._counted += min(self._looked_at - before, 2 * self._pause)
        return self._counted

    def _look(self) -> None:
        now, deadlines, self._is_watching = self._now(), self._deadlines, False
        while deadlines and deadlines[expire := next(iter(deadlines))] <= now:
            del deadlines[expire]
            expire()
        if deadlines:
            self._look_later()

    def _look_later(self) -> None:
        async def look() -> None:
            await anyio.sleep(self._pause)
            self._look()

        self._is_watching = True
        if self._is_asyncio:
            asyncio.get_running_loop().call_later(self._pause, self._look)
        else:
            importlib.import_module("trio").lowlevel.spawn_system_task(look)


def is_foreign_cancellation(error: BaseException) -> bool:
    """Of something that the task awaited, such as a shared future, and not of the task itself."""
    task = isinstance(error, asyncio.CancelledError) and running_loop() and asyncio.current_task()
    return isinstance(task, asyncio.Task) and not task.cancelling()
