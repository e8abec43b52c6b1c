"""What a stream is made of: leaves that have the records, and buffers and mixtures above them."""

from __future__ import annotations

import abc
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ...data.field_types import FieldTypes
from ...storage.options import Storage
from .access import StreamAccess
from .positions import ENDS_EARLY, DataChanged, Round, StreamSetup, check_identity
from .records import RecordBlock
from .slices import RecordPlace, ShardSlice

RecordBlocks: TypeAlias = Generator[RecordBlock, None, RecordPlace | None]
"""It may return the place at which the next round begins."""


class StreamMember(abc.ABC):
    sources: Sequence[StreamMember] = ()
    depth = 0  # Part of every random key, or nested members with one seed would draw alike.

    @abc.abstractmethod
    def identity(self) -> dict[str, Any]:
        """What must be the same for a position to mean the same."""

    def check(self, saved: Mapping[str, Any]) -> None:
        check_identity(saved, self.identity())


class PartRequest(NamedTuple):
    """Asks a leaf for its slices of a round."""

    round: Round
    setup: StreamSetup
    part: int  # Counted from the rank that would get the leaf's first record.
    rest: RecordPlace | None


class Leaf(StreamMember):
    """A source of records. One that has no files counts as a single shard."""

    shard_count = 0  # Of those that ranks can read apart from each other.
    length: int | None = None
    interleave = 1
    is_async = False
    may_keep_waiting = False  # For a record that does not exist yet.
    drains_itself = False  # It may have pulled records ahead, which it gives first.
    has_own_state = False  # Each round begins where the last one left it.

    def prepare(self, storage: Storage | None) -> None:
        """Called before anything else, with the reader's storage."""

    @abc.abstractmethod
    def slices(self, request: PartRequest) -> Sequence[ShardSlice]: ...

    @abc.abstractmethod
    def blocks(
        self, wanted: ShardSlice, access: StreamAccess, demand: Callable[[], int]
    ) -> RecordBlocks:
        """From the slice's place on. `demand` says how many records the next block should have."""

    def shards_in(self, slices: Sequence[ShardSlice]) -> int:
        """How many of its `shard_count` each of those slices' shards stands for."""
        return 1

    def field_types(self, access: StreamAccess) -> FieldTypes:
        """Of the fields that it is known to have. They are the same wherever a pass begins."""
        return {}

    def check_shard(self, shard: int) -> None:
        """Raises an IndexError if a slice of its own cannot have that."""

    def changed(self, shard: int) -> DataChanged:
        return DataChanged(ENDS_EARLY)

    def why_no_state(self) -> str | None:
        return None

    def first_rest(self, number: int, seed: int) -> RecordPlace | None:
        """Where it stands before a reader's first pass, which is that round."""
        return None

    def close_unopened(self, access: StreamAccess) -> None:
        """A pass has ended that never asked it for a record."""


@dataclass(eq=False, kw_only=True)
class BufferMember(StreamMember):
    sources: Sequence[StreamMember]
    size: int
    seed: int

    def __post_init__(self) -> None:
        self.depth = 1 + self.sources[0].depth

    def identity(self) -> dict[str, Any]:
        return {"kind": "ShuffleBuffer", "size": self.size, "seed": str(self.seed)}


@dataclass(eq=False, kw_only=True)
class MixtureMember(StreamMember):
    sources: Sequence[StreamMember]
    weights: Sequence[float]  # Not part of its identity: they may change at a resume.
    seed: int
    on_end: str
    shuffle: bool

    def __post_init__(self) -> None:
        self.depth = 1 + max(source.depth for source in self.sources)

    def identity(self) -> dict[str, Any]:
        return {
            "kind": "Mixture",
            "seed": str(self.seed),
            "on_end": self.on_end,
            "shuffle": self.shuffle,
        }
