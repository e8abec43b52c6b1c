"""A Batcher's pipeline: each request is a step of one row, and the model is the last stage."""

from __future__ import annotations

import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable, Hashable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

import anyio
import numpy as np

from ...aio.threads import Loop, Notifier
from ...base.errors import SampleError
from ...core.admission import Admission, CallTimes, Preparation
from ...core.chunk import Chunk, Holds, OpenStep
from ...core.columns import Stored, value_at
from ...core.grouping import ByArrival, ByLength
from ...data.batch import Batch
from ...data.stats import BatcherStats
from ...order import Planned
from .._batch import BatchStage
from .._engine import Engine
from .._mix import Assembly
from .._pipeline import Inbox, Outlet, put, run_stages
from .._work import WorkStage
from .meter import ServiceMeter
from .model import Model, ModelThread
from .requests import Request, Requests, timed_out
from .warm_up import warm_up

_LOOK_SECONDS = 0.02
_BUSY_SECONDS, _PAUSE_SECONDS, _SLOW_CALL_SECONDS = 0.001, 0.0001, 0.02


@dataclass(kw_only=True)
class ServiceOptions:
    model: Callable[[Batch], Any]  # A swap changes it here, or the old one would never be freed.
    concurrency: int
    model_timeout: float | None
    warm_up: dict[str, Any] | None
    max_pending: int
    refuses: bool


