"""A place for one worker, and the task that starts it, watches it, and replaces it."""

from __future__ import annotations

import logging
import math
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import anyio

from ..aio.threads import Notifier, is_shortage, wait_until
from ..base.errors import ReaderError, explain
from ..core.retries import WorkerLost
from ..core.sharing import INSTALLING, MOST_STARTS, Blame, Progress, Scheduler, blame
from ..core.stalls import LOOK_SECONDS, Stall
from ..worker import JobError
from ._job import Job, Session
from ._meter import PoolMeter
from ._worker import Listener, Worker

logger = logging.getLogger("asyncreader")

_LONGEST_PAUSE_SECONDS = 1.0


class SlotOwner(Protocol):
    """What a slot needs of its pool's supervisor."""

    can_kill: bool
    meter: PoolMeter
    sessions: list[Session]
    scheduler: Scheduler[Job]
    start_worker: Callable[[Listener], Worker]

    def enqueue(self, job: Job) -> None: ...

    def dispatch(self) -> None: ...

    def cannot_start(self, message: str, may_pass: bool, seconds: float) -> None: ...


class _Ending(NamedTuple):
    reason: str
    stack: str
    hopeless: bool


class _CannotStart(Exception):
    def __init__(self, message: str, *, may_pass: bool) -> None:
        super().__init__(message)
        self.may_pass = may_pass


