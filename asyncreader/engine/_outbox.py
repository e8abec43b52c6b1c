"""The hand-over from the engine's loop to the consumer's thread."""

from __future__ import annotations

import math
import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import anyio

from ..aio.threads import Notifier
from ..base.errors import SampleError
from ..core.failure import Loss
from ..data.batch import Batch
from ..order import Cursor


@dataclass(slots=True)
class Delivery:
    """One step: with no batch if it was left empty. With `last`, the pass ends here."""

    batch: Batch | None = None
    failures: Sequence[SampleError] = ()
    rejected: Sequence[int] = ()
    after: Cursor | None = None
    rows: int = 0  # The credits that taking it frees.
    error: BaseException | None = None
    last: bool = False
    tickets: Sequence[int] = ()  # Of the records that are wholly delivered with it.
    was_drained: bool = False  # The pass ends, but its epoch does not.

    @classmethod
    def of(
        cls, losses: Sequence[Loss], as_error: Callable[[Loss], SampleError], **more: Any
    ) -> Self:
        failures = [as_error(loss) for loss in losses if not loss.failure.rejected]
        rejected = [loss.index for loss in losses if loss.failure.rejected]
        return cls(failures=failures, rejected=rejected, **more)


class Outbox:
    """Waiting and taking are separate, so a cancelled wait loses nothing. Credits bound it."""

    def __init__(self) -> None:
        self.on_taken: Callable[[int], object] | None = None
        self.current = True
        self.is_spent = False  # Its last delivery has been taken.
        self._lock = threading.Lock()
        self._deliveries: deque[Delivery] = deque()
        self._changed = Notifier()
        self._sealed = False

    def put(self, delivery: Delivery) -> None:
        with self._lock:
            if self._sealed:
                return
            self._sealed = delivery.last
            self._deliveries.append(delivery)
        self._changed.notify()

    def abandon(self, error: BaseException) -> None:
        """Drop the waiting batches, and say why in their place."""
        with self._lock:
            self.current, self.on_taken = False, None
            if not (self._deliveries and self._deliveries[0].last):
                self._deliveries = deque([Delivery(error=error, last=True)])
            self._sealed = True
        self._changed.notify()

    def take(self) -> Delivery | None:
        """The last delivery stays, so that a pass that failed never seems to have just ended."""
        with self._lock:
            if not self._deliveries:
                return None
            if self._deliveries[0].last:
                self.is_spent = True
                return self._deliveries[0]
            delivery, on_taken = self._deliveries.popleft(), self.on_taken
        if on_taken is not None:
            on_taken(delivery.rows)
        return delivery

    def wait(self, seconds: float = math.inf) -> None:
        self._changed.wait(lambda: self._deliveries, seconds)

    async def await_one(self) -> None:
        if self._deliveries:  # Or a consumer that never has to wait would starve its loop.
            await anyio.lowlevel.checkpoint()
        await self._changed.until(lambda: self._deliveries)

    async def await_abandoned(self) -> None:
        await self._changed.until(lambda: not self.current)
