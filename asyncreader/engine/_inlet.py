"""Pulls a stream's records on demand: a blocking one on a thread, an async one on its loop."""

from __future__ import annotations

import asyncio
import functools
import threading
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

from .._errors import ConfigError, ReaderError
from .._threads import post, resolve, start_thread, wait_until

_CLOSE_SECONDS = 0.4


class Inlet:
    """The puller takes a record only while `take` is owed one."""

    def __init__(
        self, open_stream: Callable[[], Any], home: asyncio.AbstractEventLoop | None
    ) -> None:
        self.error: BaseException | None = None
        self._loop = asyncio.get_running_loop()
        self._home = home
        self._records: deque[Any] = deque()
        self._pulled = self._allowed = self._taken = 0
        self._wake_at = 0
        self._arrived: asyncio.Future[None] | None = None
        self._ended = self._closing = self._closed = False
        self._demand = threading.Event()
        self._ask: Callable[[], object] = self._demand.set
        self._interrupt: Callable[[], object] = self._demand.set
        start_thread("source", self._run, open_stream)

    async def take(self, least: int, most: int) -> list[Any]:
        """Fewer than `least` only at the end, after which `error` may be set."""
        self._allowed, self._wake_at = self._taken + most, self._taken + least
        self._ask()
        while True:
            self._arrived = self._loop.create_future()
            if self._ended or self._pulled >= self._wake_at:
                break
            await self._arrived
        records = [self._records.popleft() for _ in range(len(self._records))]
        self._taken += len(records)
        return records

    async def close(self) -> None:
        """A source stuck in a blocking call is closed when that returns."""
        self._closing = True
        self._interrupt()
        await wait_until(lambda: self._closed, _CLOSE_SECONDS)

    def _push(self, record: Any) -> None:
        if not isinstance(record, Mapping):
            raise ConfigError(
                f"The source must give dicts, but its item {self._pulled} is "
                f"{type(record).__name__}."
            )
        self._records.append(dict(record))  # A copy: the source may fill the same dict again.
        self._pulled += 1
        if self._pulled == self._wake_at:
            post(self._loop, self._notify)

    def _notify(self) -> None:
        if self._arrived is not None:
            resolve(self._arrived)

    def _end(self, error: BaseException | None) -> None:
        if not self._ended:
            self.error, self._ended = error, True
            post(self._loop, self._notify)
        self._closed = True

    def _run(self, open_stream: Callable[[], Any]) -> None:
        try:
            stream = open_stream()
            if not hasattr(stream, "__aiter__"):
                self._pull(iter(stream))
            elif self._home is None:
                asyncio.run(self._pull_async(stream))
            else:
                if not post(self._home, self._start_async, stream):
                    raise ReaderError("The event loop of the async source has closed.")
                return
        except BaseException as error:
            self._end(error)
        self._end(None)

    def _pull(self, iterator: Any) -> None:
        try:
            while True:
                self._demand.clear()
                if self._closing:
                    return
                if self._pulled >= self._allowed:
                    self._demand.wait()
                    continue
                try:
                    self._push(next(iterator))
                except StopIteration:
                    return
        finally:
            if hasattr(iterator, "close"):
                iterator.close()

    def _start_async(self, stream: Any) -> None:
        self._task = asyncio.create_task(self._pull_async(stream), name="asyncreader source")
        self._task.add_done_callback(lambda _: self._end(_cancelled()))

    async def _pull_async(self, stream: Any) -> None:
        loop, task, demand = asyncio.get_running_loop(), asyncio.current_task(), asyncio.Event()
        assert task is not None
        self._ask = functools.partial(post, loop, demand.set)
        self._interrupt = functools.partial(post, loop, task.cancel)
        try:
            iterator = aiter(stream)
            try:
                while not self._closing:
                    if self._pulled < self._allowed:
                        self._push(await anext(iterator))
                    else:
                        await demand.wait()
                        demand.clear()
            finally:
                self._interrupt = lambda: None  # Its own clean-up must not be cancelled.
                if hasattr(iterator, "aclose"):
                    await iterator.aclose()
        except StopAsyncIteration:
            self._end(None)
        except asyncio.CancelledError:
            self._end(_cancelled())
        except Exception as error:
            self._end(error)
        self._end(None)


def _cancelled() -> ReaderError:
    return ReaderError("The task that pulls the async source was cancelled.")
