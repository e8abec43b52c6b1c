"""The engine's side of a Batcher: takes each request through the stages and the model.

Every request that is accepted gets one answer, unless its caller has gone. A short batch is
formed only when the model is free, so it goes on filling for as long as it would have to wait.
"""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import threading
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from .._batch import Batch
from .._errors import ReaderError, SampleError
from .._threads import cancel_all, post, resolve
from ..sources import Read
from ._conveyor import Conveyor
from ._engine import open_engine
from ._load import Loaded, path_of
from ._messages import Failure, Stored
from ._model import Model
from ._parts import Parts
from ._rows import Plan, Row

_Answers: TypeAlias = list[tuple[asyncio.Future[Any], Any]]

_HAND_OUT_TURNS = 16
_MOST_BATCHES = 2  # One in the model, and a full one made ready behind it.
_REJECTED = Failure("a transform rejected it", "transform")
_FORBIDDEN = Failure(
    'this Batcher reads no path, URL or sources.Read. Put the bytes in "data", or pass '
    "allow_paths=True if records are trusted.",
    "read",
)


class QueueFull(ReaderError):
    """A Batcher with `when_full="refuse"` already has `max_pending` records."""


@dataclass(frozen=True, kw_only=True)
class Terms:
    model: Callable[[Batch], Any]
    max_pending: int
    refuses: bool
    allow_paths: bool


@dataclass(eq=False, slots=True)
class _Request:
    row: Row
    answer: asyncio.Future[Any]  # On the caller's loop.
    task: asyncio.Task[None] | None = None
    due: float = 0.0


