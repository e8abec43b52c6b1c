"""One reader's use of a pool."""

from __future__ import annotations

import asyncio
import heapq
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from ..memory import Memory


class WorkerLost(Exception):
    """The worker ended in the middle of this job: on `item`, if that is known."""

    def __init__(self, reason: str, item: int | None, stack: str, timed_out: bool) -> None:
        super().__init__(reason)
        self.reason, self.item, self.stack, self.timed_out = reason, item, stack, timed_out


@dataclass(order=True, slots=True)
class Ticket:
    """A job, from its submission until its worker has answered or died."""

    priority: int
    serial: int
    session: Session = field(compare=False)
    job: Any = field(compare=False)
    keep: object = field(compare=False)  # The memory that the job uses.
    describe: Callable[[int], str] = field(compare=False)
    timeout: float | None = field(compare=False)
    future: asyncio.Future[Any] = field(compare=False)
    number: int = field(default=0, compare=False)  # With its present worker.
    bounces: int = field(default=0, compare=False)
    evict_at: float = field(default=math.inf, compare=False)


class Session:
    def __init__(
        self,
        key: int,
        program: Any,
        memory: Memory,
        pipelined: bool,
        on_submit: Callable[[Session], None],
        on_cancel: Callable[[Ticket], None],
    ) -> None:
        self.key, self.program, self.memory = key, program, memory
        self.pipelined = pipelined  # A job may wait behind another in a worker.
        self.queue: list[Ticket] = []
        self.crowded = False  # The pool has other sessions.
        self.running = 0
        self.served_seconds = 0.0
        self.last_submit = -math.inf
        self.install_deaths = 0
        self.on_worker_lost: Callable[[], None] = lambda: None
        self._serials = itertools.count()
        self._on_submit, self._on_cancel = on_submit, on_cancel

    async def run(
        self,
        job: Any,
        *,
        keep: object,
        priority: int,
        describe: Callable[[int], str],
        timeout: float | None,
    ) -> Any:
        """The job's result, or a JobError. Lower priorities go first; `timeout` is per item."""
        future = asyncio.get_running_loop().create_future()
        ticket = Ticket(priority, next(self._serials), self, job, keep, describe, timeout, future)
        heapq.heappush(self.queue, ticket)
        self._on_submit(self)
        try:
            return await future
        except asyncio.CancelledError:
            self._on_cancel(ticket)
            raise
        finally:
            del future, ticket, keep  # A traceback must not hold the job's memory.

    def has_work(self) -> bool:
        while self.queue and self.queue[0].future.done():
            heapq.heappop(self.queue)
        return bool(self.queue)
