"""Pulls a stream's records on demand: a blocking one on a thread, an async one on its loop."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import anyio

from .._errors import ConfigError, as_exception
from .._threads import Loop, LoopCall, Notifier, close_thread, open_thread
from .._values import owned_record

_CLOSE_SECONDS = 0.4


class Stream:
    """The source is asked for a record only while `take` is owed one."""

    def __init__(self, loop: Loop | None, spent: Callable[[float], None]) -> None:
        self.error: Exception | None = None
        self._call: LoopCall[None] = LoopCall(loop, "The source")
        self._spent = spent  # Is told the CPU seconds that a blocking source takes.
        self._records: deque[Any] = deque()
        self._pulled = self._taken = self._allowed = self._enough = 0
        self._ended = self._closing = False
        self._changed = Notifier()

    async def take(self, least: int, most: int) -> list[Any]:
        """Fewer than `least` only at the end, after which `error` may be set."""
        self._enough, self._allowed = self._taken + least, self._taken + most
        self._changed.notify()
        await self._changed.until(lambda: self._ended or self._pulled >= self._enough)
        records = [self._records.popleft() for _ in range(len(self._records))]
        self._taken += len(records)
        return records

    def close(self) -> None:
        self._closing = True
        self._changed.notify()
        self._call.cancel()

    def pull(self, open_source: Callable[[], Any]) -> None:
        """Blocks its thread until the source has ended or been closed."""
        try:
            source = open_source()
            if hasattr(source, "__aiter__"):
                self._call.run(lambda: self._pull_async(aiter(source)))
            else:
                self._pull_blocking(iter(source))
        except BaseException as error:
            self.error = as_exception(error, "The source")
        self._ended = True
        self._changed.notify()

    def _pull_blocking(self, iterator: Any) -> None:
        try:
            while not self._closing:
                started = time.thread_time()
                while self._pulled < self._allowed and not self._closing:
                    record = next(iterator)
                    # For each record, since a slow source never gets out of this loop.
                    self._spent((now := time.thread_time()) - started)
                    self._push(record)
                    started = now
                    del record  # An idle thread must not keep it.
                self._changed.wait(self._is_wanted)
        except StopIteration:
            pass
        finally:
            if hasattr(iterator, "close"):
                iterator.close()

    async def _pull_async(self, iterator: Any) -> None:
        try:
            while not self._closing:
                while self._pulled < self._allowed and not self._closing:
                    self._push(await anext(iterator))
                await self._changed.until(self._is_wanted)
        except StopAsyncIteration:
            pass
        finally:
            self._call.is_cleaning_up = True
            if hasattr(iterator, "aclose"):
                with anyio.CancelScope(shield=True):
                    await iterator.aclose()

    def _is_wanted(self) -> bool:
        return self._closing or self._pulled < self._allowed

    def _push(self, record: Any) -> None:
        if type(record) is not dict and not isinstance(record, Mapping):
            raise ConfigError(
                f"The source must give dicts, but its item {self._pulled} is "
                f"{type(record).__name__}."
            )
        self._records.append(owned_record(record))  # The source may fill the same objects again.
        self._pulled += 1
        if self._pulled == self._enough:
            self._changed.notify()


@contextlib.asynccontextmanager
async def open_stream(
    open_source: Callable[[], Any], loop: Loop | None, spent: Callable[[float], None]
) -> AsyncIterator[Stream]:
    """A source that is stuck in a blocking call is closed when that returns."""
    stream, thread = Stream(loop, spent), await open_thread("source")
    try:
        thread.post(stream.pull, open_source)
        yield stream
    finally:
        stream.close()
        await close_thread(thread, _CLOSE_SECONDS)
