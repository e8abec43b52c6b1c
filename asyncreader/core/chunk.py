"""The unit of work: some rows of one step, as columns."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.values import CopiedValue
from ..order import Planned
from .chunk_state import TRANSITIONS, ChunkState
from .columns import Buffers, Column, Columns, Numbers, Places, select
from .failure import Failure, Loss

_COLUMNS = "rows", "indices", "records", "paths", "spans", "fields", "failures", "losses"


@dataclass(slots=True, eq=False)
class Hold:
    """Keeps memory until all the rows that use it have been released."""

    rows: int
    items: list[Any]
    unreleased: set[Hold]

    def release(self, rows: int) -> None:
        self.rows -= rows
        if self.rows <= 0:
            self.items = []
            self.unreleased.discard(self)


class Holds:
    """All that a pipeline holds, so that its end can free it.

    Chunks refer to memory only through holds. A cancelled task's locals last until the next
    collection, and would otherwise keep whole batches.
    """

    def __init__(self) -> None:
        self._unreleased: set[Hold] = set()

    def __len__(self) -> int:
        return len(self._unreleased)

    def add(self, rows: int, items: Iterable[Any] = ()) -> Hold:
        self._unreleased.add(hold := Hold(rows, list(items), self._unreleased))
        return hold

    def release_all(self) -> None:
        for hold in list(self._unreleased):
            hold.release(hold.rows)


@dataclass(slots=True, eq=False)
class OpenStep:
    """What the chunks of a step share while it is on its way."""

    plan: Planned
    holds: Holds
    epoch: int
    first: int = 0  # How many rows the pass had before it.
    # By row: a list of requests, or a stream's `Records`. A sequence is indexed instead.
    records: list[Any] | NDArray[Any] | None = None
    settings: CopiedValue | None = None
    kind: Hashable = None  # Equal for steps whose samples may share a batch.
    hold: Hold | None = None  # For `buffers`, if the step becomes one batch.
    buffers: Buffers = field(default_factory=dict)
    loop: Any = None  # The caller's, for async steps.
    draws_epoch: int | None = None  # If that is not `epoch`.
    tickets: dict[int, int] = field(default_factory=dict)  # In the ledger, by row.
    is_formed: bool = False  # Its rows are a batch that was formed after the steps.
    due: float = math.inf  # Its batch waits no longer than that for others.
    withdrawn: bool = False  # Nobody waits for it any more.

    @property
    def is_of_stream(self) -> bool:
        return type(self.records) is np.ndarray

    def drop_rows(self, unwanted: NDArray[np.bool_]) -> None:
        if unwanted.any():
            plan, own = self.plan, ~unwanted
            plan.indices, plan.positions = plan.indices[own], plan.positions[own]
            plan.padding = plan.padding[own]
            self.records = self.records[own] if isinstance(self.records, np.ndarray) else None

    @property
    def key_epoch(self) -> int:
        return self.epoch if self.draws_epoch is None else self.draws_epoch

    def record(self, row: int) -> Any:
        assert self.records is not None
        return self.records[row]

    def chunk(self) -> Chunk:
        indices, holds = self.plan.indices, (self.hold,) if self.hold else ()
        return Chunk(self, np.arange(len(indices)), indices, holds=holds)


@dataclass(slots=True, eq=False)
class Chunk:
    """All its rows are in the same state. When they cease to be, it is split."""

    step: OpenStep
    rows: Numbers  # In the step, ascending.
    indices: Numbers  # In the source.
    state: ChunkState = ChunkState.PLANNED  # Only `become` changes it.

    # The read stage fills these.
    records: Columns | Column | None = None
    paths: list[str | None] | None = None
    spans: Numbers | None = None  # Offset and length in the arena: of a file, or a cache entry.
    # Each of these goes with one state, and is None in the others.
    asks_for: list[Any] | None = None  # Indices, or records that name files.
    fields: Columns | None = None
    failures: list[Failure] | None = None
    error: Exception | None = None

    losses: list[Loss | None] | None = None  # What became of the samples first planned here.
    holds: tuple[Hold, ...] = ()
    segment: int = 0  # Of the chain, which is cut at each async step.
    attempt: int = 0  # How often these rows have been given to replacements.
    read_retries: int = 0
    deaths: int = 0  # Of workers, on its one row.
    suspect: bool = False  # One of its rows killed a worker, so each runs alone.
    cached: bool = False
    fallback: bool = False  # A device could not take it, so the workers do all the work.
    late_reads: tuple[list[Chunk], ...] = ()  # What it has asked for and been given so far.

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def start(self) -> int:
        """Its first row's number in the pass."""
        return self.step.first + int(self.rows[0])

    @property
    def is_good(self) -> bool:
        return self.state is ChunkState.GOOD

    def become(
        self,
        state: ChunkState,
        *,
        asks_for: list[Any] | None = None,
        fields: Columns | None = None,
        failures: list[Failure] | None = None,
        error: Exception | None = None,
    ) -> Chunk:
        """Changes this chunk's state, given what goes with the new one. Returns the chunk."""
        if (self.state, state) not in TRANSITIONS:
            raise RuntimeError(f"A chunk cannot go from {self.state.name} to {state.name}.")
        self.state, self.asks_for, self.fields = state, asks_for, fields
        self.failures, self.error = failures, error
        return self

    def enter_segment(self, segment: int, records: list[Any]) -> None:
        """With what the async step before it gave, in place of all that was read."""
        self.segment, self.records, self.spans, self.late_reads = segment, records, None, ()
        self.cached, self.suspect, self.deaths = False, False, 0

    def take(self, places: Places, **changes: Any) -> Chunk:
        """Some of its rows. Each row must go on in exactly one chunk."""
        part = Chunk(*_values_of(self))  # `dataclasses.replace` takes five times as long.
        for name in _COLUMNS:
            if name not in changes and (column := getattr(self, name)) is not None:
                setattr(part, name, select(column, places))
        for name, value in changes.items():
            setattr(part, name, value)
        return part

    def split(self, most: int) -> tuple[Chunk, Chunk | None]:
        """The first of as few equal parts as have `most` rows or fewer, and the rest."""
        if len(self) <= most:
            return self, None
        size = -(-len(self) // -(-len(self) // most))
        return self.take(slice(size)), self.take(slice(size, None))

    def without(self, places: Iterable[int]) -> list[Chunk]:
        """The other rows, if there are any."""
        others = sorted(set(range(len(self))).difference(places))
        return [self.take(others)] if others else []

    def failing(self, failures: dict[int, Failure]) -> list[Chunk]:
        """Those rows with their failures, if there are any."""
        places = sorted(failures)
        in_order = [failures[place] for place in places]
        return [self.take(places).become(ChunkState.FAILED, failures=in_order)] if places else []

    def runs(self) -> Iterator[Chunk]:
        """Its stretches of consecutive rows."""
        edges = [0, *(np.flatnonzero(np.diff(self.rows) != 1) + 1).tolist(), len(self)]
        for start, stop in itertools.pairwise(edges):
            yield self if stop - start == len(self) else self.take(slice(start, stop))

    def hold(self, items: Iterable[Any]) -> Hold:
        self.holds = (*self.holds, self.step.holds.add(len(self), items))
        return self.holds[-1]

    def held(self) -> list[Any]:
        return [item for hold in self.holds for item in hold.items]

    def release(self) -> None:
        holds, self.holds = self.holds, ()
        for hold in holds:
            hold.release(len(self))


_values_of = operator.attrgetter(*(one.name for one in fields(Chunk)))


def single_out(job: Sequence[Chunk], item: int) -> tuple[Chunk, list[Chunk]]:
    """A job's row number `item`, and all its other rows."""
    for number, chunk in enumerate(job):
        if item < len(chunk):
            others = [*job[:number], *chunk.without([item]), *job[number + 1 :]]
            return chunk.take([item]), others
        item -= len(chunk)
    raise IndexError(item)
