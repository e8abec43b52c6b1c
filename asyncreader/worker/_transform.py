"""Runs each sample of a job through the transforms."""

from __future__ import annotations

import contextlib
import inspect
import pickle
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from ..base.errors import SampleError
from ..core.columns import Space, Stored, is_large
from ..core.failure import Failure
from ..data.context import Context, Sample, Transform
from ..memory import Memory, aligned
from ..ops.internal import DECODED_FIELDS, may_keep, uses_globals
from ._ahead import Prepared, lone_step, prepare
from ._inputs import ChunkContext, NeedsRead, SampleContext, records_of
from ._messages import CacheWrites, ChunkInput, ChunkOutput, Span, Transformed, TransformJob
from ._outputs import Outputs
from ._records import unpack
from ._runtime import JobContext, Withdrawn
from ._seeding import seed_globals


@dataclass
class Chains:
    whole: list[Transform]
    head: list[Transform]  # `head` and `rest` are the whole, cut where the cache sits.
    rest: list[Transform]
    fallback: list[Transform]  # For samples that a device could not take.

    def __post_init__(self) -> None:
        self.uses_globals = any(map(uses_globals, self.whole))
        self.foreign = any(map(may_keep, self.whole))


def apply(
    chain: Sequence[Transform],
    sample: Sample,
    ctx: Context,
    after_each: Callable[[], object] = bool,
) -> Sample | None:
    for op in chain:
        result = op(sample, ctx)
        after_each()
        if type(result) is not dict:
            if result is None:
                return None
            if inspect.iscoroutine(result):
                result.close()
                raise SampleError(f"{op!r} returned a coroutine. Wrap it in asyncreader.Async.")
            if inspect.isgenerator(result):
                raise SampleError(f"{op!r} returned a generator. Make it a function that yields.")
            if not isinstance(result, Mapping):
                raise SampleError(
                    f"{op!r} returned {type(result).__name__}, but a transform returns the "
                    "sample's dict, or None to reject it. ops.Apply wraps a plain function."
                )
            result = dict(result)
        sample = result
    return sample


def read_cache_entry(entry: Span, memory: Memory) -> tuple[str | None, bytes]:
    """The sample's path, and its pickled fields."""
    found: tuple[str | None, bytes] = pickle.loads(memory.span(*entry))
    return found


