"""An open Reader: runs the passes that it is asked for, one at a time."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

import anyio

from ..aio.threads import Notifier
from ..base.errors import ReaderError
from ._engine import Engine
from ._pass import Pass
from ._plan import PassRequest
from .reading.stream import StreamKeeper, keep_streams


class Passes:
    """A pass ends when its outbox is abandoned."""

    def __init__(self, engine: Engine, keeper: StreamKeeper) -> None:
        self.engine, self._keeper = engine, keeper
        self._requests: deque[PassRequest] = deque()
        self._changed = Notifier()
        self._closed = False

    def start(self, request: PassRequest) -> None:
        """From any thread."""
        self._requests.append(request)
        self._changed.notify()
        if self._closed:
            self._close()

    async def serve(self) -> None:
        try:
            while True:
                await self._changed.until(lambda: self._requests)
                if (outbox := self._requests[0].outbox).current:
                    async with anyio.create_task_group() as tasks:
                        tasks.start_soon(Pass(self.engine, self._requests[0], self._keeper).run)
                        await outbox.await_abandoned()
                        tasks.cancel_scope.cancel()
                self._requests.popleft()
        finally:
            self._close()

    def _close(self) -> None:
        self._closed = True
        for request in list(self._requests):
            error = ReaderError("This pass was cut short: its reader or pool has been closed.")
            request.outbox.abandon(error)
            if (mark := request.delivered().stream) is not None:
                mark.position()  # Or the reader would keep a shuffle buffer's records.


@contextlib.asynccontextmanager
async def open_passes(opening: AbstractAsyncContextManager[Engine]) -> AsyncIterator[Passes]:
    async with (
        opening as engine,
        keep_streams(engine.producers) as keeper,
        anyio.create_task_group() as tasks,
    ):
        passes = Passes(engine, keeper)
        tasks.start_soon(passes.serve)
        try:
            yield passes
        finally:
            passes._close()
            tasks.cancel_scope.cancel()
