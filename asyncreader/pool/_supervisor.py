"""Shares workers fairly among sessions, and owns their lives.

A ticket holds its job's memory until the worker has answered or died, whatever has become of
the task that waited for it.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator, Callable
from typing import Any

from .._errors import ReaderError
from .._threads import resolve, wait_until
from ..memory import Memory
from ._seat import Seat
from ._session import Session, Ticket
from ._worker import Listener, Worker

_TICK_SECONDS = 0.1
_LEAVE_GRACE_SECONDS = 0.4
_CANCEL_GRACE_SECONDS = 5.0  # Longer: a new worker may have to import a framework again.
_QUIET_SECONDS = 2.0


class Supervisor:
    def __init__(self, start_worker: Callable[[Listener], Worker], can_kill: bool) -> None:
        self.loop = asyncio.get_running_loop()
        self._start_worker, self._can_kill = start_worker, can_kill
        self._seats: list[Seat] = []
        self._sessions: list[Session] = []
        self._keys = itertools.count()
        self._fair_share = 0.0
        self._error: ReaderError | None = None
        self._started = asyncio.Event()
        self._tick: asyncio.TimerHandle | None = None

    async def start(self, workers: int) -> None:
        for _ in range(workers):
            if self._error is None:
                self._seats.append(Seat(self._start_worker, self._dispatch, self._fail))
                await asyncio.sleep(0)
        self._started.clear()
        self._dispatch()
        if self._error is None:
            await self._started.wait()
        if self._error is not None:
            raise self._error

    def kill(self) -> None:
        self._fail(ReaderError("The pool has been closed."))

    async def stop(self) -> None:
        self.kill()
        workers = [seat.worker for seat in self._seats if seat.worker is not None]
        await wait_until(lambda: all(w.ended() for w in workers), 0.6 if self._can_kill else 0.2)

    @contextlib.asynccontextmanager
    async def session(
        self, program: Any, memory: Memory, *, pipelined: bool
    ) -> AsyncIterator[Session]:
        if self._error is not None:
            raise ReaderError(str(self._error))
        key = next(self._keys)
        session = Session(key, program, memory, pipelined, self._submitted, self._cancelled)
        self._set_sessions([*self._sessions, session])
        try:
            yield session
        finally:
            self._set_sessions([other for other in self._sessions if other is not session])
            session.queue.clear()
            for seat in self._seats:
                seat.forget(session)
                for ticket in seat.tickets:
                    if ticket.session is session:
                        self._withdraw(seat, ticket, _LEAVE_GRACE_SECONDS)

    def _set_sessions(self, sessions: list[Session]) -> None:
        self._sessions = sessions
        for session in sessions:
            session.crowded = len(sessions) > 1

    def _submitted(self, session: Session) -> None:
        if self._error is not None:
            self._fail(self._error)
            return
        # Time spent idle earns no credit, or a reader could save up and starve the others.
        session.served_seconds = max(session.served_seconds, self._fair_share)
        session.last_submit = self.loop.time()
        self._dispatch()

    def _cancelled(self, ticket: Ticket) -> None:
        for seat in self._seats:
            if any(ticket is other for other in seat.tickets):
                self._withdraw(seat, ticket, _CANCEL_GRACE_SECONDS)

    def _withdraw(self, seat: Seat, ticket: Ticket, grace_seconds: float) -> None:
        ticket.future.cancel()
        ticket.evict_at = min(ticket.evict_at, self.loop.time() + grace_seconds)
        if seat.worker is not None:
            seat.worker.withdraw(ticket.number)

    def _dispatch(self) -> None:
        if self._error is not None:
            return
        ready = [seat for seat in self._seats if seat.is_ready]
        if len(ready) == len(self._seats):
            self._started.set()
        while ready and (waiting := [session for session in self._sessions if session.has_work()]):
            session = min(waiting, key=lambda s: (s.running, s.served_seconds))
            seat = min(ready, key=lambda s: len(s.tickets))
            if seat.tickets and not self._may_queue(session, seat):
                break
            self._fair_share = max(self._fair_share, min(s.served_seconds for s in waiting))
            seat.send(heapq.heappop(session.queue))
        self._keep_watch()

    def _may_queue(self, session: Session, seat: Seat) -> bool:
        """A second job hides the round trip, but would make other readers wait twice as long."""
        if not session.pipelined or len(seat.tickets) > 1 or seat.tickets[0].future.done():
            return False
        quiet_since = self.loop.time() - _QUIET_SECONDS
        return seat.tickets[0].session is session and all(
            other is session or other.last_submit < quiet_since for other in self._sessions
        )

    def _keep_watch(self) -> None:
        if self._tick is None and any(seat.tickets or not seat.is_ready for seat in self._seats):
            self._tick = self.loop.call_later(_TICK_SECONDS, self._watch)

    def _watch(self) -> None:
        self._tick = None
        for seat in self._seats:
            if self._error is None:
                seat.watch(self._can_kill)
        if self._error is None:
            self._keep_watch()

    def _fail(self, error: ReaderError) -> None:
        self._error = self._error or error
        self._started.set()
        tickets = [ticket for seat in self._seats for ticket in seat.tickets]
        for session in self._sessions:
            tickets += session.queue
            session.queue.clear()
        for ticket in tickets:
            resolve(ticket.future, error=ReaderError(str(self._error)))
        for seat in self._seats:
            seat.retire()
