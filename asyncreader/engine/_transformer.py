"""Runs one job: sends its chunks to a worker, and sorts out the answer."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator

from ..core.chunk import Chunk, single_out
from ..core.chunk_state import ChunkState
from ..core.columns import Space
from ..core.retries import WorkerLost, after_death
from ..core.sizing import LONG_JOB_SECONDS, SHORT_JOB_SECONDS, Forecast
from ..data.async_step import segments_of
from ..pool import WARM_UP_SECONDS, Job, Session, WarmUpJob
from ..worker import ChunkInput, Transformed, TransformJob
from ._resources import Resources

_SLOW_SECONDS = 0.05


class Transformer:
    def __init__(self, resources: Resources, session: Session) -> None:
        self._resources, self._options = resources, resources.options
        self.session = session
        self._forecasts = [Forecast() for _ in segments_of(self._options.transforms)]
        self.forecast = self._forecasts[-1]  # Of the samples that go into batches.
        self.rows_of_jobs = [1] * len(self._forecasts)  # For each segment.
        self._recorded: list[WarmUpJob] | None = None

    @property
    def job_rows(self) -> int:
        return max(self.rows_of_jobs)

    @property
    def row_seconds(self) -> float:
        """Of the workers' time."""
        return sum(float(forecast.usual_seconds) for forecast in self._forecasts)

    @contextlib.contextmanager
    def recording(self) -> Iterator[list[WarmUpJob]]:
        """The jobs that are run meanwhile."""
        self._recorded = []
        try:
            yield self._recorded
        finally:
            self._recorded = None

    def _resize_jobs(self, segment: int) -> None:
        hurried = self._options.max_wait is not None or self.session.has_rivals
        # A remote worker does not say which row is slow, so no other could pass it.
        if self.session.shares_memory or not self._options.by_arrival:
            self.rows_of_jobs[segment] = self._forecasts[segment].job_rows(
                SHORT_JOB_SECONDS if hurried else LONG_JOB_SECONDS
            )

    async def prepare(self, chunks: list[Chunk], *, whole_steps: bool) -> Job:
        """Finds memory for the results as late as possible, when their shapes are best known.

        With `whole_steps`, each step becomes one batch, so its rows go straight into that.
        Not to be called again before it has returned.
        """
        resources, shared = self._resources, self.session.shares_memory
        forecast = self._forecasts[segment := chunks[0].segment]
        message, unplaced = TransformJob([], Space(), None), 0
        for chunk in chunks:
            step, forms = chunk.step, forecast.forms(chunk.step.kind) if shared else {}
            unplaced += len(chunk) if forms is None else 0
            if whole_steps and forecast is self.forecast and step.hold is not None:
                if forms and not step.buffers:
                    step.buffers = await resources.buffers(forms, len(step.plan.indices), step.hold)
                buffers, rows = step.buffers, chunk.rows.tolist()
            else:
                buffers = await resources.buffers(forms or {}, len(chunk), chunk.hold(()))
                rows = list(range(len(chunk)))
            message.chunks.append(
                ChunkInput.of(chunk, buffers, rows, None if shared else resources.arena.memory)
            )
        if nbytes := unplaced * forecast.row_bytes:
            message.scratch = await resources.scratch(nbytes, hold := chunks[0].hold(()))
            for chunk in chunks[1:]:
                chunk.hold(hold.items)

        def describe(item: int) -> str:
            return f"transforming {resources.name(single_out(chunks, item)[0])}"

        job = Job(
            self.session, message, chunks[0].start, [], describe, self._options.sample_timeout
        )
        cache, uncached = resources.cache, sum(len(chunk) for chunk in chunks if not chunk.cached)
        if cache and uncached and not segment and (region := await cache.borrow(uncached)):
            message.cache = dataclasses.replace(region)
            job.on_end = functools.partial(cache.give_back, region)
        return job

    async def run(
        self, job: Job, chunks: list[Chunk], on_slow: Callable[[int], None] | None
    ) -> list[Chunk]:
        """Every row: with its fields, its failure or the reads it asks for, or to run again."""
        forecast = self._forecasts[segment := chunks[0].segment]
        good_state = ChunkState.GOOD if forecast is self.forecast else ChunkState.AWAITING
        job.keep = [lease for chunk in chunks for lease in chunk.held()]
        job.segment = segment
        if self._recorded is not None:
            self._recorded.append(WarmUpJob(job.message, list(job.keep), segment))
            job.timeout = WARM_UP_SECONDS
        job.on_slow, job.slow_seconds = (
            on_slow,
            max(_SLOW_SECONDS, 3 * (forecast.row_seconds or 0)),
        )
        with (meter := self._resources.meter).busy("transform"):
            result: Transformed | WorkerLost = await self.session.run(job)
        if isinstance(result, WorkerLost):
            return after_death(chunks, result)
        parts = []
        for chunk, output in zip(chunks, result.chunks, strict=True):
            parts += output.split(chunk, good_state)
            forecast.learn_forms(chunk.step.kind, output.forms)
        good = sum(len(part) for part in parts if part.state is good_state)
        # One slow row says little about the others, nor does a service's first in a worker.
        if not (job.was_slow or job.is_first):
            forecast.learn_cost(sum(map(len, chunks)), good, result.seconds)
        self._resize_jobs(segment)
        meter.count("transform", good if good_state is ChunkState.GOOD else 0)
        meter.worker_seconds += result.seconds
        meter.decoded.update(result.decoded)
        return parts
