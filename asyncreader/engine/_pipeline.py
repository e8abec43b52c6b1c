"""Runs stages side by side, each joined to the next by a bounded stream."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias, TypeVar

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream

from ..base.errors import first_error

T = TypeVar("T")
Inbox: TypeAlias = MemoryObjectReceiveStream[T]
Outlet: TypeAlias = MemoryObjectSendStream[T]

_QUEUE_ITEMS = 16


async def put(outlet: Outlet[T], item: T) -> None:
    """Unlike `send`, it takes no turn of the loop unless the stream is full."""
    try:
        outlet.send_nowait(item)
    except anyio.WouldBlock:
        await outlet.send(item)


async def run_stages(
    first: Callable[[Outlet[Any]], Awaitable[object]],
    *middle: Callable[[Inbox[Any], Outlet[Any]], Awaitable[object]],
    last: Callable[[Inbox[Any]], Awaitable[T]],
) -> T:
    """A stage's return closes its outlet, which ends the next. The last one's ends them all."""

    async def run(stage: Callable[..., Awaitable[object]], ends: list[Any]) -> None:
        await stage(*ends)
        ends[-1].close()

    with contextlib.ExitStack() as streams:
        try:
            async with anyio.create_task_group() as tasks:
                inboxes: list[Inbox[Any]] = []
                stages: list[Callable[..., Awaitable[object]]] = [first, *middle]
                for stage in stages:
                    outlet, inbox = anyio.create_memory_object_stream[Any](_QUEUE_ITEMS)
                    tasks.start_soon(run, stage, [*inboxes, streams.enter_context(outlet)])
                    inboxes = [streams.enter_context(inbox)]
                result = await last(inboxes[0])
                tasks.cancel_scope.cancel()
        except ExceptionGroup as group:
            raise first_error(group) from None
    return result
