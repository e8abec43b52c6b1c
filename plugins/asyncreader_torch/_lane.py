"""One worker, and the batches that wait for it. It runs on the engine's loop.

Each worker is a pool of one, because a batch must go to a certain worker: `get_worker_info` and
iterable data sets rest on that. The pool restarts it, and traces a crash or a hang to its item.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import pickle
import weakref
from collections import Counter, deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

import anyio
import numpy as np

from asyncreader import ConfigError, Pool, ReaderError
from asyncreader.internal import (
    MOST_DEATHS,
    Arena,
    Failure,
    Lease,
    Meter,
    Notifier,
    WorkerLost,
    dumps,
    explain,
    first_error,
    in_thread,
)
from asyncreader.pool import Job, Session

from ._serve import LOADING, Address, Reply, Request, Server
from ._work import ALL_SAMPLES, COLLATING, Made, Task

logger = logging.getLogger("asyncreader")

_SIZE_DECAY = 0.99  # A room stays large for a while, since a value that does not fit is pickled.


@dataclass(eq=False)
class Shipment:
    """A cargo in the arena."""

    address: Address
    lease: Lease
    may_change: bool  # It holds a tensor in shared memory, whose changes workers should see.
    all_at_once: bool  # A batch's samples are one item.


@dataclass(eq=False)
class Terms:
    """What all the batches of a pass have in common."""

    shipment: Shipment
    base_seed: int
    timeout: float | None  # For each item.
    describe: Callable[[Task, int], str]
    pin: Callable[[Any], Any] | None
    changed: Notifier = field(default_factory=Notifier)
    scopes: set[anyio.CancelScope] = field(default_factory=set)
    abandoned: bool = False

    def cancel(self) -> None:
        for scope in self.scopes:
            scope.cancel()


@dataclass(eq=False, slots=True)
class Pending:
    """One batch, from its request to its delivery."""

    step: int
    task: Task
    terms: Terms
    has_worker: bool = False  # Its worker has started, and loaded the data set.
    outcome: Made | Exception | None = None

    def has_begun(self) -> bool:
        return self.has_worker or self.is_settled()

    def is_settled(self) -> bool:
        return self.outcome is not None

    def settle(self, outcome: Made | Exception) -> None:
        self.outcome = outcome
        self.terms.changed.notify()


class Shared:
    """What all the lanes of a loader use."""

    def __init__(self, arena: Arena, meter: Meter) -> None:
        self.arena, self.meter = arena, meter
        self.shipments = weakref.WeakValueDictionary[int, Shipment]()
        self.sizes: list[int] | None = None  # Of the rooms that a batch needs, largest first.

    async def rooms(self) -> list[Lease]:
        arena = self.arena
        return [arena.reuse(size) or await in_thread(arena.take, size) for size in self.sizes or ()]

    def learn(self, reply: Reply) -> None:
        if reply.made.has_batch:
            seen = sorted(reply.wanted, reverse=True)
            pairs = itertools.zip_longest(seen, (self.sizes or [])[: len(seen)], fillvalue=0)
            self.sizes = [max(new, int(old * _SIZE_DECAY)) for new, old in pairs]
        self.meter.worker_seconds += reply.seconds
        self.meter.count("transform", reply.made.rows)
        self.meter.count("batch", reply.made.rows)


class _OneWorker(Pool):
    @contextlib.asynccontextmanager
    async def session(self, server: Server, shared: Shared) -> AsyncIterator[Session]:
        memory, on_lost = shared.arena.memory, shared.meter.worker_lost
        async with self._supervise() as supervisor:
            with supervisor.session(self._ship(server), memory, on_lost, may_queue=True) as session:
                yield session


class Lane:
    def __init__(self, shared: Shared) -> None:
        self._shared = shared
        self._waiting: deque[Pending] = deque()
        self._changed = Notifier()
        self._turn = anyio.Lock(fast_acquire=True)  # An iterable's batches must be sent in order.
        self._loaded: int | None = None  # The number of the latest cargo.
        self._why_ended: str | None = None

    def submit(self, pending: Pending) -> None:
        """From any thread."""
        self._waiting.append(pending)
        self._changed.notify()
        if self._why_ended is not None:
            self._end(self._why_ended)

    async def run(self, server: Server) -> None:
        why = "This pass was cut short: its loader was closed."
        try:
            async with (
                _OneWorker(1).session(server, self._shared) as self._session,
                anyio.create_task_group() as tasks,
            ):
                for _ in range(2):  # A second job hides the round trip.
                    tasks.start_soon(self._serve)
        except Exception as error:
            why = explain(first_error(error))
        finally:
            self._end(why)

    def _end(self, why: str) -> None:
        self._why_ended = why
        with contextlib.suppress(IndexError):
            while True:
                self._waiting.popleft().settle(ReaderError(why))

    async def _serve(self) -> None:
        while True:
            await self._changed.until(lambda: self._waiting)
            await self._serve_one(self._waiting.popleft())

    async def _serve_one(self, pending: Pending) -> None:
        terms = pending.terms
        with anyio.CancelScope() as scope, self._shared.meter.busy("pass"):
            terms.scopes.add(scope)
            try:
                if not terms.abandoned:
                    pending.settle(await self._make(pending))
            except Exception as error:
                pending.settle(error)
            finally:
                terms.scopes.discard(scope)
                if pending.outcome is None and not terms.abandoned:
                    self._waiting.append(pending)  # The lane is ending, and will say why.

    async def _make(self, pending: Pending) -> Made:
        task, deaths = pending.task, Counter[int | None]()
        while isinstance(result := await self._try(pending), WorkerLost):
            deaths[result.item] += 1
            if error := _after_death(task, result, deaths[result.item]):
                return Made(error=error)
        if pending.terms.pin is not None:
            result.batch = await in_thread(pending.terms.pin, result.batch)
        return result

    async def _try(self, pending: Pending) -> Made | WorkerLost:
        task, terms, shared = pending.task, pending.terms, self._shared
        message = task if _has_plain_keys(task) else dumps(task)
        async with self._turn:
            if self._loaded != terms.shipment.address.number:
                await self._run(pending, None, [])
                self._loaded = terms.shipment.address.number
            pending.has_worker = True
            terms.changed.notify()
            rooms = await shared.rooms()
            # While no sizes are known, the next job waits: without rooms, a batch is pickled.
            reply = await self._run(pending, message, rooms) if shared.sizes is None else None
        reply = reply or await self._run(pending, message, rooms)
        return reply if isinstance(reply, WorkerLost) else _opened(reply, rooms)

    async def _run(
        self, pending: Pending, message: Task | bytes | None, rooms: list[Lease]
    ) -> Reply | WorkerLost:
        task, terms, shared = pending.task, pending.terms, self._shared
        spans = [(room.offset, room.nbytes) for room in rooms]
        request = Request(
            terms.shipment.address, [*shared.shipments], terms.base_seed, message, spans
        )
        describe, timeout = functools.partial(terms.describe, task), terms.timeout
        if timeout is not None and terms.shipment.all_at_once:
            timeout *= max(1, len(task.keys))
        keep = [terms.shipment, *rooms]
        with shared.meter.busy("transform"):
            reply: Reply | WorkerLost = await self._session.run(
                Job(self._session, request, pending.step, keep, describe, timeout)
            )
        if isinstance(reply, WorkerLost):
            return reply
        if (failure := reply.made.error) is not None and failure.stage == LOADING:
            reason = f"A worker cannot load the data set, or run worker_init_fn: {failure.reason}"
            (error := ConfigError(reason)).add_note(f"In the worker:\n{failure.traceback}")
            raise error
        shared.learn(reply)
        return reply


def _after_death(task: Task, lost: WorkerLost, deaths: int) -> Failure | None:
    """The batch's failure. With none it is made again, without an item that is now `fatal`."""
    hopeless = lost.timed_out or deaths >= MOST_DEATHS
    how = "" if lost.timed_out else f" died on each of {MOST_DEATHS} tries; the last"
    failure = Failure(f"its worker{how} {lost.reason}", "transform", None, lost.stack or None)
    if task.keys is None:
        if not hopeless:
            logger.warning(
                "A worker %s. Its replacement goes through its share of the data set again, and "
                "must find the same samples there.",
                lost.reason,
            )
    elif lost.item == ALL_SAMPLES and ALL_SAMPLES not in task.fatal:
        task.fatal[ALL_SAMPLES] = failure  # So they are tried one by one.
        return None
    elif hopeless and lost.item is not None and lost.item not in (ALL_SAMPLES, COLLATING):
        task.fatal[lost.item] = failure
        return None
    return failure if hopeless else None


def _has_plain_keys(task: Task) -> bool:
    """Others may need the pickler that knows the user's script."""
    keys = () if task.keys is None else itertools.chain(task.keys, task.spares)
    return {int, str}.issuperset(map(type, keys))


def _opened(reply: Reply, rooms: list[Lease]) -> Made:
    """From here on, the batch's tensors alone keep their rooms."""
    leases, made = {room.offset: room for room in rooms}, reply.made
    buffers = [
        leases[one[0]].export(one[0], one[1:], np.uint8) if isinstance(one, tuple) else one
        for one in reply.buffers
    ]
    if made.batch is not None:
        made.batch = pickle.loads(made.batch, buffers=buffers)
    return made
