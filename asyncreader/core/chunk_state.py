"""Where a chunk's rows stand, and where they may go from there."""

import enum


class ChunkState(enum.Enum):
    PLANNED = enum.auto()
    """Its records or its files are still to be read."""

    READ = enum.auto()
    """A worker can take it."""

    ASKING = enum.auto()
    """Its one row's transforms want more to be read, and then run again. It has `asks_for`."""

    AWAITING = enum.auto()
    """It has `fields`, from a segment of the chain, for the async step that follows that."""

    GOOD = enum.auto()
    """It has `fields`."""

    FAILED = enum.auto()
    """It has `failures`, one for each row."""

    BROKEN = enum.auto()
    """It has an `error` for which no sample is to blame. The pass ends in its turn."""


TRANSITIONS: dict[tuple[ChunkState, ChunkState], str] = {
    (ChunkState.PLANNED, ChunkState.READ): "it was read, or is cached, or the workers read it",
    (ChunkState.PLANNED, ChunkState.FAILED): "a read failed",
    (ChunkState.PLANNED, ChunkState.BROKEN): "memory ran out, or storage is set up wrongly",
    (ChunkState.READ, ChunkState.GOOD): "the transforms gave a sample",
    (ChunkState.READ, ChunkState.ASKING): "a transform called `ctx.read` or `ctx.fetch`",
    (ChunkState.READ, ChunkState.FAILED): "a transform raised, rejected, crashed or hung",
    (ChunkState.READ, ChunkState.BROKEN): "memory ran out, or the pool failed",
    (ChunkState.READ, ChunkState.AWAITING): "the transforms before an async step gave a sample",
    (ChunkState.AWAITING, ChunkState.READ): "the async step gave a sample",
    (ChunkState.AWAITING, ChunkState.FAILED): "the async step raised, rejected or timed out",
    (ChunkState.AWAITING, ChunkState.BROKEN): "its loop closed, or memory ran out",
    (ChunkState.ASKING, ChunkState.READ): "what it asked for was read, or failed",
    (ChunkState.ASKING, ChunkState.BROKEN): "reading what it asked for broke",
    (ChunkState.GOOD, ChunkState.READ): "a worker died while mixing, or a device declined it",
    (ChunkState.GOOD, ChunkState.FAILED): "its sample fits no batch",
    (ChunkState.FAILED, ChunkState.PLANNED): "its read is tried again, or it is replaced",
    (ChunkState.FAILED, ChunkState.BROKEN): "nothing can be read, or no replacement works",
}
"""Each change of state that may happen, with its cause."""
