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
    elif type(file) is list and type(sample) is dict and "data" not in sample:
        if not PLAIN.issuperset(map(type, sample.values())):
            return None
        sample, file = sample.copy(), shared.memory.array(file[0], (file[1],), _BYTE)
    else:
        return None
    ctx._handed["image"] = row = shared.arrays["image"][ctx._row]
    call = step.prepare(sample, file, ctx, row)
    sample["image"] = row
    return None if call is None else Prepared(call, sample, ctx)
