"""Calls into obstore, whose work runs on threads of its own."""

from __future__ import annotations

import asyncio
import contextlib
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import obstore

from .failures import RequestFailed, from_obstore
from .options import Storage

_CLOSE_SECONDS = 0.25
_PROBE_TICKS, _TICK_SECONDS = 30, 0.1


class ObstoreCalls:
    """Awaits obstore's futures, and raises its errors as `RequestFailed`."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._cancelled: weakref.WeakSet[Any] = weakref.WeakSet()
        self._threads_run: bool | None = None

    def now(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """For a function that makes no request."""
        with translated(self._storage):
            return function(*arguments, **keywords)

    async def call(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """None at the end of an iterator."""
        if not await self.threads_run():
            raise RequestFailed(
                "obstore's threads are gone, as they are in a process that was forked after its "
                'parent had used them: start it with the "spawn" method'
            )
        with translated(self._storage):
            future = function(*arguments, **keywords)
            try:
                return await future
            except StopAsyncIteration:
                return None
            except asyncio.CancelledError:
                if future.cancelled():
                    self._cancelled.add(future)
                raise
            finally:
                del future  # A traceback keeps this frame.

    async def threads_run(self) -> bool:
        """obstore starts its threads once, so in a forked child a request would wait for ever."""
        if self._threads_run is None:
            probe: Any = obstore.list_with_delimiter_async(obstore.store.MemoryStore())
            try:
                for _ in range(_PROBE_TICKS):  # Counted, so that a suspended process loses one.
                    if not probe.done():
                        await asyncio.wait([probe], timeout=_TICK_SECONDS)
                self._threads_run = probe.done()
            finally:
                if probe.cancel():
                    self._cancelled.add(probe)
                del probe
        return self._threads_run

    def close(self) -> None:
        # obstore's threads call into Python once more for each cancelled future, and print a panic
        # if the interpreter has ended by then. Their letting go of it is the only sign of that.
        deadline = time.monotonic() + _CLOSE_SECONDS
        while self._cancelled and time.monotonic() < deadline:
            time.sleep(0.001)
            obstore.parse_scheme("s3://a")  # Any call frees what it dropped without the GIL.


@contextlib.contextmanager
def translated(storage: Storage) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        raise from_obstore(error, storage) from None
