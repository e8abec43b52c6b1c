"""The iterator over one pass, for `for` and `async for` alike."""

from __future__ import annotations

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

from ._batch import Batch
from ._errors import ReaderError, SampleError
from ._failures import KEPT, Failures
from ._threads import running_loop
from .engine import Meter, Outbox
from .order import Cursor


@dataclass
class Progress:
    """What the consumer has been given. Batches that are only prefetched do not count."""

    epoch: int = 0
    cursor: Cursor = field(default_factory=Cursor)
    begun: bool = False  # A pass has been started from here, so the next is another epoch.
    failures: Failures = field(default_factory=Failures)
    meter: Meter = field(default_factory=Meter)


class Epoch:
    """A pass over an async source has yet to `start`: how it is iterated decides on which loop."""

    def __init__(
        self,
        reader: object,
        progress: Progress,
        outbox: Outbox,
        start: Callable[[asyncio.AbstractEventLoop | None], None] | None,
        entered_on: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._reader = reader  # It would shut down if it were collected.
        self._progress, self._outbox = progress, outbox
        self._start, self._entered_on = start, entered_on
        self._home: asyncio.AbstractEventLoop | None = None
        self._ended = False
        self._first = True
        self._last_at = time.monotonic()
        # Of steps that were left empty: the next batch reports them.
        self._failures: deque[SampleError] = deque(maxlen=KEPT)
        self._rejected: deque[int] = deque(maxlen=KEPT)

    def __iter__(self) -> Self:
        if self._start is not None:
            # Plain code blocks its own thread's loop, as in a notebook, so that one will not do.
            loop = self._entered_on
            self._begin(loop if loop and loop.is_running() and loop is not running_loop() else None)
        return self

    def __aiter__(self) -> Self:
        if self._start is not None:
            self._begin(running_loop())
        return self

    def _begin(self, home: asyncio.AbstractEventLoop | None) -> None:
        start, self._start, self._home = self._start, None, home
        if start is not None and self._outbox.current:
            start(home)

    def __next__(self) -> Batch:
        iter(self)
        if self._home is not None and running_loop() is self._home:
            raise ReaderError("This pass's async source runs on this loop: go on with `async for`.")
        asked_at = time.monotonic()
        while (batch := self._take(asked_at, StopIteration)) is None:
            self._outbox.wait()
        return batch

    async def __anext__(self) -> Batch:
        aiter(self)
        asked_at = time.monotonic()
        while True:
            await self._outbox.await_one()
            if (batch := self._take(asked_at, StopAsyncIteration)) is not None:
                return batch

    def _take(self, asked_at: float, stop: type[Exception]) -> Batch | None:
        if (delivery := self._outbox.take()) is None:
            return None
        progress = self._progress
        if not self._ended:
            progress.failures._add(delivery.failures, len(delivery.rejected))
        if delivery.last:
            if delivery.error is None and not self._ended and self._outbox.current:
                progress.epoch, progress.cursor, progress.begun = (
                    progress.epoch + 1,
                    Cursor(),
                    False,
                )
            self._ended = True
            raise stop() if delivery.error is None else delivery.error
        if delivery.after is not None:
            progress.cursor = delivery.after
        if (batch := delivery.batch) is None:
            self._failures += delivery.failures
            self._rejected += delivery.rejected
            return None
        batch.failures = [*self._failures, *delivery.failures]
        batch.rejected = [*self._rejected, *delivery.rejected]
        self._failures.clear()
        self._rejected.clear()
        now = time.monotonic()
        progress.meter.delivered(
            len(batch.indices), now - self._last_at, now - asked_at, self._first
        )
        self._last_at, self._first = now, False
        return batch
