"""Watches reads in progress: warns of one that is stuck, and ends it at `sample_timeout`."""

from __future__ import annotations

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeAlias

import anyio

from ...aio.threads import Notifier
from ...core.failure import Failure
from ...core.stalls import LOOK_SECONDS, Stall

logger = logging.getLogger("asyncreader")

Look: TypeAlias = Callable[[Stall, float], str | None]
"""Notes a read's progress at that time. Returns the sample that it waits for, if any."""


class Watchdog:
    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self.failure = Failure(
            f"reading it was stuck for over {timeout or 0:g} s (sample_timeout)", "read"
        )
        self._watched: dict[anyio.CancelScope, tuple[Look, Stall]] = {}
        self._changed = Notifier()

    @contextlib.contextmanager
    def watch(self, look: Look) -> Iterator[anyio.CancelScope]:
        """The scope is cancelled if the read times out."""
        with anyio.CancelScope() as scope:
            self._watched[scope] = look, Stall(time.monotonic())
            self._changed.notify()
            try:
                yield scope
            finally:
                del self._watched[scope]

    async def run(self) -> None:
        while True:
            await self._changed.until(lambda: self._watched)
            await anyio.sleep(LOOK_SECONDS)
            for scope, (look, stall) in self._watched.items():
                if scope.cancel_called or (name := look(stall, time.monotonic())) is None:
                    continue
                if self.timeout is not None and stall.seconds > self.timeout:
                    scope.cancel()
                elif stall.deserves_warning():
                    logger.warning("The read stage has spent %.0f s on %s.", stall.seconds, name)