class Service:
    """Its public methods are for any thread. The stages run on the engine's loop."""

    def __init__(
        self,
        engine: Engine,
        options: ServiceOptions,
        meter: ServiceMeter,
        model: Model,
        loop: Loop | None,
    ) -> None:
        self.engine, self._options, self._meter = engine, options, meter
        self._model, self._model_loop = model, loop
        self._admitted: dict[int, OpenStep] = {}
        self._holds, self._changed = Holds(), Notifier()
        self._is_draining, self._pause_at = False, 0.0
        self._work = WorkStage(engine.producers, engine.transformer, self._changed)
        reading, self._loop = engine.resources.options, Loop()
        self._admission = Admission(
            reading.batch_size, options.concurrency, options.max_pending, self._preparations
        )
        self._admission.times = CallTimes(is_warm=options.warm_up is not None)
        withdraw = functools.partial(self._loop.post, self._withdraw)
        self.requests = Requests(self._admission, meter, self._why_refused, withdraw)
        self._padded: tuple[str, ...] = () if reading.batching is None else reading.batching.fields
        parts = self._kind_of, reading.max_wait
        self._grouper = (
            ByArrival(*parts, at_once=options.concurrency)
            if reading.batching is None
            else ByLength(
                *parts, options.concurrency, reading.batching.fields[0], reading.batching.budget
            )
        )

    def stats(self) -> BatcherStats:
        admission, model = self._admission, self._model
        with self.requests.lock:
            ready = admission.uncalled - admission.unprepared
            called = len(self.requests.unanswered) - admission.waiting - admission.uncalled
            has_worker = self.engine.transformer.session.has_worker
            return self._meter.snapshot(
                (admission.waiting, admission.unprepared, ready, called),
                model.stuck_calls,
                has_worker and not (self._is_draining or model.is_stuck or self.requests.is_closed),
            )

    def swap(self, function: Callable[[Batch], Any]) -> None:
        self._model.swap(function)
        with self.requests.lock:
            self._admission.times = CallTimes()

    async def drain(self) -> None:
        with self.requests.lock:
            self._is_draining = True
        self._loop.post(self._hurry)
        await self.requests.until_answered()

    async def run(self) -> None:
        await run_stages(
            self._admit,
            self.engine.producers.stage,
            self._work,
            BatchStage(self._grouper, self._changed, self._is_wanted),
            self.engine.mix,
            last=self._call_model,
        )

    def _why_refused(self) -> str | None:
        if self._is_draining:
            return "has been drained"
        if self._model.is_stuck:
            return "has a model that is stuck"
        if self._options.refuses and len(self.requests.unanswered) >= self._options.max_pending:
            return f"already has max_pending={self._options.max_pending} records"
        return None

    def _preparations(self) -> Sequence[Preparation]:
        transformer = self.engine.transformer
        working = Preparation(transformer.row_seconds, transformer.session.workers)
        return [working, *self.engine.producers.async_steps.preparations]

    def _hurry(self) -> None:
        self._grouper.stop_waiting(time.monotonic())
        self._changed.notify()

    def _withdraw(self, number: int) -> None:
        if (step := self._admitted.pop(number, None)) is not None:
            self._work.withdraw(step)
            for chunk in self._grouper.withdraw(step):
                chunk.release()
            self._grouper.advance(time.monotonic())
        self._changed.notify()

    async def _admit(self, outlet: Outlet[Chunk]) -> None:
        requests, admission = self.requests, self._admission
        while True:
            if (request := requests.admit_next()) is not None:
                if not self._expires(request, 1):
                    await put(outlet, self._open_step(request).chunk())
                del request
                self._share_the_gil()
            elif admission.waiting:
                with anyio.move_on_after(_LOOK_SECONDS):
                    await requests.changed.until(requests.next)
            else:
                await requests.changed.until(lambda: admission.waiting)

    def _share_the_gil(self) -> None:
        """A busy loop takes it back before a thread on another core has woken, so the callers'
        loop could stand still for a whole batch's admission. Only a slow model leaves the time.
        """
        if time.thread_time() > self._pause_at:
            if self._admission.times.seconds(1) > _SLOW_CALL_SECONDS:
                time.sleep(_PAUSE_SECONDS)
            self._pause_at = time.thread_time() + _BUSY_SECONDS

    def _expires(self, request: Request, rows: int) -> bool:
        if is_late := self._admission.is_late(request.arrival, rows, time.monotonic()):
            self._answer([request.arrival.number], timed_out(request))
        return is_late

    def _open_step(self, request: Request) -> OpenStep:
        number = request.arrival.number
        plan = Planned.of([number], self.engine.resources.options.batch_size)
        step = self._admitted[number] = OpenStep(plan, self._holds, 0, number, [request.record])
        step.loop, step.due = request.loop, self._admission.latest_start(request.arrival)
        return step

    def _is_wanted(self, chunk: Chunk) -> bool:
        """Failures are answered at once, since they need not wait for a batch."""
        self._share_the_gil()
        with self.requests.lock:
            if (request := self.requests.unanswered.get(chunk.start)) and chunk.is_good:
                self._admission.prepared(request.arrival)
                self.requests.move_on(request, "batch", time.monotonic())
                self._grouper.most_rows = self._admission.most_rows
                max_wait = self.engine.resources.options.max_wait
                if max_wait is not None and len(self.requests.unanswered) == 1:
                    # Others would need as long for their transforms, and none has come so far.
                    chunk.step.due = min(chunk.step.due, request.arrival.at + max_wait)
                return True
        self._drop(chunk)
        return False

    def _drop(self, chunk: Chunk) -> None:
        if chunk.error is not None:
            self._answer([chunk.start], chunk.error)
        elif chunk.losses and chunk.losses[0]:
            self._answer([chunk.start], self.engine.resources.error_for(chunk.losses[0]))
        chunk.release()

    def _kind_of(self, chunk: Chunk) -> Hashable:
        """Equal for samples that stack without one changing the type of another's field."""
        fields, options = chunk.fields or {}, self.engine.resources.options
        if options.collate is not None and not options.pads_in_collate:
            return frozenset(fields)
        return frozenset(
            (name, _form(value_at(column, 0), name in self._padded))
            for name, column in fields.items()
        )

    async def _call_model(self, inbox: Inbox[Assembly]) -> None:
        async with anyio.create_task_group() as calls:
            async for assembly in inbox:
                thread = await self._model.free_thread()
                if self._options.concurrency == 1:
                    await self._serve(assembly, thread)
                else:
                    calls.start_soon(self._serve, assembly, thread)
                del assembly

    async def _serve(self, assembly: Assembly, thread: ModelThread | Exception) -> None:
        try:
            await self._infer(await assembly.completed(), thread)
        finally:
            self._model.give_back(thread)
        self._grouper.most_rows = self._admission.most_rows
        self._grouper.at_once = self._admission.concurrency = max(1, self._model.free_of_stuck)
        self._grouper.finished(time.monotonic())
        self._admission.usual_rows = self._grouper.usual_rows
        self._changed.notify()

    async def _infer(self, assembly: Assembly, thread: ModelThread | Exception) -> None:
        chunks, unanswered = assembly.chunks, self.requests.unanswered
        found = {c: request for c in chunks if c.is_good and (request := unanswered.get(c.start))}
        wanted = [chunk for chunk, request in found.items() if not self._expires(request, 1)]
        rows = self._admission.rows_in_time([found[c].arrival for c in wanted], time.monotonic())
        if rows == len(wanted):
            wanted = [chunk for chunk in wanted if not self._expires(found[chunk], rows)]
        if isinstance(assembly.error, SampleError):
            # Halving finds the records that cannot be collated, and lets the others through.
            rows = min(rows, max(1, len(wanted) // 2))
        del found
        if min(rows, len(wanted)) < len(chunks):
            assembly.hold.release(1)
            for chunk in set(chunks).difference(wanted):  # Some fail when they are done again.
                self._drop(chunk)
            for group in filter(None, [wanted[:rows], wanted[rows:]]):
                await self._infer(await self.engine.mix.complete(Assembly(group)), thread)
            return
        batch, numbers = assembly.take_batch(), sorted(chunk.start for chunk in chunks)
        if isinstance(thread, Exception) or batch is None:
            error = thread if isinstance(thread, Exception) else assembly.error
            assert error is not None
            self._answer(numbers, error)
        else:
            self._answer(numbers, await self._call(batch, numbers, thread))

    async def _call(
        self, batch: Batch, numbers: list[int], thread: ModelThread
    ) -> list[Any] | Exception:
        requests, admission, loop = self.requests, self._admission, self._model_loop
        with requests.lock:
            callers = list(filter(None, map(requests.unanswered.get, numbers)))
            admission.call_began(
                thread, [each.arrival for each in callers], now := time.monotonic()
            )
            for request in callers:
                requests.move_on(request, "model", now)
            self._meter.batch_sizes.add(len(numbers))
        if callers and (loop is None or not loop.is_running()):
            loop = callers[0].loop
        times = admission.times
        outcome = await self._model.rows(
            thread, batch, loop, lambda: any(map(requests.unanswered.__contains__, numbers))
        )
        with requests.lock:
            is_typical = isinstance(outcome, list) and times is admission.times
            is_whole = len(callers) == len(numbers)
            admission.call_ended(thread, time.monotonic(), is_typical=is_typical and is_whole)
        return outcome

    def _answer(self, numbers: list[int], outcome: list[Any] | Exception) -> None:
        for number in numbers:
            self._admitted.pop(number, None)
        self.requests.answer(numbers, outcome)


def _form(value: Any, is_padded: bool) -> object:
    if isinstance(value, Stored | np.ndarray):
        return value.shape[is_padded:], value.dtype, isinstance(value, np.ma.MaskedArray)
    return np.asarray(value).dtype if type(value) is int else type(value)


@contextlib.asynccontextmanager
async def open_service(
    options: ServiceOptions,
    meter: ServiceMeter,
    loop: Loop | None,
    may_use_loop: bool,
    opening: AbstractAsyncContextManager[Engine],
) -> AsyncIterator[Service]:
    """An async model runs on `loop`, while that runs. A plain `with` blocks it during warm-up."""
    async with opening as engine:
        model = Model(options.model, options.concurrency, options.model_timeout)
        service = Service(engine, options, meter, model, loop)
        try:
            await warm_up(engine, model, options.warm_up, loop if may_use_loop else None)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(service.run)
                yield service
                tasks.cancel_scope.cancel()
        finally:
            service.requests.close()
            service._holds.release_all()
            await model.close()