class WorkerSlot:
    """It is its worker's `Listener`."""

    def __init__(self, supervisor: SlotOwner, number: int) -> None:
        self._supervisor, self.number = supervisor, number
        self._changed = Notifier()
        self._worker: Worker | None = None
        self.jobs: deque[Job] = deque()
        self.waiting: list[Job] = []  # Those that only this worker may run, until it is ready.
        self.is_ready = False
        self._ever_ready = self._died_warming = False
        self._reset()

    def _reset(self) -> None:
        self._installed: set[int] = set()
        self._worked: set[tuple[int, int]] = set()  # Sessions' keys, with segments.
        self._has_started = False
        self._numbered = 0
        self._job_since = 0.0
        self._ending: _Ending | None = None
        self._stuck: tuple[Progress, str] | None = None  # Where, and its stack, if we killed it.

    async def supervise(self) -> None:
        """Runs until it is cancelled, and then leaves no worker behind."""
        failures, failing_since = 0, time.monotonic()
        while True:
            try:
                await self._run_worker(failures)
            except _CannotStart as trouble:
                failures += 1
                seconds = time.monotonic() - failing_since
                self._supervisor.cannot_start(str(trouble), trouble.may_pass, seconds)
                await anyio.sleep(min(_LONGEST_PAUSE_SECONDS, 0.02 * failures**2))
            else:
                failures, failing_since = 0, time.monotonic()

    async def _run_worker(self, failures: int) -> None:
        self._reset()
        try:
            worker = self._worker = self._supervisor.start_worker(self)
        except Exception as error:
            message = f"Workers cannot start: {explain(error)}"
            raise _CannotStart(message, may_pass=is_shortage(error)) from None
        try:
            await self._await_ready(worker, failures)
            await self._watch(worker)
            self._hand_back_jobs(worker.progress())
        finally:
            self.is_ready = False
            worker.kill()
            with anyio.CancelScope(shield=True):
                await wait_until(worker.ended, 0.6 if self._supervisor.can_kill else 0.2)
            worker.release()
            self._worker = None
            for job in self.jobs:  # Only if the pool is closing.
                job.end(ReaderError("The pool has been closed."))

    async def _await_ready(self, worker: Worker, failures: int) -> None:
        stall, may_recover = Stall(time.monotonic()), self._ever_ready and worker._may_recover
        while not (self.is_ready or self._ending):
            if stall.age > worker.start_seconds:
                message = f"A worker did not start in {worker.start_seconds:.0f} s."
                raise _CannotStart(message, may_pass=may_recover)
            await self._pause(lambda: self.is_ready)
            stall.look(worker.progress(), time.monotonic())
        if self._ending and not self._has_started:
            reason, stack, hopeless = self._ending
            may_pass = may_recover or not (hopeless or failures + 1 >= MOST_STARTS)
            raise _CannotStart(
                f"Workers cannot start: one {reason}.\n{stack}".strip(), may_pass=may_pass
            )

    async def _watch(self, worker: Worker) -> None:
        stall = Stall(time.monotonic())
        while not self._ending:
            if not self.jobs:
                await self._changed.until(lambda: self.jobs or self._ending)
            await self._pause(bool)
            progress = worker.progress()
            if not (self.jobs and self.is_ready):
                continue
            job, now = self.jobs[0], time.monotonic()
            stall.look((job.number, progress), now)
            wanted = not job.answered.is_set()
            on_item = wanted and progress.job == job.number and progress.item >= 0
            if job.on_slow and on_item and not job.was_slow and stall.seconds >= job.slow_seconds:
                job.was_slow = True
                worker.withdraw(job.number)
                job.on_slow(progress.item)
            timeout = job.timeout if self._supervisor.can_kill else None
            if self._supervisor.can_kill and now > job.evict_at:
                self._kill(worker, progress, "")
            elif timeout and progress.item != INSTALLING and stall.is_overdue(timeout):
                stack = await worker.stack()
                if not stall.excuse(timeout, importing="<frozen importlib._bootstrap" in stack):
                    self._time_out(worker, job, progress, stack)
            elif stall.deserves_warning():
                await self._warn(worker, job, progress, stall.seconds)

    async def _pause(self, or_until: Callable[[], object]) -> None:
        with anyio.move_on_after(LOOK_SECONDS):
            await self._changed.until(lambda: self._ending or or_until())

    async def _warn(self, worker: Worker, job: Job, progress: Progress, seconds: float) -> None:
        stack = await worker.stack()
        if self._is_still_at(worker, job, progress) and not job.answered.is_set():
            installing = progress.item == INSTALLING
            what = "loading the transforms" if installing else job.describe(max(progress.item, 0))
            logger.warning(
                "A worker has spent %.0f s on %s.", seconds, what, extra={"lines": stack}
            )

    def _time_out(self, worker: Worker, job: Job, progress: Progress, stack: str) -> None:
        if self._is_still_at(worker, job, progress):
            # Job 0 is none, so a suspended worker's job is not blamed.
            self._kill(worker, Progress(0, 0) if worker.is_suspended() else progress, stack)

    def _is_still_at(self, worker: Worker, job: Job, progress: Progress) -> bool:
        return bool(self.jobs) and self.jobs[0] is job and worker.progress() == progress

    def _kill(self, worker: Worker, stuck_at: Progress, stack: str) -> None:
        self.is_ready, self._stuck = False, (stuck_at, stack)
        worker.kill()

    def _hand_back_jobs(self, last: Progress) -> None:
        """The oldest may be at fault, and then its owner is told. The others run again."""
        assert self._ending is not None
        logger.info("Replacing a worker that %s.", self._ending.reason)
        jobs, self.jobs = self.jobs, deque()
        self._supervisor.meter.workers_lost += 1
        self._supervisor.meter.outcomes["interrupted"] += len(jobs)
        self._died_warming = bool(jobs) and jobs[0].is_warm_up
        for session in self._supervisor.sessions:
            if session.warm_ups and not (jobs and jobs[0].session is session):
                session.on_worker_lost()  # A service has its code in every worker.
        for job in jobs:
            self._supervisor.scheduler.finished(job.session.share, 0.0)
            result = None
            if job is jobs[0]:
                job.session.on_worker_lost()
                result = self._verdict(job, last, self._ending)
            if result is None and not job.answered.is_set():
                self._supervisor.enqueue(job)
            else:
                job.end(result)

    def _verdict(self, job: Job, last: Progress, ending: _Ending) -> WorkerLost | JobError | None:
        stuck_at, stack = self._stuck or (None, ending.stack)
        item = last.item if last.job == job.number and last.item >= 0 else None
        match blame(job.number, job.reruns, last, stuck_at):
            case Blame.TIMEOUT:
                reason = f"was stuck for over {job.timeout or 0:g} s (sample_timeout)"
                return WorkerLost(reason, item, stack, timed_out=True)
            case Blame.CRASH:
                return WorkerLost(ending.reason, item, stack, timed_out=False)
            case Blame.INSTALLING:
                job.session.install_deaths += 1
                if job.session.install_deaths >= MOST_STARTS:
                    return JobError(f"the worker {ending.reason}", stack, installing=True)
            case Blame.NOBODY:
                job.reruns += 1
        if not job.repeatable and last.job == job.number:
            return WorkerLost(ending.reason, item, stack, timed_out=False)
        return None

    def send_waiting(self) -> None:
        jobs, self.waiting = self.waiting, []
        for job in sorted(jobs, key=lambda job: job.priority):
            job.session.share.running += 1
            self.send(job)

    def send(self, job: Job) -> None:
        worker, session = self._worker, job.session
        assert worker is not None
        try:
            if session.key not in self._installed:
                worker.install(session.key, session.program, session.memory)
                self._installed.add(session.key)
            worker.submit(session.key, self._numbered + 1, job.message)
        except Exception as error:
            self._supervisor.scheduler.finished(session.share, 0.0)
            job.end(JobError.of(error))
            return
        job.number = self._numbered = self._numbered + 1
        job.is_first = bool(session.warm_ups) and (session.key, job.segment) not in self._worked
        if not self.jobs:
            self._job_since = time.monotonic()
        self.jobs.append(job)
        self._changed.notify()

    def warm_up(self, session: Session) -> None:
        """Nobody waits for these jobs, but no others come here until they are done."""
        for each in session.warm_ups:
            (job := each.for_worker(session, self.number)).answer(None)
            session.share.running += 1
            self.send(job)

    def withdraw(self, job: Job, grace_seconds: float) -> None:
        job.answer(ReaderError("The job was withdrawn."))
        job.evict_at = min(job.evict_at, time.monotonic() + grace_seconds)
        if self._worker is not None:
            self._worker.withdraw(job.number)

    def forget(self, session: Session) -> None:
        self._worked = {each for each in self._worked if each[0] != session.key}
        if session.key in self._installed and self._worker is not None:
            self._installed.remove(session.key)
            self._worker.forget(session.key)

    def ready(self) -> None:
        if self._worker is not None and not self._ending:
            self.is_ready = self._has_started = self._ever_ready = True
            # Or one that dies of it would be started again without end.
            for session in () if self._died_warming else self._supervisor.sessions:
                self.warm_up(session)
            self._changed.notify()
            self._supervisor.dispatch()

    def answered(self, result: Any) -> None:
        job, now = self.jobs.popleft(), time.monotonic()
        self._supervisor.scheduler.finished(job.session.share, now - self._job_since)
        if getattr(result, "has_worked", False):
            self._worked.add((job.session.key, job.segment))
        meter, is_unwanted = self._supervisor.meter, job.evict_at < math.inf
        outcome = "failed" if isinstance(result, JobError) else "done"
        meter.outcomes["withdrawn" if is_unwanted else outcome] += 1
        meter.queue_seconds.add(self._job_since - job.queued_at)
        meter.work_seconds.add(now - self._job_since)
        job.session.install_deaths, self._job_since = 0, now
        job.end(result)
        self._supervisor.dispatch()

    def lost(self, reason: str, *, stack: str = "", hopeless: bool = False) -> None:
        self.is_ready, self._ending = False, _Ending(reason, stack, hopeless)
        self._changed.notify()
