"""Takes a chunk's samples through async steps, on the caller's loop."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
import anyio.from_thread

from ..aio.loop_calls import (
    AwaitedCall,
    LoopCalls,
    TimeLimitPassed,
    TimeLimits,
    is_foreign_cancellation,
)
from ..aio.threads import Loop, Notifier, in_thread, wait_until
from ..base.errors import ReaderError, SampleError, first_error
from ..core.admission import Preparation
from ..core.chunk import Chunk
from ..core.chunk_state import ChunkState
from ..core.columns import has_large, samples_in
from ..core.failure import Failure
from ..core.sizing import UsualSeconds
from ..data.async_step import Async, segments_of
from ..data.context import Context, Sample
from ..data.several import SEVERAL, SampleList, yields
from ..data.values import owned_record
from ..memory import OutOfMemory, Packer
from ..worker import RecordPacker, is_plain
from ._resources import Resources

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.1, 5.0
_CLOSE_SECONDS = 0.4
_LOOK_SECONDS = 0.2  # Rows that are done wait no longer for the rest of their chunk.
_INLINE_BYTES = 4096  # Samples with no larger values are packed on the loop.


class AsyncSteps:
    """Those of an open reader. Step n follows segment n."""

    def __init__(self, resources: Resources, packer: Packer, packing: RecordPacker) -> None:
        self._resources, self._options, self._packer = resources, resources.options, packer
        self._packing = dataclasses.replace(packing, allow_paths=True)  # Nothing is opened here.
        self._steps = [op for op in self._options.transforms if isinstance(op, Async)]
        self._segments = segments_of(self._options.transforms)
        self._calls: dict[tuple[Loop, int], tuple[LoopCalls, TimeLimits]] = {}
        self._seconds = [UsualSeconds() for _ in self._steps]  # Of a call.
        self._own_loop: Loop | None = None
        self._starting, self._open = anyio.Lock(), contextlib.ExitStack()

    @property
    def rows_ahead(self) -> int:
        """With twice their concurrency under way, the steps stay busy behind a slow call."""
        return 2 * sum(step.concurrency for step in self._steps)

    @property
    def preparations(self) -> list[Preparation]:
        pairs = zip(self._seconds, self._steps, strict=True)
        return [Preparation(float(seconds), step.concurrency) for seconds, step in pairs]

    async def run(self, chunk: Chunk, then: Callable[[Chunk], Awaitable[None]]) -> None:
        """Each row goes to `then` once: ready for the next segment, failed or broken."""
        fields, memory = chunk.fields or {}, self._resources.arena.memory
        if any(map(has_large, fields.values())):
            samples = await in_thread(samples_in, fields, len(chunk), memory)
        else:
            samples = samples_in(fields, len(chunk), memory)
        await self._step(chunk, samples, then)

    async def close(self) -> None:
        """Cancelled calls get a moment to clean up."""
        with anyio.CancelScope(shield=True):
            calls = self._calls.values()
            await wait_until(lambda: not any(each.running for each, _ in calls), _CLOSE_SECONDS)
            if self._own_loop is not None:
                with anyio.move_on_after(_CLOSE_SECONDS):  # A step may be blocking that loop.
                    await in_thread(self._open.close)

    async def _step(
        self, chunk: Chunk, samples: list[Sample], then: Callable[[Chunk], Awaitable[None]]
    ) -> None:
        loop = chunk.step.loop or self._own_loop or await self.loop_of_their_own()
        (runner, limits), ended, changed = (
            self._runner(loop, chunk.segment),
            deque[int](),
            Notifier(),
        )
        # A call for each sample, of which a row has several after a step that yields.
        given = [sample[SEVERAL] if self._options.yields else [sample] for sample in samples]
        results: list[list[Any]] = [[None] * len(each) for each in given]
        missing = list(map(len, given))
        ended += (place for place, count in enumerate(missing) if not count)

        async def call(place: int, number: int, key: tuple[int | str, ...], index: int) -> None:
            sample, began = given[place][number], time.monotonic()
            results[place][number] = await self._outcome(chunk, sample, key, index, limits)
            self._seconds[chunk.segment].add(time.monotonic() - began)

        def on_end(place: int) -> None:
            missing[place] -= 1
            if not missing[place]:
                ended.append(place)
                changed.notify()

        def may_go_on() -> bool:
            return len(ended) >= (1 if self._options.by_arrival else len(waiting))

        first = "async", chunk.segment, self._options.seed, chunk.step.key_epoch
        positions, indices = chunk.step.plan.positions[chunk.rows].tolist(), chunk.indices.tolist()
        calls = [
            AwaitedCall(
                functools.partial(call, place, n, (*first, position, n, chunk.attempt), index),
                functools.partial(on_end, place),
                loop.context,
            )
            for place, (position, index) in enumerate(zip(positions, indices, strict=True))
            for n in range(len(given[place]))
        ]
        waiting = set(range(len(chunk)))
        runner.start(calls)
        try:
            async with anyio.create_task_group() as tasks:
                while waiting:
                    with self._resources.meter.busy("await"), anyio.move_on_after(_LOOK_SECONDS):
                        await changed.until(may_go_on)
                    if not ended:
                        if not runner.start([]):  # Its loop has closed, and took the calls along.
                            await self._pass_on(chunk.take(sorted(waiting)), [None], then)
                            return
                        continue
                    places = sorted(ended.popleft() for _ in range(len(ended)))
                    waiting.difference_update(places)
                    its = [self._of_row(results[place]) for place in places]
                    tasks.start_soon(self._pass_on, chunk.take(places), its, then)
        finally:
            if waiting:
                runner.cancel(calls)

    def _of_row(self, results: list[Any]) -> Any:
        """Its sample or its failure, or None if a call was cancelled."""
        if not self._options.yields:
            return results[0]
        failures = [each for each in results if type(each) is not dict]
        for failure in failures:
            if failure is None or not failure.rejected:
                return failure
        samples = [one for each in results if type(each) is dict for one in each[SEVERAL]]
        return failures[0] if failures and not samples else {SEVERAL: samples}

    async def _pass_on(
        self, chunk: Chunk, outcomes: list[Any], then: Callable[[Chunk], Awaitable[None]]
    ) -> None:
        if any(one is None for one in outcomes):
            error = ReaderError(
                f"{self._steps[chunk.segment]!r} was cancelled, or its loop closed."
            )
            await then(chunk.become(ChunkState.BROKEN, error=error))
            return
        following = chunk.segment + 1
        goes_to_worker = following == len(self._steps) or bool(self._segments[following])
        if goes_to_worker:
            try:
                outcomes = await self._packed(chunk, outcomes)
            except OutOfMemory as error:
                await then(chunk.become(ChunkState.BROKEN, error=error))
                return
        failures = {place: one for place, one in enumerate(outcomes) if type(one) is Failure}
        for part in chunk.failing(failures):
            await then(part)
        for part in chunk.without(failures):
            good = [one for one in outcomes if type(one) is not Failure]
            self._resources.meter.count("await", len(good))
            part.enter_segment(following, good)
            await (
                then(part.become(ChunkState.READ))
                if goes_to_worker
                else self._step(part, good, then)
            )

    async def _packed(self, chunk: Chunk, outcomes: list[Any]) -> list[Any]:
        hold = chunk.hold(())

        def room(nbytes: int) -> Any:
            lease, offset, taken = self._packer.take(nbytes)
            hold.items.append(lease)
            return offset, taken

        def pack(sample: Any) -> Any:
            if type(sample) is Failure:
                return sample
            try:
                self._packing.read_values(packed := self._packing.pack(sample, room), room)
            except OutOfMemory:
                raise
            except Exception as error:
                return Failure.of(error, "transform")
            return packed

        if all(type(one) is Failure or is_plain(one, _INLINE_BYTES) for one in outcomes):
            return list(map(pack, outcomes))
        return await in_thread(list, map(pack, outcomes))

    async def _outcome(
        self,
        chunk: Chunk,
        sample: Sample,
        key: tuple[int | str, ...],
        index: int,
        limits: TimeLimits,
    ) -> Sample | Failure:
        """Runs on the caller's loop."""
        step, tries = self._steps[chunk.segment], 0
        limit = step.timeout or self._options.sample_timeout
        awaited = _awaited_several if self._options.yields else _awaited
        while True:
            tries += 1
            ctx = Context(
                *key, epoch=chunk.step.epoch, index=index, settings=chunk.step.plan.settings
            )
            try:
                # An attempt that fails may have changed its sample.
                given = owned_record(sample) if tries <= step.retries else sample
                result = await limits.limit(awaited(step, given, ctx))
                return Failure.rejection(ctx._rejection) if result is None else result
            except TimeLimitPassed:
                option = "timeout" if step.timeout else "sample_timeout"
                failure = Failure(f"{step!r} took over {limit:g} s ({option})", "transform")
            except BaseException as error:
                if not (
                    isinstance(error, Exception | SystemExit) or is_foreign_cancellation(error)
                ):
                    raise
                failure = Failure.of(first_error(error), "transform")
            if tries > step.retries:
                tried = f" (tried {tries} times)" if step.retries else ""
                return failure._replace(reason=failure.reason + tried)
            await anyio.sleep(
                min(_LONGEST_PAUSE_SECONDS, _FIRST_PAUSE_SECONDS * 2 ** min(tries - 1, 9))
            )

    def _runner(self, loop: Loop, segment: int) -> tuple[LoopCalls, TimeLimits]:
        if (key := (loop, segment)) not in self._calls:
            step = self._steps[segment]
            limits = TimeLimits(loop, step.timeout or self._options.sample_timeout)
            self._calls[key] = LoopCalls(loop, step.concurrency), limits
        return self._calls[key]

    async def loop_of_their_own(self) -> Loop:
        """For plain code. Not the engine's, which a step that blocks would hold up."""

        def start() -> Loop:
            portal = self._open.enter_context(anyio.from_thread.start_blocking_portal())
            self._open.callback(portal.call, portal.stop, True)
            return portal.call(Loop)

        async with self._starting:
            with anyio.CancelScope(shield=True):
                self._own_loop = self._own_loop or await in_thread(start)
        assert self._own_loop is not None
        return self._own_loop


async def _awaited(step: Async, sample: Sample, ctx: Context) -> Sample | None:
    if not inspect.isawaitable(coming := step(sample, ctx)):
        raise SampleError(f"{step!r} returned {type(coming).__name__}, which cannot be awaited.")
    if (result := await coming) is not None and not isinstance(result, Mapping):
        raise SampleError(
            f"{step!r} returned {type(result).__name__}, but a step returns the sample's dict, or "
            "None to reject it."
        )
    taken: Sample | None = owned_record(result)
    return taken


async def _awaited_several(step: Async, sample: Sample, ctx: Context) -> Sample | None:
    found = SampleList()
    if not yields(step):
        found.add(await _awaited(step, sample, ctx))
        return found.result()
    async with contextlib.aclosing(step(sample, ctx)) as yielded:
        async for each in yielded:
            found.add(SampleList.taken(each, step))
    return found.result()
