"""A loader's worker processes, as the thread that iterates it sees them."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import weakref
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any

import anyio

from asyncreader import ReaderError
from asyncreader.internal import (
    Arena,
    Job,
    Lifetime,
    Loop,
    Meter,
    ScriptWorkers,
    Session,
    explain,
    first_error,
)

from .. import _speed
from .._making.program import WorkerSetup
from .tasks import PlannedBatch
from .worker_queue import BufferSizes, PassJobs, WorkerQueue, delivered_memory

_TIDY_SECONDS = 1.0


@dataclass(eq=False)
class _ServedPasses:
    """Those that must be told when the workers end."""

    passes: weakref.WeakValueDictionary[int, PassJobs] = field(
        default_factory=weakref.WeakValueDictionary
    )
    why_ended: str | None = None

    def add(self, jobs: PassJobs) -> None:
        self.passes[id(jobs)] = jobs
        if self.why_ended is not None:
            jobs.fail(ReaderError(*self.why_ended.splitlines()))

    def end(self, why: str) -> None:
        self.why_ended = why
        for reference in self.passes.valuerefs():
            if (jobs := reference()) is not None:
                jobs.fail(ReaderError(*why.splitlines()))


class WorkerGroup:
    """They start with it, and end when it is closed or collected, or the program exits."""

    def __init__(self, setup: WorkerSetup, context: Any, meter: Meter, sizes: BufferSizes) -> None:
        self.count = meter.workers = setup.workers
        if setup.speed_up:
            _speed.prepare()
        self._inherited = delivered_memory()  # Forks can see it, so it must not be reused.
        self._served = _ServedPasses()
        context = context or multiprocessing.get_context()
        self._processes = ScriptWorkers(self.count, context, setup)
        block = functools.partial(_open, self._processes, self.count, meter, sizes, self._served)
        try:
            self._lifetime = Lifetime(self, block)
            self._loop, self._queues = self._lifetime.wait_open()
        except BaseException:
            self._processes.close()
            raise

    @property
    def are_ours(self) -> bool:
        return not self._lifetime.forked

    @property
    def have_ended(self) -> bool:
        return self._served.why_ended is not None

    @property
    def lost_template(self) -> bool:
        return self._processes.lost_template

    def close(self) -> None:
        self._lifetime.close()

    async def aclose(self) -> None:
        await self._lifetime.aclose()

    def serve(self, jobs: PassJobs) -> None:
        self._served.add(jobs)

    def submit(self, jobs: PassJobs, planned: PlannedBatch) -> None:
        if jobs.in_order:
            jobs.awaited.append(planned.step)
        self._queues[planned.worker].submit(jobs, planned)

    def abandon(self, jobs: PassJobs) -> None:
        jobs.is_abandoned = True
        if self.are_ours:
            self._loop.post(jobs.cancel)


@contextlib.asynccontextmanager
async def _open(
    processes: ScriptWorkers, count: int, meter: Meter, sizes: BufferSizes, served: _ServedPasses
) -> AsyncIterator[tuple[Loop, list[WorkerQueue]]]:
    """Does not wait for the workers, so that the script goes on while they start."""
    arena = Arena(shared=True)
    queues = [WorkerQueue(arena, meter, sizes) for _ in range(count)]

    serving = anyio.CancelScope()

    async def serve(session: Session) -> None:
        with serving:
            async with anyio.create_task_group() as tasks:
                for queue in queues * 2:
                    tasks.start_soon(queue.serve, session)
        await _let_tidy_up(session)

    async def run() -> None:
        why = "This pass was cut short: its loader was closed."
        try:
            with anyio.CancelScope() as scope:
                async with processes.session(arena.memory, meter.worker_lost) as session:
                    scope.shield = True  # Cancelling would kill the workers in mid-sample.
                    await serve(session)
        except Exception as error:
            why = explain(first_error(error))
        finally:
            served.end(why)

    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
            try:
                yield Loop(), queues
            finally:
                serving.cancel()
    finally:
        arena.close()


async def _let_tidy_up(session: Session) -> None:
    """And finish their samples, in the middle of which they may hold a lock of the script's."""

    async def ask(worker: int) -> None:
        with contextlib.suppress(ReaderError):
            await session.run(Job(session, None, 0, [], lambda _: "its end", None, worker=worker))

    with anyio.move_on_after(_TIDY_SECONDS):
        async with anyio.create_task_group() as tasks:
            for worker in range(session.workers):
                tasks.start_soon(ask, worker)


class LoaderWorkers:
    """All the groups of one loader. As in torch, each pass has its own, unless they persist."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._sizes = meter, BufferSizes()
        self._live = weakref.WeakSet[WorkerGroup]()
        self._persistent: WorkerGroup | None = None

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """A copy, as for another process, starts workers of its own."""
        return LoaderWorkers, (self._meter,)

    def group(self, setup: WorkerSetup, context: Any, persistent: bool) -> WorkerGroup:
        group = self._persistent
        if group is None or group.count != setup.workers or not group.are_ours or group.have_ended:
            self._live.add(group := WorkerGroup(setup, context, self._meter, self._sizes))
        self._persistent = group if persistent else None
        return group

    def forget(self) -> None:
        """The next pass starts new ones."""
        self._persistent = None

    def close(self) -> None:
        self.forget()
        for group in list(self._live):
            group.close()

    async def aclose(self) -> None:
        self.forget()
        async with contextlib.AsyncExitStack() as closing:  # All of them, even if cancelled.
            for group in list(self._live):
                closing.push_async_callback(group.aclose)
