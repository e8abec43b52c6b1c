"""Makes every worker, and the model, ready before the first request."""

from __future__ import annotations

import dataclasses
from typing import Any

from ...aio.threads import Loop
from ...core.chunk import Holds, OpenStep
from ...core.columns import Space
from ...order import Planned
from ...pool import WarmUpJob
from .._engine import Engine
from .._mix import Assembly
from .model import Model


async def warm_up(
    engine: Engine, model: Model, record: dict[str, Any] | None, loop: Loop | None
) -> None:
    """Raises what `submit` would raise for that record."""
    session = engine.transformer.session
    await session.warm_up([WarmUpJob(None, [])])
    if record is None:
        return
    step = OpenStep(Planned.of([0], 1), holds := Holds(), 0, 0, [record], loop=loop)
    try:
        with engine.transformer.recording() as jobs:
            chunks = await engine.settle([step.chunk()])
        # The other workers do the same, and send their results back to be dropped.
        for job in jobs:
            inputs = [dataclasses.replace(each, buffers={}) for each in job.message.chunks]
            job.message = dataclasses.replace(job.message, chunks=inputs, scratch=Space())
        assembly = await engine.mix.complete(Assembly(chunks))
        if (losses := assembly.chunks[0].losses) and losses[0]:
            raise engine.resources.error_for(losses[0])
        if (batch := assembly.take_batch()) is None:
            assert assembly.error is not None
            raise assembly.error
        await session.warm_up(jobs)
        await model.warm_up(batch, loop)
    except Exception as error:
        error.add_note("That was the Batcher's warm_up record.")
        raise
    finally:
        holds.release_all()
