"""Accounts for each record that was taken from the source, exactly once."""

from __future__ import annotations

import itertools
import logging
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import anyio

from ..aio.loop_calls import AwaitedCall, LoopCalls
from ..aio.threads import Loop, Notifier, in_thread
from ..base.errors import ReaderError, SampleError, as_exception
from ..data.async_step import is_async
from ..data.context import Sample
from ..data.settled import Settled, SettledOutcome
from ._awaiting import AsyncSteps

logger = logging.getLogger("asyncreader")

_MOST_UNTOLD = 4096
_TELLING_SECONDS, _LOOK_SECONDS = 60.0, 0.2
_LAST_CALL_SECONDS = 3.0  # Less than a block waits for its engine to close.


class Ledger:
    """A record has a *ticket* until it is settled. Any thread may call all but `tell`.

    One from a stream that cannot be rewound gets it when it is pulled, since it may never leave a
    shuffle buffer. Any other gets it when it is planned. With no `on_settled`, those that were
    pulled and not used are counted in the log.
    """

    def __init__(self, key: str | None, on_settled: Callable[[list[Settled]], Any] | None) -> None:
        self.key, self.on_settled = key, on_settled
        self.loop: Loop | None = None  # For a coroutine function.
        self.error: Exception | None = None  # What `on_settled` raised, until someone hears of it.
        self.on_error: Callable[[], object] = bool
        self.changed = Notifier()
        self._lock = threading.Lock()
        self._keys: dict[int, Any] = {}  # By ticket.
        self._pulled: dict[int, Sample] = {}  # Their tickets are their ids, so they must live.
        self._tickets = itertools.count(-1, -1)
        self._in_hand: list[Settled] = []
        self._untold: list[Settled] = []
        self._begun = self._told = 0  # Records of which `on_settled` is hearing, or has heard.

    def has_room(self) -> bool:
        """A slow `on_settled` holds the source back."""
        return len(self._untold) + self._begun - self._told < _MOST_UNTOLD

    def wait_until_told(self) -> None:
        """Of all that is settled now."""
        # Plain code blocks its own thread's loop, which may be the one that is needed.
        if self.loop is None or self.loop != Loop.current():
            self.changed.wait(self._has_caught_up(), _TELLING_SECONDS)

    async def until_told(self) -> None:
        with anyio.move_on_after(_TELLING_SECONDS):
            await self.changed.until(self._has_caught_up())

    def _has_caught_up(self) -> Callable[[], bool]:
        with self._lock:
            count = self._begun + len(self._untold)
        return lambda: self._told >= count

    def pulled(self, record: Sample) -> None:
        with self._lock:
            self._pulled[id(record)] = record
            self._keys[id(record)] = None if self.key is None else record.get(self.key)

    def planned(self, keys: Sequence[Any], pulled: Sequence[Any]) -> list[int]:
        """Their tickets. `pulled` has the record of each that had one already, and else None."""
        with self._lock:
            tickets = [next(self._tickets) if one is None else id(one) for one in pulled]
            for ticket, key in zip(tickets, keys, strict=True):
                if ticket < 0 or ticket in self._keys:
                    self._keys[ticket] = key
            return tickets

    def lost(self, ticket: int, error: SampleError | None) -> None:
        with self._lock:
            self._untold += self._close([ticket], "rejected" if error is None else "failed", error)
        self.changed.notify()

    def forget(self, ticket: int) -> None:
        """It was taken again only for a resume, and its outcome has been told before."""
        with self._lock:
            self._close([ticket], "unused")

    def hand_over(self, tickets: Iterable[int]) -> None:
        """They are delivered once the consumer has come back."""
        with self._lock:
            self._in_hand += self._close(tickets, "delivered")

    def come_back(self, outcome: SettledOutcome = "delivered") -> None:
        if self._in_hand:
            with self._lock:
                self._untold += (each._replace(outcome=outcome) for each in self._in_hand)
                self._in_hand = []
            self.changed.notify()

    def give_up(self, *, keeps_pulled: bool = False) -> None:
        """What is still open is unused. With `keeps_pulled`, the stream goes on with those."""
        with self._lock:
            unused = len(self._pulled) * (not keeps_pulled)
            tickets = [ticket for ticket in self._keys if ticket < 0 or not keeps_pulled]
            self._untold += self._close(tickets, "unused")
        self.changed.notify()
        if unused and self.on_settled is None:
            logger.warning(
                "%d records were taken from the source and not delivered, and it cannot give them "
                "again. End a pass with drain(), or hear of them through on_settled.",
                unused,
            )

    async def tell(self, steps: AsyncSteps, is_closing: Callable[[], bool]) -> None:
        """One call at a time, until all is told at the close."""
        while self._untold or not is_closing():
            await self.changed.until(lambda: self._untold or is_closing())
            with self._lock:
                settled, self._untold = self._untold, []
                self._begun += len(settled)
            try:
                if settled and is_async(self.on_settled):
                    if self.loop is None or not await self._await_call(settled, self.loop):
                        await self._await_call(settled, await steps.loop_of_their_own())
                elif settled and self.on_settled is not None:
                    await in_thread(self.on_settled, settled)
            except Exception as error:
                logger.error("on_settled failed for %d records: %r", len(settled), error)
                self.error = self.error or error
                self.on_error()
            finally:
                self._told = self._begun
                self.changed.notify()

    def _close(
        self, tickets: Iterable[int], outcome: SettledOutcome, error: SampleError | None = None
    ) -> list[Settled]:
        closed = []
        for ticket in tickets:
            if ticket in self._keys:
                self._pulled.pop(ticket, None)
                closed.append(Settled(self._keys.pop(ticket), outcome, error))
        return closed if self.on_settled is not None else []

    async def _await_call(self, settled: list[Settled], loop: Loop) -> bool:
        """False if the loop has closed before the call began."""
        outcome: list[Exception | None] = []
        function: Any = self.on_settled
        has_begun = has_ended = False

        async def call() -> None:
            nonlocal has_begun
            has_begun = True
            try:
                await function(settled)
                outcome.append(None)
            except (Exception, SystemExit) as error:
                outcome.append(as_exception(error, "on_settled"))

        def on_end() -> None:
            nonlocal has_ended
            has_ended = True
            self.changed.notify()

        runner, calls = LoopCalls(loop, 1), [AwaitedCall(call, on_end, loop.context)]
        is_open = runner.start(calls)
        try:
            while is_open and not has_ended:
                with anyio.move_on_after(_LOOK_SECONDS):
                    await self.changed.until(lambda: has_ended)
                is_open = has_ended or runner.start([])
        finally:
            runner.cancel([] if has_ended else calls)
        if has_begun and not outcome:
            raise ReaderError("on_settled was cancelled, or its loop closed.")
        if outcome and outcome[0] is not None:
            raise outcome[0]
        return has_begun


async def keep_ledger(ledger: Ledger, steps: AsyncSteps, scope: anyio.CancelScope) -> None:
    """`scope` is shielded, and gets a deadline at the close, so that the last records are told."""
    with scope:
        await ledger.tell(steps, lambda: scope.deadline < float("inf"))
    if scope.cancelled_caught:
        logger.error(
            "on_settled took over %g s at the close, and was given up.", _LAST_CALL_SECONDS
        )


def close_ledger(ledger: Ledger, scope: anyio.CancelScope) -> None:
    ledger.come_back("unused")  # A consumer that left without an error has come back already.
    ledger.give_up()
    scope.deadline = anyio.current_time() + _LAST_CALL_SECONDS
    ledger.changed.notify()
