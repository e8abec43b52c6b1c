"""What a worker does with a chunk: run each sample's transforms into its row."""

from __future__ import annotations

import os
import pickle
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import DTypeLike, NDArray

from .._context import Context, Sample, Transform
from .._errors import ReaderError, SampleError, explain
from ..memory import Memory, aligned
from ..ops._operator import uses_globals
from ..pool import Station, Withdrawn
from ._finish import Finisher
from ._messages import (
    Answer,
    Chunk,
    Failure,
    Fields,
    Finish,
    Item,
    Mark,
    Outcome,
    Request,
    Space,
    Span,
    Stored,
    Transformed,
    is_large,
)
from ._values import PLAIN, as_array, seed_globals


@dataclass
class Program:
    seed: int
    source_size: int | None
    chain: list[Transform]
    head: list[Transform]  # `head` and `rest` are the chain, cut where the cache sits.
    rest: list[Transform]
    fallback: list[Transform]  # For samples that a device could not take.
    finisher: Finisher | None

    def __post_init__(self) -> None:
        self.foreign = any(map(uses_globals, self.chain))

    def __call__(self, job: Chunk | Finish, station: Station) -> Any:
        if isinstance(job, Chunk):
            return _Run(self, job, station).result
        assert self.finisher is not None
        return self.finisher(job, station)


class _Suspended(BaseException):
    """Not an Exception, so that a transform's own error handling lets it pass."""

    def __init__(self, keys: list[Any]) -> None:
        self.keys = keys


