"""The batches that wait for one worker, and their way there and back. It runs on the engine's loop.

A batch must go to a certain worker, in a certain order: torch's draws, `get_worker_info` and
iterable data sets rest on that. The pool replaces a worker, and traces a crash or hang to its item.
"""

from __future__ import annotations

import functools
import itertools
import logging
import pickle
import weakref
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import anyio
import numpy as np

from asyncreader.internal import (
    Arena,
    Delivery,
    Job,
    Lease,
    Meter,
    Notifier,
    Outbox,
    Session,
    WorkerLost,
    fatal_failure,
    in_thread,
)

from .._making.messages import (
    ALL_SAMPLES,
    COLLATING,
    BatchReply,
    BatchRequest,
    BatchResult,
    IterableTask,
    MapTask,
    SharePosition,
)
from .._making.transport import pickled
from .tasks import PlannedBatch

logger = logging.getLogger("asyncreader")

_SIZE_DECAY = 0.99  # A buffer stays large for a while, since a value that does not fit is pickled.

_delivered = weakref.WeakValueDictionary[int, Lease]()


def delivered_memory() -> list[Lease]:
    """That of all the batches that the script still has."""
    return [lease for reference in _delivered.valuerefs() if (lease := reference()) is not None]


@dataclass(slots=True)
class StepDelivery(Delivery):
    step: int = 0
    result: BatchResult = field(default_factory=BatchResult)


@dataclass(eq=False)
class PassJobs:
    """What the jobs of one pass have in common."""

    in_order: bool
    timeout: float | None  # For each item.
    all_at_once: bool  # A batch's samples are one item.
    describe: Callable[[MapTask | IterableTask, int], str]
    pin: Callable[[Any], Any] | None
    outbox: Outbox = field(default_factory=Outbox)
    awaited: deque[int] = field(default_factory=deque)  # Steps, in the order that they were asked.
    finished: dict[int, BatchResult] = field(default_factory=dict)
    positions: dict[int, SharePosition] = field(default_factory=dict)  # By worker.
    changed: Notifier = field(default_factory=Notifier)
    scopes: set[anyio.CancelScope] = field(default_factory=set)
    is_abandoned: bool = False

    def finish(self, planned: PlannedBatch, result: BatchResult) -> None:
        if isinstance(task := planned.task, IterableTask):
            before = task.position or self.positions[planned.worker]
            after = result.position or before._replace(batches=task.batches + 1)
            self.positions[planned.worker] = after.after(before)
            self.changed.notify()
        if not self.in_order:
            self.outbox.put(StepDelivery(step=planned.step, result=result))
            return
        self.finished[planned.step] = result
        while self.awaited and self.awaited[0] in self.finished:
            step = self.awaited.popleft()
            self.outbox.put(StepDelivery(step=step, result=self.finished.pop(step)))

    async def turn_of(self, planned: PlannedBatch, task: IterableTask) -> SharePosition:
        """Where its worker was after the batch before it, once that has been made."""

        def has_come() -> bool:
            position = self.positions.get(planned.worker)
            return position is not None and position.batches == task.batches

        if task.position is None:
            await self.changed.until(has_come)
        return task.position or self.positions[planned.worker]

    def fail(self, error: Exception) -> None:
        self.outbox.put(Delivery(error=error, last=True))

    def cancel(self) -> None:
        for scope in self.scopes:
            scope.cancel()


class BufferSizes:
    """Of the large values of recent batches, largest first."""

    def __init__(self) -> None:
        self.sizes: list[int] | None = None

    def learn(self, reply: BatchReply) -> None:
        if reply.result.has_batch and (reply.large or self.sizes != []):
            seen = sorted(one[1] if isinstance(one, tuple) else one.size for one in reply.large)
            pairs = itertools.zip_longest(seen[::-1], (self.sizes or [])[: len(seen)], fillvalue=0)
            self.sizes = [max(new, int(old * _SIZE_DECAY)) for new, old in pairs]


