"""What a supervisor needs of a worker, be it a process, a thread or another machine."""

from __future__ import annotations

import abc
from typing import Any, Protocol

from ..core.sharing import Progress
from ..memory import Memory


class Listener(Protocol):
    """A worker's events. Call them on the supervisor's loop, never from within its own call."""

    number: int  # Of the worker in its pool, from 0.

    def ready(self) -> None: ...

    def answered(self, result: Any) -> None:
        """The oldest unanswered job's result, or a JobError."""

    def lost(self, reason: str, *, stack: str = "", hopeless: bool = False) -> None:
        """The worker has ended and writes no more. `hopeless`: a new one would fail as well."""


class Worker(abc.ABC):
    """Runs jobs one at a time, in order. No method may block; all run on the supervisor's loop."""

    start_seconds = 120.0
    """The pool fails if the worker is not ready by then."""

    _may_recover = False  # A replacement that cannot start may succeed later, however it failed.

    @abc.abstractmethod
    def install(self, key: int, program: Any, memory: Memory) -> None:
        """`program` is bytes for `Runtime.install` to take, once unpickled."""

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

    def release(self) -> None:  # noqa: B027
        """After `kill`, when nobody waits for its end any longer: let go of all that it holds."""

    def is_suspended(self) -> bool:
        """Whether something other than its job has stopped it."""
        return False