class _SampleContext(Context):
    row: int
    arrays: dict[str, NDArray[Any]]
    handed: dict[str, NDArray[Any]]
    answers: tuple[Answer, ...]
    memory: Memory
    asked = 0

    def empty(self, field: str, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        array = self.arrays.get(field)
        # Once only: a second operator would be writing over its own input.
        if (
            array is None
            or field in self.handed
            or array.shape[1:] != shape
            or array.dtype != dtype
        ):
            return np.empty(shape, dtype)
        self.handed[field] = array[self.row]
        return self.handed[field]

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
        if self.asked == len(self.answers):
            raise _Suspended(keys)
        answer, self.asked = self.answers[self.asked], self.asked + 1
        if len(answer) != len(keys):
            raise ReaderError("a transform asked for other reads when it ran again")
        return [
            SampleError(part.reason, path=part.path, stage="read")
            if isinstance(part, Failure)
            else _unpack(part, self.memory)
            for part in answer
        ]


def _unpack(record: Fields, memory: Memory) -> Sample:
    # Copies, so that a transform that writes to its input cannot spoil a second attempt.
    return {n: v if type(v) in PLAIN else _own(v, memory) for n, v in record.items()}


def _own(value: Any, memory: Memory) -> Any:
    if type(value) is tuple:
        return bytes(memory.span(*value))
    return value.view(memory).copy() if type(value) is Stored else value.load()


class _Run:
    def __init__(self, program: Program, chunk: Chunk, station: Station) -> None:
        started = time.perf_counter()
        self.program, self.chunk, self.memory = program, chunk, station.memory
        self.own_process = station.own_process
        self.arrays = {name: stored.view(self.memory) for name, stored in chunk.layout.items()}
        self.caching = chunk.cache is not None
        self.result = Transformed()
        for number, item in enumerate(chunk.items):
            station.begin(number)
            self.result.outcomes.append(self._outcome(item))
        self.result.cache_offset = chunk.cache.offset if chunk.cache else 0
        self.result.seconds = time.perf_counter() - started

    def _outcome(self, item: Item) -> Outcome:
        row, index, position, attempt, record, answers, fallback = item
        program, chunk = self.program, self.chunk
        key = (program.seed, chunk.epoch, position, attempt)
        ctx = _SampleContext(
            *key,
            epoch=chunk.epoch,
            index=index,
            settings=chunk.settings,
            source_size=program.source_size,
        )
        ctx.row, ctx.arrays, ctx.handed = row, self.arrays, {}
        ctx.answers, ctx.memory = answers, self.memory
        try:
            if program.foreign and self.own_process:
                seed_globals(*key)
            if isinstance(record, tuple):
                sample = _apply(program.rest, self._recall(record), ctx)
            else:
                sample = self._transform(_unpack(record, self.memory), ctx, fallback)
            return Mark.REJECTED if sample is None else self._store(sample, ctx)
        except _Suspended as suspended:
            return Request(suspended.keys)
        except Withdrawn:
            raise
        except BaseException as error:
            return Failure.of(error, "transform")

    def _transform(self, record: Sample, ctx: _SampleContext, fallback: bool) -> Sample | None:
        program, data = self.program, record.get("data")
        if fallback or not self.caching:
            sample = _apply(program.fallback if fallback else program.chain, record, ctx)
            return _without(data, sample)
        if (sample := _without(data, _apply(program.head, record, ctx))) is None:
            return None
        self._remember(sample, ctx.index)
        return _without(data, _apply(program.rest, sample, ctx))

    def _remember(self, sample: Sample, index: int) -> None:
        """Write a cache entry. It exists only once the parent has our answer."""
        assert self.chunk.cache is not None
        lane, result = self.chunk.cache, self.result
        need = sum(aligned(value.nbytes) for value in sample.values() if is_large(value))
        space = Space(lane.offset, lane.end)
        if need <= lane.end - lane.offset:
            entry = cloudpickle.dumps(
                {n: space.store(v, self.memory) if is_large(v) else v for n, v in sample.items()}
            )
            need += len(entry)
            if (offset := space.claim(len(entry))) is not None:
                self.memory.span(offset, len(entry))[:] = entry
                result.entries.append((index, offset, len(entry)))
                lane.offset = space.offset
        # With the lane full, the whole chain is cheaper: it decodes only what the crop needs.
        self.caching = bool(result.entries) and result.entries[-1][0] == index
        result.entry_bytes = max(result.entry_bytes, need)

    def _recall(self, entry: Span) -> Sample:
        sample: Sample = pickle.loads(self.memory.span(*entry))
        for name, value in sample.items():
            if type(value) is Stored:
                sample[name] = array = value.view(self.memory)
                array.flags.writeable = False
                if self.program.foreign:  # It may write to its input.
                    sample[name] = array.copy()
        return sample

    def _store(self, sample: Sample, ctx: _SampleContext) -> Fields:
        fields, shapes, loose = dict(sample), {}, {}
        for name, value in sample.items():
            if type(value) in PLAIN:
                continue
            if name in ctx.handed and value is ctx.handed[name]:
                fields[name], shapes[name] = Mark.IN_ROW, (value.shape, value.dtype)
                continue
            fields[name] = value = self._value(name, value)
            if is_large(value):
                # It may lie in a row that another field is about to overwrite.
                in_a_row = any(np.may_share_memory(value, row) for row in ctx.handed.values())
                loose[name] = value.copy() if in_a_row else value
        for name, value in loose.items():
            shapes[name] = value.shape, value.dtype
            array = self.arrays.get(name)
            if array is not None and (array.shape[1:], array.dtype) == shapes[name]:
                array[ctx.row], fields[name] = value, Mark.IN_ROW
            elif (stored := self.chunk.scratch.store(value, self.memory)) is value:
                fields[name] = value.copy()
            else:
                fields[name] = stored
        if not self.result.shapes or self.result.shapes[-1] != shapes:
            self.result.shapes.append(shapes)
        return fields

    def _value(self, name: str, value: Any) -> Any:
        value = as_array(value)
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            if not value.dtype.isnative:  # DLPack has no byte order.
                return value.astype(value.dtype.newbyteorder("="))
            # A transform may fill the same buffer again for the next sample.
            return value if is_large(value) else value.copy()
        if self.own_process and not isinstance(value, np.generic):
            try:
                cloudpickle.dumps(value)
            except Exception as error:
                reason = f"its field {name!r} cannot leave the worker: {explain(error)}"
                raise SampleError(reason) from error
        return value


def _without(data: Any, sample: Sample | None) -> Sample | None:
    """Drop the bytes that were read, if a user's own decoder has left them beside its image."""
    if sample and type(data) is bytes and "image" in sample and sample.get("data") is data:
        del sample["data"]
    return sample


def _apply(chain: list[Transform], sample: Sample, ctx: Context) -> Sample | None:
    for op in chain:
        result = op(sample, ctx)
        if type(result) is not dict:
            if result is None:
                return None
            if not isinstance(result, Mapping):
                raise SampleError(
                    f"{op!r} returned {type(result).__name__}, but a transform returns the "
                    "sample's dict, or None to reject it. ops.Apply wraps a plain function."
                )
            result = dict(result)
        sample = result
    return sample
