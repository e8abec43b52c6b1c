"""The rows of a pass, step by step, from an order over a sequence or from a stream."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator

from .._threads import in_thread
from ..order import Cursor, Order, share_of
from ._inlet import Inlet
from ._parts import Parts
from ._rows import Plan, Row


async def sequence_steps(
    order: Order, epoch: int, start: Cursor
) -> AsyncGenerator[list[Row], None]:
    blocks = order.blocks(epoch, start)
    while (block := await in_thread(next, blocks, None)) is not None:
        for step in block:
            plan = Plan(epoch, step.capacity, step.settings, step.after, step.spare)
            places = zip(step.indices, step.positions, step.padding, strict=True)
            yield [
                Row(plan, number, index, index, position, padding)
                for number, (index, position, padding) in enumerate(places)
            ]


async def stream_steps(
    parts: Parts, epoch: int, home: asyncio.AbstractEventLoop | None, *, trickle: bool
) -> AsyncGenerator[list[Row], None]:
    """Every rank sees the whole stream and takes its share of each run, so ranks keep step.

    With `trickle`, records go on as they arrive, for batches to be gathered later.
    """
    options = parts.options
    run = options.batch_size * options.world_size
    least = 1 if trickle else run
    inlet = Inlet(lambda: parts.source.stream(epoch, options.seed), home)
    try:
        first = 0
        while True:
            with parts.meter.busy("source"):
                records = await inlet.take(least, run)
            if not records or (len(records) < least and options.drop_last):
                break
            numbered = list(enumerate(records, first))
            plan = Plan(epoch, options.batch_size, others=numbered)
            yield [
                Row(
                    plan,
                    number,
                    *numbered[place % len(records)],
                    first + place,
                    place >= len(records),
                )
                for number, place in enumerate(
                    share_of(len(records), options.rank, options.world_size)
                )
            ]
            first += len(records)
        if inlet.error is not None:
            raise inlet.error
    finally:
        await inlet.close()
