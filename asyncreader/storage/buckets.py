"""Object stores, through obstore.

obstore hides a reply's status and headers, Retry-After among them. So `HttpClient` fetches from S3
where the keys are at hand. obstore makes the requests that need its search for credentials, those
for other clouds, and listings. Its own retries are off, as two layers of them would multiply.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import re
import sys
import time
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import obstore

from .bucket_options import Settings, settings_for
from .failures import Cause, RequestFailed, from_obstore
from .http import HttpClient
from .options import Storage
from .replies import Reply, Version
from .s3_signature import sign

_STORES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore"}
_MAX_STORES = 64
_CHUNK_BYTES = 1 << 18
_PAGE = 1000  # As many keys as S3 and Google send at once.
_CLOSE_SECONDS = 0.25
_PROBE_TICKS, _TICK_SECONDS = 30, 0.1
_BUCKET = re.compile(r"[\w.$-]+", re.ASCII)


@dataclass
class _Bucket:
    store: Any
    settings: Settings
    takes_ranges: bool = True


class Buckets:
    """Requests for `s3://`, `gs://` and `az://` URLs. Each raises `RequestFailed`."""

    def __init__(self, storage: Storage, http: HttpClient) -> None:
        self._storage, self._http = storage, http
        self._bucket = functools.lru_cache(_MAX_STORES)(functools.partial(_open, storage))
        self._cancelled: weakref.WeakSet[Any] = weakref.WeakSet()
        self._threads_run: bool | None = None

    def close(self) -> None:
        self._bucket.cache_clear()
        # obstore's threads call into Python once more for each cancelled future, and print a panic
        # if the interpreter has ended by then. Their letting go of it is the only sign of that.
        deadline = time.monotonic() + _CLOSE_SECONDS
        while self._cancelled and time.monotonic() < deadline:
            time.sleep(0.001)
            obstore.parse_scheme("s3://a")  # Any call frees what it dropped without the GIL.

    async def get(self, url: str, offset: int) -> Reply:
        """A reply that starts at `offset`, or before it if the server knows no ranges."""
        with _translated(self._storage):
            bucket, key = self._locate(url)
            if not (settings := bucket.settings).direct:
                return await self._get_by_obstore(bucket, key, offset)
            url = _address(bucket, key)
        headers = {n: v for n, v in self._http.headers.items() if n.startswith("x-amz-")}
        headers |= settings.headers
        if settings.keys is not None:
            headers = sign(url, headers, settings.keys, settings.region, time.time())
        return await self._http.get(url, offset, headers)

    async def list(self, folder: str, start: str, *, folders: bool) -> set[str]:
        """The names of the objects, or of the folders, that lie in `folder` and begin `start`."""
        with _translated(self._storage):
            bucket, key = self._locate(folder)
            await self._check_threads()
            prefix = f"{key}/" if key else ""
            if start and not folders and not folder.lower().startswith("az"):  # Azure cannot skip.
                names = await self._list_from(bucket, prefix, start)
                if names is not None:
                    return names
            found = await self._wait(obstore.list_with_delimiter_async(bucket.store, key or None))
            paths = found["common_prefixes"] if folders else [o["path"] for o in found["objects"]]
            return {path[len(prefix) :] for path in paths if path.startswith(prefix + start)}

    async def _list_from(self, bucket: _Bucket, prefix: str, start: str) -> set[str] | None:
        """Lists just the keys that begin `start`. None where that cannot be relied on.

        obstore takes only a whole folder as a prefix. It can begin after a key, but then it has no
        delimiter, and not every server lists keys in order.
        """
        first = prefix + start
        before = first[:-1] + chr(ord(first[-1]) - 1) + chr(sys.maxunicode)
        names: set[str] = set()
        try:
            with _translated(self._storage), contextlib.suppress(StopAsyncIteration):
                pages = obstore.list(bucket.store, prefix or None, offset=before, chunk_size=_PAGE)
                while True:
                    page = await self._wait(anext(pages))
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

    def _locate(self, url: str) -> tuple[_Bucket, str]:
        scheme, _, rest = url.partition("://")
        name, _, key = rest.partition("/")
        return self._bucket(scheme.lower(), name), key

    async def _get_by_obstore(self, bucket: _Bucket, key: str, offset: int) -> Reply:
        """Asks for a range even from byte 0: only then does obstore check that all of it comes."""
        await self._check_threads()
        response = None
        if bucket.takes_ranges:
            try:
                with _translated(self._storage):
                    wanted: Any = {"range": {"offset": offset}}
                    response = await self._wait(
                        obstore.get_async(bucket.store, key, options=wanted)
                    )
            except RequestFailed as failure:
                if failure.reason == Cause.NO_RANGES.value:
                    bucket.takes_ranges = False
                elif failure.status != 416:  # An empty object has no range.
                    raise
        if response is None:
            response = await self._wait(obstore.get_async(bucket.store, key))
            if not response.meta["e_tag"]:  # The only sign left of a 202 or a 204.
                raise RequestFailed("the reply has no ETag, so it is not an object")
        meta, start = response.meta, response.range[0]
        encoding = response.attributes.get("Content-Encoding", "")
        body = [response.stream(_CHUNK_BYTES)]  # Letting go of it hangs up.

        async def read() -> bytes:
            with _translated(self._storage), contextlib.suppress(StopAsyncIteration):
                return bytes(await self._wait(anext(body[0])))
            return b""

        version = Version(meta["size"], meta["e_tag"], meta["last_modified"], encoding)
        return Reply(version, start, read, body.clear)

    async def _check_threads(self) -> None:
        """obstore starts its threads once, so in a forked child a request would wait for ever."""
        if self._threads_run is None:
            probe: Any = obstore.list_with_delimiter_async(obstore.store.MemoryStore())
            try:
                for _ in range(_PROBE_TICKS):  # Counted, so that a suspended process loses one.
                    if not probe.done():
                        await asyncio.wait([probe], timeout=_TICK_SECONDS)
                self._threads_run = probe.done()
            finally:
                if probe.cancel():
                    self._cancelled.add(probe)
                del probe
        if not self._threads_run:
            raise RequestFailed(
                "obstore's threads are gone, as they are in a process that was forked after its "
                'parent had used them: start it with the "spawn" method'
            )

    async def _wait(self, future: Any) -> Any:
        try:
            return await future
        except asyncio.CancelledError:
            if future.cancelled():
                self._cancelled.add(future)
            raise
        finally:
            del future  # A traceback keeps this frame.


def check_client_options(storage: Storage) -> None:
    """They have obstore's names and forms, whichever client follows them."""
    with _translated(storage):
        options: Any = storage.client_options
        obstore.store.HTTPStore("https://unused", client_options=options)


