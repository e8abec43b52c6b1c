"""A thread that runs calls one after another."""

from __future__ import annotations

import queue
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ..._threads import start_thread

T = TypeVar("T")


class Lane:
    """Unlike an executor, it is a daemon, and a finalizer may hand it work."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[..., None], Any] | None] = queue.SimpleQueue()
        self.thread = start_thread(name, self._serve)

    def post(self, function: Callable[..., None], *arguments: Any) -> None:
        """Safe under any lock, at exit and in a forked child. `function` must not raise."""
        self._calls.put((function, arguments))

    def submit(self, function: Callable[..., T], *arguments: Any) -> Future[T]:
        """Cancelling drops a call that has not begun. Any other keeps its arguments to its end."""
        future: Future[T] = Future()
        self.post(_run, future, function, arguments)
        return future

    def stop(self) -> None:
        self._calls.put(None)

    def _serve(self) -> None:
        while (call := self._calls.get()) is not None:
            call[0](*call[1])
            del call


def _run(future: Future[T], function: Callable[..., T], arguments: tuple[Any, ...]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)
            del future  # The traceback holds this frame, and a cycle would hold the batch.
