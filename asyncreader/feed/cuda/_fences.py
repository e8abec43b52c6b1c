"""Tells when the work that a consumer had queued, as it let go of an array, is done.

The stream that a consumer names says nothing of where it computes, and may be gone by then. So a
fence is an event on the whole context. Recording one would spoil any graph that is being captured,
and CUDA can only be asked about one stream at a time. So fences are recorded on the consumer's own
thread, as it takes an array on a stream that is not capturing.
"""

from __future__ import annotations

import threading
from collections import deque

from ._driver import CudaError, Driver

_LEGACY_STREAM, _NO_STREAM = 1, -1


class Fence:
    """Follows all work that was queued before it was handed out, once it has an `event`."""

    def __init__(self, spare: deque[int]) -> None:
        self.event: int | None = None
        self.is_wanted = False
        self._spare = spare

    def __del__(self) -> None:
        if self.event is not None:
            self._spare.append(self.event)


class Fences:
    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._lock = threading.Lock()
        self._events: list[int] = []
        self._spare: deque[int] = deque()
        self._next = Fence(self._spare)
        self._closed = False
        self.are_overdue = False  # The last chance to record one had to be passed over.

    def next(self) -> Fence:
        """From any thread, and from finalizers."""
        fence = self._next
        fence.is_wanted = True
        return fence

    def record(self, stream: int | None) -> None:
        """On a consumer's thread. `stream` is as DLPack gives it, and is not kept."""
        if not self._next.is_wanted:
            return
        with self._lock:
            try:
                self.are_overdue = self._closed or stream == _NO_STREAM or not self._record(stream)
            except CudaError:
                self.are_overdue = True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._events:
                self._driver.tidy("cuEventDestroy", self._events.pop())

    def _record(self, stream: int | None) -> bool:
        with self._driver.borrow_thread():
            if int(self._driver.call("cuStreamIsCapturing", stream or _LEGACY_STREAM)):
                return False
            if not self._spare:
                self._events.append(self._driver.new_event())
                self._spare.append(self._events[-1])
            fence, self._next = self._next, Fence(self._spare)
            event = self._spare.pop()
            self._driver.record_context(event)
            fence.event = event
        return True
