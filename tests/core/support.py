import numpy as np

from asyncreader.core.chunk import Holds, OpenStep
from asyncreader.core.failure import Failure
from asyncreader.order import Planned

BAD = Failure("bad", "transform")


def chunk_of(rows, first=0, capacity=None, holds=None, **plan):
    """A step's one chunk. Its samples' indices are their numbers in the pass."""
    planned = Planned.of(range(first, first + rows), capacity or rows)
    for name, value in plan.items():
        setattr(planned, name, value)
    return OpenStep(planned, Holds() if holds is None else holds, 0, first).chunk()


def good(chunk, places=slice(None)):
    part = chunk.take(places)
    part.fields = {"n": np.array(part.indices)}
    return part


def failed(chunk, places=slice(None), failure=BAD):
    part = chunk.take(places)
    part.failures = [failure] * len(part)
    return part


def indices(chunks):
    return [index for chunk in chunks for index in chunk.indices.tolist()]
