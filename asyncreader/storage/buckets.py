"""Object stores, through obstore.

obstore hides a reply's status and headers, Retry-After among them. So for S3 it only signs a URL,
which `HttpClient` fetches. That also fetches and lists with Azure's shared access signatures, which
obstore would pass on in a redirect's Referer. obstore makes the other requests and listings. Its
own retries are off, as two layers of them would multiply.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import quote

import obstore

from .azure_listing import AzureListing
from .bucket_listing import BucketListing
from .bucket_options import Settings, settings_for
from .failures import Cause, RequestFailed
from .http import HttpClient
from .obstore_calls import ObstoreCalls, translated
from .options import Storage
from .replies import Reply, Version
from .retries import Retry

T = TypeVar("T")

_STORES = {"s3": "S3Store", "gs": "GCSStore", "az": "AzureStore"}
_MAX_STORES = 64
_CHUNK_BYTES = 1 << 18
_VALIDITY = timedelta(minutes=15)  # As long as S3 takes a signature in a header.
_BUCKET = re.compile(r"[\w.$-]+", re.ASCII)
_REGION = re.compile(r"[a-z0-9-]{1,40}")  # It becomes part of a host's name.
# obstore would refuse most of these, but read another object for a slash at either end.
_ODD_KEY = re.compile(r"(?:^|/)\.{0,2}(?:/|\Z)|[\x00-\x1f\x7f]")


@dataclass
class _Bucket:
    """`direct` says that signed URLs are used."""

    name: str
    store: Any
    settings: Settings
    direct: bool
    takes_ranges: bool = True

    @property
    def azure_url(self) -> str:
        return f"{self.settings.endpoint.rstrip('/')}/{self.name}"


class ObjectStores:
    """Requests for `s3://`, `gs://` and `az://` URLs. Each raises `RequestFailed`."""

    def __init__(self, storage: Storage, http: HttpClient) -> None:
        self._storage, self._http, self._calls = storage, http, ObstoreCalls(storage)
        self._bucket = functools.lru_cache(_MAX_STORES)(functools.partial(_open, storage, http))
        self._regions: dict[tuple[str, str], str] = {}

    def close(self) -> None:
        self._bucket.cache_clear()
        self._calls.close()

    async def get(self, url: str, offset: int, stop: int | None = None) -> Reply:
        """As `HttpClient.get`."""
        key = _key(url)
        bucket = self._locate(url)
        if sas := bucket.settings.sas:
            name = quote(key, errors="surrogateescape")
            return await self._http.get(f"{bucket.azure_url}/{name}?{sas}", offset, stop)
        if bucket.direct:
            try:
                return await self._in_region(url, lambda b: self._get_direct(b, key, offset, stop))
            except RequestFailed as failure:
                if not await self._may_refuse_signed_urls(self._locate(url), failure):
                    raise
        reply = await self._in_region(url, lambda b: self._get_by_obstore(b, key, offset, stop))
        self._locate(url).direct = False
        return reply

    async def list(self, folder: str, start: str, retry: Retry) -> set[str]:
        """As `Remote.list`."""
        prefix = _prefix(folder)
        return await self._in_region(
            folder, lambda b: self._listing(b, retry).folder(prefix, start)
        )

    async def tree(self, folder: str, retry: Retry) -> set[str]:
        """As `Remote.tree`."""
        prefix = _prefix(folder)
        return await self._in_region(folder, lambda b: self._listing(b, retry).tree(prefix))

    def _listing(self, bucket: _Bucket, retry: Retry) -> AzureListing | BucketListing:
        if sas := bucket.settings.sas:
            return AzureListing(self._http, bucket.azure_url, sas, retry)
        return BucketListing(self._calls, bucket.store)

    def _locate(self, url: str) -> _Bucket:
        where = _bucket_of(url)
        return self._bucket(*where, self._regions.get(where))

    async def _in_region(self, url: str, request: Callable[[_Bucket], Awaitable[T]]) -> T:
        """Makes the request, and once more if S3 says that the bucket is in another region."""
        bucket = self._locate(url)
        try:
            return await request(bucket)
        except RequestFailed as failure:
            if not bucket.settings.region or not _is_refusal(failure):
                raise
            region = failure.region
            if region is None and failure.status is None:  # obstore has hidden the header.
                region = await self._ask_region(bucket)
            if not region or region == bucket.settings.region or not _REGION.fullmatch(region):
                raise
        self._regions[_bucket_of(url)] = region
        return await request(self._locate(url))

    async def _ask_region(self, bucket: _Bucket) -> str | None:
        """From the refusal of a request for any key, which needs no credentials."""
        try:
            url = (await self._sign(bucket, "region")).partition("?")[0]
            (await self._http.get(url, 0, 1, s3=True)).close()
        except RequestFailed as failure:
            if failure.transient:
                raise
            return failure.region
        return None

    async def _may_refuse_signed_urls(self, bucket: _Bucket, failure: RequestFailed) -> bool:
        """A bucket's policy may forbid them, and not every S3-compatible server knows them."""
        # obstore would carry the session token along a redirect.
        if bucket.settings.anonymous or failure.redirected or not _is_refusal(failure):
            return False
        return await self._calls.threads_run()

    async def _get_direct(self, bucket: _Bucket, key: str, offset: int, stop: int | None) -> Reply:
        url = await self._sign(bucket, key)
        if bucket.settings.anonymous:
            url = url.partition("?")[0]
        return await self._http.get(url, offset, stop, s3=True)

    async def _sign(self, bucket: _Bucket, key: str) -> str:
        request = bucket.store, "GET", key, _VALIDITY
        if bucket.settings.at_hand:  # This needs none of obstore's threads, and a tenth of the CPU.
            return str(self._calls.now(obstore.sign, *request))
        return str(await self._calls.call(obstore.sign_async, *request))

    async def _get_by_obstore(
        self, bucket: _Bucket, key: str, offset: int, stop: int | None
    ) -> Reply:
        """Asks for a range even from byte 0: only then does obstore check that all of it comes."""
        get = functools.partial(self._calls.call, obstore.get_async, bucket.store, key)
        response = None
        if bucket.takes_ranges:
            try:
                wanted = {"offset": offset} if stop is None else (offset, stop)
                response = await get(options={"range": wanted})
            except RequestFailed as failure:
                if failure.reason == Cause.NO_RANGES.value:
                    bucket.takes_ranges = False
                elif failure.status != 416:  # An empty object has no range.
                    raise
        if response is None:
            response = await get()
            if not response.meta["e_tag"]:  # The only sign left of a 202 or a 204.
                raise RequestFailed("the reply has no ETag, so it is not an object")
        meta, start = response.meta, response.range[0]
        encoding = response.attributes.get("Content-Encoding", "")
        body = [response.stream(_CHUNK_BYTES)]  # Letting go of it hangs up.

        async def read() -> bytes:
            return bytes(await self._calls.call(lambda: anext(body[0])) or b"")

        modified = meta["last_modified"].timestamp() or None
        version = Version(meta["size"], meta["e_tag"], modified, encoding)
        return Reply(version, start, read, body.clear)


