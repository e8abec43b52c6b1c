"""Replacements that do not go with the rest of their batch."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..order import spare_among
from .chunk import Chunk
from .failure import Failure

_MISFIT = Failure("it does not go with the other samples of its batch", "batch")


def refuse_misfits(good: Sequence[Chunk], seed: int) -> list[Chunk] | None:
    """For rows that made no batch: the same rows, with each replacement from elsewhere failed.

    A sampler may group samples by length without saying so. So from now on a step's replacements
    are its own samples. None if there is no such replacement to blame.
    """
    chunks: list[Chunk] = []
    for step in {id(chunk.step): chunk.step for chunk in good}.values():
        own = sorted((chunk for chunk in good if chunk.step is step), key=lambda c: c.start)
        if step.plan.spare is None:
            chunks += own
            continue
        planned = [chunk.indices for chunk in own if chunk.attempt == 0]
        # Sorted, since timing decides how rows are cut into chunks.
        fitting = np.sort(np.concatenate(planned)) if planned else own[0].indices[:1]
        step.plan.spare = spare_among(fitting, seed, step.epoch)
        for chunk in own:
            misfits = np.flatnonzero(~np.isin(chunk.indices, fitting)).tolist()
            chunks += [*chunk.failing(dict.fromkeys(misfits, _MISFIT)), *chunk.without(misfits)]
    return chunks if any(chunk.failures for chunk in chunks) else None
