"""The iterator over one pass, for `for` and `async for` alike."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from .aio.threads import Loop
from .base.errors import ReaderError, SampleError
from .data.batch import Batch
from .data.failures import KEPT, Failures
from .engine import Ledger, Meter, Outbox
from .order import Cursor

SUPERSEDED = "This pass was abandoned when another was started."


@dataclass
class Delivered:
    """What the consumer has been given. Batches that are only prefetched do not count."""

    epoch: int = 0
    cursor: Cursor = field(default_factory=Cursor)
    begun: bool = False  # A pass has been started from here, so the next is another epoch.
    failures: Failures = field(default_factory=Failures)
    meter: Meter = field(default_factory=Meter)
    ledger: Ledger | None = None
    iterators: int = 0  # How many there have been. Only the last may take a batch.
    first_batch: int = 0  # The epoch's, where one pass spans several.

    @property
    def batches(self) -> int:
        """Of such a pass."""
        return 0 if self.cursor.forming is None else self.cursor.forming.batches


class Epoch:
    """The batches of one epoch. `Reader.epoch` makes it.

    A pass with async code has yet to `start`: how it is iterated decides on which loop that runs.
    With `steps`, the pass goes on, and the epoch ends after that many of its batches.
    """

    def __init__(
        self,
        reader: object,
        delivered: Delivered,
        outbox: Outbox,
        start: Callable[[Loop | None], Outbox] | None,
        entered_on: Loop | None,
        steps: int | None,
    ) -> None:
        self._reader = reader  # It would shut down if it were collected.
        self._delivered, self._outbox = delivered, outbox
        self._start, self._entered_on = start, entered_on
        self._source_loop: Loop | None = None
        delivered.iterators += 1
        self._number, self._steps = delivered.iterators, steps
        self._ended = self._is_whole = False
        self._first = True
        self._last_at = time.monotonic()
        # Of steps that were left empty: the next batch reports them.
        self._failures: deque[SampleError] = deque(maxlen=KEPT)
        self._rejected: list[int] = []

    def __iter__(self) -> Self:
        if self._start is not None:
            # Plain code blocks its own thread's loop, as in a notebook, so that one will not do.
            loop = self._entered_on
            self._begin(
                loop if loop and loop.is_running() and not loop.is_on_this_thread() else None
            )
        return self

    def __aiter__(self) -> Self:
        if self._start is not None:
            self._begin(Loop.current())
        return self

    def _begin(self, loop: Loop | None) -> None:
        start, self._start, self._source_loop = self._start, None, loop
        if start is not None and self._is_current():
            self._outbox = start(loop)

    def _is_current(self) -> bool:
        return self._outbox.current and self._number == self._delivered.iterators

    def __next__(self) -> Batch:
        iter(self)
        if self._source_loop is not None and Loop.current() == self._source_loop:
            raise ReaderError("This pass's async code runs on this loop: go on with `async for`.")
        asked_at = self._come_back()
        try:
            self._stop_if_whole(StopIteration)
            while (batch := self._take(asked_at, StopIteration)) is None:
                self._outbox.wait()
            return batch
        except StopIteration:
            if (ledger := self._delivered.ledger) is not None:
                ledger.wait_until_told()
            raise

    async def __anext__(self) -> Batch:
        aiter(self)
        asked_at = self._come_back()
        try:
            self._stop_if_whole(StopAsyncIteration)
            while True:
                await self._outbox.await_one()
                if (batch := self._take(asked_at, StopAsyncIteration)) is not None:
                    return batch
        except StopAsyncIteration:
            if (ledger := self._delivered.ledger) is not None:  # This loop may be about to close.
                await ledger.until_told()
            raise

    def _stop_if_whole(self, stop: type[Exception]) -> None:
        delivered = self._delivered
        if self._is_current() and delivered.batches - delivered.first_batch == self._steps:
            delivered.epoch, delivered.begun = delivered.epoch + 1, False
            delivered.first_batch, self._is_whole = delivered.batches, True
        if self._is_whole:
            raise stop

    def _come_back(self) -> float:
        if self._delivered.ledger is not None and self._is_current():
            self._delivered.ledger.come_back()
        return time.monotonic()

    def _take(self, asked_at: float, stop: type[Exception]) -> Batch | None:
        if self._outbox.current and not self._is_current():
            raise ReaderError(SUPERSEDED)
        if (delivery := self._outbox.take()) is None:
            return None
        delivered = self._delivered
        if not self._ended:
            delivered.failures._add(delivery.failures, len(delivery.rejected))
        if delivered.ledger is not None and not self._ended:
            delivered.ledger.hand_over(delivery.tickets)
            if delivery.batch is None:
                self._come_back()
        if delivery.last:
            if delivery.was_drained and delivery.error is None and self._outbox.current:
                delivered.begun = False  # The next pass goes on with this epoch.
            elif delivery.error is None and not self._ended and self._outbox.current:
                delivered.epoch, delivered.cursor, delivered.begun = (
                    delivered.epoch + 1,
                    delivery.after or Cursor(),
                    False,
                )
            self._ended = True
            if delivered.ledger is not None and delivered.ledger.error is delivery.error:
                delivered.ledger.error = None  # Or leaving the block would raise it again.
            raise stop() if delivery.error is None else delivery.error
        if delivery.after is not None:
            delivered.cursor = delivery.after
        if (batch := delivery.batch) is None:
            self._failures += delivery.failures
            self._rejected += delivery.rejected
            return None
        batch.failures = [*self._failures, *delivery.failures]
        batch.rejected = [*self._rejected, *delivery.rejected]
        self._failures.clear()
        self._rejected.clear()
        now = time.monotonic()
        delivered.meter.delivered(
            len(batch.indices), now - self._last_at, now - asked_at, self._first
        )
        self._last_at, self._first = now, False
        return batch
