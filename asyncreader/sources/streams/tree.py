"""One pass over a stream, from a position: its nodes, its rounds, and notes of where it stands."""

from __future__ import annotations

import contextlib
import functools
import itertools
from typing import Any, NamedTuple

import numpy as np

from ...base.errors import ReaderError
from .access import StreamAccess
from .members import BufferMember, Leaf, MixtureMember
from .nodes import BufferNode, Draws, LeafNode, MixtureNode, StreamNode
from .positions import (
    ENDS_EARLY,
    DataChanged,
    Holding,
    Kept,
    MemberPosition,
    Refill,
    StreamPosition,
    StreamSetup,
)
from .records import Record, Records, joined, kept
from .shape import StreamShape
from .slice_reader import MOST_DEMAND, SliceReader, read_all

_SKIPPED_AT_ONCE = 256


class StreamSnapshot(NamedTuple):
    """Quick to take, since it still has the held records themselves."""

    members: tuple[MemberPosition, ...]
    ready: list[Records]
    buffered: list[Records]
    given: int | None
    version_2_draws: int | None

    def position(self, undelivered: Records) -> StreamPosition:
        """`undelivered` are the last that were taken before it."""
        ready = [joined([undelivered, self.ready[0]]), *self.ready[1:]]
        lists = [each for pair in zip(ready, self.buffered, strict=True) for each in pair]
        slices, places = kept(joined(lists).tolist())
        in_order = iter(places)
        placed = [tuple(itertools.islice(in_order, len(each))) for each in lists]
        holdings = tuple(
            Holding(number, *pair)
            for number, pair in enumerate(zip(placed[::2], placed[1::2], strict=True))
            if any(pair)
        )
        given, draws = (
            None if count is None else count - len(undelivered)
            for count in (self.given, self.version_2_draws)
        )
        return StreamPosition(self.members, slices, holdings, given=given, version_2_draws=draws)


class StreamTree:
    """All its methods block, and belong to one thread.

    With `endless`, round follows round. With `prompt`, no record waits for a later one.
    """

    def __init__(
        self,
        shape: StreamShape,
        setup: StreamSetup,
        start: StreamPosition,
        access: StreamAccess,
        *,
        endless: bool = False,
        prompt: bool = False,
    ) -> None:
        self._shape, self._setup, self._access, self._endless = shape, setup, access, endless
        self._prompt = prompt
        self._given, self._version_2_draws = start.given, start.version_2_draws
        self._nodes: list[Any] = [None] * len(shape.members)
        for number in reversed(range(len(shape.members))):
            self._nodes[number] = self._node(number, start.members[number])
        self._root: StreamNode = self._nodes[0]

    def _node(self, number: int, start: Any) -> StreamNode:
        shape, setup = self._shape, self._setup
        member, sources = shape.members[number], [self._nodes[n] for n in shape.sources[number]]
        if isinstance(member, BufferMember):
            return BufferNode(start, member, setup, sources[0])
        if isinstance(member, MixtureMember):
            # That version took no record early, which shows when it restarts a user's stream.
            one_by_one = setup.as_version_2 or (self._prompt and shape.may_keep_waiting)
            return MixtureNode(start, member, setup, sources, one_by_one)
        assert isinstance(member, Leaf)
        cut = functools.partial(shape.slices, number, setup)
        reader = functools.partial(
            SliceReader,
            number,
            member,
            access=self._access,
            most_demand=1 if setup.as_version_2 else MOST_DEMAND,
        )
        return LeafNode(start, member.interleave, cut, reader)

    @property
    def round(self) -> int:
        """Of the records that were taken last."""
        return self._root.round.number

    def restore(self, start: StreamPosition) -> Record | None:
        """Reads the records again that were held. Returns the filler."""
        filler = start.filler and tuple(self._read(start.filler)[0])
        records = joined([self._read(each) for each in start.kept])
        for number, ready, buffered in start.holdings:
            self._nodes[number].ready = records[list(ready)]
            self._nodes[number].buffered = records[list(buffered)]
        for refill in sorted(start.refills, reverse=True):
            self._refill(refill)
        left = start.skip
        while left:
            if not len(skipped := self.take(min(left, _SKIPPED_AT_ONCE))):
                raise DataChanged(ENDS_EARLY)
            left -= len(skipped)
        return filler

    def take(self, most: int) -> Records:
        """From one round, and none only at the end. They are fewer if they are wanted promptly."""
        root, take = self._root, self._root.take if self._prompt else self._root.fill
        if not len(records := take(most)):
            root.raise_any_error()
            if not self._endless:
                return records
            self._next_round()
            records = take(most)
        if self._setup.is_shared and self._shape.has_mixture:
            root.raise_any_error()  # A restart that it cut short is in no position.
        self._given = None if self._given is None else self._given + len(records)
        self._note_draws(len(records))
        return records

    def snapshot(self) -> StreamSnapshot:
        nodes: list[StreamNode] = self._nodes
        return StreamSnapshot(
            tuple(node.position() for node in nodes),
            [node.ready for node in nodes],
            [node.buffered.copy() for node in nodes],
            self._given,
            self._version_2_draws,
        )

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for number, leaf in self._shape.leaves.items():
                closing.callback((node := self._nodes[number]).close)
                if number in self._shape.active and not node.was_asked:
                    closing.callback(leaf.close_unopened, self._access)

    def _read(self, each: Kept) -> Records:
        return read_all(each.leaf, self._shape.leaves[each.leaf], each.records, self._access)

    def _refill(self, refill: Refill) -> None:
        node: BufferNode = self._nodes[refill.member]
        places = np.array(refill.buffered, np.int64)
        node.buffered = np.empty((len(places), 3), object)
        for first in range(0, refill.count, _SKIPPED_AT_ONCE):
            records = node.source.fill(count := min(_SKIPPED_AT_ONCE, refill.count - first))
            if len(records) < count:
                node.source.raise_any_error()
                raise DataChanged(ENDS_EARLY)
            here = (first <= places) & (places < first + count)
            node.buffered[here] = records[places[here] - first]

    def _next_round(self) -> None:
        setup, last = self._setup, self._root.round
        epoch, seed = last.epoch + 1, setup.seed
        if self._version_2_draws is not None:  # That version drew for each record, and for a seed.
            depth = self._shape.members[0].depth + 1
            key = setup.key(last._replace(seed=seed), "mixture", depth, 0)
            epoch, seed = last.epoch, Draws(key, self._version_2_draws + 1).seed()
            self._note_draws(1)
        # With one seed, a mixture would stop each time at a source that has nothing for this part.
        if not self._root.go_round(epoch, itertools.count(seed).__next__, setup.parts):
            raise ReaderError(
                "The stream has no record for this rank, so it cannot fill epoch_size."
            )
        self._given = 0

    def _note_draws(self, count: int) -> None:
        if self._version_2_draws is not None:
            self._version_2_draws += count