@contextlib.contextmanager
def _translated(storage: Storage) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        raise from_obstore(error, storage) from None


def _address(bucket: _Bucket, key: str) -> str:
    """Signing needs none of obstore's threads, so this works in a forked child too."""
    try:
        signed: str = obstore.sign(bucket.store, "GET", key, timedelta(hours=1))
    except TypeError:
        raise RequestFailed(
            "the key has an empty path segment, a segment of dots or a control character"
        ) from None
    return signed.partition("?")[0]


def _open(storage: Storage, scheme: str, name: str) -> _Bucket:
    if not _BUCKET.fullmatch(name):
        raise RequestFailed(f"the URL must have the form {scheme}://bucket/key")
    silence = timedelta(seconds=storage.timeout)
    client = {
        "allow_http": True,  # A bucket is reached so only if its endpoint says so.
        "connect_timeout": silence,
        "read_timeout": silence,
        "timeout": timedelta(days=365),  # A shard is open for as long as its consumer takes.
        **storage.client_options,
    }
    if scheme == "gs":  # Or it unzips an encoded object itself, and sends it with no length.
        client["default_headers"] = {"Accept-Encoding": "gzip", **client.get("default_headers", {})}
    settings = settings_for(scheme, storage.options)
    store = getattr(obstore.store, _STORES[scheme])(
        name, client_options=client, retry_config={"max_retries": 0}, **settings.arguments
    )
    return _Bucket(store, settings)
