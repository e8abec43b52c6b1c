"""A Reader's pipeline: one pass over the source, from its order to the consumer's outbox."""

from __future__ import annotations

import contextlib
import functools
import logging

import numpy as np

from ..aio.threads import Loop, Notifier
from ..base.errors import ReaderError
from ..core.chunk import Chunk, Holds, OpenStep
from ..core.credits import Credits
from ..core.grouping import ByArrival, ByStep, Grouper, InOrder, losses_in
from ..core.limits import FirstReads, Losses
from ..data.batch import Batch
from ..order import Planned
from ..sources.internal import Drained, StreamSource
from ._accounts import PassAccounts
from ._batch import BatchStage
from ._engine import Engine
from ._forming import FormStage
from ._mix import Assembly
from ._outbox import Delivery
from ._pipeline import Inbox, Outlet, put, run_stages
from ._plan import MOST_FILLER_TRIES, PassPlan, PassRequest, SequencePlan
from ._stream_plan import StreamPlan
from ._work import WorkStage
from .reading.stream import StreamKeeper

logger = logging.getLogger("asyncreader.samples")


class Pass:
    def __init__(self, engine: Engine, request: PassRequest, keeper: StreamKeeper) -> None:
        self._engine, self._request, self._resources = engine, request, engine.resources
        self._options = options = engine.resources.options
        self._holds, self._changed = Holds(), Notifier()
        session, error_for = engine.transformer.session, engine.resources.error_for
        self._credits = Credits(
            options.prefetch,
            session.workers,
            options.read_concurrency,
            engine.producers.async_steps.rows_ahead,
        )
        self._losses = Losses(options.on_error, options.max_errors, error_for, logger.log)
        self._steps: PassPlan
        if isinstance(order := request.order, StreamSource):
            self._steps = StreamPlan(request, order, keeper, self._holds, options)
        else:
            size, seed = engine.resources.source.size or 0, options.seed
            self._steps = SequencePlan(request, order, self._holds, size, seed, session.pickles)
        self._keeper, self._accounts = keeper, PassAccounts(request, engine.resources)
        self._pads = options.world_size > 1 and options.keep_step and not options.forms_batches
        is_cut = options.by_arrival or self._steps.refills or self._steps.as_they_come
        self._whole_steps = not (is_cut or options.forms_batches)
        self._drops_padding = options.forms_batches or not options.keep_step
        self._plan_error: Exception | None = None
        self._any_batch = False

    async def run(self) -> None:
        engine, changed, outbox = self._engine, self._changed, self._request.outbox
        forming = None
        if self._options.forms_batches:
            parts = self._steps, self._holds, self._losses, self._accounts, self._give_credit
            forming = FormStage(engine, self._request, *parts)
        on_taken = self._give_credit if forming is None else forming.taken
        outbox.on_taken = functools.partial(Loop().post, on_taken)
        work = WorkStage(engine.producers, engine.transformer, changed, self._admits)
        work.whole_steps = self._whole_steps
        work.first_reads = None if self._options.on_error == "raise" else FirstReads()
        batch = BatchStage(self._grouper(), changed, self._settled)
        try:
            with self._resources.meter.busy("pass"):
                stages = self._plan, engine.producers.stage, work, batch
                if forming is None:
                    ending = await run_stages(*stages, engine.mix, last=self._deliver)
                else:
                    last = functools.partial(forming.run, plan_error=lambda: self._plan_error)
                    ending = await run_stages(*stages, last=last)
                    self._any_batch = forming.any_batch
        except Exception as error:
            ending = Delivery(error=error, last=True)
        finally:
            self._holds.release_all()
            self._losses.log_total("In this pass")
            if (
                isinstance(order := self._request.order, StreamSource)
                and not order.order.epoch_size
            ):
                await self._keeper.close()
        if isinstance(self._plan_error, Drained):
            ending.was_drained = True
        else:
            ending.error = ending.error or self._plan_error or self._error_if_empty()
        if ending.error is None and not ending.was_drained:
            ending.after = self._steps.next_start()
        outbox.put(ending)

    async def _plan(self, outlet: Outlet[Chunk]) -> None:
        """The first stage: a chunk for each step, as fast as credits come back."""

        def has_credit(capacity: int) -> bool:
            return self._credits.may_plan(*self._sizes(capacity))

        place, spans_epochs = self._request.start.forming, self._options.spans_epochs
        try:
            async with contextlib.aclosing(self._steps.steps()) as steps:
                async for step in steps:
                    if self._drops_padding:
                        step.drop_rows(step.plan.padding)
                        if place and len(at := step.plan.positions) and at[0] < place.told:
                            step.drop_rows((at < place.position) | np.isin(at, place.failed))
                        if not len(step.plan.indices):
                            continue
                    step.draws_epoch = step.epoch
                    step.epoch = self._steps.latest_round if spans_epochs else self._request.epoch
                    step.first = self._credits.issue(rows := len(step.plan.indices))
                    step.loop = self._request.loop
                    await self._accounts.planned(step)
                    step.hold = self._holds.add(rows) if self._whole_steps else None
                    await put(outlet, step.chunk())
                    await self._changed.until(functools.partial(has_credit, step.plan.capacity))
        except Exception as error:  # Of the sampler or the source. It waits for its turn.
            self._plan_error = error

    def _settled(self, chunk: Chunk) -> bool:
        """A loss is told at once, though its batch may be far off."""
        self._accounts.lost(chunk)
        return self._steps.settled(chunk)

    def _grouper(self) -> Grouper:
        if self._whole_steps:
            return ByStep()
        if self._options.forms_batches:
            return InOrder()
        return ByArrival(
            lambda chunk: chunk.step.kind,
            self._options.max_wait,
            in_order=self._options.ordered,
            refills=self._steps.refills,
            drop_last=self._steps.as_they_come and self._options.drop_last,
        )

    def _admits(self, chunk: Chunk) -> bool:
        first = chunk.start if self._options.forms_batches else chunk.step.first
        return self._credits.may_work(first, *self._sizes(chunk.step.plan.capacity))

    def _sizes(self, capacity: int) -> tuple[int, int]:
        """Of a step and of a job. A formed batch needs no whole step, which may yield much."""
        job_rows = self._engine.transformer.job_rows
        return min(capacity, job_rows) if self._options.forms_batches else capacity, job_rows

    def _give_credit(self, rows: int) -> None:
        self._credits.consumed += rows
        self._changed.notify()

    async def _deliver(self, inbox: Inbox[Assembly]) -> Delivery:
        """The last stage. Returns the last delivery."""
        async for assembly in inbox:
            if not assembly.done.is_set():
                await assembly.done.wait()
            if ending := await self._deliver_one(assembly):
                return ending
        return Delivery(last=True)

    async def _deliver_one(self, assembly: Assembly) -> Delivery | None:
        chunks, error_for = assembly.chunks, self._resources.error_for
        rows, losses = sum(map(len, chunks)), [loss for _, loss in losses_in(chunks)]
        tickets = self._accounts.tickets_in(chunks)
        if error := self._losses.add(rows, losses) or assembly.error:
            return Delivery.of(losses, error_for, error=error, last=True)
        batch = own = assembly.take_batch()
        if self._pads and batch is None:
            batch = await self._filler(min(chunks, key=lambda chunk: chunk.start))
        after = self._steps.cursor_after(chunks, own)
        self._any_batch |= batch is not None
        self._request.outbox.put(
            Delivery.of(losses, error_for, batch=batch, after=after, rows=rows, tickets=tickets)
        )
        return None

    def _error_if_empty(self) -> Exception | None:
        whole = (
            not (self._request.start.position or self._request.start.forming)
            and self._options.world_size == 1
        )
        return self._losses.nothing_delivered() if whole and not self._any_batch else None

    async def _filler(self, empty: Chunk) -> Batch:
        """One invalid row of any sample that works, so that this rank takes the step too."""
        start, count = 0, 1
        while tried := await self._filler_candidates(empty, start, start + count):
            batch = None
            for chunk in sorted(await self._engine.settle(tried), key=lambda chunk: chunk.attempt):
                if batch is None:
                    batch = (
                        assembly := await self._engine.mix.complete(Assembly([chunk]))
                    ).take_batch()
                    if assembly.error is not None:
                        raise assembly.error
                    if batch is not None:
                        self._steps.keep_as_filler(chunk)
                else:
                    chunk.release()
            if batch is not None:
                return batch
            start, count = start + len(tried), min(128, 2 * count)
        latest = self._losses.latest
        raise ReaderError(
            "A step was left empty, and no sample that was tried gives a row to keep the ranks in "
            f"step. The last was {self._resources.error_for(latest) if latest else 'padding'}"
        )

    async def _filler_candidates(self, empty: Chunk, start: int, stop: int) -> list[Chunk]:
        step, candidates = empty.step, []
        position = step.plan.positions[empty.rows[:1]]
        samples = await self._steps.fillers(empty, start, min(stop, MOST_FILLER_TRIES))
        for attempt, (index, record) in enumerate(samples, start + 1):
            plan = Planned(
                np.array([index], np.int64),
                position,
                np.ones(1, bool),
                1,
                settings=step.plan.settings,
            )
            records = None if record is None else np.fromiter(record, object, 3)[None]
            one = OpenStep(
                plan,
                self._holds,
                step.epoch,
                step.first,
                records,
                settings=step.settings,
                kind=step.kind,
                loop=step.loop,
            )
            # Other draws: rejection may be random.
            candidates.append(one.chunk().take(slice(None), attempt=attempt))
        return candidates
