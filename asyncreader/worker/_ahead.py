"""Makes a whole chunk's draws before any of its pixels, where one native call is all the work.

Each such call pushes the interpreter out of the processor's caches. So the Python that stands
between two of them takes several times as long as it does in one go.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..data.context import Sample, Transform
from ..data.values import PLAIN
from ..ops.internal import Fused
from ._inputs import ChunkContext, SampleContext
from ._lending import Lend
from ._records import unpack

_BYTE = np.dtype(np.uint8)


class Prepared(NamedTuple):
    """`call` fills the sample's image and returns 0. Otherwise the sample must begin again."""

    call: Callable[[], int]
    sample: Sample
    ctx: SampleContext


def lone_step(chain: Sequence[Transform]) -> Fused | None:
    """The chain's only step, if that can be prepared and may write into the batch."""
    step = chain[1] if len(chain) == 2 and type(chain[0]) is Lend else None
    return step if type(step) is Fused and step.is_one_call else None


def prepare(
    step: Fused, shared: ChunkContext, place: int, sample: Any, file: Any
) -> Prepared | None:
    """For a cached sample, or a record and its file. None for all that is not usual."""
    ctx = SampleContext(shared, place)
    if shared.chunk.cached:
        file = None
    elif type(sample) is dict and (file is None) == ("data" in sample):
        sample = sample.copy()
        span = sample.pop("data", file)  # A shard's record has brought its file along.
        if type(span) not in (list, tuple):
            return None
        if not PLAIN.issuperset(map(type, sample.values())):
            sample = unpack(sample, None, shared.memory)
            if not PLAIN.issuperset(map(type, sample.values())):
                return None
        file = shared.memory.array(span[0], (span[1],), _BYTE)
    else:
        return None
    ctx._handed[step.field] = row = shared.arrays[step.field][ctx._row]
    call = step.prepare(sample, file, ctx, row)
    sample[step.field] = row
    return None if call is None else Prepared(call, sample, ctx)
