"""The order of a stream's records: a node for each member, during one pass. Pure.

A node moves records in arrays, and never looks inside one. Its order does not depend on how many
are asked for at a time. A leaf's node is given the means to read, so tests drive all by hand.
"""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ...base.errors import ReaderError
from ...data.context import Context
from .members import BufferMember, MixtureMember
from .positions import (
    BufferPosition,
    DataChanged,
    LeafPosition,
    MemberPosition,
    MixturePosition,
    Round,
    StreamSetup,
)
from .records import NO_RECORDS, Records, joined
from .slices import RecordPlace, ShardSlice

_MOST_EMPTY_ROUNDS = 32


class Draws:
    """Uniform numbers in [0, 1). They come from PCG64's raw bits, which NumPy never changes."""

    def __init__(self, key: Sequence[int | str], drawn: int) -> None:
        self._bits: Any = Context(*key).rng.bit_generator.advance(drawn)  # type: ignore[attr-defined]
        self._ahead: NDArray[np.float64] = np.empty(0)
        self.drawn = drawn

    def peek(self, count: int) -> NDArray[np.float64]:
        if len(self._ahead) < count:
            more = (self._bits.random_raw(max(count, 256)) >> np.uint64(11)) * 2.0**-53
            self._ahead = np.concatenate([self._ahead, more])
        return self._ahead[:count]

    def take(self, count: int) -> NDArray[np.float64]:
        taken = self.peek(count)
        self._ahead, self.drawn = self._ahead[count:], self.drawn + count
        return taken

    def seed(self) -> int:
        return int(self.take(1)[0] * 2**31)


class StreamNode(abc.ABC):
    """An error waits until the records before it have been taken."""

    def __init__(self, round_: Round) -> None:
        self.round = round_
        self.ready = NO_RECORDS  # Made, and then given back.
        self.buffered = NO_RECORDS
        self._error: Exception | None = None

    def take(self, most: int) -> Records:
        """As many as are at hand, and at least one unless the round has ended or it has failed."""
        if len(ready := self.ready):
            self.ready = ready[most:] if most < len(ready) else NO_RECORDS
            return ready[:most]
        if self._error is None:
            try:
                return self._make(most)
            except DataChanged:
                raise
            except Exception as error:
                self._error = error
        return NO_RECORDS

    def fill(self, count: int) -> Records:
        """Fewer only if the round has ended or it has failed."""
        parts = []
        while count > 0 and len(more := self.take(count)):
            parts.append(more)
            count -= len(more)
        return joined(parts)

    def raise_any_error(self) -> None:
        if self._error is not None:
            raise self._error

    def go_round(self, epoch: int, seed: Callable[[], int], parts: int) -> bool:
        """Begins rounds until one has a record, which is then ready. False if none seems to."""
        for _ in range(_MOST_EMPTY_ROUNDS * parts):  # Each gives this part other shards.
            self.begin_round(epoch, seed())
            self.ready = self.take(1)
            self.raise_any_error()
            if len(self.ready):
                return True
        return False

    def begin_round(self, epoch: int, seed: int) -> None:
        """Once this one has ended. Only version 2 of the state cuts one short."""
        self.ready = self.buffered = NO_RECORDS
        self.round = Round(self.round.number + 1, epoch, seed)

    @abc.abstractmethod
    def position(self) -> MemberPosition: ...

    @abc.abstractmethod
    def _make(self, most: int) -> Records: ...


class OpenSlice(Protocol):
    ready: int
    rest: RecordPlace | None

    def load(self, most: int) -> int: ...
    def give(self, count: int) -> Records: ...
    def position(self) -> ShardSlice | None: ...
    def close(self) -> None: ...


