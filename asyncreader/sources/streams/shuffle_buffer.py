"""Shuffles a stream within a window."""

from __future__ import annotations

import numbers
from collections import deque
from dataclasses import dataclass
from typing import Any

from ...base.errors import ConfigError
from ...data.context import Sample
from ...data.values import owned_record
from .members import member_of
from .passes import Combiner, Composite, Ended, Input, Pulls
from .positions import ENDS_EARLY, DataChanged, Reading, draws

_STRETCHES_IN_A_BUFFER = 8


class ShuffleBuffer(Composite):
    """Shuffles a stream by holding `size` records and giving out a random one at a time.

    `source` is a sequence, an iterable or an async iterable of records, finite or endless. Each
    record comes out once, at most `size - 1` places early, so the buffer should span the runs of
    similar records in the source. It holds them whole, bytes included. For a sequence,
    `Reader(shuffle=True)` is better: it shuffles fully and holds nothing.

    The order follows from `seed`, the reader's seed and the epoch, and the last two are passed on
    to a source that has `at_epoch`. If the source raises, the records in the buffer come out
    first. Iterating directly, with `for` or `async for`, gives epoch 0.
    """

    def __init__(self, source: Any, size: int, *, seed: int = 0) -> None:
        if not isinstance(size, numbers.Integral) or size < 1:
            raise ConfigError(f"A shuffle buffer's size must be 1 or more records: {size!r}")
        super().__init__([member_of(source)])
        self._size: int = int(size)
        self._seed: int = seed

    def _combiner(self, reading: Reading, position: Any) -> Combiner:
        return _Shuffling(self, reading, position)

    def _identity(self) -> dict[str, Any]:
        return {"kind": "ShuffleBuffer", "size": self._size, "seed": str(self._seed)}


@dataclass(slots=True)
class _Stretch:
    """Some records that arrived in a row, and the source's position before the first."""

    first: int
    position: Any
    held: int = 0


class _Shuffling(Combiner):
    """Its position is the source's before the oldest record that it holds, and three counts.

    Which records it holds follows from those counts and the draws, so a resume pulls them again.
    """

    def __init__(self, buffer: ShuffleBuffer, reading: Reading, position: Any) -> None:
        # `_empty_at` is the count of records at which it last began to fill from nothing.
        saved: list[Any] = position or [0, 0, 0, 0, None]
        self._given, self._taken, self._empty_at, first, inner = saved
        self._source = Input(buffer._members[0], reading, inner)
        self.inputs = [self._source]
        self._size, self._key = buffer._size, reading.key("buffer", buffer._depth, buffer._seed)
        self._stretch_records = -(-self._size // _STRETCHES_IN_A_BUFFER) if reading.tracked else 0
        self._stretches = deque([_Stretch(first, inner)])
        self._held: list[tuple[Sample, _Stretch]] = []

    def position(self) -> Any:
        oldest = self._stretches[0]
        inner = self._source.replay_from(oldest.position)
        return [self._given, self._taken, self._empty_at, oldest.first, inner]

    def pulls(self) -> Pulls:
        yield from self._fill_as_it_was()
        if self._held and len(self._held) < self._size - 1:
            # The source had ended, or failed. In that case it gets another chance afterwards.
            yield from self._shuffle(Ended())
        if not self._held:
            self._empty_at = self._given
        yield from self._shuffle(None)

    def _shuffle(self, end: Exception | None) -> Pulls:
        held, stretches, chances = self._held, self._stretches, draws(self._key, self._given)
        while True:
            while end is None and len(held) < self._size:
                try:
                    record = yield self._source
                except DataChanged:
                    raise
                except Exception as error:
                    end = error
                else:
                    held.append(self._keep(record))
                    self._taken += 1
                    self._note_position(self._taken)
            if not held:
                break
            chosen = int(next(chances) * len(held))
            held[chosen], held[-1] = held[-1], held[chosen]
            held[-1][1].held -= 1
            while len(stretches) > 1 and not stretches[0].held:
                stretches.popleft()
            self._given += 1
            yield held.pop()[0]
        if end is not None and not isinstance(end, Ended):
            raise end

    def _keep(self, record: Sample) -> tuple[Sample, _Stretch]:
        (stretch := self._stretches[-1]).held += 1
        return owned_record(record), stretch  # The source may fill it again.

    def _note_position(self, pulled: int) -> None:
        if self._stretch_records and not pulled % self._stretch_records:
            self._stretches.append(_Stretch(pulled, self._source.position()))

    def _fill_as_it_was(self) -> Pulls:
        first = self._stretches[0].first
        found: dict[int, Any] = dict.fromkeys(self._numbers_held(first))
        for number in range(first, self._taken):
            self._source.wanted = number in found
            try:
                record = yield self._source
            except Ended:
                raise DataChanged(ENDS_EARLY) from None
            if number in found:
                found[number] = self._keep(record)
            self._note_position(number + 1)
        self._source.wanted = True
        self._held += found.values()

    def _numbers_held(self, first: int) -> list[int]:
        """Shuffles the numbers alone, from when `first` arrived. All before it have left since."""
        if self._given == self._taken:
            return []
        begin = max(self._empty_at, first - self._size + 1)
        held = list(range(begin, min(self._taken, begin + self._size - 1)))
        for given, chance in zip(range(begin, self._given), draws(self._key, begin), strict=False):
            if given + self._size <= self._taken:
                held.append(given + self._size - 1)
            chosen = int(chance * len(held))
            held[chosen] = held[-1]
            held.pop()
        return held
