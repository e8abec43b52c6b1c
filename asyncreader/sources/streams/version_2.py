"""Turns the stream of a version 2 state into a position, from which its epoch ends as it would.

That version had a list for each member: the seed of its round, the count of records pulled in it,
whether it had ended, its own position, and the states at which users' streams had begun the round.
A buffer named no record. It kept its source's position before the oldest one that it held.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from ...base.errors import ConfigError
from .iterables import IterableLeaf, IterationNote
from .members import BufferMember, MixtureMember
from .nodes import Draws
from .positions import (
    BufferPosition,
    LeafPosition,
    MixturePosition,
    Refill,
    Round,
    StreamPosition,
    StreamSetup,
)
from .sequences import SequenceLeaf
from .shape import StreamShape
from .slices import RecordPlace, ShardSlice


class Version2Stream:
    """With an `epoch_size`, that version had a mixture above the root, to make it go round."""

    def __init__(self, saved: Mapping[str, Any], shape: StreamShape, is_sized: bool) -> None:
        self._saved, self._shape, self._is_sized = saved, shape, is_sized
        self._numbers = list(self._below(0))
        identities = saved["sources"][is_sized:]
        for number, its in zip(self._numbers, identities, strict=False):
            (member := shape.members[number]).check(its)
            if isinstance(member, MixtureMember) and its["weights"] != list(member.weights):
                raise ConfigError(
                    "A state of version 2 resumes only with the weights that it was saved with, "
                    f"{its['weights']}. Save a new one after a step, and change them then."
                )
        if len(identities) != len(self._numbers):
            raise ConfigError("The state was saved with a stream of other sources.")
        self._began = self._by_stream(0, saved["at_start"])
        self._latest = self._by_stream(0, saved["latest"])

    def position(self, epoch: int, setup: StreamSetup, pulled: int) -> StreamPosition:
        """After this rank had pulled that many records."""
        self._setup, self._epoch, self._refills = setup, epoch, list[Refill]()
        self._members: list[Any] = list(self._shape.start(Round(epoch, epoch, setup.seed)).members)
        root, draws = self._saved["position"], 0
        if self._is_sized and root is not None:
            draws, [root] = root[3] or (0, [None])
        self._convert(0, root, setup.seed)
        return StreamPosition(
            tuple(self._members),
            skip=pulled - self._saved["pulled"],
            refills=tuple(self._refills),
            version_2_draws=draws,
        )

    def _below(self, number: int) -> Iterator[int]:
        """It left out the sources of weight 0."""
        yield number
        for source in self._sources(number):
            yield from self._below(source)

    def _sources(self, number: int) -> list[int]:
        sources = self._shape.sources[number]
        weights = getattr(self._shape.members[number], "weights", [1] * len(sources))
        return [source for source, weight in zip(sources, weights, strict=True) if weight]

    def _by_stream(self, number: int, states: list[Any] | None) -> dict[int, Any]:
        streams = [
            n for n in self._below(number) if isinstance(self._shape.members[n], IterableLeaf)
        ]
        return dict(zip(streams, states or (), strict=False))

    def _rest(self, round_: Round, state: Any) -> RecordPlace:
        return RecordPlace(note=IterationNote(round_.epoch, round_.seed, True, state))

    def _convert(self, number: int, saved: Any, seed: int, *, ended: bool = False) -> None:
        seed, pulled, has_ended, own, began = saved or (seed, 0, ended, None, [])
        self._began |= self._by_stream(number, began)
        member, round_ = self._shape.members[number], Round(self._epoch, self._epoch, seed)
        sources = self._sources(number)
        if isinstance(member, BufferMember):
            given, taken, empty_at, first, inner = own or (0, 0, 0, 0, None)
            self._members[number] = BufferPosition(round_, given)
            key = self._setup.key(round_, "buffer", member.depth, member.seed)
            held = _held(member.size, key, given, taken, empty_at, first)
            if taken > first:
                self._refills.append(Refill(number, taken - first, tuple(n - first for n in held)))
            self._convert(sources[0], inner, seed, ended=has_ended)
        elif isinstance(member, MixtureMember):
            drawn, inner = own or (0, [None] * len(sources))
            over = []
            for source, its in zip(sources, inner, strict=True):
                self._convert(source, its, seed, ended=has_ended)
                if has_ended or (its and its[2] and member.on_end != "restart"):
                    over.append(self._shape.sources[number].index(source))
            self._members[number] = MixturePosition(round_, drawn, tuple(over))
        elif has_ended:
            rest = self._rest(round_, self._latest.get(number))
            self._members[number] = LeafPosition(round_, dealt=(), rest=rest)
        else:
            self._members[number] = self._leaf(number, round_, pulled, own)

    def _leaf(self, number: int, round_: Round, pulled: int, own: Any) -> LeafPosition:
        leaf, setup = self._shape.leaves[number], self._setup
        slices = self._shape.slices(number, setup, round_, None)
        if isinstance(leaf, SequenceLeaf):
            left = slices[0]._replace(first=min(leaf.length, pulled * setup.parts))
            return LeafPosition(round_, 1, (left,))
        if isinstance(leaf, IterableLeaf):
            if (state := own if pulled else self._began.get(number)) is None:
                return LeafPosition(round_)
            if leaf.has_own_state and not pulled:
                return LeafPosition(round_, rest=self._rest(round_, state))
            place = RecordPlace(pulled, 0, IterationNote(round_.epoch, round_.seed, False, state))
            return LeafPosition(round_, 1, (slices[0]._replace(first=pulled, place=place),))
        if own is None:
            return LeafPosition(round_)
        opened, turn, seats, known = own
        sizes = {facts[0]: facts[1] for facts in known}
        unread = (seat and _unread(slices[seat[0]], seat[1], sizes.get(seat[0])) for seat in seats)
        return LeafPosition(round_, opened, tuple(unread), turn)


def _unread(whole: ShardSlice, saved: Any, size: int | None) -> ShardSlice:
    """It saved the next record's number, and the place and checksum of the last that it read."""
    first, last = saved
    if last is None:
        return whole._replace(place=RecordPlace(size=size))
    (number, offset, note), check, _ = last
    # `first` is this rank's next record, which may lie past the shard's end.
    earlier = whole.numbers(max(0, first - whole.keys.modulus), first)
    first = earlier[-1] + 1 if earlier else 0
    place = RecordPlace(number, offset, note, size)
    return whole._replace(first=first, place=place, check=(number, check))


def _held(size: int, key: Any, given: int, taken: int, empty_at: int, first: int) -> list[int]:
    """Shuffles the records' numbers alone, from when `first` arrived. All before it have left."""
    if given == taken:
        return []
    begin = max(empty_at, first - size + 1)
    held = list(range(begin, min(taken, begin + size - 1)))
    for count, chance in enumerate(Draws(key, begin).take(given - begin).tolist(), begin):
        if count + size <= taken:
            held.append(count + size - 1)
        held[int(chance * len(held))] = held[-1]
        held.pop()
    return held
