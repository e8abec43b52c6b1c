"""Reads from HTTP servers and object stores, through obstore.

No obstore error leaves this module, not even as the context of another: they quote credentials.
So ours are raised after the `except` block. Retries are ours too, as obstore's do not cover a
cut body that has no ETag, and two layers of them would multiply.
"""

from __future__ import annotations

import asyncio
import base64
import functools
import random
import re
import time
import weakref
from collections.abc import Generator
from datetime import timedelta
from typing import Any
from urllib.parse import unquote, unquote_to_bytes

from .._errors import ConfigError, SampleError
from ._failures import Failure, diagnose
from ._storage import Storage

_MAX_STORES = 64
_MAX_URL_LENGTH = 16_000  # obstore panics at 64 KiB, once escaped.
_CHUNK_BYTES = 1 << 18
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0
_CLOSE_SECONDS = 0.25
_JITTER = random.SystemRandom()  # The global generator is the user's.

_CLOUD_STORES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore"}
_BUCKET = re.compile(r"[\w.$-]+", re.ASCII)
_HTTP_URL = re.compile(r"([^/?#]*)([^?#]*)([^#]*)")
# What would not reach the server as written if it were given as a key: an empty or dotted
# segment, a control character, or a "%" other than the escape of a space, "#", "%", "?" or a
# byte outside ASCII.
_ALTERED = re.compile(r"/\.{0,2}(?:/|$)|[\x00-\x1f\x7f\\]|%(?!2[035]|3F|[89A-F][0-9A-F])")


class Remote:
    """The connections of one reader, or of one pass over shards. For one thread at a time."""

    def __init__(self, storage: Storage | None) -> None:
        try:
            import obstore
        except ImportError:
            raise ConfigError(
                "Reading URLs needs obstore. Install asyncreader with its `remote` extra: "
                'pip install ".[remote]"'
            ) from None
        self._obstore: Any = obstore
        self._storage = storage = storage or Storage()
        self._store = functools.lru_cache(_MAX_STORES)(
            functools.partial(_open_store, obstore.store, storage)
        )
        self._cancelled: weakref.WeakSet[Any] = weakref.WeakSet()

    def close(self) -> None:
        """Drops the connections. Call it once every `read` has returned or raised."""
        self._store.cache_clear()
        # obstore's threads call into Python once more for each cancelled future, and print a panic
        # if the interpreter has ended by then. Their letting go of it is the only sign of that.
        deadline = time.monotonic() + _CLOSE_SECONDS
        while self._cancelled and time.monotonic() < deadline:
            time.sleep(0.001)
            self._obstore.parse_scheme("s3://a")  # Any call frees what it dropped without the GIL.

    async def read(self, url: str, max_bytes: int) -> memoryview:
        """The whole object. One of more than `max_bytes` is refused on its headers."""
        retries = 0
        while True:
            try:
                response = await self._wait(self._obstore.get_async(*self._locate(url)))
                if (size := response.range[1]) <= max_bytes:
                    return memoryview(await self._wait(response.bytes_async()))
                del response  # Hangs up now, however long the error is kept.
                failure = Failure(f"its {size:,} bytes are over the limit of {max_bytes:,}")
            except BaseException as error:
                failure = diagnose(error, self._storage)
            await asyncio.sleep(self._pause_or_raise(failure, retries))
            retries += 1

    def stream(self, url: str) -> Generator[bytes, None, None]:
        """The object in pieces, blocking. After a transient failure it goes on where it was."""
        delivered = retries = 0
        version = None
        while True:
            try:
                response = self._get_from(url, delivered)
                found = [response.meta[name] for name in ("size", "e_tag", "last_modified")]
                if version not in (None, found):
                    raise SampleError("it changed on the server while it was being read")
                version, position = found, response.range[0]
                for chunk in response.stream(_CHUNK_BYTES):
                    position += len(chunk)
                    if position > delivered:
                        fresh, delivered, retries = position - delivered, position, 0
                        yield chunk[-fresh:]
                return
            except BaseException as error:
                failure = diagnose(error, self._storage)
            time.sleep(self._pause_or_raise(failure, retries))
            retries += 1

    def list(self, folder: str) -> list[str]:
        """The URL of every object under a folder of a bucket, blocking."""
        root = "/".join(folder.split("/")[:3])
        retries = 0
        while True:
            try:
                pages = self._obstore.list(*self._locate(folder))
                return [f"{root}/{entry['path']}" for page in pages for entry in page]
            except BaseException as error:
                failure = diagnose(error, self._storage)
            time.sleep(self._pause_or_raise(failure, retries))
            retries += 1

    async def _wait(self, future: Any) -> Any:
        try:
            return await future
        except asyncio.CancelledError:
            if future.cancelled():
                self._cancelled.add(future)
            raise
        finally:
            del future  # A traceback keeps this frame.

    def _get_from(self, url: str, offset: int) -> Any:
        """A response that starts at `offset`, or at 0 if the server knows no ranges."""
        store, key = self._locate(url)
        if offset:
            try:
                return self._obstore.get(store, key, options={"range": {"offset": offset}})
            except self._obstore.exceptions.NotSupportedError:
                pass
        return self._obstore.get(store, key)

    def _locate(self, url: str) -> tuple[Any, str]:
        if len(url) > _MAX_URL_LENGTH:
            raise SampleError(f"the URL is {len(url):,} characters long")
        scheme, _, rest = url.partition("://")
        scheme = scheme.lower()
        base, key = rest.partition("/")[::2] if scheme in _CLOUD_STORES else _split_http(rest)
        return self._store(scheme, base), key

    def _pause_or_raise(self, failure: Failure, retries: int) -> float:
        if not failure.transient or retries >= self._storage.retries:
            attempts = f" ({retries + 1} attempts)" if retries else ""
            raise SampleError(f"cannot be read: {failure.reason}{attempts}", stage="read")
        pause = min(_FIRST_PAUSE_SECONDS * 2.0 ** min(retries, 20), _LONGEST_PAUSE_SECONDS)
        return pause * _JITTER.uniform(0.5, 1)


