"""Which chunks make a batch: those of one step, or whichever are ready by count or deadline."""

from __future__ import annotations

import abc
import math
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import TypeAlias

from .chunk import Chunk, OpenStep
from .columns import value_at
from .failure import Loss

Group: TypeAlias = list[Chunk]

_MOST_PADDED = 1.2


class Grouper(abc.ABC):
    """Takes chunks that are good or lost, and puts each finished group in `formed`."""

    def __init__(self) -> None:
        self.formed: deque[Group] = deque()

    @abc.abstractmethod
    def add(self, chunk: Chunk, now: float) -> None: ...

    def due(self) -> float:
        """When `advance` may next form a group."""
        return math.inf

    def advance(self, now: float) -> None:  # noqa: B027
        """Time has passed."""

    def end(self) -> None:  # noqa: B027
        """No more chunks will come."""


class ByStep(Grouper):
    """Each step is one batch, and they come in their order."""

    def __init__(self) -> None:
        super().__init__()
        self._steps: dict[int, Group] = {}
        self._missing: dict[int, int] = {}
        self._next = 0

    def add(self, chunk: Chunk, now: float) -> None:
        first, rows = chunk.step.first, len(chunk.step.plan.indices)
        self._steps.setdefault(first, []).append(chunk)
        self._missing[first] = self._missing.get(first, rows) - len(chunk)
        while self._missing.get(self._next) == 0:
            del self._missing[self._next]
            self.formed.append(group := self._steps.pop(self._next))
            self._next += sum(map(len, group))


class InOrder(Grouper):
    """Each run of consecutive rows is a group, as soon as all before it are."""

    def __init__(self) -> None:
        super().__init__()
        self._early: dict[int, Chunk] = {}
        self._next = 0

    def add(self, chunk: Chunk, now: float) -> None:
        self._early.update((run.start, run) for run in chunk.runs())
        while run := self._early.pop(self._next, None):
            self._next += len(run)
            self.formed.append([run])


@dataclass(slots=True)
class _Line:
    """The waiting chunks of one kind, oldest first, each with its deadline."""

    capacity: int
    rows: int = 0
    chunks: deque[tuple[float, Chunk]] = field(default_factory=deque)

    @property
    def due(self) -> float:
        return self.chunks[0][0]


