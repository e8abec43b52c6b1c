"""An open Reader: runs the passes that it is asked for, one at a time."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager

import anyio

from ..aio.threads import Notifier
from ..base.errors import ReaderError
from ..sources.internal import StreamSource
from ._engine import Engine
from ._ledger import Ledger, close_ledger, keep_ledger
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
                self._give_up(self._requests.popleft())
        finally:
            self._close()

    def _give_up(self, request: PassRequest) -> None:
        if request.ledger is not None:
            goes_on = isinstance(request.order, StreamSource) and request.order.order.epoch_size
            request.ledger.give_up(keeps_pulled=bool(goes_on))

    def _close(self) -> None:
        self._closed = True
        for request in list(self._requests):
            error = ReaderError("This pass was cut short: its reader or pool has been closed.")
            request.outbox.abandon(error)
            if (mark := request.delivered().stream) is not None:
                mark.position()  # Or the reader would keep a shuffle buffer's records.


@contextlib.asynccontextmanager
async def open_passes(
    ledger: Ledger | None, opening: AbstractAsyncContextManager[Engine]
) -> AsyncIterator[Passes]:
    async with contextlib.AsyncExitStack() as stack:
        engine = await stack.enter_async_context(opening)
        if ledger is not None:  # It is closed after the stream, which may be pulling till then.
            telling, scope = anyio.create_task_group(), anyio.CancelScope(shield=True)
            await stack.enter_async_context(telling)
            telling.start_soon(keep_ledger, ledger, engine.producers.async_steps, scope)
            stack.callback(close_ledger, ledger, scope)
        keeper = await stack.enter_async_context(keep_streams(engine.producers, ledger))
        tasks, passes = (
            await stack.enter_async_context(anyio.create_task_group()),
            Passes(engine, keeper),
        )
        tasks.start_soon(passes.serve)
        try:
            yield passes
        finally:
            passes._close()
            tasks.cancel_scope.cancel()
