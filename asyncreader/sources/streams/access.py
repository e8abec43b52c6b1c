"""What the thread that takes a stream's records may use, and how others stop and watch it."""

from __future__ import annotations

import contextlib
import math
import os
import threading
import weakref
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import anyio.from_thread

from ...aio.threads import Loop, Notifier
from ...base.errors import ConfigError
from ...storage.options import Storage

if TYPE_CHECKING:
    from ...storage.remote import Remote

_this_thread = threading.local()
_servers_that_answered: set[str] = set()


class Abandoned(BaseException):
    """Nobody waits for the record. Not an Exception, so that no handler on its way retries."""


class Drained(Exception):
    """No more records are to be taken. Like any error, it lets those in hand go first."""


class Connections(Protocol):
    """An event loop, and the clients that live on it."""

    def start(self, task: Callable[[], Awaitable[None]]) -> Future[None]:
        """From another thread."""

    async def connect(self, storage: Storage | None) -> Remote: ...


@dataclass(eq=False)
class StreamAccess:
    connections: Connections
    storage: Storage | None = None  # For shards that have none of their own.
    loop: Loop | None = None  # For async sources. Without one, each gets a loop of its own.
    wants_files: str | None = None  # The field into which the first transform decodes "data".
    decodes_files: bool = False  # One of them decodes a file.
    prompt: bool = False  # A record is wanted as soon as it is there.
    tracked: bool = False  # Positions will be asked for.
    pause_after: Callable[[OSError, int], float | None] = lambda error, tries: None
    """The seconds to wait before a local read is tried again, if it is to be."""

    on_pulled: Callable[[Any], object] = bool
    """Is shown each record of a leaf that cannot give it again."""

    is_draining: bool = False
    is_in_users_call: bool = False  # Which nothing can interrupt.
    reading: str | None = None  # The shard whose bytes the thread waits for.
    reads: int = 0
    is_abandoned: bool = False
    changed: Notifier = field(default_factory=Notifier)
    pid: int = field(default_factory=os.getpid)

    def abandon(self) -> None:
        """Stops the thread that it is lent to. From any thread."""
        self.is_abandoned = True
        self.changed.notify()

    def wait(self, condition: Callable[[], object], seconds: float = math.inf) -> None:
        if os.getpid() != self.pid:  # It has none of our threads.
            raise ConfigError("A pass over a stream cannot go on in a forked process.")
        lent = lent_access()
        self.changed.wait(lambda: (lent and lent.is_abandoned) or condition(), seconds)
        self.raise_if_abandoned()

    def raise_if_abandoned(self) -> None:
        """It is the thread that counts: a user's stream may keep shards open between passes."""
        if (lent := lent_access()) and lent.is_abandoned:
            raise Abandoned

    def lend_to_this_thread(self) -> None:
        """So that it also serves shards which a user's generator iterates."""
        _this_thread.access = self


def lent_access() -> StreamAccess | None:
    return getattr(_this_thread, "access", None)


class OwnConnections:
    """For a stream that is iterated outside a reader. Its loop starts when a URL is read."""

    def __init__(self) -> None:
        self._portal: anyio.from_thread.BlockingPortal | None = None
        self._remotes: dict[int, Remote] = {}
        self._open = contextlib.ExitStack()
        # A pass that is left open is closed at exit, while the loop's thread still runs.
        self.close = weakref.finalize(self, _close, self._open, self._remotes, os.getpid())

    def start(self, task: Callable[[], Awaitable[None]]) -> Future[None]:
        if self._portal is None:
            self._portal = self._open.enter_context(anyio.from_thread.start_blocking_portal())
            self._open.callback(self._portal.call, self._portal.stop, True)
        return self._portal.start_task_soon(task)

    async def connect(self, storage: Storage | None) -> Remote:
        from ...storage.remote import Remote  # Local shards need no HTTP machinery.

        if id(storage) not in self._remotes:
            self._remotes[id(storage)] = Remote(storage, _servers_that_answered)
        return self._remotes[id(storage)]


def _close(portal: contextlib.ExitStack, remotes: dict[int, Remote], pid: int) -> None:
    if os.getpid() != pid:
        _this_thread.inherited = portal, getattr(_this_thread, "inherited", None)  # Never closed.
        return
    with contextlib.suppress(RuntimeError), portal:  # The collector may run on the loop itself.
        for remote in remotes.values():
            remote.close()
