"""A loader's worker processes, as the thread that iterates it sees them."""

from __future__ import annotations

import contextlib
import functools
import multiprocessing
import threading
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
    Notifier,
    ScriptWorkers,
    Session,
    explain,
    first_error,
    wait_until,
)

from .. import _speed
from .._making.program import WorkerSetup
from .tasks import PlannedBatch
from .worker_queue import BufferSizes, PassJobs, WorkerQueue, delivered_memory

_TIDY_SECONDS = 1.0
_UNHURRIED_TIDY_SECONDS = 5.0  # As long as torch waits for a worker.


@dataclass(eq=False)
class _ServedPasses:
    """Those that must be told when the workers end."""

    passes: weakref.WeakValueDictionary[int, PassJobs] = field(
        default_factory=weakref.WeakValueDictionary
    )
    why_ended: str | None = None
    changed: Notifier = field(default_factory=Notifier)
    is_hurried: bool = False  # The loader was closed, so its workers must end soon.

    def add(self, jobs: PassJobs) -> None:
        self.passes[id(jobs)] = jobs
        if self.why_ended is not None:
            jobs.fail(ReaderError(*self.why_ended.splitlines()))

    def end(self, why: str) -> None:
        self.why_ended = why
        for reference in self.passes.valuerefs():
            if (jobs := reference()) is not None:
                jobs.fail(ReaderError(*why.splitlines()))
        self.changed.notify()


class WorkerGroup:
    """They start with it, and end when it is closed or collected, or the program exits."""

    def __init__(self, setup: WorkerSetup, context: Any, meter: Meter, sizes: BufferSizes) -> None:
        self.count = meter.workers = setup.workers
        if setup.speed_up:
            _speed.prepare()
        self._inherited = delivered_memory()  # Forks can see it, so it must not be reused.
        self.served = _ServedPasses()
        context = context or multiprocessing.get_context()
        self._processes = ScriptWorkers(self.count, context, setup)
        block = functools.partial(_open, self._processes, self.count, meter, sizes, self.served)
        try:
            self._lifetime = Lifetime(self, block)
            self._loop, self._queues, self._serving = self._lifetime.wait_open()
        except BaseException:
            self._processes.close()
            raise

    @property
    def are_ours(self) -> bool:
        return not self._lifetime.forked

    @property
    def have_ended(self) -> bool:
        return self.served.why_ended is not None

    @property
    def lost_template(self) -> bool:
        return self._processes.lost_template

    def finish(self) -> None:
        """Closes it once the workers have tidied up."""
        with contextlib.closing(self):
            self._loop.post(self._serving.cancel)
            self.served.changed.wait(lambda: self.have_ended)

    async def afinish(self) -> None:
        async with contextlib.aclosing(self):
            self._loop.post(self._serving.cancel)
            await self.served.changed.until(lambda: self.have_ended)

    def close(self) -> None:
        self.served.is_hurried = True
        self._lifetime.close()

    async def aclose(self) -> None:
        self.served.is_hurried = True
        await self._lifetime.aclose()

    def serve(self, jobs: PassJobs) -> None:
        self.served.add(jobs)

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
) -> AsyncIterator[tuple[Loop, list[WorkerQueue], anyio.CancelScope]]:
    """Does not wait for the workers, so that the script goes on while they start."""
    arena = Arena(shared=True)
    queues = [WorkerQueue(arena, meter, sizes) for _ in range(count)]

    serving = anyio.CancelScope()

    async def serve(session: Session) -> None:
        with serving:
            async with anyio.create_task_group() as tasks:
                for queue in queues * 2:
                    tasks.start_soon(queue.serve, session)
        await _let_tidy_up(session, served)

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
                yield Loop(), queues, serving
            finally:
                serving.cancel()
    finally:
        arena.close()


async def _let_tidy_up(session: Session, served: _ServedPasses) -> None:
    """And finish their samples, in the middle of which they may hold a lock of the script's."""

    async def ask(worker: int) -> None:
        with contextlib.suppress(ReaderError):
            await session.run(Job(session, None, 0, [], lambda _: "its end", None, worker=worker))

    async def give_up(scope: anyio.CancelScope) -> None:
        await anyio.sleep(_TIDY_SECONDS)
        await wait_until(
            lambda: served.is_hurried or not threading.main_thread().is_alive(),
            _UNHURRIED_TIDY_SECONDS - _TIDY_SECONDS,
        )
        scope.cancel()

    async with anyio.create_task_group() as waiting:
        waiting.start_soon(give_up, waiting.cancel_scope)
        async with anyio.create_task_group() as tasks:
            for worker in range(session.workers):
                tasks.start_soon(ask, worker)
        waiting.cancel_scope.cancel()


class LoaderWorkers:
    """All the groups of one loader. As in torch, each pass has its own, unless they persist."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._sizes = meter, BufferSizes()
        self._live = weakref.WeakSet[WorkerGroup]()
        self._served = weakref.WeakSet[_ServedPasses]()  # Also of collected groups that are ending.
        self._persistent: WorkerGroup | None = None

    def __reduce__(self) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        """A copy, as for another process, starts workers of its own."""
        return LoaderWorkers, (self._meter,)

    def group(self, setup: WorkerSetup, context: Any, persistent: bool) -> WorkerGroup:
        group = self._persistent
        if group is None or group.count != setup.workers or not group.are_ours or group.have_ended:
            self._live.add(group := WorkerGroup(setup, context, self._meter, self._sizes))
            self._served.add(group.served)
        self._persistent = group if persistent else None
        return group

    def forget(self) -> None:
        """The next pass starts new ones."""
        self._persistent = None

    def close(self) -> None:
        for group in self._to_close():
            group.close()

    async def aclose(self) -> None:
        async with contextlib.AsyncExitStack() as closing:  # All of them, even if cancelled.
            for group in self._to_close():
                closing.push_async_callback(group.aclose)

    def _to_close(self) -> list[WorkerGroup]:
        for served in self._served:
            served.is_hurried = True
        groups = list(self._live)  # Before the persistent one is let go of, to be collected.
        self.forget()
        return groups
