"""The steps of a pass, from an order over a sequence or from a stream."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from typing import TypeAlias

from ..aio.threads import in_thread
from ..base.errors import ConfigError, explain
from ..core.chunk import Holds, OpenStep
from ..data.values import Sealed, dumps
from ..order import Cursor, Order, Planned
from ._stats import Meter
from .reading.stream import Stream, open_stream

Steps: TypeAlias = AsyncGenerator[OpenStep, None]


async def sequence_steps(
    order: Order, epoch: int, start: Cursor, holds: Holds, pickles: bool
) -> Steps:
    def next_block(blocks: Iterator[list[Planned]]) -> list[OpenStep] | None:
        block = next(blocks, None)
        return None if block is None else [_opened(p, holds, epoch, pickles) for p in block]

    blocks = order.blocks(epoch, start)
    while (block := await in_thread(next_block, blocks)) is not None:
        for step in block:
            yield step


def _opened(plan: Planned, holds: Holds, epoch: int, pickles: bool) -> OpenStep:
    step = OpenStep(plan, holds, epoch)
    if plan.settings:
        try:
            step.kind = dumps(plan.settings)  # Not their repr, which abbreviates long arrays.
        except Exception as error:
            if pickles:
                reason = f"A step's settings cannot be sent to a worker: {explain(error)}"
                raise ConfigError(reason) from error
            step.kind = object()
        step.settings = Sealed(step.kind if pickles else plan.settings, pickles)
    return step


async def stream_steps(
    stream: Stream, epoch: int, holds: Holds, meter: Meter, as_they_come: bool
) -> Steps:
    """With `as_they_come`, a step is whatever has arrived, and batches are formed later."""
    order, waiting = stream.order, list[OpenStep]()
    least = 1 if as_they_come else order.run
    async with open_stream(stream):
        while True:
            first = stream.taken
            with meter.busy("source"):
                records = await stream.take(least, order.run)
            if not records or (len(records) < least and order.drop_last):
                break
            plan, rows = order.plan(first, len(records))
            plan.after = stream.cursor_at(first if as_they_come else stream.taken)
            waiting.append(OpenStep(plan, holds, epoch, records=[records[row] for row in rows]))
            for step in waiting if order.world_size > 1 else ():
                step.others += zip(order.numbers(first, len(records)), records, strict=True)
            # With no other rank's records at hand, a step that fails is filled from the next.
            if len(waiting) > order.own_records:
                yield waiting.pop(0)
        if waiting:
            yield waiting.pop()
        if stream.error is not None:
            raise stream.error
