"""Lists a bucket's folders, in as few requests as can be relied on."""

from __future__ import annotations

import sys
from collections.abc import AsyncIterator, Iterable
from typing import Any

import obstore

from .failures import RequestFailed
from .obstore_calls import ObstoreCalls

_PAGE = 1000  # As many keys as S3 and Google send at once.


class BucketListing:
    """Names are relative to the `prefix` asked for, which is empty or ends in "/"."""

    def __init__(self, calls: ObstoreCalls, store: Any) -> None:
        self._calls, self._store = calls, store

    async def folder(self, prefix: str, start: str = "") -> set[str]:
        """The names that begin `start`, and perhaps others. A folder's ends in "/"."""
        if start and not isinstance(self._store, obstore.store.AzureStore):  # Azure cannot skip.
            names = await self._files_from(prefix, start)
            if names is not None:
                return names
        found = await self._calls.call(
            obstore.list_with_delimiter_async, self._store, prefix or None
        )
        paths = [entry["path"] for entry in found["objects"]]
        paths += [f"{path}/" for path in found["common_prefixes"]]
        return {path[len(prefix) :] for path in paths if path.startswith(prefix)} - {"", "/"}

    async def tree(self, prefix: str) -> set[str]:
        """The files at every depth."""
        sizes: dict[str, int] = {}
        async for page in self._pages(prefix, None):
            sizes |= {e["path"]: e["size"] for e in page if e["path"].startswith(prefix)}
        names = {path[len(prefix) :] for path, size in sizes.items() if size}
        # obstore drops the slash from a folder's marker, which then looks like an empty file.
        folders = folders_of(sizes)
        empty = {path[len(prefix) :] for path, size in sizes.items() if not size}
        doubtful = {name for name in empty if prefix + name not in folders and not _is_flag(name)}
        for parent in {name[: name.rfind("/") + 1] for name in doubtful}:
            names |= doubtful & {parent + name for name in await self.folder(prefix + parent)}
        return names

    async def _files_from(self, prefix: str, start: str) -> set[str] | None:
        """Lists just the keys that begin `start`. None where that cannot be relied on.

        obstore takes only a whole folder as a prefix. It can begin after a key, but then it has no
        delimiter, and not every server lists keys in order.
        """
        first = prefix + start
        before = first[:-1] + chr(ord(first[-1]) - 1) + chr(sys.maxunicode)
        names: set[str] = set()
        try:
            async for page in self._pages(prefix, before):
                paths = [before, *(entry["path"] for entry in page)]
                if paths != sorted(paths):
                    return None
                for entry in page:
                    name = entry["path"][len(prefix) :]
                    if not name.startswith(start):
                        return names if name > start else None
                    if "/" in name or not entry["size"]:  # A folder, or perhaps its marker.
                        return None
                    names.add(name)
                before = paths[-1]
        except RequestFailed as failure:
            if failure.transient:
                raise
            return None
        return names

    async def _pages(self, prefix: str, after: str | None) -> AsyncIterator[list[Any]]:
        pages = self._calls.now(
            obstore.list, self._store, prefix or None, offset=after, chunk_size=_PAGE
        )
        while page := await self._calls.call(anext, pages):
            yield page


def folders_of(paths: Iterable[str]) -> set[str]:
    """Those that the paths lie in, at every depth, with no slash at the end."""
    return {path[:end] for path in paths for end, mark in enumerate(path) if mark == "/"}


def _is_flag(path: str) -> bool:
    """Spark leaves one in every partition, and asking about each would take long."""
    return path.rpartition("/")[2] == "_SUCCESS"
