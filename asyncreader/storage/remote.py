"""Reads from HTTP servers and object stores, with retries.

No library's error leaves this module, not even as the context of another: they quote credentials.
So ours are raised after the `except` block.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import functools
import os
import re
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import TypeVar

from ..aio.threads import running_loop
from ..base.errors import ConfigError
from .failures import Cause, RequestFailed
from .options import Storage
from .remote_file import DownloadedFile, RemoteFile
from .replies import CHANGED, Decoder, Download, Reply, whole_body
from .retries import Retries

T = TypeVar("T")

_MAX_URL_LENGTH = 16_000  # obstore panics at 64 KiB, once escaped.
_CLOSE_SECONDS = 2.0
_SERVER = re.compile(r"[^/]*//[^/?#]*")


class Remote:
    """The connections of one reader, or of one pass over shards. Making it blocks.

    Use it on one event loop. `known` collects the servers that have answered, and so are worth
    waiting for; it may be shared with later passes.
    """

    def __init__(self, storage: Storage | None, known: set[str] | None = None) -> None:
        try:
            from . import buckets, http, hub

            if storage is not None and storage.cache is not None:
                from . import cache
        except ImportError as error:
            raise ConfigError(
                f"Reading URLs needs {error.name}. Install asyncreader with its `remote` extra: "
                'pip install ".[remote]"'
            ) from None
        self._storage = storage = storage or Storage()
        reason = None
        try:
            if storage.client_options:
                buckets.check_client_options(storage)
            self._http = http.HttpClient(storage)
        except RequestFailed as failure:
            reason = failure.reason
        if reason is not None:
            raise ConfigError(f"The storage's client_options cannot be used: {reason}")
        self._buckets = buckets.ObjectStores(storage, self._http)
        self._hub = hub.Hub(self._http)
        self._cache: cache.BlockCache | None = None
        if storage.cache is not None:
            self._cache = cache.BlockCache(str(storage.cache), int(storage.cache_size))
        self._known = set() if known is None else known
        self._not_before: dict[str, float] = {}
        self._pid = os.getpid()
        self._loop: asyncio.AbstractEventLoop | None = None

    def close(self) -> None:
        """Drops the connections. Call it once every `read` has returned or raised."""
        if os.getpid() != self._pid or sys.is_finalizing():
            return  # A forked child has none of our threads, and at exit they have stopped.
        loop, self._loop = self._loop, None
        if loop is not None and not loop.is_closed():
            closing = asyncio.run_coroutine_threadsafe(self._http.close(), loop)
            if loop is not running_loop():
                concurrent.futures.wait([closing], _CLOSE_SECONDS)
        self._buckets.close()

    async def read(self, url: str, max_bytes: int) -> memoryview:
        """The whole object. One of more than `max_bytes` is refused as soon as that shows."""
        return await self._retry(url, lambda: self._read_once(url, max_bytes))

    def open(self, url: str) -> RemoteFile:
        """A shard, through the cache if there is one. Its first read makes the first request."""
        download = functools.partial(DownloadedFile, functools.partial(self.pieces, url))
        if self._cache is None:
            return download(Download())
        from .cache import CachedFile

        identify = functools.partial(self._retry, url, lambda: self._identify(url))
        return CachedFile(self._cache, url, identify, download)

    async def list(self, folder: str, start: str = "") -> set[str]:
        """The names in a folder that begin `start`, and perhaps others. A folder's ends in "/"."""
        self._loop = asyncio.get_running_loop()
        retry = functools.partial(self._retry, folder)
        if _on_hub(folder):
            return await self._hub.list(folder, False, retry)
        return await self._retry(folder, lambda: self._buckets.list(folder, start, retry))

    async def tree(self, folder: str) -> set[str]:
        """The files at every depth of a folder, by their paths from it."""
        self._loop = asyncio.get_running_loop()
        retry = functools.partial(self._retry, folder)
        if _on_hub(folder):
            return await self._hub.list(folder, True, retry)
        return await self._retry(folder, lambda: self._buckets.tree(folder, retry))

    async def _read_once(self, url: str, max_bytes: int) -> memoryview:
        with contextlib.closing(await self._get(url, 0)) as reply:
            return await whole_body(reply, max_bytes)

    async def _identify(self, url: str) -> Download:
        """A download that knows the object's version, from its first byte: few URLs sign a HEAD."""
        download = Download()
        try:
            with contextlib.closing(await self._get(url, 0, 1)) as reply:
                download.begin(reply)
        except RequestFailed as failure:
            if failure.status != 416:  # An empty object has no first byte.
                raise
        return download

    async def pieces(self, url: str, download: Download) -> AsyncGenerator[bytes, None]:
        """The rest of the object. After a transient failure it goes on where it was."""
        retries, decoder = Retries(self._storage.retries), Decoder("")
        while True:
            before = download.delivered
            try:
                with contextlib.closing(await self._get(url, download.offset)) as reply:
                    download.begin(reply)
                    if not before:
                        decoder = Decoder(reply.version.encoding)
                    while not download.complete and (piece := await reply.read()):
                        if fresh := download.fresh(piece):
                            retries.reset()
                            for plain in decoder.feed(fresh):
                                yield plain
                if download.ends_here():
                    decoder.finish()
                    return
                if download.delivered == before:
                    raise Cause.PART.failure()
                continue  # A server may send less of a range than was asked for.
            except RequestFailed as error:
                failure = RequestFailed(CHANGED) if before and error.status == 416 else error
            await self._pause(url, failure, retries)

    async def _retry(self, url: str, attempt: Callable[[], Awaitable[T]]) -> T:
        retries = Retries(self._storage.retries)
        while True:
            try:
                return await attempt()
            except RequestFailed as error:
                failure = error.with_traceback(None)  # Its frames hold the part that came.
            await self._pause(url, failure, retries)

    async def _get(self, url: str, offset: int, stop: int | None = None) -> Reply:
        if len(url) > _MAX_URL_LENGTH:
            raise RequestFailed(f"the URL is {len(url):,} characters long")
        self._loop, server = asyncio.get_running_loop(), _server(url)
        while (wait := self._not_before.get(server, 0) - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        if url[:4].lower() == "http":
            reply = await self._http.get(url, offset, stop)
        else:
            reply = await (self._hub if _on_hub(url) else self._buckets).get(url, offset, stop)
        self._known.add(server)
        return reply

    async def _pause(self, url: str, failure: RequestFailed, retries: Retries) -> None:
        server, now = _server(url), time.monotonic()
        if failure.status is not None:
            self._known.add(server)
        pause = retries.pause_after(failure, now, known=server in self._known)
        if failure.retry_after and failure.status != 202:  # A throttle is meant for every request.
            earlier = self._not_before.get(server, 0)
            self._not_before[server] = max(earlier, now + failure.retry_after)
        await asyncio.sleep(pause)


def _on_hub(url: str) -> bool:
    return url[:3].lower() == "hf:"


def _server(url: str) -> str:
    found = _SERVER.match(url)
    return found[0] if found else url