class Desk:
    """`submit` and `pending` are for any thread. All else runs on the engine's loop."""

    def __init__(self, parts: Parts, terms: Terms, home: asyncio.AbstractEventLoop | None) -> None:
        self._parts, self._terms, self._home = parts, terms, home
        self._loop = asyncio.get_running_loop()
        self._conveyor = (Conveyor if terms.allow_paths else _Sealed)(parts, give_up=False)
        self._model = Model(terms.model)
        self._plan = Plan(0, parts.options.batch_size)
        self._numbers = itertools.count()
        self._lock = threading.Lock()
        self._requests: set[_Request] = set()
        self._closed = False
        self._room = asyncio.Semaphore(terms.max_pending)
        self._lanes: dict[Hashable, dict[_Request, None]] = {}  # Each in order of readiness.
        self._changed = asyncio.Event()
        self._batches = 0
        self._turn = asyncio.Lock()
        self._tasks: set[asyncio.Task[None]] = set()
        self._spawn(self._conveyor.serve())
        self._spawn(self._form_batches())

    @property
    def pending(self) -> int:
        return len(self._requests)

    async def submit(self, record: dict[str, Any]) -> Any:
        request = self._accept(record)
        try:
            return await request.answer
        except asyncio.CancelledError:
            if self._forget(request):
                post(self._loop, self._stop, request)
            raise
        finally:
            del request  # It holds the error, whose traceback holds this frame.

    async def close(self) -> None:
        with self._lock:
            self._closed = True
            unanswered = list(self._requests)
        for request in unanswered:
            self._fail(request, _closed_error())
        await cancel_all(self._tasks)
        await self._model.close()

    def _accept(self, record: dict[str, Any]) -> _Request:
        with self._lock:
            if self._closed:
                raise _closed_error()
            if self._terms.refuses and self.pending >= self._terms.max_pending:
                raise QueueFull(
                    f"The Batcher already has max_pending={self._terms.max_pending} records. "
                    "Try again later."
                )
            number = next(self._numbers)
            row = Row(self._plan, 0, number, record, number, padding=False)
            request = _Request(row, asyncio.get_running_loop().create_future())
            self._requests.add(request)
        post(self._loop, self._start, request)
        return request

    def _forget(self, request: _Request) -> bool:
        """True for whoever ends it first: its caller, its answer or the closing."""
        with self._lock:
            known = request in self._requests
            self._requests.discard(request)
        return known

    def _start(self, request: _Request) -> None:
        if request in self._requests:
            request.task = self._spawn(self._escort(request))

    def _stop(self, request: _Request) -> None:
        task, request.task = request.task, None
        if task is not None:
            task.cancel()

    def _end(self, request: _Request) -> bool:
        """Whether its caller is still owed an answer."""
        self._stop(request)
        return self._forget(request)

    def _fail(self, request: _Request, error: Exception | None = None) -> None:
        """By default, with its row's own error."""
        if error is None:
            error = request.row.error or request.row.blame(self._parts.source, _REJECTED)
        if self._end(request):
            post(request.answer.get_loop(), resolve, request.answer, None, error)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def _escort(self, request: _Request) -> None:
        """Holds the request's place in the queue until `_stop` cancels it."""
        row = request.row
        try:
            async with self._room:
                await self._conveyor.load([row])
                await self._conveyor.settle([row], None, row.index)
                if row.good:
                    await self._line_up(request)
        except Exception as error:
            self._fail(request, error)
        else:
            self._fail(request)

    async def _line_up(self, request: _Request) -> None:
        kind = _kind(request.row.outcome, collated=self._parts.finisher.collate is not None)
        request.due = self._loop.time() + (self._parts.options.max_wait or 0)
        self._lanes.setdefault(kind, {})[request] = None
        self._changed.set()
        try:
            await self._loop.create_future()
        finally:
            if request in self._lanes.get(kind, ()):
                self._step_out(kind, [request])
                self._changed.set()

    def _step_out(self, kind: Hashable, requests: list[_Request]) -> None:
        for request in requests:
            del self._lanes[kind][request]
        if not self._lanes[kind]:
            del self._lanes[kind]

    async def _form_batches(self) -> None:
        while True:
            self._changed.clear()
            while group := self._next_group():
                self._batches += 1
                self._spawn(self._serve(group))
            due = None if self._batches else min(map(self._due, self._lanes), default=None)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(due):
                    await self._changed.wait()

    def _due(self, kind: Hashable) -> float:
        return next(iter(self._lanes[kind])).due

    def _next_group(self) -> list[_Request]:
        """The oldest goes first, even if it is short, so that a rare shape cannot starve."""
        if self._batches >= _MOST_BATCHES:
            return []
        size, now, lanes = self._plan.capacity, self._loop.time(), self._lanes
        ripe = [kind for kind, lane in lanes.items() if len(lane) >= size or self._due(kind) <= now]
        if not ripe:
            return []
        kind = min(ripe, key=self._due)
        if self._batches and len(lanes[kind]) < size:
            return []
        group = list(itertools.islice(lanes[kind], size))
        self._step_out(kind, group)
        return group

    async def _serve(self, group: list[_Request]) -> None:
        try:
            await self._run(group)
        finally:
            self._batches -= 1
            self._changed.set()

    async def _run(self, group: list[_Request]) -> None:
        group = [request for request in group if request in self._requests]
        try:
            batch = await self._conveyor.batch([request.row for request in group], None, 0)
        except Exception as error:
            if len(group) == 1 or not isinstance(error, SampleError):
                for request in group:
                    self._fail(request, error)
                return
        else:
            await self._infer(group, batch)
            return
        # Halving finds the records that cannot be collated, and lets the others through.
        await self._run(group[: len(group) // 2])
        await self._run(group[len(group) // 2 :])

    async def _infer(self, group: list[_Request], batch: Batch | None) -> None:
        for request in group:
            request.row.keep = request.row.scratch = None
            if not request.row.good:  # It was transformed again after a crash, and failed then.
                self._fail(request)
        group = [request for request in group if request.row.good]
        async with self._turn:
            waiting = next((request for request in group if request in self._requests), None)
            if batch is None or waiting is None:
                return
            home = self._home
            if home is None or not home.is_running():
                home = waiting.answer.get_loop()
            try:
                values = await self._model.rows(batch, home)
            except Exception as error:
                for request in group:
                    self._fail(request, error)
                return
        answers: defaultdict[asyncio.AbstractEventLoop, _Answers] = defaultdict(list)
        for request, value in zip(group, values, strict=True):
            if self._end(request):
                answers[request.answer.get_loop()].append((request.answer, value))
        for loop, mine in answers.items():
            post(loop, _hand_out, mine, -(-len(mine) // _HAND_OUT_TURNS))


def _hand_out(answers: _Answers, each_turn: int) -> None:
    """A few at a time: a whole batch's handlers, woken at once, would stall their loop."""
    for future, value in answers[:each_turn]:
        resolve(future, value)
    if rest := answers[each_turn:]:
        asyncio.get_running_loop().call_soon(_hand_out, rest, each_turn)


class _Sealed(Conveyor):
    """Reads nothing, neither for a record nor for a transform that asks later."""

    async def _fetch(self, keys: list[object], urgent: bool) -> list[Loaded]:
        if any(map(_needs_reading, keys)):
            return [Loaded(path_of(key), _FORBIDDEN, []) for key in keys]
        return await super()._fetch(keys, urgent)


def _needs_reading(record: Any) -> bool:
    # Any other "data", None included, tells transforms to open the path themselves.
    has_bytes = isinstance(record.get("data"), bytes | bytearray | memoryview)
    if record.get("path") is not None and not has_bytes:
        return True
    return any(isinstance(value, Read) for value in record.values())


def _kind(sample: Any, *, collated: bool) -> Hashable:
    """Equal for samples that can be stacked without one changing the type of another's field."""
    return frozenset(sample if collated else ((n, _form(value)) for n, value in sample.items()))


def _form(value: Any) -> object:
    if isinstance(value, Stored | np.ndarray):
        return value.shape, value.dtype
    return np.asarray(value).dtype if type(value) is int else type(value)


def _closed_error() -> ReaderError:
    return ReaderError("This record got no result: its Batcher or pool has been closed.")


@contextlib.asynccontextmanager
async def open_desk(
    terms: Terms, home: asyncio.AbstractEventLoop | None, *arguments: Any
) -> AsyncIterator[Desk]:
    """`arguments` are those of `open_engine`. An async model runs on `home`, while that runs."""
    async with open_engine(*arguments) as engine:
        desk = Desk(engine.parts, terms, home)
        try:
            yield desk
        finally:
            await desk.close()
