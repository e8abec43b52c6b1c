"""Pulls a stream's records on demand: a blocking one on a thread, an async one on its loop."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import anyio

from ...aio.threads import Loop, LoopCall, Notifier, close_thread, open_thread
from ...aio.waiting import Abandonment
from ...base.errors import ConfigError, as_exception
from ...data.values import owned_record
from ...order import Cursor
from ...sources.streams.passes import Ended, Input
from ...sources.streams.positions import ENDS_EARLY, DataChanged
from .stream_source import Bookmark, StreamSource

_CLOSE_SECONDS = 0.4


class Stream:
    """One pass of a reader. The source is asked for a record only while `take` is owed one."""

    def __init__(
        self,
        source: StreamSource,
        epoch: int,
        start: Cursor,
        loop: Loop | None,
        spent: Callable[[float], None],
    ) -> None:
        self.error: Exception | None = None
        self._source, self.order = source, source.order
        self._call: LoopCall[None] = LoopCall(loop, "The source")
        self._spent = spent  # Is told the CPU seconds that a blocking source takes.
        self._start: Bookmark = start.stream or Bookmark()
        self._reading = source.reading(epoch, self._start)
        self._bookmarks = deque([self._start])
        self._records: deque[Any] = deque()
        self._first = self.order.pulled(start)  # Those before it were delivered before a resume.
        self.taken = self._allowed = self._enough = self._first
        self._pulled, self._limit = self._start.pulled, self.order.limit
        self._ended = self._closing = False
        self._changed, self._abandonment = Notifier(), Abandonment()

    async def take(self, least: int, most: int) -> list[Any]:
        """Fewer than `least` only at the end, after which `error` may be set."""
        self._enough, self._allowed = self.taken + least, self.taken + most
        self._changed.notify()
        await self._changed.until(lambda: self._ended or self._pulled >= self._enough)
        records = [self._records.popleft() for _ in range(len(self._records))]
        self.taken += len(records)
        return records

    def cursor_at(self, pulled: int) -> Cursor:
        """After that many records, which must be no fewer than last time."""
        while len(self._bookmarks) > 1 and self._bookmarks[1].pulled <= pulled:
            self._bookmarks.popleft()
        return Cursor(pulled * self.order.parts, stream=self._bookmarks[0])

    def next_start(self) -> Cursor:
        """Of the next epoch, once this one has ended."""
        left = self._source.latest_states(self._reading)
        return Cursor(stream=Bookmark(at_start=left, latest=left))

    def close(self) -> None:
        self._closing = True
        self._changed.notify()
        self._call.cancel()
        self._abandonment.announce()

    def pull(self) -> None:
        """Blocks its thread until the source has ended or been closed."""
        try:
            self._abandonment.watch_on_this_thread()
            source = self._source.open(self._reading, self._start)
            if source.is_async:
                self._call.run(lambda: self._pull_async(source))
            else:
                self._pull_blocking(source)
        except BaseException as error:
            self.error = as_exception(error, "The source")
        self._ended = True
        self._changed.notify()

    def _pull_blocking(self, source: Input) -> None:
        try:
            while self._goes_on():
                started = time.thread_time()
                while self._asks(source):
                    record = source.pull()
                    # For each record, since a slow source never gets out of this loop.
                    self._spent((now := time.thread_time()) - started)
                    self._push(record, source)
                    started = now
                    del record  # An idle thread must not keep it.
                self._changed.wait(self._is_called_for)
        except Ended:
            self._note_end(source)
        finally:
            source.close()

    async def _pull_async(self, source: Input) -> None:
        try:
            while self._goes_on():
                while self._asks(source):
                    self._push(await source.apull(), source)
                await self._changed.until(self._is_called_for)
        except Ended:
            self._note_end(source)
        finally:
            self._call.is_cleaning_up = True
            with anyio.CancelScope(shield=True):
                await source.aclose()

    def _goes_on(self) -> bool:
        return not self._closing and (self._limit is None or self._pulled < self._limit)

    def _asks(self, source: Input) -> bool:
        source.wanted = self._pulled >= self._first
        return self._pulled < self._allowed and self._goes_on()

    def _is_called_for(self) -> bool:
        return self._pulled < self._allowed or not self._goes_on()

    def _push(self, record: Any, source: Input) -> None:
        if type(record) is not dict and not isinstance(record, Mapping):
            raise ConfigError(
                f"The source must give dicts, but its item {self._pulled} is "
                f"{type(record).__name__}."
            )
        pulled = self._pulled + 1
        if source.wanted:
            if not (pulled - self._first) % self.order.run or pulled == self._limit:
                self._add_bookmark(pulled, source)
            self._records.append(owned_record(record))  # The source may fill it again.
        self._pulled = pulled
        if pulled == self._enough:
            self._changed.notify()

    def _note_end(self, source: Input) -> None:
        if self._pulled < self._first:
            raise DataChanged(ENDS_EARLY) from None
        self._add_bookmark(self._pulled, source)

    def _add_bookmark(self, pulled: int, source: Input) -> None:
        if self._source.is_tracked:
            latest = self._source.latest_states(self._reading)
            self._bookmarks.append(
                Bookmark(pulled, source.position(), self._start.at_start, latest)
            )


@contextlib.asynccontextmanager
async def open_stream(stream: Stream) -> AsyncIterator[None]:
    """A source that is stuck in a blocking call is closed when that returns."""
    thread = await open_thread("source")
    try:
        thread.post(stream.pull)
        yield
    finally:
        stream.close()
        await close_thread(thread, _CLOSE_SECONDS)