class LeafNode(StreamNode):
    """Takes a record from each open slice in turn. One that ends gives its turn to the next."""

    def __init__(
        self,
        start: LeafPosition,
        interleave: int,
        cut: Callable[[Round, RecordPlace | None], Sequence[ShardSlice]],
        open_slice: Callable[[ShardSlice], OpenSlice],
    ) -> None:
        super().__init__(start.round)
        self._interleave, self._cut, self._open_slice = interleave, cut, open_slice
        self.was_asked = False
        self._rest: RecordPlace | None
        self._go_to(start)

    def position(self) -> LeafPosition:
        left = tuple(each.position() if each else None for each in self._open)
        return LeafPosition(self.round, self._opened, left, self._turn, self._dealt, self._rest)

    def begin_round(self, epoch: int, seed: int) -> None:
        super().begin_round(epoch, seed)
        for left in filter(None, self.position().open or ()):
            self._rest = left.place
        self.close()
        self._go_to(LeafPosition(self.round, rest=self._rest))

    def close(self) -> None:
        for each in filter(None, self._open):
            each.close()

    def _go_to(self, start: LeafPosition) -> None:
        self._opened, self._turn = start.opened, start.turn
        self._dealt, self._rest = start.dealt, start.rest
        self._slices = self._cut(start.round, start.rest) if start.dealt is None else start.dealt
        left = (None,) * self._interleave if start.open is None else start.open
        self._open = [each and self._open_slice(each) for each in left]

    def _make(self, most: int) -> Records:
        self.was_asked, opened = True, self._open
        while opened:
            turn = self._turn = self._turn % len(opened)
            if opened[turn] is None and self._opened < len(self._slices):
                opened[turn] = self._open_slice(self._slices[self._opened])
                self._opened += 1
            if (reader := opened[turn]) is None:
                del opened[turn]
            elif not reader.load(most):
                opened[turn], self._rest = None, reader.rest or self._rest
            elif len(opened) == 1:
                return reader.give(min(most, reader.ready))
            else:
                return self._in_turn(opened[turn:] + opened[:turn], most)
        return NO_RECORDS

    def _in_turn(self, readers: list[Any], most: int) -> Records:
        ready = list(itertools.takewhile(lambda each: each and each.ready, readers[:most]))
        each_gives = 1
        if len(ready) == len(readers):
            each_gives = min(most // len(ready), *(each.ready for each in ready))
        records = np.empty((each_gives * len(ready), 3), object)
        for number, reader in enumerate(ready):
            records[number :: len(ready)] = reader.give(each_gives)
        self._turn += len(ready)
        return records


class BufferNode(StreamNode):
    """Each record that arrives takes the place of one that is drawn, which may be itself."""

    def __init__(
        self, start: BufferPosition, member: BufferMember, setup: StreamSetup, source: StreamNode
    ) -> None:
        super().__init__(start.round)
        self._member, self._setup, self.source = member, setup, source
        self._begin(start.drawn)

    def position(self) -> BufferPosition:
        return BufferPosition(self.round, self._draws.drawn)

    def begin_round(self, epoch: int, seed: int) -> None:
        super().begin_round(epoch, seed)
        self.source.begin_round(epoch, seed)
        self._begin(0)

    def _begin(self, drawn: int) -> None:
        member = self._member
        self._draws = Draws(self._setup.key(self.round, "buffer", member.depth, member.seed), drawn)

    def _make(self, most: int) -> Records:
        size = self._member.size
        if len(more := self.source.fill(size - 1 - len(self.buffered))):
            self.buffered = np.concatenate([self.buffered, more])
        if len(arrivals := self.source.take(most)):
            return self._exchange(
                arrivals, (self._draws.take(len(arrivals)) * size).astype(np.intp)
            )
        if not len(self.buffered) or self._setup.is_replayed or self._setup.is_shared:
            self.source.raise_any_error()
        return self._drain(self._draws.take(min(most, len(self.buffered))).tolist())

    def _exchange(self, arrivals: Records, chosen: NDArray[np.intp]) -> Records:
        """As if one by one. The choice of the last place, which is free, lets an arrival pass."""
        held, given = self.buffered, arrivals.copy()
        turns = np.flatnonzero(chosen < len(held))
        turns = turns[chosen[turns].argsort(kind="stable")]
        places = chosen[turns]
        given[turns] = held[places]
        # Where a place is chosen again, the record that has just taken it comes out.
        again = np.flatnonzero(places[1:] == places[:-1])
        if len(again):
            given[turns[again + 1]] = arrivals[turns[again]]
            turns, places = np.delete(turns, again), np.delete(places, again)
        held[places] = arrivals[turns]
        return given

    def _drain(self, chances: list[float]) -> Records:
        """The last record fills each gap."""
        held, left, places = self.buffered, len(self.buffered), []
        moved: dict[int, int] = {}  # From a place to the first place of the record now there.
        for chance in chances:
            place, left = int(chance * left), left - 1
            places.append(moved.get(place, place))
            moved[place] = moved.get(left, left)
        given = held[places]
        held[list(moved)] = held[list(moved.values())]
        held[left:], self.buffered = None, held[:left]
        return given


class MixtureNode(StreamNode):
    """With `one_by_one`, no record waits for a later one from a slower source."""

    def __init__(
        self,
        start: MixturePosition,
        member: MixtureMember,
        setup: StreamSetup,
        sources: Sequence[StreamNode],
        one_by_one: bool,
    ) -> None:
        super().__init__(start.round)
        self._member, self._setup, self._sources = member, setup, sources
        self._one_by_one, self._earlier = one_by_one, start.earlier
        self._begin(start.drawn, start.ended)

    def position(self) -> MixturePosition:
        return MixturePosition(self.round, self._draws.drawn, self._ended, self._earlier)

    def begin_round(self, epoch: int, seed: int) -> None:
        """Sources that were stopped before their end go on from where they are."""
        super().begin_round(epoch, seed)
        for number in range(len(self._sources)) if self._setup.as_version_2 else self._ended:
            self._sources[number].begin_round(epoch, seed)
        self._begin(0, ())

    def _begin(self, drawn: int, ended: tuple[int, ...]) -> None:
        key = self._setup.key(self.round, "mixture", self._member.depth, self._member.seed)
        self._draws = Draws(key, drawn)
        self._go_on_without(ended)

    def _go_on_without(self, ended: tuple[int, ...]) -> None:
        weights = self._earlier[0].weights if self._earlier else self._member.weights
        stops = ended and self._member.on_end == "stop"
        self._ended = ended
        self._live = [n for n, weight in enumerate(weights) if weight and n not in ended]
        self._live = [] if stops else self._live
        self._bounds = np.cumsum([weights[number] for number in self._live])

    def _make(self, most: int) -> Records:
        while (count := self._under_one_weighing(most)) and self._live:
            chances = self._draws.peek(1 if self._one_by_one else count) * self._bounds[-1]
            chosen = self._bounds[:-1].searchsorted(chances, "right")
            if len(records := self._as_chosen(chosen)):
                self._draws.take(len(records))
                return records
            source = self._sources[number := self._live[int(chosen[0])]]
            source.raise_any_error()
            self._draws.take(1)
            if self._member.on_end != "restart":
                self._go_on_without((*self._ended, number))
            elif source.go_round(self.round.epoch, self._draws.seed, self._setup.parts):
                return source.take(1)
            else:
                raise ReaderError(f"Source {number} of the mixture is empty, and cannot restart.")
        return NO_RECORDS

    def _under_one_weighing(self, most: int) -> int:
        """How many of the next draws are, once those weighings that are over have been dropped."""
        now = self.round.number, self._draws.drawn
        while self._earlier and self._earlier[0][:2] <= now:
            self._earlier = self._earlier[1:]
            self._go_on_without(self._ended)
        if self._earlier and self._earlier[0].round == now[0]:
            return min(most, self._earlier[0].drawn - now[1])
        return most

    def _as_chosen(self, chosen: NDArray[np.intp]) -> Records:
        """Up to the first choice of a source that has no more."""
        taken = {}
        for choice in dict.fromkeys(chosen.tolist()):
            places = np.flatnonzero(chosen == choice)
            taken[choice] = records = self._sources[self._live[choice]].fill(len(places))
            chosen = chosen[: places[len(records)]] if len(records) < len(places) else chosen
        mixed = np.empty((len(chosen), 3), object)
        for choice, records in taken.items():
            places, source = np.flatnonzero(chosen == choice), self._sources[self._live[choice]]
            mixed[places] = records[: len(places)]
            if len(places) < len(records):
                source.ready = joined([records[len(places) :], source.ready])
        return mixed
