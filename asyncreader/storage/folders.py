"""What is in a folder, local or remote, with the same answers for both."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, Protocol

import anyio.from_thread

from ..aio.thread_cache import threads_of
from ..base.errors import SampleError
from .options import Storage

if TYPE_CHECKING:
    from .remote import Remote

# Not every name with a leading underscore: a shard may be named by a random id.
_HIDDEN = re.compile(
    r"\..*|_(SUCCESS|temporary|started_|committed_|tmp\.|delta_log|spark_metadata).*"
    r"|_(common_)?metadata|__MACOSX|__pycache__|@eaDir|lost\+found",
    re.DOTALL,
)
_LEFT_OVER = re.compile(
    r".*(\.(crc|tmp|temp|part|partial|crdownload|incomplete|inprogress|_COPYING_)|_\$folder\$|~)"
    r"|Thumbs\.db|desktop\.ini",
    re.DOTALL,
)


def is_clutter(name: str) -> bool:
    """Whether it is hidden, unfinished, or a tool's own record. A folder's name ends in "/"."""
    if name.endswith("/"):
        return bool(_HIDDEN.fullmatch(name[:-1]))
    return bool(_HIDDEN.fullmatch(name) or _LEFT_OVER.fullmatch(name))


class Folders(Protocol):
    """A folder is named with a "/" at its end. One that is not there is empty.

    The methods block. A folder that cannot be read raises a `SampleError`.
    """

    def list(self, folder: str, start: str) -> set[str]:
        """The names of its files and folders that begin `start`, and perhaps others."""

    def tree(self, folder: str, enters: Callable[[str], bool]) -> set[str]:
        """Its files at every depth. A folder that it need not enter may stand for its files."""


class LocalFolders:
    def list(self, folder: str, start: str) -> set[str]:
        try:
            with os.scandir(folder or ".") as entries:
                return {e.name + "/" * e.is_dir() for e in entries if e.name.startswith(start)}
        except (FileNotFoundError, NotADirectoryError):
            return set()
        except OSError as error:
            raise SampleError(f"{folder} cannot be read: {error.strerror}", stage="read") from None

    def tree(self, folder: str, enters: Callable[[str], bool]) -> set[str]:
        return {path[len(folder) :] for path in self._walk(folder, enters, ())}

    def _walk(
        self, folder: str, enters: Callable[[str], bool], above: tuple[str, ...]
    ) -> Iterator[str]:
        if (real := os.path.realpath(folder)) in above:  # A link has led back up.
            return
        for name in self.list(folder, ""):
            if name.endswith("/") and enters(name):
                yield from self._walk(folder + name, enters, (*above, real))
            else:
                yield folder + name


class RemoteFolders(contextlib.ExitStack):
    """Connects when it is first asked, on a thread of its own, and hangs up at its block's end."""

    def __init__(self, storage: Storage | None) -> None:
        super().__init__()
        self._storage = storage
        self._remote: Remote | None = None
        self._listed: dict[tuple[str, str], set[str]] = {}
        self._walked: dict[str, set[str]] = {}

    def list(self, folder: str, start: str) -> set[str]:
        if (folder, start) not in self._listed:
            self._listed[folder, start] = self._ask(lambda remote: remote.list(folder[:-1], start))
        return self._listed[folder, start]

    def tree(self, folder: str, enters: Callable[[str], bool]) -> set[str]:
        if folder not in self._walked:
            self._walked[folder] = self._ask(lambda remote: remote.tree(folder[:-1]))
        return self._walked[folder]

    def _ask(self, request: Callable[[Remote], Awaitable[set[str]]]) -> set[str]:
        if self._remote is None:
            from .remote import Remote  # Local shards need no HTTP machinery.

            self._portal = self.enter_context(
                anyio.from_thread.start_blocking_portal(name="asyncreader-listing")
            )
            self.callback(threads_of(self._portal.call(asyncio.get_running_loop)).close)
            self._remote = self.enter_context(contextlib.closing(Remote(self._storage)))
        answer = self._portal.start_task_soon(request, self._remote)
        try:
            return answer.result()
        finally:
            answer.cancel()  # For Ctrl-C.