class WorkerQueue:
    def __init__(self, arena: Arena, meter: Meter, sizes: BufferSizes) -> None:
        self._arena, self._meter, self._sizes = arena, meter, sizes
        self._waiting: deque[tuple[PassJobs, PlannedBatch, int]] = deque()
        self._serials = itertools.count()
        self._changed = Notifier()
        self._turn = anyio.Lock(fast_acquire=True)  # So that jobs are sent in order.
        self._kept: list[Lease] = []  # What the worker's data set refers to.

    def submit(self, jobs: PassJobs, planned: PlannedBatch) -> None:
        """From any thread."""
        self._waiting.append((jobs, planned, next(self._serials)))
        self._changed.notify()

    async def serve(self, session: Session) -> None:
        """Two of these run at once, so that a second job hides the round trip."""
        while True:
            await self._changed.until(lambda: self._waiting)
            await self._serve_one(session, *self._waiting.popleft())

    async def _serve_one(
        self, session: Session, jobs: PassJobs, planned: PlannedBatch, serial: int
    ) -> None:
        with anyio.CancelScope() as scope, self._meter.busy("pass"):
            jobs.scopes.add(scope)
            try:
                if not jobs.is_abandoned:
                    jobs.finish(planned, await self._make(session, jobs, planned, serial))
            except Exception as error:
                jobs.fail(error)
            finally:
                jobs.scopes.discard(scope)

    async def _make(
        self, session: Session, jobs: PassJobs, planned: PlannedBatch, serial: int
    ) -> BatchResult:
        task, deaths = planned.task, Counter[int | None]()
        run = functools.partial(self._run, session, jobs, planned, serial)
        while True:
            async with self._turn:
                sizes = self._sizes.sizes
                buffers = [await self._buffer(size) for size in sizes or ()]
                # While no sizes are known, the next job waits for them.
                result = await run(buffers, is_first=True) if sizes is None else None
            result = result or await run(buffers)
            if isinstance(result, WorkerLost):
                deaths[result.item] += 1
                if failed := _after_death(task, result, deaths[result.item]):
                    result = failed
            if isinstance(task, IterableTask):
                task.position = await jobs.turn_of(planned, task)
            if isinstance(result, BatchResult) and not result.needs_position:
                break
        if jobs.pin is not None and result.has_batch:
            result.batch = await in_thread(jobs.pin, result.batch)
        return result

    async def _buffer(self, size: int) -> Lease:
        return self._arena.reuse(size) or await in_thread(self._arena.take, size)

    async def _run(
        self,
        session: Session,
        jobs: PassJobs,
        planned: PlannedBatch,
        serial: int,
        buffers: list[Lease],
        is_first: bool = False,
        is_second: bool = False,
    ) -> BatchResult | WorkerLost:
        task, timeout, meter = planned.task, jobs.timeout, self._meter
        if timeout is not None and jobs.all_at_once and isinstance(task, MapTask):
            timeout *= max(1, len(task.keys))
        spans = [(buffer.offset, buffer.nbytes) for buffer in buffers]
        request = BatchRequest(
            task if _is_plain(task) else pickled(task), spans, is_first, is_second
        )
        describe = functools.partial(jobs.describe, task)
        job = Job(session, request, serial, [*buffers], describe, timeout, worker=planned.worker)
        job.on_end = functools.partial(self._keep, buffers)
        with meter.busy("transform"):
            reply: BatchReply | WorkerLost = await session.run(job)
        if isinstance(reply, WorkerLost):
            return reply
        if reply.waiting is not None:
            buffers = [await self._buffer(size) for size in reply.waiting]
            return await self._run(session, jobs, planned, serial, buffers, is_second=True)
        self._sizes.learn(reply)
        meter.worker_seconds += reply.seconds
        meter.count("transform", reply.result.rows)
        meter.count("batch", reply.result.rows)
        return _opened(reply, buffers)

    def _keep(self, buffers: list[Lease], reply: Any) -> None:
        """Also if nobody waits for the job any more."""
        if isinstance(reply, BatchReply):
            self._kept += [buffer for buffer in buffers if buffer.offset in reply.kept]


def _after_death(task: MapTask | IterableTask, lost: WorkerLost, deaths: int) -> BatchResult | None:
    """The batch's failure. With none it is made again, without an item that is now `fatal`."""
    failure = fatal_failure(lost, deaths)
    if isinstance(task, IterableTask):
        if failure is None:
            logger.warning(
                "A worker %s. Its replacement takes up its share of the data set.", lost.reason
            )
    elif lost.item == ALL_SAMPLES and not task.one_by_one:
        task.one_by_one = True
        return None
    elif failure and lost.item is not None and lost.item not in (ALL_SAMPLES, COLLATING):
        task.fatal[lost.item] = failure
        return None
    return BatchResult(error=failure) if failure else None


def _is_plain(task: MapTask | IterableTask) -> bool:
    """Others may hold tensors, or classes that have no name to be pickled by."""
    if isinstance(task, IterableTask):
        return task.position is None
    return {int, str}.issuperset(map(type, itertools.chain(task.keys, task.spares)))


def _opened(reply: BatchReply, buffers: list[Lease]) -> BatchResult:
    """From here on, the batch's tensors alone keep their buffers."""
    leases, result = {buffer.offset: buffer for buffer in buffers}, reply.result
    large = [
        leases[one[0]].export(one[0], one[1:], np.uint8) if isinstance(one, tuple) else one
        for one in reply.large
    ]
    for buffer in buffers:
        _delivered[id(buffer)] = buffer
    if result.batch is not None:
        result.batch = pickle.loads(result.batch, buffers=large)
    return result
