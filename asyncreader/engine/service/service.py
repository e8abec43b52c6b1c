"""A Batcher's pipeline: each request is a step of one row, and the model is the last stage.

Every request that is accepted gets one answer, unless its caller has gone.
"""

from __future__ import annotations

import contextlib
import itertools
import threading
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any

import anyio
import numpy as np

from ...aio.threads import Loop, Notifier, open_thread
from ...base.errors import QueueFull, ReaderError, SampleError
from ...core.chunk import Chunk, Holds, OpenStep
from ...core.columns import Stored, value_at
from ...core.grouping import ByArrival
from ...data.batch import Batch
from ...order import Planned
from .._batch import BatchStage
from .._engine import Engine
from .._mix import Assembly
from .._pipeline import Inbox, Outlet, put, run_stages
from .._work import WorkStage
from .model import Model

_ANSWER_TURNS = 16
_MOST_BATCHES = 2  # One in the model, and a full one made ready behind it.


@dataclass(frozen=True, kw_only=True)
class ServiceOptions:
    model: Callable[[Batch], Any]
    max_pending: int
    refuses: bool


@dataclass(eq=False, slots=True)
class _Request:
    number: int
    record: dict[str, Any]
    loop: Loop = field(default_factory=Loop)  # The caller's, as is the event.
    answered: anyio.Event = field(default_factory=anyio.Event)
    value: Any = None
    error: Exception | None = None


