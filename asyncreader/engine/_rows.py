"""The parent's record of a sample on its way, and of the memory it is headed for."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._errors import SampleError, name_sample
from .._threads import in_thread
from ..memory import Arena, Lease, nbytes_of
from ..order import Cursor
from ._load import path_of
from ._messages import Answer, Failure, Fields, Layout, Mark, Outcome, Shapes, Span, Stored
from ._source import Source


@dataclass(slots=True)
class Plan:
    """What the rows of a step have in common."""

    epoch: int
    capacity: int
    settings: Mapping[str, Any] = field(default_factory=dict)
    after: Cursor | None = None
    spare: Callable[[int, int], int] | None = None
    others: list[tuple[int, Any]] = field(default_factory=list)  # A stream's run, for all ranks.

    @property
    def kind(self) -> str:
        """Equal for steps whose samples can share a batch."""
        return repr(self.settings)


class Row:
    """`key` is what to read: an index of the source, or a stream's record."""

    path: str | None = None
    wire: Fields | Span | None = None
    keep: Any = None  # The memory that its reads are in.
    scratch: Lease | None = None
    answers: tuple[Answer, ...] = ()
    outcome: Outcome = Mark.PENDING
    attempt = 0
    strikes = 0  # Workers lost on it, and on the batch that it begins.
    batch_strikes = 0
    alone = False  # It is under suspicion of killing a worker.
    fallback = False
    error: SampleError | None = None  # These two are about the sample first planned here.
    rejected: int | None = None

    def __init__(
        self, plan: Plan, number: int, index: int, key: Any, position: int, padding: bool
    ) -> None:
        self.plan, self.number, self.index, self.key = plan, number, index, key
        self.position, self.padding = position, padding

    @property
    def good(self) -> bool:
        return type(self.outcome) is dict

    def replace_with(self, index: int) -> None:
        self.index = self.key = index
        self.attempt += 1
        self.path = self.wire = self.keep = None
        self.answers, self.outcome, self.strikes, self.alone = (), Mark.PENDING, 0, False

    def place(self, source: Source) -> tuple[str | None, str | None]:
        """Its file and the list line that named it."""
        path, origin = self.path, source.locate(self.index)
        if path is None and isinstance(self.wire, tuple):  # Cached, so not looked up yet.
            path = path_of(source.record(self.index))
        return (origin, None) if path is None else (path, origin)

    def name(self, source: Source) -> str:
        path, origin = self.place(source)
        return name_sample(path, self.index, origin)

    def blame(self, source: Source, failure: Failure) -> SampleError:
        path, origin = self.place(source)
        if failure.path not in (None, path):  # One of several files.
            path, origin = failure.path, ", ".join(filter(None, (path, origin))) or None
        return SampleError(
            failure.reason,
            path=path,
            index=self.index,
            stage=failure.stage,
            origin=origin,
            traceback=failure.traceback,
        )


async def take(arena: Arena, nbytes: int) -> Lease:
    return arena.reuse(nbytes) or await in_thread(arena.take, nbytes)


async def lay_out(arena: Arena, shapes: Shapes, rows: int) -> tuple[Layout, dict[str, Lease]]:
    """A lease for each field, so that keeping one field does not hold the others."""
    layout, leases = {}, {}
    for name, (shape, dtype) in shapes.items():
        leases[name] = await take(arena, nbytes_of((rows, *shape), dtype))
        layout[name] = Stored(leases[name].offset, (rows, *shape), dtype)
    return layout, leases


class Sheet:
    """A step's batch arrays, made as late as possible, when their shapes can be foreseen."""

    def __init__(self, rows: int) -> None:
        self.layout: Layout = {}
        self.leases: dict[str, Lease] = {}
        self._rows = rows
        self._lock = asyncio.Lock()

    async def open(self, arena: Arena, shapes: Shapes) -> None:
        async with self._lock:
            if not self.layout:
                self.layout, self.leases = await lay_out(arena, shapes, self._rows)
