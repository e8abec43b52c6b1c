"""The steps of a pass, from an order over a sequence or from a stream."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Iterator
from typing import TypeAlias

import numpy as np

from .._errors import ConfigError, explain
from .._threads import Loop, in_thread
from .._values import Sealed, dumps
from ..core.chunk import Holds, OpenStep
from ..order import Cursor, Order, Planned, share_of
from ..sources.internal import open_stream
from ._resources import Resources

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
    resources: Resources, epoch: int, holds: Holds, loop: Loop | None, as_they_come: bool
) -> Steps:
    """Every rank sees the whole stream and takes its share of each run, so ranks keep step.

    With `as_they_come`, a step is whatever has arrived, and batches are formed later.
    """
    source, options, meter = resources.source, resources.options, resources.meter
    run = options.batch_size * options.world_size
    least, first = 1 if as_they_come else run, 0
    async with open_stream(
        lambda: source.stream(epoch, options.seed), loop, meter.add_read_cpu
    ) as stream:
        while True:
            with meter.busy("source"):
                records = await stream.take(least, run)
            if not records or (len(records) < least and options.drop_last):
                break
            share = share_of(len(records), options.rank, options.world_size)
            places, count = np.arange(share.start, share.stop, dtype=np.int64), len(records)
            plan = Planned(
                first + places % count, first + places, places >= count, options.batch_size
            )
            step = OpenStep(plan, holds, epoch, records=records)
            if options.world_size > 1:
                step.records = [records[place % count] for place in share]
                step.others = list(enumerate(records, first))
            yield step
            first += count
        if stream.error is not None:
            raise stream.error