class Service:
    """`submit` and `pending` are for any thread. All else runs on the engine's loop."""

    def __init__(
        self, engine: Engine, options: ServiceOptions, model: Model, loop: Loop | None
    ) -> None:
        self.engine, self._options, self._model = engine, options, model
        self._loop, self._model_loop = Loop(), loop
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._unanswered: dict[int, _Request] = {}
        self._closed = False
        self._waiting: dict[int, _Request] = {}  # For one of the `max_pending` places.
        self._admitted: dict[int, OpenStep] = {}
        self._holds, self._changed = Holds(), Notifier()
        self._work = WorkStage(engine.producers, engine.transformer, self._changed)
        self._grouper = ByArrival(
            self._kind_of, engine.resources.options.max_wait, most_busy=_MOST_BATCHES
        )

    @property
    def pending(self) -> int:
        return len(self._unanswered)

    async def submit(self, record: dict[str, Any]) -> Any:
        request = self._accept(record)
        try:
            await request.answered.wait()
        except BaseException:
            if self._claim(request.number):
                self._loop.post(self._withdraw, request.number)
            raise
        try:
            if request.error is not None:
                raise request.error
            return request.value
        finally:
            del request  # It holds the error, whose traceback holds this frame.

    async def run(self) -> None:
        await run_stages(
            self._admit,
            self.engine.producers.stage,
            self._work,
            BatchStage(self._grouper, self._changed, self._is_wanted),
            self.engine.mix,
            last=self._call_model,
        )

    def close(self) -> None:
        with self._lock:
            self._closed = True
            numbers = list(self._unanswered)
        for number in numbers:
            self._answer([number], _closed_error())

    def _accept(self, record: dict[str, Any]) -> _Request:
        with self._lock:
            if self._closed:
                raise _closed_error()
            if self._options.refuses and self.pending >= self._options.max_pending:
                raise QueueFull(
                    f"The Batcher already has max_pending={self._options.max_pending} records. "
                    "Try again later."
                )
            request = _Request(next(self._numbers), record)
            self._unanswered[request.number] = request
        self._loop.post(self._line_up, request)
        return request

    def _claim(self, number: int) -> _Request | None:
        """The request, for whoever ends it first: its caller, its answer or the closing."""
        with self._lock:
            return self._unanswered.pop(number, None)

    def _line_up(self, request: _Request) -> None:
        self._waiting[request.number] = request
        self._changed.notify()

    def _withdraw(self, number: int) -> None:
        self._waiting.pop(number, None)
        if (step := self._admitted.pop(number, None)) is not None:
            self._work.withdraw(step)
            for chunk in self._grouper.withdraw(step):
                chunk.release()
            self._grouper.advance(time.monotonic())
        self._changed.notify()

    async def _admit(self, outlet: Outlet[Chunk]) -> None:
        most = self._options.max_pending
        while True:
            await self._changed.until(lambda: self._waiting and len(self._admitted) < most)
            await put(outlet, self._open_step(next(iter(self._waiting))).chunk())

    def _open_step(self, number: int) -> OpenStep:
        plan = Planned.of([number], self.engine.resources.options.batch_size)
        request = self._waiting.pop(number)
        step = self._admitted[number] = OpenStep(plan, self._holds, 0, number, [request.record])
        step.loop = request.loop
        return step

    def _is_wanted(self, chunk: Chunk) -> bool:
        """Failures are answered at once, since they need not wait for a batch."""
        if not (wanted := chunk.is_good and not chunk.step.withdrawn):
            self._drop(chunk)
        return wanted

    def _drop(self, chunk: Chunk) -> None:
        if chunk.error is not None:
            self._answer([chunk.start], chunk.error)
        elif chunk.losses and chunk.losses[0]:
            self._answer([chunk.start], self.engine.resources.error_for(chunk.losses[0]))
        chunk.release()

    def _kind_of(self, chunk: Chunk) -> Hashable:
        """Equal for samples that stack without one changing the type of another's field."""
        fields = chunk.fields or {}
        if self.engine.mix.assembler.finisher.collate is not None:
            return frozenset(fields)
        return frozenset((name, _form(value_at(column, 0))) for name, column in fields.items())

    async def _call_model(self, inbox: Inbox[Assembly]) -> None:
        async for assembly in inbox:
            await self._infer(await assembly.completed())
            self._grouper.finished(time.monotonic())
            self._changed.notify()

    async def _infer(self, assembly: Assembly) -> None:
        chunks = assembly.chunks
        if isinstance(assembly.error, SampleError) and (half := len(chunks) // 2):
            # Halving finds the records that cannot be collated, and lets the others through.
            assembly.hold.release(1)
            for group in chunks[:half], chunks[half:]:
                await self._infer(await self.engine.mix.complete(Assembly(group)))
            return
        batch, numbers = assembly.take_batch(), sorted(c.start for c in chunks if c.is_good)
        for chunk in chunks:
            if not chunk.is_good:  # It was transformed again after a crash, and failed then.
                self._drop(chunk)
        caller = next(filter(None, map(self._unanswered.get, numbers)), None)
        if assembly.error is not None:
            self._answer(numbers, assembly.error)
        elif batch is not None and caller is not None:
            loop = self._model_loop
            loop = loop if loop is not None and loop.is_running() else caller.loop
            self._answer(numbers, await self._model.rows(batch, loop))

    def _answer(self, numbers: list[int], outcome: list[Any] | Exception) -> None:
        callers: defaultdict[Loop, list[_Request]] = defaultdict(list)
        for place, number in enumerate(numbers):
            self._admitted.pop(number, None)
            if (request := self._claim(number)) is not None:
                if isinstance(outcome, Exception):
                    request.error = outcome
                else:
                    request.value = outcome[place]
                callers[request.loop].append(request)
        for loop, requests in callers.items():
            loop.post(_wake, loop, requests, -(-len(requests) // _ANSWER_TURNS))
        self._changed.notify()


def _wake(loop: Loop, requests: list[_Request], each_turn: int) -> None:
    """A few at a time: a whole batch's handlers, woken at once, would stall their loop."""
    for request in requests[:each_turn]:
        request.answered.set()
    if rest := requests[each_turn:]:
        loop.post(_wake, loop, rest, each_turn)


def _form(value: Any) -> object:
    if isinstance(value, Stored | np.ndarray):
        return value.shape, value.dtype, isinstance(value, np.ma.MaskedArray)
    return np.asarray(value).dtype if type(value) is int else type(value)


def _closed_error() -> ReaderError:
    return ReaderError("This record got no result: its Batcher or pool has been closed.")


@contextlib.asynccontextmanager
async def open_service(
    options: ServiceOptions, loop: Loop | None, opening: AbstractAsyncContextManager[Engine]
) -> AsyncIterator[Service]:
    """An async model runs on `loop`, while that runs."""
    async with opening as engine:
        model = Model(options.model, await open_thread("model"))
        service = Service(engine, options, model, loop)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(service.run)
                yield service
                tasks.cancel_scope.cancel()
        finally:
            service.close()
            service._holds.release_all()
            await model.close()
