"""A job for a worker, and the program that it runs on."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any, Protocol

import anyio

from ..base.errors import ConfigError, ReaderError, in_the_worker
from ..core.sharing import Scheduler, Share
from ..memory import Memory
from ..worker import JobError

WARM_UP_SECONDS = 600.0


class JobRunner(Protocol):
    """What a session needs of its pool's supervisor."""

    can_kill: bool
    shares_memory: bool
    scheduler: Scheduler[Job]

    @property
    def slots(self) -> Sized: ...

    @property
    def has_worker(self) -> bool: ...

    async def run(self, job: Job) -> Any: ...

    async def warm_up(self, session: Session) -> None: ...


@dataclass
class WarmUpJob:
    """Each worker runs it before any other job of its session. Its result is dropped."""

    message: Any
    keep: list[Any]
    segment: int = -1

    def for_worker(self, session: Session, number: int) -> Job:
        job = Job(session, self.message, -1, list(self.keep), _warming, WARM_UP_SECONDS)
        job.worker, job.segment, job.is_warm_up = number, self.segment, True
        return job


def _warming(_: int) -> str:
    return "warming up"


class Session:
    """One reader's or batcher's use of a pool."""

    def __init__(
        self,
        supervisor: JobRunner,
        key: int,
        program: Any,
        memory: Memory,
        on_worker_lost: Callable[[], None],
        may_queue: bool,
    ) -> None:
        self.supervisor, self.key, self.program, self.memory = supervisor, key, program, memory
        self.on_worker_lost, self.share = on_worker_lost, Share[Job](may_queue)
        self.workers, self.shares_memory = len(supervisor.slots), supervisor.shares_memory
        self.pickles = supervisor.can_kill  # Only threads cannot be killed, and need no pickling.
        self.install_deaths = 0
        self.warm_ups: Sequence[WarmUpJob] = ()

    @property
    def has_worker(self) -> bool:
        return self.supervisor.has_worker

    async def warm_up(self, jobs: Sequence[WarmUpJob]) -> None:
        """Every worker runs them now, and each replacement when it has started."""
        self.warm_ups = jobs
        await self.supervisor.warm_up(self)

    @property
    def has_rivals(self) -> bool:
        return len(self.supervisor.scheduler.shares) > 1

    async def run(self, job: Job) -> Any:
        """The job's result, or `WorkerLost`. Cancelling withdraws the job."""
        if not isinstance(result := await self.supervisor.run(job), JobError):
            return result
        error = ReaderError(f"A job could not be passed to a worker and back: {result.reason}")
        if result.installing:
            error = ConfigError(
                f"A worker cannot load the transforms or the data set: {result.reason}"
            )
        error.add_note(in_the_worker(result.traceback))
        raise error


@dataclass(eq=False, slots=True)
class Job:
    """From its submission until its worker has answered or died."""

    session: Session
    message: Any
    priority: int  # Lower goes first.
    keep: list[Any]  # The memory that it uses, whatever becomes of the task that waits for it.
    describe: Callable[[int], str]  # What the worker does on that item.
    timeout: float | None  # For each item.
    repeatable: bool = True  # False if it changes its input, so that a second run would differ.
    worker: int | None = None  # The only one that may run it. It is sent there at once.
    # Called with the item, once that has taken `slow_seconds`. The job then stops after it.
    on_slow: Callable[[int], None] | None = None
    slow_seconds: float = 0.0
    was_slow: bool = False
    on_end: Callable[[Any], None] | None = None  # Called once, when no worker can write any more.
    segment: int = -1  # Of the chain that it runs, if it runs one.
    is_warm_up: bool = False

    queued_at: float = field(default_factory=time.monotonic)
    is_first: bool = False  # Of a service's segment in its worker, which may have much to load.
    number: int = 0  # With its present worker.
    reruns: int = 0
    evict_at: float = math.inf  # Once nobody waits for it, its worker has until then.
    result: Any = None
    answered: anyio.Event = field(default_factory=anyio.Event)

    def answer(self, result: Any) -> None:
        if not self.answered.is_set():
            self.result = result
            self.answered.set()

    def end(self, result: Any) -> None:
        on_end, self.on_end = self.on_end, None
        if on_end is not None:
            on_end(result)
        self.keep.clear()
        self.message = None
        self.answer(result)
