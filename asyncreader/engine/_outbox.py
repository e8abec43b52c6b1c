"""The hand-over from the engine's loop to the consumer's thread."""

from __future__ import annotations

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from .._batch import Batch
from .._errors import SampleError
from .._threads import post, resolve
from ..order import Cursor


@dataclass(slots=True)
class Delivery:
    """One step: with no batch if it was left empty. With `last`, the pass ends here."""

    batch: Batch | None = None
    failures: Sequence[SampleError] = ()
    rejected: Sequence[int] = ()
    after: Cursor | None = None
    samples: int = 0  # Its share of the window.
    error: BaseException | None = None
    last: bool = False


class Outbox:
    """Waiting and taking are separate, so a cancelled wait loses nothing. The window bounds it."""

    def __init__(self) -> None:
        self.on_taken: Callable[[int], object] | None = None
        self.current = True
        self._lock = threading.Lock()
        self._deliveries: deque[Delivery] = deque()
        self._waiters: set[Callable[[], object]] = set()
        self._sealed = False

    def put(self, delivery: Delivery) -> None:
        with self._lock:
            if self._sealed:
                return
            self._sealed = delivery.last
            self._deliveries.append(delivery)
        self._wake()

    def abandon(self, error: BaseException) -> None:
        """Drop the waiting batches, and say why in their place."""
        with self._lock:
            self.current, self.on_taken = False, None
            if not (self._deliveries and self._deliveries[0].last):
                self._deliveries = deque([Delivery(error=error, last=True)])
            self._sealed = True
        self._wake()

    def take(self) -> Delivery | None:
        """The last delivery stays, so that a pass that failed never seems to have just ended."""
        with self._lock:
            if not self._deliveries:
                return None
            if self._deliveries[0].last:
                return self._deliveries[0]
            delivery, on_taken = self._deliveries.popleft(), self.on_taken
        if on_taken is not None:
            on_taken(delivery.samples)
        return delivery

    def wait(self) -> None:
        woken = threading.Event()
        wake = woken.set
        try:
            if self._enlist(wake):
                while not woken.wait(1.0):  # On Windows, Ctrl-C cannot break an endless wait.
                    pass
        finally:
            self._withdraw(wake)

    async def await_one(self) -> None:
        loop = asyncio.get_running_loop()
        woken = loop.create_future()

        def wake() -> None:
            post(loop, resolve, woken)

        try:
            # Always yield, or a consumer that never has to wait would starve its loop.
            await (woken if self._enlist(wake) else asyncio.sleep(0))
        finally:
            self._withdraw(wake)

    def _wake(self) -> None:
        with self._lock:
            waiters = list(self._waiters)
        for wake in waiters:
            wake()

    def _enlist(self, wake: Callable[[], object]) -> bool:
        with self._lock:
            if not self._deliveries:
                self._waiters.add(wake)
            return not self._deliveries

    def _withdraw(self, wake: Callable[[], object]) -> None:
        with self._lock:
            self._waiters.discard(wake)
