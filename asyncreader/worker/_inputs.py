"""A sample's way into a transform: its record, and its context."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..base.errors import ReaderError, SampleError
from ..data.context import Context, Sample
from ..memory import Memory
from ._messages import ChunkInput, Inputs
from ._records import unpack

_MOST_LATE_READS = 100


class NeedsRead(BaseException):
    """Not an Exception, so that a transform's own error handling lets it pass."""

    def __init__(self, keys: list[Any]) -> None:
        self.keys = keys


def records_of(inputs: Inputs) -> list[Any]:
    """Still packed, and without their files."""
    if isinstance(inputs.records, list):
        return inputs.records
    if isinstance(inputs.records, np.ndarray):
        return list(zip(*inputs.records.T.tolist(), strict=True))
    if not isinstance(inputs.records, dict) or not inputs.records:
        return [{}] * inputs.count
    names = list(inputs.records)
    columns: Iterator[Any] = (
        column.tolist() if isinstance(column, np.ndarray) else column
        for column in inputs.records.values()
    )
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


class ChunkContext:
    """What the contexts of a chunk's samples share."""

    def __init__(self, chunk: ChunkInput, seed: int, size: int | None, memory: Memory) -> None:
        self.chunk, self.seed, self.source_size, self.memory = chunk, seed, size, memory
        self.settings: Mapping[str, Any] = chunk.settings.open() if chunk.settings else {}
        self.arrays = {name: buffer.view(memory) for name, buffer in chunk.buffers.items()}
        self.forms = {name: (b.shape[1:], b.dtype) for name, b in chunk.buffers.items()}


class SampleContext(Context):
    _asked = 0
    _lends = False
    """Whether only our own operators are left to run, so that `empty` may give the batch's row."""

    def __init__(self, shared: ChunkContext, place: int) -> None:
        # Not through the base's constructor, whose keywords cost a microsecond.
        chunk = shared.chunk
        self.epoch, self.index = chunk.epoch, chunk.indices[place]
        self.settings, self.source_size = shared.settings, shared.source_size
        self._key = shared.seed, chunk.key_epoch, chunk.positions[place], chunk.attempt
        if chunk.segment:
            self._key = "segment", chunk.segment, *self._key
        self._rng = None
        self._shared, self._row = shared, chunk.rows[place]
        self._handed: dict[str, NDArray[Any]] = {}

    def empty(self, field: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        fits = self._lends and self._shared.forms.get(field) == (shape, dtype)
        # Once only: a second operator would be writing over its own input.
        if not fits or field in self._handed:
            return np.empty(shape, dtype)
        row: NDArray[Any] = self._shared.arrays[field][self._row]
        self._handed[field] = row
        return row

    def read(self, paths: Sequence[str | os.PathLike[str]]) -> list[bytes]:
        contents = []
        for record in self._ask([{"path": os.fspath(path)} for path in paths]):
            if isinstance(record, SampleError):
                raise record
            contents.append(record["data"])
        return contents

    def fetch(self, indices: Sequence[int]) -> list[Sample | SampleError]:
        if self.source_size is None:
            return super().fetch(indices)
        return self._ask([range(self.source_size)[index] for index in indices])

    def _ask(self, keys: list[Any]) -> list[Sample | SampleError]:
        if not keys:
            return []
        late_reads, memory = self._shared.chunk.late_reads, self._shared.memory
        if self._asked == len(late_reads):
            if self._asked == _MOST_LATE_READS:
                raise SampleError(f"its transforms asked for more reads {self._asked} times")
            raise NeedsRead(keys)
        found: dict[int, Sample | SampleError] = {}
        for places, part in late_reads[self._asked]:
            if isinstance(part, Inputs):
                rows = zip(records_of(part), part.each_file(), strict=True)
                found.update(zip(places, (unpack(*row, memory) for row in rows), strict=True))
            else:
                errors = (SampleError(one.reason, path=one.path, stage="read") for one in part)
                found.update(zip(places, errors, strict=True))
        self._asked += 1
        if len(found) != len(keys):
            raise ReaderError("a transform asked for other reads when it ran again")
        return [found[place] for place in range(len(keys))]