class TransformRun:
    def __init__(
        self, chains: Chains, seed: int, size: int | None, job: TransformJob, context: JobContext
    ) -> None:
        self._chains, self._seed, self._size = chains, seed, size
        self._job, self._context, self._memory = job, context, context.memory
        self._seeds_globals = chains.uses_globals and context.own_process
        self._after_each = context.end_if_forked if chains.foreign else bool
        self._cache = job.cache
        self._writes = CacheWrites(end=job.cache.offset if job.cache else 0)
        self._decoded: list[str] = []

    def result(self) -> Transformed:
        started, outputs, first_item = time.perf_counter(), [], 0
        for chunk in self._job.chunks:
            outputs.append(self._run(chunk, first_item))
            first_item += len(chunk.indices)
        seconds = time.perf_counter() - started
        return Transformed(outputs, self._writes, Counter(self._decoded), seconds)

    def _run(self, chunk: ChunkInput, first_item: int) -> ChunkOutput:
        context, output = self._context, ChunkOutput()
        shared = ChunkContext(chunk, self._seed, self._size, self._memory)
        good = Outputs(shared, self._job.scratch, context.own_process)
        records, files = records_of(chunk.inputs), chunk.inputs.each_file()
        with contextlib.suppress(Withdrawn):
            ahead = self._prepare(shared, records, files, first_item)
            for place, record in enumerate(records):
                context.begin(first_item + place)
                if ahead and (prepared := ahead[place]) and not prepared.call():
                    good.add(place, prepared.sample, prepared.ctx)
                    if not chunk.cached:
                        self._decoded.append("")
                    continue
                ctx = SampleContext(shared, place)
                try:
                    if (sample := self._transform(chunk, record, files[place], ctx)) is None:
                        reason = ctx._rejection
                        output.failures[place] = Failure.rejection(reason and str(reason))
                    else:
                        good.add(place, sample, ctx)
                except NeedsRead as needed:
                    output.late_reads[place] = needed.keys
                    continue
                except BaseException as error:
                    context.end_if_forked(error)
                    output.failures[place] = Failure.of(error, "transform")
                if ctx._declined is not None:
                    self._decoded.append(ctx._declined)
        output.good, output.forms = good.columns(), good.forms
        return output

    def _prepare(
        self, shared: ChunkContext, records: list[Any], files: list[Any], first_item: int
    ) -> list[Prepared | None]:
        """Empty where the chunk has no use for it."""
        chunk, chains = shared.chunk, self._chains
        step = lone_step(chains.rest if chunk.cached else chains.whole)
        if step is None or step.field not in shared.arrays or chains.foreign:
            return []
        if chains.fallback or not (self._cache is None or chunk.cached):
            return []  # A device will decode, or the cache is being filled.
        ahead = []
        for place, (record, file) in enumerate(zip(records, files, strict=True)):
            self._context.begin(first_item + place)
            try:
                sample = self._recall(file) if chunk.cached else record
                ahead.append(prepare(step, shared, place, sample, file))
            except Exception:  # It is raised again, in its turn.
                ahead.append(None)
        return ahead

    def _transform(
        self, chunk: ChunkInput, record: dict[str, Any], file: Any, ctx: SampleContext
    ) -> Sample | None:
        chains, check = self._chains, self._after_each
        if self._seeds_globals:
            seed_globals(*ctx._key)
        if chunk.cached:
            return apply(chains.rest, self._recall(file), ctx, check)
        given = unpack(record, file, self._memory)
        # Beside no path, or beside what is decoded already, "data" is a field like any other.
        is_file = file is not None or ("path" in given and DECODED_FIELDS.isdisjoint(given))
        data = given.get("data") if is_file else None
        if chunk.fallback or self._cache is None:
            chain = chains.fallback if chunk.fallback else chains.whole
            return without_file(apply(chain, given, ctx, check), data)
        path = given.get("path")
        if (sample := without_file(apply(chains.head, given, ctx, check), data)) is None:
            return None
        self._remember(self._cache, sample, ctx.index, path)
        return without_file(apply(chains.rest, sample, ctx, check), data)

    def _remember(self, free: Space, sample: Sample, index: int, path: object) -> None:
        """Write a cache entry. It exists only once the host has our answer."""
        need = sum(aligned(value.nbytes) for value in sample.values() if is_large(value))
        space, offset = Space(free.offset, free.end), None
        if need <= free.room:
            fields, arrays = dict(sample), []
            for name, value in sample.items():
                if is_large(value) and type(stored := space.store(value, self._memory)) is Stored:
                    # A dtype's text, where that says all, is unpickled many times faster.
                    dtype = value.dtype.str if value.dtype.isbuiltin == 1 else value.dtype
                    arrays.append((name, stored.offset, value.shape, dtype))
                    fields[name] = None
            pickled = cloudpickle.dumps((fields, arrays))
            entry = pickle.dumps((None if path is None else str(path), pickled))
            need += len(entry)
            if (offset := space.claim(len(entry))) is not None:
                self._memory.span(offset, len(entry))[:] = entry
                self._writes.entries.append((index, offset, len(entry)))
                self._writes.end = free.offset = space.offset
        self._writes.largest = max(self._writes.largest, need)
        if offset is None:  # Then the whole chain is cheaper: it decodes only what the crop needs.
            self._cache = None

    def _recall(self, entry: Span) -> Sample:
        kept: tuple[Sample, list[Any]] = pickle.loads(read_cache_entry(entry, self._memory)[1])
        sample, arrays = kept
        for name, offset, shape, dtype in arrays:
            array = self._memory.array(offset, shape, dtype)
            array.setflags(write=False)
            # Other people's code may write to its input, or keep it.
            sample[name] = array.copy() if self._chains.foreign else array
        return sample


def without_file(sample: Sample | None, data: Any) -> Sample | None:
    """Drop the file's bytes, if a user's own decoder has left them beside its result."""
    is_left = sample and type(data) is bytes and sample.get("data") is data
    if sample and is_left and not DECODED_FIELDS.isdisjoint(sample):
        del sample["data"]
    return sample
