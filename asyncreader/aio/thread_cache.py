"""The threads that run one loop's blocking calls.

No library's will do: an executor's threads are joined at exit, even if a read is stuck, and
anyio's belong to the process, so they outlive the reader that started them.
"""

from __future__ import annotations

import asyncio
import contextlib
import queue
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeAlias

_IDLE_SECONDS = 10.0

_Calls: TypeAlias = queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]] | None]


class ThreadCache:
    """Starts a daemon thread whenever none is idle. Callers set their own limits."""

    def __init__(self) -> None:
        self._idle: dict[_Calls, threading.Thread] = {}  # Whoever pops an entry has the thread.
        self._is_closed = False

    def submit(self, call: Callable[[], Any], future: asyncio.Future[Any]) -> None:
        """`call` must not raise. It is dropped if `future` is cancelled before it begins."""
        try:
            calls, _ = self._idle.popitem()
        except KeyError:
            calls = queue.SimpleQueue()
            threading.Thread(
                target=self._serve, args=(calls,), name="asyncreader-call", daemon=True
            ).start()
        calls.put((call, future))

    def close(self) -> None:
        """Ends the idle threads now, and each of the others when its call returns."""
        self._is_closed = True
        with contextlib.suppress(KeyError):
            while True:
                calls, thread = self._idle.popitem()
                calls.put(None)
                thread.join()

    def _serve(self, calls: _Calls) -> None:
        while not self._is_closed or self._idle.pop(calls, None) is None:
            try:
                if not self._run_next(calls):
                    return
            except queue.Empty:
                if self._idle.pop(calls, None):
                    return

    def _run_next(self, calls: _Calls) -> bool:
        """A frame of its own, so that an idle thread holds no batch."""
        if (item := calls.get(timeout=_IDLE_SECONDS)) is None:
            return False
        call, future = item
        result = None if future.cancelled() else call()
        self._idle[calls] = threading.current_thread()  # First, so that the next call finds it.
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            future.get_loop().call_soon_threadsafe(_set_result, future, result)
        return True


def _set_result(future: asyncio.Future[Any], result: Any) -> None:
    if not future.cancelled():
        future.set_result(result)


_caches = weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, ThreadCache]()


def threads_of(loop: asyncio.AbstractEventLoop) -> ThreadCache:
    return _caches.get(loop) or _caches.setdefault(loop, ThreadCache())
