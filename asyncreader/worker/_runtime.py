"""Keeps a worker's programs, and runs jobs on them."""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import cloudpickle

from ..base.errors import explain
from ..memory import Memory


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
    """Nobody waits for the rest of this job."""


@dataclass
class JobContext:
    """What a program is given with each job."""

    memory: Memory
    begin: Callable[[int], None]  # Announces an item; raises Withdrawn if the job is unwanted.
    own_process: bool  # Global generators are the program's to seed, and answers are pickled.
    pid: int = field(default_factory=os.getpid)

    def end_if_forked(self, error: BaseException | None = None) -> None:
        """For when user code returns or raises: a child that it forked must not go on as us."""
        if os.getpid() != self.pid:
            status = error.code if isinstance(error, SystemExit) else error
            os._exit(status if isinstance(status, int) else int(status is not None))


_Program: TypeAlias = Callable[[Any, JobContext], Any]


class Runtime:
    def __init__(self, begin: Callable[[int], None], *, own_process: bool) -> None:
        self._begin, self._own_process = begin, own_process
        self._programs: dict[int, tuple[_Program | JobError, JobContext]] = {}

    def install(
        self, key: int, program: _Program | tuple[list[str], bytes], memory: Memory
    ) -> None:
        context = JobContext(memory, self._begin, self._own_process)
        loaded: _Program | JobError
        try:
            if isinstance(program, tuple):
                search_path, pickled = program
                # Functions from modules beside the user's script travel by name.
                sys.path[:] = dict.fromkeys([*search_path, *sys.path])
                loaded = cloudpickle.loads(pickled)
            else:
                loaded = program
        except BaseException as error:
            context.end_if_forked(error)
            loaded = JobError.of(error, installing=True)
        context.end_if_forked()
        self._programs[key] = loaded, context

    def forget(self, key: int) -> Memory:
        return self._programs.pop(key)[1].memory

    def run(self, key: int, job: Any) -> Any:
        program, context = self._programs[key]
        if isinstance(program, JobError):
            return program
        try:
            return program(job, context)
        except BaseException as error:
            return JobError.of(error)
        finally:
            context.end_if_forked()