class ByArrival(Grouper):
    """A batch is formed when it is full, or `max_wait` after its first row was ready.

    A lost row keeps its place, so that its batch is shorter, unless `refills` gives the place to
    the next. With `in_order`, a row is ready only after all before it. With `at_once`, that many
    groups are in use until `finished`, and one full group is made ready behind them. A short one
    is formed only when it can be used: until then it may as well go on filling.
    """

    def __init__(
        self,
        kind_of: Callable[[Chunk], Hashable],
        max_wait: float | None,
        *,
        in_order: bool = False,
        refills: bool = False,
        drop_last: bool = False,
        at_once: float = math.inf,
    ) -> None:
        super().__init__()
        self._kind_of, self._max_wait = kind_of, math.inf if max_wait is None else max_wait
        self._in_order = InOrder() if in_order else None
        self._refills, self._drop_last = refills, drop_last
        self.at_once = at_once
        self.most_rows = self.usual_rows = math.inf  # The latter, of groups that leave rows behind.
        self._lines: dict[Hashable, _Line] = {}
        self.busy = 0

    @property
    def waiting_rows(self) -> int:
        return sum(line.rows for line in list(self._lines.values()))

    def add(self, chunk: Chunk, now: float) -> None:
        if self._in_order is None:
            self._line_up(chunk, now)
            return
        self._in_order.add(chunk, now)
        while self._in_order.formed:
            self._line_up(self._in_order.formed.popleft()[0], now)

    def withdraw(self, step: OpenStep) -> list[Chunk]:
        """Takes out that step's chunks that are in no group yet."""
        withdrawn = []
        for kind, line in list(self._lines.items()):
            for entry in [entry for entry in line.chunks if entry[1].step is step]:
                line.chunks.remove(entry)
                line.rows -= len(entry[1])
                withdrawn.append(entry[1])
            if not line.rows:
                del self._lines[kind]
        return withdrawn

    def finished(self, now: float) -> None:
        self.busy -= 1
        self.advance(now)

    def stop_waiting(self, now: float) -> None:
        self._max_wait = 0
        for line in self._lines.values():
            line.chunks = deque((min(due, now), chunk) for due, chunk in line.chunks)
        self.advance(now)

    def due(self) -> float:
        deadlines = (line.due for line in self._lines.values())
        return math.inf if self.busy >= self.at_once else min(deadlines, default=math.inf)

    def advance(self, now: float) -> None:
        while self.busy <= self.at_once:
            lines = self._lines
            ripe = [k for k, line in lines.items() if self._is_full(line) or line.due <= now]
            if not ripe:
                return
            # The oldest goes first, even if it is short, so that a rare kind cannot starve.
            kind = min(ripe, key=lambda kind: lines[kind].due)
            if self.busy == self.at_once and not self._is_full(lines[kind]):
                return
            self.formed.append(group := self._close(kind))
            if self.at_once < math.inf:
                self.busy += 1
                self._learn_size(len(group))

    def end(self) -> None:
        for kind in list(self._lines):
            group = [c for c in self._close(kind) if not (self._drop_last and c.is_good)]
            if group:
                self.formed.append(group)

    def _line_up(self, chunk: Chunk, now: float) -> None:
        if chunk.error is not None or (self._refills and not chunk.is_good):
            self.formed.append([chunk])
            return
        capacity = chunk.step.plan.capacity
        line = self._lines.setdefault((self._kind_of(chunk), capacity), _Line(capacity))
        line.chunks.append((due := min(now + self._max_wait, chunk.step.due), chunk))
        if due < line.due:
            line.chunks[0] = due, line.chunks[0][1]
        line.rows += len(chunk)
        self.advance(now)

    def _is_full(self, line: _Line) -> bool:
        return line.rows >= min(line.capacity, self.most_rows)

    def _learn_size(self, rows: int) -> None:
        if self._lines:
            self.usual_rows = rows if self.usual_rows == math.inf else (self.usual_rows + rows) / 2
        else:
            self.usual_rows = max(self.usual_rows, rows)

    def _close(self, kind: Hashable) -> Group:
        line, group = self._lines[kind], []
        room = int(min(line.rows, line.capacity, self.most_rows))
        line.rows -= room
        while room:
            due, chunk = line.chunks.popleft()
            if len(chunk) > room:
                line.chunks.appendleft((due, chunk.take(slice(room, None))))
                chunk = chunk.take(slice(room))
            group.append(chunk)
            room -= len(chunk)
        if not line.rows:
            del self._lines[kind]
        return group


class ByLength(ByArrival):
    """For chunks of one row: the oldest goes with those whose `field` is most like it in length."""

    def __init__(
        self,
        kind_of: Callable[[Chunk], Hashable],
        max_wait: float | None,
        at_once: int,
        field: str,
        budget: int,
    ) -> None:
        super().__init__(kind_of, max_wait, at_once=at_once)
        self._field, self._budget = field, budget

    def _length(self, chunk: Chunk) -> int:
        return int(value_at((chunk.fields or {})[self._field], 0).shape[0])

    def _is_full(self, line: _Line) -> bool:
        """While the model is busy, each arrival widens the choice."""
        if self.busy >= self.at_once:
            return False
        lengths = (self._length(chunk) for _, chunk in line.chunks)
        return super()._is_full(line) or sum(lengths) >= self._budget

    def _close(self, kind: Hashable) -> Group:
        line, group = self._lines[kind], list[Chunk]()
        lengths = {chunk: self._length(chunk) for _, chunk in line.chunks}
        oldest, longest, total = next(iter(lengths.values())), 0, 0
        for chunk in sorted(lengths, key=lambda chunk: abs(lengths[chunk] - oldest)):
            size = (len(group) + 1) * max(longest, length := lengths[chunk])
            # A little padding costs less than another call.
            most = min(self._budget, _MOST_PADDED * (total + length) + self._budget / 32)
            if size <= most and len(group) < min(line.capacity, self.most_rows):
                group.append(chunk)
                longest, total = max(longest, length), total + length
        taken = set(group)
        line.chunks = deque(entry for entry in line.chunks if entry[1] not in taken)
        line.rows -= len(group)
        if not line.rows:
            del self._lines[kind]
        return group


def losses_in(chunks: Group) -> list[tuple[int, Loss]]:
    """With their rows' numbers in the pass, in that order."""
    found = [
        (chunk.step.first + row, loss)
        for chunk in chunks
        if chunk.losses
        for row, loss in zip(chunk.rows.tolist(), chunk.losses, strict=True)
        if loss is not None
    ]
    return sorted(found, key=lambda pair: pair[0])
