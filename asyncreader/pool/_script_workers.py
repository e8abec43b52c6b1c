"""Workers that start as `multiprocessing` would start them, and so see the user's script."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import multiprocessing
import os
import pickle
import sys
from collections.abc import AsyncIterator, Callable
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

from ..aio.threads import start_thread
from ..base import host
from ..memory import Memory, duplicate
from ..worker import JobContext, serve
from ._job import Session
from ._process import Launched, ProcessWorker, launch
from ._supervisor import open_supervisor
from ._template import Template, leave_signals_to_the_host
from ._worker import Listener, Worker

ProgramMaker: TypeAlias = Callable[[int, bool], Callable[[Any, JobContext], Any]]
"""From a worker's number, and whether it is a replacement, what runs its jobs."""

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

_program: Any = None  # In a worker.


class ScriptWorkers:
    """Building it starts the processes, from the calling thread. Then open its one `session`.

    `context` is one of `multiprocessing`'s. Unless it forks, `make_program` is pickled.
    """

    def __init__(self, count: int, context: Any, make_program: ProgramMaker) -> None:
        self._count, self._context, self._make_program = count, context, make_program
        self._template: Template | None = None
        self._first: dict[int, Launched] = {}
        self.lost_template = False  # No worker could be replaced any more.
        if context.get_start_method() == "fork":
            self._template = Template(functools.partial(_run, make_program))
        try:
            for number in range(count):
                self._first[number] = self._launch(number, 0)
        except BaseException:
            self.close()
            raise

    @contextlib.asynccontextmanager
    async def session(
        self, memory: Memory, on_worker_lost: Callable[[], None]
    ) -> AsyncIterator[Session]:
        """The processes are killed when it ends, or at once if it is cancelled."""
        try:
            async with open_supervisor(self._start_worker, self._count, True, True) as supervisor:
                program = pickle.dumps(_run_job)
                with supervisor.session(program, memory, on_worker_lost, True) as session:
                    yield session
        finally:
            self.close()

    def close(self) -> None:
        while self._first:
            self._first.popitem()[1].discard()
        if self._template is not None:
            self._template.close()

    def _start_worker(self, listener: Listener) -> Worker:
        self.lost_template = self._template is not None and self._template.has_ended()
        launched = self._first.pop(listener.number, None) or self._launch(listener.number, 1)
        return ProcessWorker(listener, launched)

    def _launch(self, number: int, earlier: int) -> Launched:
        if self._template is not None:
            return launch(functools.partial(self._template.fork, number))
        run = functools.partial(_run, self._make_program, number, earlier)
        return launch(functools.partial(_SpawnedProcess, self._context, run))


class _SpawnedProcess:
    """No template, since what a fork would share or break is just why a script spawns."""

    def __init__(self, context: Any, run: Callable[[int, int], None], *fds: int) -> None:
        with contextlib.ExitStack() as lent:
            # A `Connection` is what multiprocessing can hand a descriptor over in.
            ends = [lent.enter_context(Connection(duplicate(fd))) for fd in fds]
            self._process = context.Process(target=_run_spawned, args=(run, ends), daemon=True)
            self._process.start()
        self.pid: int = self._process.pid
        self._status: int | None = None

    def poll(self) -> int | None:
        if self._status is None and (status := self._process.exitcode) is not None:
            self._status = status
            self._process.close()
        return self._status

    def send_signal(self, number: int, /) -> None:
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)


def _run_spawned(run: Callable[..., None], ends: list[Connection]) -> None:
    def watch() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(0)

    leave_signals_to_the_host()
    start_thread("lifeline", watch)
    fds = [duplicate(end.fileno()) for end in ends]
    for end in ends:
        end.close()
    run(*fds)


def _run(make_program: ProgramMaker, number: int, earlier: int, socket_fd: int, page: int) -> None:
    global _program
    # Without this, glibc gives each image's memory back to the kernel and faults it in again.
    if host.LINUX and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
    _program = make_program(number, earlier > 0)
    serve(socket_fd, page)


def _run_job(job: Any, context: JobContext) -> Any:
    try:
        return _program(job, context)
    finally:
        # A worker is killed when it is done with, so nothing may wait in a buffer.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(AttributeError, OSError, ValueError):
                stream.flush()
