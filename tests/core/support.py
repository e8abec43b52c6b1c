import numpy as np

from asyncreader.core.chunk import Holds, OpenStep
from asyncreader.core.chunk_state import ChunkState
from asyncreader.core.failure import Failure
from asyncreader.order import Planned

BAD = Failure("bad", "transform")


def chunk_of(rows, first=0, capacity=None, holds=None, **plan):
    """A step's one chunk. Its samples' indices are their numbers in the pass."""
    planned = Planned.of(range(first, first + rows), capacity or rows)
    for name, value in plan.items():
        setattr(planned, name, value)
    return OpenStep(planned, Holds() if holds is None else holds, 0, first).chunk()


def read(chunk):
    return chunk.become(ChunkState.READ)


def good(chunk, places=slice(None)):
    part = read(chunk.take(places))
    return part.become(ChunkState.GOOD, fields={"n": np.array(part.indices)})


def failed(chunk, places=slice(None), failure=BAD):
    part = chunk.take(places)
    return part.become(ChunkState.FAILED, failures=[failure] * len(part))


def indices(chunks):
    return [index for chunk in chunks for index in chunk.indices.tolist()]
