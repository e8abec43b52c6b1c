"""Owns a pool's workers, and shares them among its sessions."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

import anyio

from ..aio.threads import SHORTAGE_SECONDS, Notifier
from ..base.errors import ReaderError, first_error
from ..core.retries import WorkerLost
from ..core.sharing import Scheduler
from ..data.stats import PoolStats
from ..memory import Memory
from ._job import Job, Session
from ._meter import PoolMeter
from ._slot import WorkerSlot
from ._worker import Listener, Worker

_LEAVE_GRACE_SECONDS = 0.4
_CANCEL_GRACE_SECONDS = 5.0  # Longer: a new worker may have to import a framework again.
_FIRST_GRACE_SECONDS = 120.0  # Or callers who give up would keep any worker from loading its code.
_HELD_SECONDS = 1.0


class Supervisor:
    def __init__(
        self,
        start_worker: Callable[[Listener], Worker],
        workers: int,
        can_kill: bool,
        shares_memory: bool,
        meter: PoolMeter,
    ) -> None:
        self.start_worker, self.can_kill, self.shares_memory = start_worker, can_kill, shares_memory
        self.meter = meter
        self.sessions: list[Session] = []
        self.scheduler: Scheduler[Job] = Scheduler()
        self.slots = [WorkerSlot(self, number) for number in range(workers)]
        self.scope = anyio.CancelScope()  # Of the slots' tasks.
        self._keys = itertools.count()
        self._changed = Notifier()
        self._started = False
        self._error: str | None = None

    @property
    def has_worker(self) -> bool:
        """One that has started and warmed up. From any thread."""
        return self._error is None and any(
            slot.is_ready and not any(job.is_warm_up for job in list(slot.jobs))
            for slot in self.slots
        )

    def stats(self) -> PoolStats:
        """From any thread."""
        ready = [slot for slot in self.slots if slot.is_ready]
        waiting = sum(len(share.waiting) for share in list(self.scheduler.shares))
        busy = sum(bool(slot.jobs) for slot in ready)
        return self.meter.snapshot(len(self.slots), len(ready), busy, waiting)

    async def warm_up(self, session: Session) -> None:
        """It does not wait long for a worker that another session is holding."""

        def is_held(slot: WorkerSlot) -> bool:
            return bool(slot.jobs) and slot.jobs[0].session is not session

        async def warm(slot: WorkerSlot) -> None:
            with anyio.move_on_after(_HELD_SECONDS):
                await self._changed.until(lambda: not is_held(slot))
            if is_held(slot):
                slot.warm_up(session)
                return
            for each in session.warm_ups:
                if isinstance(
                    lost := await session.run(each.for_worker(session, slot.number)), WorkerLost
                ):
                    raise ReaderError(f"A worker {lost.reason} while it was warming up.")

        try:
            async with anyio.create_task_group() as tasks:
                for slot in self.slots:
                    tasks.start_soon(warm, slot)
        except ExceptionGroup as group:
            raise first_error(group) from None

    async def started(self) -> None:
        await self._changed.until(lambda: self._error or all(slot.is_ready for slot in self.slots))
        self._raise_if_failed()
        self._started = True

    @contextlib.contextmanager
    def session(
        self, program: Any, memory: Memory, on_worker_lost: Callable[[], None], may_queue: bool
    ) -> Iterator[Session]:
        self._raise_if_failed()
        session = Session(self, next(self._keys), program, memory, on_worker_lost, may_queue)
        self.scheduler.shares.append(session.share)
        self.sessions.append(session)
        try:
            yield session
        finally:
            self.scheduler.shares.remove(session.share)
            self.sessions.remove(session)
            session.warm_ups = ()
            for slot in self.slots:
                slot.forget(session)
                for job in slot.jobs:
                    if job.session is session:
                        slot.withdraw(job, _LEAVE_GRACE_SECONDS)

    async def run(self, job: Job) -> Any:
        """The job's result, a JobError or WorkerLost. Cancelling withdraws the job."""
        try:
            self._raise_if_failed()
            self.enqueue(job)
            await job.answered.wait()
        except BaseException:
            self._withdraw(job)
            raise
        if isinstance(job.result, ReaderError):
            raise ReaderError(str(job.result))
        return job.result

    def enqueue(self, job: Job) -> None:
        if job.worker is None:
            self.scheduler.submit(job.session.share, job, job.priority, time.monotonic())
        else:
            self.slots[job.worker].waiting.append(job)
        self.dispatch()

    def dispatch(self) -> None:
        self._changed.notify()
        ready = [slot for slot in self.slots if slot.is_ready and self._error is None]
        for slot in ready:
            if slot.waiting:
                slot.send_waiting()
        while any(share.waiting for share in self.scheduler.shares):
            loads = [
                [None if job.answered.is_set() else job.session.share for job in slot.jobs]
                for slot in ready
            ]
            if (chosen := self.scheduler.assign(loads, time.monotonic())) is None:
                return
            ready[chosen[0]].send(chosen[1])

    def cannot_start(self, message: str, may_pass: bool, seconds: float) -> None:
        """A slot has had no worker for that long. If the cause may pass, it goes on trying."""
        overdue = seconds > SHORTAGE_SECONDS
        if not may_pass or (overdue and not self._started):
            self.fail(message)
        elif overdue and not any(slot.is_ready for slot in self.slots):
            self._fail_waiting(message)
        elif overdue:
            self._fail_bound(message)  # Only slots with no worker have any.

    def fail(self, message: str) -> None:
        """Ends every worker and job, for good."""
        self._error = self._error or message
        self._fail_waiting(self._error)
        for slot in self.slots:
            for job in slot.jobs:
                job.answer(ReaderError(*self._error.splitlines()))
        self.scope.cancel()
        self._changed.notify()

    def _fail_waiting(self, message: str) -> None:
        for share in self.scheduler.shares:
            while share.waiting:
                share.waiting.pop()[-1].end(ReaderError(*message.splitlines()))
        self._fail_bound(message)

    def _fail_bound(self, message: str) -> None:
        for slot in self.slots:
            while slot.waiting:
                slot.waiting.pop().end(ReaderError(*message.splitlines()))

    def _raise_if_failed(self) -> None:
        if self._error is not None:
            raise ReaderError(*self._error.splitlines())

    def _withdraw(self, job: Job) -> None:
        if slot := next((slot for slot in self.slots if job in slot.jobs), None):
            slot.withdraw(job, _FIRST_GRACE_SECONDS if job.is_first else _CANCEL_GRACE_SECONDS)
        else:
            self.scheduler.remove(job.session.share, job)
            if job.worker is not None and job in (waiting := self.slots[job.worker].waiting):
                waiting.remove(job)
            self.meter.outcomes["withdrawn"] += 1
            job.end(None)


@contextlib.asynccontextmanager
async def open_supervisor(
    start_worker: Callable[[Listener], Worker],
    workers: int,
    can_kill: bool,
    shares_memory: bool,
    meter: PoolMeter | None = None,
) -> AsyncIterator[Supervisor]:
    supervisor = Supervisor(start_worker, workers, can_kill, shares_memory, meter or PoolMeter())

    async def supervise() -> None:
        with supervisor.scope:
            async with anyio.create_task_group() as slots:
                for slot in supervisor.slots:
                    slots.start_soon(slot.supervise)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(supervise)
        try:
            await supervisor.started()
            yield supervisor
        finally:
            supervisor.fail("The pool has been closed.")
