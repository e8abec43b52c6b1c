"""A place for one worker: starts it, watches its progress, and replaces it when it is lost."""

from __future__ import annotations

import asyncio
import heapq
import logging
from collections import deque
from collections.abc import Callable
from typing import Any

from .._errors import ReaderError, explain
from .._threads import frozen_seconds, resolve
from ._session import Session, Ticket, WorkerLost
from ._worker import INSTALLING, JobError, Listener, Progress, Worker

logger = logging.getLogger("asyncreader")

_STALL_SECONDS = 20.0
_IMPORT_SECONDS = 120.0
_START_ATTEMPTS = 5
_MOST_BOUNCES = 20


def stall_seconds() -> float:
    """With no timeout set, work that takes this long is logged."""
    return _STALL_SECONDS


class Seat:
    def __init__(
        self,
        start_worker: Callable[[Listener], Worker],
        on_change: Callable[[], None],
        on_broken: Callable[[ReaderError], None],
    ) -> None:
        self._start_worker, self._on_change, self._on_broken = start_worker, on_change, on_broken
        self._clock = asyncio.get_running_loop().time
        self._failed_starts = 0
        self._retired = False
        self._inspection: asyncio.Task[None] | None = None
        self.tickets: deque[Ticket] = deque()
        self.worker: Worker | None = None
        self._start()

    def _start(self) -> None:
        self.is_ready = False
        self._has_started = False
        self._installed: set[int] = set()
        self._numbered = 0
        self._seen: Progress | None = None
        self._since = self._job_since = self._watched = self._clock()
        self._next_look = 0.0
        self._condemned: tuple[Progress, str, str] | None = None
        self.worker = None
        try:
            self.worker = self._start_worker(self)
        except Exception as error:
            self._on_broken(ReaderError(f"Workers cannot start: {explain(error)}"))

    def send(self, ticket: Ticket) -> None:
        assert self.worker is not None
        session = ticket.session
        try:
            if session.key not in self._installed:
                self.worker.install(session.key, session.program, session.memory)
                self._installed.add(session.key)
            self.worker.submit(session.key, self._numbered + 1, ticket.job)
        except Exception as error:
            resolve(ticket.future, JobError.of(error))
            return
        ticket.number = self._numbered = self._numbered + 1
        if not self.tickets:
            self._seen, self._job_since = None, self._clock()
        self.tickets.append(ticket)
        session.running += 1

    def forget(self, session: Session) -> None:
        if session.key in self._installed and self.worker is not None:
            self._installed.remove(session.key)
            self.worker.forget(session.key)

    def kill(self) -> None:
        self.is_ready = False
        if self.worker is not None:
            self.worker.kill()

    def retire(self) -> None:
        self._retired = True
        if self._inspection is not None:
            self._inspection.cancel()
        self.kill()

    def ready(self) -> None:
        self._has_started, self._failed_starts = True, 0
        self.is_ready = not self._retired
        self._on_change()

    def answered(self, result: Any) -> None:
        ticket, now = self.tickets.popleft(), self._clock()
        ticket.session.running -= 1
        ticket.session.served_seconds += now - self._job_since
        ticket.session.install_deaths = 0
        self._job_since = now
        resolve(ticket.future, result)
        self._on_change()

    def lost(self, reason: str, *, stack: str = "", hopeless: bool = False) -> None:
        assert self.worker is not None
        self.is_ready = False
        progress = self.worker.progress()
        if self.tickets and not self._retired:
            self.tickets[0].session.on_worker_lost()
        for place, ticket in enumerate(self.tickets):
            ticket.session.running -= 1
            if not self._retired and not (
                place == 0 and self._blame(ticket, progress, reason, stack)
            ):
                heapq.heappush(ticket.session.queue, ticket)
        self.tickets.clear()
        if self._retired:
            return
        self._failed_starts += not self._has_started
        if not self._has_started and (hopeless or self._failed_starts >= _START_ATTEMPTS):
            self._on_broken(ReaderError(f"Workers cannot start: one {reason}.\n{stack}".strip()))
            return
        logger.info("Replacing a worker that %s.", reason)
        self._start()
        self._on_change()

    def _blame(self, ticket: Ticket, progress: Progress, reason: str, stack: str) -> bool:
        """Tell the job's owner, if the job may be at fault. Otherwise it just runs again."""
        session = ticket.session
        begun = progress.job == ticket.number
        item = progress.item if begun and progress.item >= 0 else None
        if self._condemned is not None:
            seen, reason, stack = self._condemned
            if seen == progress and item is not None:
                resolve(ticket.future, error=WorkerLost(reason, item, stack, timed_out=True))
                return True
        elif progress.item == INSTALLING:
            session.install_deaths += 1
            if session.install_deaths >= _START_ATTEMPTS:
                resolve(ticket.future, JobError(f"the worker {reason}", stack, installing=True))
                return True
            return False
        ticket.bounces += 1
        if (begun and self._condemned is None) or ticket.bounces > _MOST_BOUNCES:
            resolve(ticket.future, error=WorkerLost(reason, item, stack, timed_out=False))
            return True
        return False

    def watch(self, can_kill: bool) -> None:
        """Called several times a second while there is anything to wait for."""
        if self.worker is None:
            return
        now, progress = self._clock(), self.worker.progress()
        self._since += frozen_seconds(now - self._watched)
        self._watched = now
        if not self._has_started and now - self._since > (limit := self.worker.start_seconds):
            self._on_broken(ReaderError(f"A worker did not start in {limit:.0f} s."))
        if not (self.is_ready and self.tickets):
            return
        if progress != self._seen:
            self._seen, self._since, self._next_look = progress, now, 0.0
        ticket, waited = self.tickets[0], now - self._since
        if can_kill and now > ticket.evict_at:
            self.kill()
        elif waited >= self._next_look and (self._inspection is None or self._inspection.done()):
            timed = can_kill and ticket.timeout is not None and progress.item != INSTALLING
            if waited > (ticket.timeout if timed and ticket.timeout else stall_seconds()):
                self._inspection = asyncio.create_task(self._inspect(progress, waited, timed))

    async def _inspect(self, progress: Progress, waited: float, timed: bool) -> None:
        worker = self.worker
        assert worker is not None
        stack = await worker.stack()
        if worker is not self.worker or not self.tickets or worker.progress() != progress:
            return
        ticket = self.tickets[0]
        if not timed:
            self._next_look = waited * 3
            if progress.item == INSTALLING:
                what = "loading the transforms"
            else:
                what = ticket.describe(max(progress.item, 0))
            logger.warning("A worker has spent %.0f s on %s.\n%s", waited, what, stack)
        elif "<frozen importlib._bootstrap" in stack and waited < _IMPORT_SECONDS:
            # A first call often imports what it needs, which is no fault of the sample.
            self._next_look = waited + (ticket.timeout or 0) + 0.5
        else:
            reason = f"was stuck for over {ticket.timeout:g} s (sample_timeout)"
            self._condemned = progress, reason, stack
            self.kill()