def _split_http(address: str) -> tuple[str, str]:
    """A store's base and a key in it, which together reach the server exactly as `address`.

    obstore sends a base as it is, but escapes a key in its own way and allows it no query. The
    less the base holds, the more URLs share a store and its connections.
    """
    parts = _HTTP_URL.match(address)
    assert parts is not None  # Every group may be empty.
    host, path, query = parts.groups()
    for start in (0, max(0, path.rfind("/"))):
        if not _ALTERED.search(path, start) and path[:start] != "/":
            key = unquote(path[start + 1 :])
            if key.isprintable() and "\ufffd" not in key:
                return host + path[:start] + query, key
    return host + path + query, ""


def _open_store(stores: Any, storage: Storage, scheme: str, base: str) -> Any:
    silence = timedelta(seconds=storage.timeout)
    client = {
        "allow_http": scheme != "https",  # A bucket is reached so only if its endpoint says so.
        "connect_timeout": silence,
        "read_timeout": silence,
        "timeout": timedelta(days=365),  # A shard is open for as long as its consumer takes.
        **storage.client_options,
    }
    common = {"client_options": client, "retry_config": {"max_retries": 0}}
    if scheme in _CLOUD_STORES:
        if not _BUCKET.fullmatch(base):
            raise SampleError(f"the URL must have the form {scheme}://bucket/key")
        return getattr(stores, _CLOUD_STORES[scheme])(base, **common, **storage.options)
    if login := re.match(r"([^/?]*)@", base):  # obstore would drop it.
        user, _, password = login[1].partition(":")
        token = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
        headers = storage.client_options.get("default_headers", {})
        client["default_headers"] = {**headers, "Authorization": f"Basic {token}"}
        base = base[login.end() :]
    return stores.HTTPStore(f"{scheme}://{base}", **common)