def check_client_options(storage: Storage) -> None:
    """They have obstore's names and forms, whichever client follows them."""
    with translated(storage):
        options: Any = storage.client_options
        obstore.store.HTTPStore("https://unused", client_options=options)


def _is_refusal(failure: RequestFailed) -> bool:
    """Whether the request may be at fault, rather than the object or the server."""
    return failure.status in (400, 401, 403, 501) or failure.reason == Cause.REGION.value


def _bucket_of(url: str) -> tuple[str, str]:
    scheme, _, rest = url.partition("://")
    return scheme.lower(), rest.partition("/")[0]


def _key(url: str) -> str:
    key = url.partition("://")[2].partition("/")[2]
    if _ODD_KEY.search(key):
        raise Cause.ODD_KEY.failure()
    return key


def _prefix(folder: str) -> str:
    return f"{_key(folder)}/" if folder.count("/") > 2 else ""


def _open(
    storage: Storage, http: HttpClient, scheme: str, name: str, region: str | None
) -> _Bucket:
    if not _BUCKET.fullmatch(name):
        raise RequestFailed(f"the URL must have the form {scheme}://bucket/key")
    silence = timedelta(seconds=storage.timeout)
    with translated(storage):
        settings = settings_for(scheme, storage.options, region)
        client = {
            "allow_http": True,  # A bucket is reached so only if its endpoint says so.
            "connect_timeout": silence,
            "read_timeout": silence,
            "timeout": timedelta(days=365),  # A shard is open for as long as its consumer takes.
            **http.network.options_for_obstore(settings.endpoint, scheme == "s3"),
        }
        if scheme == "gs":  # Or it unzips an encoded object itself, and sends it with no length.
            headers = {"Accept-Encoding": "gzip", **client.get("default_headers", {})}
            client["default_headers"] = headers
        store = getattr(obstore.store, _STORES[scheme])(
            name, client_options=client, retry_config={"max_retries": 0}, **settings.arguments
        )
    # S3 wants these headers signed, and a URL's signature covers none.
    custom = not settings.anonymous and any(name.startswith("x-amz-") for name in http.headers)
    return _Bucket(name, store, settings, settings.direct and not custom)
