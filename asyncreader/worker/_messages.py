"""What travels between the engine and its workers: columns, with large values named by address."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ..core.batch_rows import BatchRows
from ..core.chunk import Chunk
from ..core.chunk_state import ChunkState
from ..core.columns import Buffers, Column, Columns, Forms, Numbers, Space, has_large, join, select
from ..core.failure import Failure
from ..data.context import Context
from ..data.values import CopiedValue
from ..memory import Memory
from ..storage.urls import redact

Span: TypeAlias = tuple[int, int]
"""The offset and length of bytes in the arena. A bare tuple, since those pickle fastest."""


@dataclass(slots=True)
class Inputs:
    """Some rows as they were read. A record's value is plain, a `Span`, `Stored` or `CopiedValue`.

    A shard's record may come as it was cut, for the worker to parse.
    """

    count: int
    records: Columns | Column | None
    files: Numbers | list[bytes] | None  # Each row's "data": its offset and length, or its bytes.

    @classmethod
    def of(cls, chunk: Chunk, inline: Memory | None) -> Inputs:
        """With `inline`, the workers cannot see that memory, so files are copied out of it."""
        if chunk.spans is None or inline is None:
            return cls(len(chunk), chunk.records, chunk.spans)
        return cls(
            len(chunk), chunk.records, [bytes(inline.span(*s)) for s in chunk.spans.tolist()]
        )

    def each_file(self) -> list[Any]:
        return (
            self.files.tolist()
            if isinstance(self.files, np.ndarray)
            else self.files or [None] * self.count
        )


LateRead: TypeAlias = list[tuple[list[int], Inputs | list[Failure]]]
"""The answer to one call of `ctx.read` or `ctx.fetch`, in parts, each with its places."""


@dataclass(slots=True)
class ChunkInput:
    epoch: int
    settings: CopiedValue | None
    key_epoch: int
    segment: int
    attempt: int
    indices: list[int]
    positions: list[int]
    inputs: Inputs
    cached: bool  # `inputs.files` are cache entries.
    fallback: bool
    late_reads: list[LateRead]
    buffers: Buffers
    rows: list[int]  # In the buffers.

    @classmethod
    def of(
        cls, chunk: Chunk, buffers: Buffers, rows: list[int], inline: Memory | None
    ) -> ChunkInput:
        def answer(part: Chunk) -> Inputs | list[Failure]:
            if part.failures is None:
                return Inputs.of(part, inline)
            paths = zip(part.failures, part.paths or [None] * len(part), strict=True)
            return [failure._replace(path=path and redact(path)) for failure, path in paths]

        return cls(
            epoch=chunk.step.epoch,
            settings=chunk.step.settings,
            key_epoch=chunk.step.key_epoch,
            segment=chunk.segment,
            attempt=chunk.attempt,
            indices=chunk.indices.tolist(),
            positions=chunk.step.plan.positions[chunk.rows].tolist(),
            inputs=Inputs.of(chunk, inline),
            cached=chunk.cached,
            fallback=chunk.fallback,
            late_reads=[
                [(p.rows.tolist(), answer(p)) for p in parts] for parts in chunk.late_reads
            ],
            buffers=buffers,
            rows=rows,
        )


@dataclass(slots=True)
class TransformJob:
    chunks: list[ChunkInput]
    scratch: Space  # For large arrays that fit no buffer.
    cache: Space | None


@dataclass(slots=True)
class ChunkOutput:
    """Rows are named by their places in the chunk. A withdrawn job leaves some unnamed."""

    good: list[tuple[list[int], Columns]] = field(default_factory=list)  # By their field names.
    failures: dict[int, Failure] = field(default_factory=dict)
    late_reads: dict[int, list[Any]] = field(default_factory=dict)  # Indices, or path records.
    forms: list[Forms] = field(default_factory=list)  # Of the large fields, as they changed.

    def split(self, chunk: Chunk, good_state: ChunkState) -> list[Chunk]:
        """The chunk that this answers, in a part for each outcome."""
        if self.good and len(self.good[0][0]) == len(chunk):
            return [chunk.become(good_state, fields=self.good[0][1])]
        good = [place for places, _ in self.good for place in places]
        return [
            *(chunk.take(places).become(good_state, fields=fields) for places, fields in self.good),
            *(
                chunk.take([place]).become(ChunkState.ASKING, asks_for=keys)
                for place, keys in self.late_reads.items()
            ),
            *chunk.failing(self.failures),
            *chunk.without([*good, *self.late_reads, *self.failures]),
        ]


@dataclass(slots=True)
class CacheWrites:
    entries: list[tuple[int, int, int]] = field(default_factory=list)  # Index, offset, length.
    end: int = 0  # Of what was written.
    largest: int = 0  # Entry that was written or did not fit.


@dataclass(slots=True)
class Transformed:
    chunks: list[ChunkOutput]
    cache: CacheWrites
    decoded: Counter[str]  # Files by why the native kernel declined them; "" if it did not.
    seconds: float

    @property
    def has_worked(self) -> bool:
        return any(chunk.good for chunk in self.chunks)


@dataclass(slots=True)
class FinishJob:
    """Stack or collate a batch's chunks, and mix."""

    epoch: int
    settings: CopiedValue | None
    position: int  # These two are of its first sample.
    index: int
    chunks: list[tuple[int, Columns]]  # With their numbers of rows.
    order: list[int] | None  # Of the chunks' rows in the batch, unless they come as they are.
    valid: list[bool]
    targets: Buffers  # Where the large fields go. They may be there already.
    scratch: Space

    @classmethod
    def of(cls, rows: BatchRows, *, in_place: bool) -> FinishJob:
        """With `in_place`, a buffer that holds just this batch, in order, is its field's target."""
        first, step = rows.chunks[0], rows.chunks[0].step
        position, index = int(step.plan.positions[first.rows[0]]), int(first.indices[0])
        chunks = [(len(chunk), chunk.fields or {}) for chunk in rows.chunks]
        targets = rows.whole_buffers() if in_place else {}
        valid = rows.valid.tolist()
        return cls(
            step.epoch, step.settings, position, index, chunks, rows.order, valid, targets, Space()
        )

    def context(self, seed: int) -> Context:
        """The mix's."""
        settings = self.settings.open() if self.settings else None
        key = "mix", seed, self.epoch, self.position
        return Context(*key, epoch=self.epoch, index=self.index, settings=settings)

    def fill_in(self) -> None:
        """Gives each sample the fields of the others, with None in them."""
        names = dict.fromkeys(name for _, columns in self.chunks for name in columns)
        if any(len(columns) < len(names) for _, columns in self.chunks):
            self.chunks = [
                (count, {name: columns.get(name, [None] * count) for name in names})
                for count, columns in self.chunks
            ]

    def columns(self) -> Columns | None:
        """The whole batch's, or None if its samples differ in their fields' names."""
        chunks = [columns for _, columns in self.chunks]
        if any(columns.keys() != chunks[0].keys() for columns in chunks):
            return None
        joined = {name: join([columns[name] for columns in chunks]) for name in chunks[0]}
        return joined if self.order is None else select(joined, self.order)

    def columns_in_place(self) -> dict[str, Any] | None:
        """With targets for the large fields, if every one of those is in its target already."""
        for _, columns in self.chunks:
            if any(name not in self.targets and has_large(c) for name, c in columns.items()):
                return None
        return None if (joined := self.columns()) is None else {**joined, **self.targets}


@dataclass(slots=True)
class Finished:
    fields: dict[str, Any]
    spilled_bytes: int  # Of large arrays that had no target.
    seconds: float
    has_worked = True


@dataclass(slots=True)
class Refused:
    failure: Failure
    rows: tuple[int, ...]  # Those at fault, if that is known.
