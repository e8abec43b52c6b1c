"""Lets a blocking stream wait for async work, and give up when its pass is abandoned."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
import sys
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from ..base.errors import ConfigError
from .threads import running_loop, start_thread

T = TypeVar("T")

CLOSE_SECONDS = 2.0

_this_thread = threading.local()


class Abandoned(BaseException):
    """Nobody waits for the record. Not an Exception, so that no handler on its way retries."""


class Abandonment:
    """Belongs to the thread that pulls, so it also reaches shards inside a user's generator."""

    def __init__(self) -> None:
        self._announced: Future[None] = Future()

    def watch_on_this_thread(self) -> None:
        _this_thread.abandoned = self._announced

    def announce(self) -> None:
        """From any thread."""
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self._announced.set_result(None)


class LoopThread:
    """An event loop for blocking callers, whose own thread may already be running one."""

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._abandoned: Future[None] = getattr(_this_thread, "abandoned", None) or Future()
        self._loop = asyncio.new_event_loop()
        self._thread = start_thread("shards", self._run)

    def start(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if not self._is_usable():
            work.close()
            raise _forked()
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def result(self, future: Future[T]) -> T:
        try:
            if not future.done():
                if not self._is_usable():
                    raise _forked()
                either: list[Future[Any]] = [future, self._abandoned]
                concurrent.futures.wait(either, return_when=concurrent.futures.FIRST_COMPLETED)
                if not future.done():
                    raise Abandoned
            return future.result()
        finally:
            self.cancel(future)  # Also for Ctrl-C.

    def cancel(self, future: Future[Any]) -> None:
        if self._is_usable():
            future.cancel()

    def clean_up(self, work: Coroutine[Any, Any, None]) -> None:
        """Waits only so long, and raises nothing."""
        with contextlib.suppress(ConfigError):
            future = self.start(work)
            if running_loop() is not self._loop:  # The collector may close a pass on any thread.
                concurrent.futures.wait([future], CLOSE_SECONDS)

    def close(self) -> None:
        if self._is_usable():
            self._loop.call_soon_threadsafe(self._loop.stop)
            if running_loop() is not self._loop:
                self._thread.join(CLOSE_SECONDS)

    def _is_usable(self) -> bool:
        """A forked child has none of our threads, and at exit they have stopped."""
        return os.getpid() == self._pid and not sys.is_finalizing() and not self._loop.is_closed()

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop):  # It cancels what is left.
            self._loop.run_forever()


def _forked() -> ConfigError:
    return ConfigError("A pass over shards cannot go on in a forked process.")
