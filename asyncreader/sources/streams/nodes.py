"""The order of a stream's records: a node for each member, during one pass. Pure.

A node moves records in lists, and never looks inside one. Its order does not depend on how many
are asked for at a time. A leaf's node is given the means to read, so tests drive all with lists.
"""

from __future__ import annotations

import abc
import itertools
from collections.abc import Callable, Iterator, Sequence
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
from .records import Record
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
        self.ready: list[Record] = []  # Made, and then given back.
        self.buffered: list[Record] = []
        self._error: Exception | None = None

    def take(self, most: int) -> list[Record]:
        """As many as are at hand, and at least one unless the round has ended or it has failed."""
        if self.ready:
            taken, self.ready = self.ready[:most], self.ready[most:]
            return taken
        if self._error is None:
            try:
                return self._make(most)
            except DataChanged:
                raise
            except Exception as error:
                self._error = error
        return []

    def fill(self, count: int) -> list[Record]:
        """Fewer only if the round has ended or it has failed."""
        records: list[Record] = []
        while len(records) < count and (more := self.take(count - len(records))):
            records += more
        return records

    def raise_any_error(self) -> None:
        if self._error is not None:
            raise self._error

    def go_round(self, epoch: int, seed: Callable[[], int], parts: int) -> bool:
        """Begins rounds until one has a record, which is then ready. False if none seems to."""
        for _ in range(_MOST_EMPTY_ROUNDS * parts):  # Each gives this part other shards.
            self.begin_round(epoch, seed())
            self.ready = self.take(1)
            self.raise_any_error()
            if self.ready:
                return True
        return False

    def begin_round(self, epoch: int, seed: int) -> None:
        """Once this one has ended."""
        self.round = Round(self.round.number + 1, epoch, seed)

    @abc.abstractmethod
    def position(self) -> MemberPosition: ...

    @abc.abstractmethod
    def _make(self, most: int) -> list[Record]: ...


class OpenSlice(Protocol):
    ready: int
    rest: RecordPlace | None

    def load(self, most: int) -> int: ...
    def give(self, count: int) -> list[Record]: ...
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
        self._go_to(start)

    def position(self) -> LeafPosition:
        left = tuple(each.position() if each else None for each in self._open)
        return LeafPosition(self.round, self._opened, left, self._turn, self._dealt, self._rest)

    def begin_round(self, epoch: int, seed: int) -> None:
        super().begin_round(epoch, seed)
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

    def _make(self, most: int) -> list[Record]:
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
        return []

    def _in_turn(self, readers: list[Any], most: int) -> list[Record]:
        ready = list(itertools.takewhile(lambda each: each and each.ready, readers[:most]))
        each_gives = 1
        if len(ready) == len(readers):
            each_gives = min(most // len(ready), *(each.ready for each in ready))
        records: list[Any] = [None] * (each_gives * len(ready))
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

    def _make(self, most: int) -> list[Record]:
        held, size, given = self.buffered, self._member.size, []
        held += self.source.fill(size - 1 - len(held))
        if arrivals := self.source.take(most):
            chosen = (self._draws.take(len(arrivals)) * size).astype(np.int64).tolist()
            held.append(arrivals[0])
            for place, held[-1] in zip(chosen, arrivals, strict=True):
                given.append(held[place])
                held[place] = held[-1]
            held.pop()
            return given
        if not held:
            self.source.raise_any_error()
        for chance in self._draws.take(min(most, len(held))).tolist():
            given.append(held[place := int(chance * len(held))])
            held[place] = held[-1]
            held.pop()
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
        self._one_by_one = one_by_one
        self._begin(start.drawn, start.ended)

    def position(self) -> MixturePosition:
        return MixturePosition(self.round, self._draws.drawn, self._ended)

    def begin_round(self, epoch: int, seed: int) -> None:
        """Sources that were stopped before their end go on from where they are."""
        super().begin_round(epoch, seed)
        for number in self._ended:
            self._sources[number].begin_round(epoch, seed)
        self._begin(0, ())

    def _begin(self, drawn: int, ended: tuple[int, ...]) -> None:
        key = self._setup.key(self.round, "mixture", self._member.depth, self._member.seed)
        self._draws = Draws(key, drawn)
        self._go_on_without(ended)

    def _go_on_without(self, ended: tuple[int, ...]) -> None:
        weights, stops = self._member.weights, ended and self._member.on_end == "stop"
        self._ended = ended
        self._live = [n for n, weight in enumerate(weights) if weight and n not in ended]
        self._live = [] if stops else self._live
        self._bounds = np.cumsum([weights[number] for number in self._live])

    def _make(self, most: int) -> list[Record]:
        while self._live:
            chances = self._draws.peek(1 if self._one_by_one else most) * self._bounds[-1]
            chosen = self._bounds[:-1].searchsorted(chances, "right")
            if records := self._as_chosen(chosen):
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
        return []

    def _as_chosen(self, chosen: NDArray[np.intp]) -> list[Record]:
        """Up to the first choice of a source that has no more."""
        taken: dict[int, Iterator[Record]] = {}
        for choice in dict.fromkeys(chosen.tolist()):
            places = np.flatnonzero(chosen == choice)
            records = self._sources[self._live[choice]].fill(len(places))
            chosen = chosen[: places[len(records)]] if len(records) < len(places) else chosen
            taken[choice] = iter(records)
        mixed: list[Record] = list(map(next, map(taken.__getitem__, chosen.tolist())))
        for choice, unused in taken.items():
            self._sources[self._live[choice]].ready[:0] = unused
        return mixed
