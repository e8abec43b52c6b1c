"""Runs users' coroutines on their own loop, asyncio's or trio's, a limited number at a time."""

from __future__ import annotations

import asyncio
import contextlib
import importlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any

import anyio

from .threads import Loop, running_loop


@dataclass(slots=True, eq=False)
class AwaitedCall:
    run: Callable[[], Coroutine[Any, Any, None]]  # It raises nothing but a cancellation.
    on_end: Callable[[], object]  # Called on the loop, however it ends.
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
            task = asyncio.get_running_loop().create_task(call.run())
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

        trio.lowlevel.spawn_system_task(run)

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


@contextlib.asynccontextmanager
async def time_limit(seconds: float | None) -> AsyncIterator[None]:
    if running_loop() is None or asyncio.current_task() is None:
        with anyio.move_on_after(seconds) as scope:
            yield
        if scope.cancelled_caught:
            raise TimeLimitPassed
        return
    try:
        async with asyncio.timeout(seconds) as limit:
            yield
    except TimeoutError:
        if limit.expired():
            raise TimeLimitPassed from None
        raise
