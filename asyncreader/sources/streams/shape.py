"""A stream's members in a row: where a pass over them begins, and how old parts are dealt out."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

from ...data.field_types import FieldTypes, joined_types
from ...order import draw
from ...storage.options import Storage
from .access import StreamAccess
from .members import BufferMember, Leaf, MixtureMember, PartRequest, StreamMember
from .positions import (
    BufferPosition,
    Kept,
    LeafPosition,
    MemberPosition,
    MixturePosition,
    Round,
    StreamPosition,
    StreamSetup,
    Weighing,
)
from .slices import RecordPlace, ShardSlice, deal

OldParts: TypeAlias = Sequence[tuple[StreamSetup, StreamPosition]]


class StreamShape:
    """The members are numbered from the root, each before its sources."""

    def __init__(
        self, root: StreamMember, storage: Storage | None, epoch_size: int | None = None
    ) -> None:
        self.members: list[StreamMember] = []
        self.sources: list[list[int]] = []
        self.leaves: dict[int, Leaf] = {}
        self.active: dict[int, Leaf] = {}  # Those under no weight of 0.
        self._restarting: set[int] = set()
        self._add(root, is_active=True, restarts=False)
        for leaf in self.leaves.values():
            leaf.prepare(storage)
        self.buffered = sum(each.size for each in self.members if isinstance(each, BufferMember))
        self.has_mixture = any(isinstance(each, MixtureMember) for each in self.members)
        self.may_keep_waiting = any(leaf.may_keep_waiting for leaf in self.active.values())
        # A guess that balances the parts: the shards are equally long, and make up an epoch.
        known = sum(leaf.length or 0 for leaf in self.active.values())
        shards = sum(leaf.shard_count for leaf in self.active.values())
        self._shard_length = max(0, (epoch_size or 0) - known) // max(1, shards)
        self._records_before, total = dict.fromkeys(self.leaves, 0), 0
        for number, leaf in self.active.items():
            self._records_before[number] = total
            total += leaf.length or leaf.shard_count * self._shard_length

    def _add(self, member: StreamMember, *, is_active: bool, restarts: bool) -> int:
        number, weights = len(self.members), [1.0] * len(member.sources)
        self.members.append(member)
        self.sources.append([])
        if isinstance(member, MixtureMember):
            weights, restarts = list(member.weights), restarts or member.on_end == "restart"
        if isinstance(member, Leaf):
            self.leaves[number] = member
            self.active |= {number: member} if is_active else {}
            self._restarting |= {number} if restarts else set()
        self.sources[number] = [
            self._add(source, is_active=is_active and weight > 0, restarts=restarts)
            for source, weight in zip(member.sources, weights, strict=True)
        ]
        return number

    def field_types(self, access: StreamAccess) -> FieldTypes:
        return joined_types(leaf.field_types(access) for leaf in self.active.values())

    def start(
        self, round_: Round, rests: dict[int, RecordPlace | None] | None = None
    ) -> StreamPosition:
        """Afresh. `rests` say where users' streams stand."""

        def first(number: int, member: StreamMember) -> MemberPosition:
            if isinstance(member, Leaf):
                return LeafPosition(round_, rest=(rests or {}).get(number))
            return (BufferPosition if isinstance(member, BufferMember) else MixturePosition)(round_)

        return StreamPosition(tuple(first(*each) for each in enumerate(self.members)))

    def check(self, position: StreamPosition) -> None:
        """Raises a LookupError if it names a member, a shard or a held record that there is not."""
        named = [*position.kept, *filter(None, [position.filler])]
        for number in self.leaves:
            at: Any = position.members[number]
            named += (Kept(number, each) for each in (*(at.open or ()), *(at.dealt or ())) if each)
        for number, records in named:
            self.leaves[number].check_shard(records.shard)
        count = sum(len(each.records.only or ()) for each in position.kept)
        for number, *lists in position.holdings:
            places = [place for each in lists for place in each]
            if number >= len(self.members) or max(places, default=-1) >= count:
                raise IndexError(number)

    def weighed(self, position: StreamPosition, ahead: Sequence[MemberPosition]) -> StreamPosition:
        """A position from which the draws up to `ahead` are the same, whatever the weights."""
        members: list[Any] = list(position.members)
        for number, member in enumerate(self.members):
            if isinstance(member, MixtureMember):
                at, until = members[number], ahead[number]
                assert isinstance(until, MixturePosition)
                now = Weighing(until.round.number, until.drawn, (*map(float, member.weights),))
                members[number] = at._replace(earlier=(*at.earlier, now))
        return position._replace(members=tuple(members))

    def has_other_weights(self, position: StreamPosition) -> bool:
        return any(
            each.weights != tuple(member.weights)
            for member, at in zip(self.members, position.members, strict=True)
            if isinstance(member, MixtureMember) and isinstance(at, MixturePosition)
            for each in at.earlier
        )

    def slices(
        self, number: int, setup: StreamSetup, round_: Round, rest: RecordPlace | None
    ) -> Sequence[ShardSlice]:
        """That leaf's, for one part of a round."""
        shift = self._records_before[number]
        if number in self._restarting:  # It may have fewer records than there are ranks.
            shift = draw(setup.parts, "parts", round_.number)
        part = setup.part if setup.as_version_2 else (setup.part - shift) % setup.parts
        return self.leaves[number].slices(PartRequest(round_, setup, part, rest))

    def dealt(self, old: OldParts, setup: StreamSetup) -> StreamPosition:
        """Where a new rank begins, given where all the old parts stood.

        Each leaf's round is the latest that any old rank had begun, and it has a share of all that
        they had not delivered up to the end of that round. Buffers begin empty.
        """
        members: list[MemberPosition] = []
        before = 0
        for number, member in enumerate(self.members):
            positions: list[Any] = [position.members[number] for _, position in old]
            round_ = max(each.round for each in positions)
            if not isinstance(member, Leaf):
                members.append(type(positions[0])(round_, max(each.drawn for each in positions)))
                continue
            unread, start = self._left_over(number, old, setup, round_)
            length = member.length or self._shard_length * member.shards_in(unread)
            own, count = deal(unread, length, before, setup.part, setup.parts)
            before += count if number in self.active else 0
            members.append(start._replace(dealt=(*own, *(start.dealt or ()))))
        return StreamPosition(tuple(members), given=None)

    def _left_over(
        self, number: int, old: OldParts, setup: StreamSetup, latest: Round
    ) -> tuple[list[ShardSlice], LeafPosition]:
        """What is to be dealt out, and a position with what follows that."""
        unread: list[ShardSlice] = []
        fronts: list[tuple[int, int, bool, RecordPlace]] = []
        for old_setup, position in old:
            at: Any = position.members[number]
            cut = functools.partial(self.slices, number, old_setup)
            its = [each.records for each in position.kept if each.leaf == number]
            its += filter(None, at.open or ())
            its += (cut(at.round, at.rest) if at.dealt is None else at.dealt)[at.opened :]
            if self.leaves[number].has_own_state:
                has_ended = all(each.end is not None for each in its)
                its += cut(at.round, at.rest) if has_ended else ()
                fronts.append((at.round.number, its[-1].first, has_ended, its[-1].place))
            else:
                for later in range(at.round.number + 1, latest.number + 1):
                    its += cut(at.round._replace(number=later), None)
            unread += its
        if not fronts:
            return unread, LeafPosition(latest)
        # A user's stream is one sequence for all ranks, numbered on through its rounds. What the
        # others lack up to the foremost rank's place is dealt out, and from there it is cut anew.
        _, first, has_ended, place = max(fronts, key=lambda front: front[:3])
        unread = [each._replace(stop=first) if each.end is None else each for each in unread]
        unread = [each for each in unread if each.first < (each.end or 0)]
        if has_ended:
            return unread, LeafPosition(latest, rest=place)
        [onward] = self.slices(number, setup, latest, place)
        return unread, LeafPosition(latest, dealt=(onward._replace(first=first),))
