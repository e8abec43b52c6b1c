"""What a supervisor needs of a worker, be it a process, a thread or another machine."""

from __future__ import annotations

import abc
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import cloudpickle

from .._errors import explain
from ..memory import Memory

IDLE = -1
INSTALLING = -2


class Progress(NamedTuple):
    """The job that a worker began last, and the item that it is on, or IDLE, or INSTALLING."""

    job: int
    item: int


@dataclass
class JobError:
    """The answer to a job that raised, or whose program could not be loaded."""

    reason: str
    traceback: str
    installing: bool = False

    @classmethod
    def of(cls, error: BaseException, installing: bool = False) -> JobError:
        return cls(explain(error), "".join(traceback.format_exception(error)), installing)


class Withdrawn(BaseException):
    """Nobody waits for this job any more."""


@dataclass
class Station:
    """What a program is given with each job."""

    memory: Memory
    begin: Callable[[int], None]  # Announces an item; raises Withdrawn if the job is unwanted.
    own_process: bool  # Global generators are the program's to seed.


Program = Callable[[Any, Station], Any]


class Listener(Protocol):
    """A worker's events. Call them on the supervisor's loop, never from within its own call."""

    def ready(self) -> None: ...

    def answered(self, result: Any) -> None:
        """The oldest unanswered job's result, or a JobError."""

    def lost(self, reason: str, *, stack: str = "", hopeless: bool = False) -> None:
        """The worker has ended and writes no more. `hopeless`: a new one would fail as well."""


class Worker(abc.ABC):
    """Runs jobs one at a time, in order. No method may block; all run on the supervisor's loop."""

    start_seconds = 120.0
    """The pool fails if the worker is not ready by then."""

    @abc.abstractmethod
    def install(self, key: int, program: Any, memory: Memory) -> None:
        """`program` is what the pool's `ship` made of it."""

    @abc.abstractmethod
    def forget(self, key: int) -> None: ...

    @abc.abstractmethod
    def submit(self, key: int, number: int, job: Any) -> None:
        """Jobs are numbered from 1 for each worker."""

    @abc.abstractmethod
    def withdraw(self, number: int) -> None:
        """A hint to cut that job short. It must still be answered."""

    @abc.abstractmethod
    def progress(self) -> Progress:
        """Polled while jobs are out, and once more when the worker is lost."""

    @abc.abstractmethod
    async def stack(self) -> str:
        """Where the worker is now, if that can be found out."""

    @abc.abstractmethod
    def kill(self) -> None:
        """End the worker whatever it is doing. `lost` follows."""

    @abc.abstractmethod
    def ended(self) -> bool:
        """After `kill`: whether it is gone, with all that it held."""


class Runtime:
    """The worker's end: keeps the installed programs and runs jobs on them."""

    def __init__(self, begin: Callable[[int], None], *, own_process: bool) -> None:
        self._begin, self._own_process = begin, own_process
        self._programs: dict[int, tuple[Program | JobError, Station]] = {}

    def install(self, key: int, program: Program | tuple[list[str], bytes], memory: Memory) -> None:
        loaded: Program | JobError
        try:
            if isinstance(program, tuple):
                search_path, pickled = program
                # Functions from modules beside the user's script travel by name.
                sys.path[:] = dict.fromkeys([*search_path, *sys.path])
                loaded = cloudpickle.loads(pickled)
            else:
                loaded = program
        except BaseException as error:
            loaded = JobError.of(error, installing=True)
        self._programs[key] = loaded, Station(memory, self._begin, self._own_process)

    def forget(self, key: int) -> Memory:
        return self._programs.pop(key)[1].memory

    def run(self, key: int, job: Any) -> Any:
        program, station = self._programs[key]
        if isinstance(program, JobError):
            return program
        try:
            return program(job, station)
        except BaseException as error:
            return JobError.of(error)
