"""Reads from HTTP servers and object stores, with retries.

No library's error leaves this module, not even as the context of another: they quote credentials.
So ours are raised after the `except` block.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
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
from .replies import CHANGED, Decoder, Download, Reply
from .retries import Retries

T = TypeVar("T")

_MAX_URL_LENGTH = 16_000  # obstore panics at 64 KiB, once escaped.
_CLOSE_SECONDS = 2.0
_SERVER = re.compile(r"[^/]*//[^/?#]*")


class Remote:
    """The connections of one reader, or of one pass over shards.

    Use it on one event loop. `known` collects the servers that have answered, and so are worth
    waiting for; it may be shared with later passes.
    """

    def __init__(self, storage: Storage | None, known: set[str] | None = None) -> None:
        try:
            from . import buckets, http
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
        self._buckets = buckets.Buckets(storage, self._http)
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

    async def list(self, folder: str, start: str, *, folders: bool) -> set[str]:
        """The names of the objects, or folders, in a bucket's folder that begin `start`."""
        return await self._retry(folder, lambda: self._buckets.list(folder, start, folders=folders))

    async def _read_once(self, url: str, max_bytes: int) -> memoryview:
        with contextlib.closing(await self._get(url, 0)) as reply:
            size, decoder = reply.version.size, Decoder(reply.version.encoding)
            if size is not None and size > max_bytes:
                raise RequestFailed(f"its {size:,} bytes are over the limit of {max_bytes:,}")
            body: bytes | bytearray = b""
            received = 0
            while received != size and (piece := await reply.read()):
                received += len(piece)
                for plain in decoder.feed(piece):
                    if max(received, len(body) + len(plain)) > max_bytes:
                        raise RequestFailed(f"it is over the limit of {max_bytes:,} bytes")
                    if body and isinstance(body, bytes):  # Most files come in one piece.
                        body = bytearray(body)
                    body += plain
            if size not in (None, received):
                raise Cause.PART.failure()
            decoder.finish()
            return memoryview(body)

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

    async def _get(self, url: str, offset: int) -> Reply:
        if len(url) > _MAX_URL_LENGTH:
            raise RequestFailed(f"the URL is {len(url):,} characters long")
        self._loop, server = asyncio.get_running_loop(), _server(url)
        while (wait := self._not_before.get(server, 0) - time.monotonic()) > 0:
            await asyncio.sleep(wait)
        client = self._http if url[:4].lower() == "http" else self._buckets
        reply = await client.get(url, offset)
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


def _server(url: str) -> str:
    found = _SERVER.match(url)
    return found[0] if found else url
