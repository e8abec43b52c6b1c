"""The batch stage: passes on each group of chunks that the grouper forms."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import nullcontext

import anyio

from ..aio.threads import Notifier
from ..core.chunk import Chunk
from ..core.grouping import Group, Grouper
from ._pipeline import Inbox, Outlet, put


class BatchStage:
    """Whoever else changes the grouper notifies `changed`. `wants` may take chunks aside."""

    def __init__(
        self, grouper: Grouper, changed: Notifier, wants: Callable[[Chunk], bool] = lambda _: True
    ) -> None:
        self._grouper, self._changed, self._wants = grouper, changed, wants
        self._has_ended = False

    async def __call__(self, inbox: Inbox[Chunk], outlet: Outlet[Group]) -> None:
        grouper = self._grouper
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._take_in, inbox)
            while grouper.formed or not self._has_ended:
                if grouper.formed:
                    await put(outlet, grouper.formed.popleft())
                else:
                    await self._await_group(grouper.due())
                    grouper.advance(time.monotonic())

    async def _take_in(self, inbox: Inbox[Chunk]) -> None:
        async for chunk in inbox:
            if self._wants(chunk):
                self._grouper.add(chunk, time.monotonic())
                self._changed.notify()
        self._grouper.end()
        self._has_ended = True
        self._changed.notify()

    async def _await_group(self, due: float) -> None:
        grouper = self._grouper
        deadline = anyio.move_on_after(due - time.monotonic()) if due < math.inf else nullcontext()
        with deadline:
            await self._changed.until(
                lambda: grouper.formed or self._has_ended or grouper.due() < due
            )
