"""GET requests through aiohttp, which shows a reply's status and headers as obstore does not."""

from __future__ import annotations

import base64
import email.utils
import errno
import posixpath
import re
import ssl
import time
from collections.abc import Mapping
from datetime import timedelta
from urllib.parse import quote, unquote_to_bytes, urljoin

import aiohttp
from yarl import URL

from .failures import Cause, RequestFailed, from_status
from .network import Network, Route
from .options import Storage
from .replies import Reply, Version

_BUFFER_BYTES = 1 << 20
_MAX_HEADER_BYTES = 1 << 16
_MAX_PAGE_BYTES = 1 << 14
_MAX_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_CREDENTIALS = ("authorization", "cookie", "proxy-authorization", "x-amz-security-token")
_FOLDER_MARKS = (  # Of the empty object that stands for one, which would pass for an empty shard.
    ("x-ms-resource-type", "directory"),
    ("x-ms-meta-hdi_isfolder", "true"),
    ("content-type", "application/x-directory"),
)
_S3_SIGNATURE = re.compile(r"X-Amz-Signature=\w+")
_RATE_LIMIT = re.compile(r"\br\s*=\s*0\s*;\s*t\s*=\s*(\d{1,9})")  # None left for t seconds.
_PARTS = re.compile(r"(\w+://)(?:([^/?#]*)@)?([^/?#]*)([^?#]*)([^#]*)")
_NEXT_PAGE = re.compile(r'<([^<>\[\]]*)>[^<]*\brel="?next\b')
_DOT_SEGMENT = re.compile(r"/\.\.?(?:/|$)")
_AS_WRITTEN = "!$%&'()*+,/:;=?@[]^|"
_CONTENT_RANGE = re.compile(r"bytes[ =](\d{1,20})-\d+/(\d{1,20})", re.IGNORECASE)
# The units of obstore's durations, by how their names start. The first match wins.
_SECONDS = {"n": 1e-9, "u": 1e-6, "ms": 1e-3, "mil": 1e-3, "s": 1, "mo": 2.63e6, "m": 60, "h": 3600}
_SECONDS |= {"d": 86400, "w": 604800, "M": 2.63e6, "y": 3.156e7}
_CAUSES: list[tuple[type[BaseException], Cause]] = [  # The first match wins.
    (aiohttp.ClientConnectorCertificateError, Cause.CERTIFICATE),
    (aiohttp.ClientConnectorDNSError, Cause.DNS),
    (aiohttp.ClientConnectorError, Cause.CONNECT),
    (aiohttp.ConnectionTimeoutError, Cause.CONNECT),
    (TimeoutError, Cause.TIMEOUT),
    (aiohttp.ClientPayloadError, Cause.CUT),
    (aiohttp.ClientConnectionError, Cause.LOST),
    (OSError, Cause.LOST),
]


class HttpClient:
    """Connections, which belong to the event loop of the first request.

    It follows redirects itself, so that each URL on the way gets its own route and its own checks.
    """

    def __init__(self, storage: Storage) -> None:
        self.network = Network(storage)
        options = self.network.options
        self._timeout = aiohttp.ClientTimeout(
            total=_seconds(options["timeout"]) if "timeout" in options else None,
            sock_connect=_seconds(options.get("connect_timeout", storage.timeout)),
            sock_read=_seconds(options.get("read_timeout", storage.timeout)),
        )
        self.headers = {
            "accept-encoding": "identity",
            "user-agent": options.get("user_agent", "asyncreader"),
        }
        for name, value in options.get("default_headers", {}).items():
            self.headers[name.lower()] = value.decode() if isinstance(value, bytes) else value
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    async def get(
        self, url: str, offset: int, stop: int | None = None, *, token: str = "", s3: bool = False
    ) -> Reply:
        """A reply that starts at `offset`, or before it if the server knows no ranges.

        It may end at `stop`. Credentials, such as a bearer's `token`, stay with the first origin.
        """
        headers = dict(self.headers)
        if offset or stop is not None:
            headers["range"] = f"bytes={offset}-{'' if stop is None else stop - 1}"
        if token:
            headers.setdefault("authorization", f"Bearer {token}")
        signature = _S3_SIGNATURE.search(url) if s3 else None
        if signature:  # S3 refuses a request that is authorised twice.
            headers.pop("authorization", None)
        region, redirected = None, False
        try:
            for _ in range(_MAX_REDIRECTS):
                response, route = await self._send(url, headers, s3)
                region = response.headers.get("x-amz-bucket-region", region)
                if response.status not in _REDIRECTS or "Location" not in response.headers:
                    return await _accept(response, url, offset)
                response.release()
                url = _resolve(url, response.headers["Location"])
                if origin_of(url) != origin_of(route.origin):
                    redirected = True
                    headers = {k: v for k, v in headers.items() if k not in _CREDENTIALS}
                    if signature and signature[0] in url:  # It is void there, and has the token.
                        url = url.partition("?")[0]
            raise Cause.REDIRECT.failure()
        except RequestFailed as failure:
            failure.region, failure.redirected = region or failure.region, redirected
            raise

    async def _send(
        self, url: str, headers: dict[str, str], s3: bool
    ) -> tuple[aiohttp.ClientResponse, Route]:
        """A login in the URL is added to `headers`."""
        try:
            scheme, login, host, path, query = _split(url)
            route = self.network.route(scheme + host, s3)
            if login:
                user, _, password = login.partition(":")
                token = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
                headers["authorization"] = f"Basic {token}"
            target = route.origin + quote(path + query, _AS_WRITTEN, errors="surrogateescape")
            response = await self._connections().get(
                URL(target, encoded=True),
                headers=headers,
                proxy=route.proxy,
                ssl=route.tls,
                allow_redirects=False,
            )
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _diagnose(error) from None
        return response, route

    def _connections(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=self._timeout,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,  # A dropped download goes on by the bytes as sent.
                read_bufsize=_BUFFER_BYTES,
                max_field_size=_MAX_HEADER_BYTES,
            )
        return self._session


def origin_of(url: str) -> tuple[str, str | None, int | None]:
    try:
        parts = URL(url)
        return parts.scheme, parts.host, parts.port
    except ValueError:
        raise RequestFailed("the URL's host or port is not valid") from None


def _resolve(url: str, location: str) -> str:
    """Where a header leads. A whole URL is left as written, since it may be signed."""
    try:
        target = location if _PARTS.match(location) else urljoin(url, location)
    except ValueError:
        target = ""
    if not target.lower().startswith(("http://", "https://")):
        raise Cause.REDIRECT.failure()
    return target


def _split(url: str) -> tuple[str, str | None, str, str, str]:
    if (parts := _PARTS.match(url)) is None or not parts[3]:
        raise RequestFailed("the URL has an empty host")
    scheme, login, host, path, query = parts.groups()
    return (
        scheme,
        login,
        host,
        posixpath.normpath(path) if _DOT_SEGMENT.search(path) else path,
        query,
    )


async def _accept(response: aiohttp.ClientResponse, url: str, offset: int) -> Reply:
    try:
        if response.status not in (200, 203, 206):
            raise await _refusal(response)
        return _reply(response, url, offset)
    except BaseException:
        response.close()
        raise


def _reply(response: aiohttp.ClientResponse, url: str, offset: int) -> Reply:
    headers, start, size = response.headers, 0, response.content_length
    if not size and any(headers.get(k, "").lower().startswith(v) for k, v in _FOLDER_MARKS):
        raise RequestFailed('it is a folder: end its name with "/"')
    if response.status == 206 or "Content-Range" in headers:
        part = _CONTENT_RANGE.fullmatch(headers.get("Content-Range", ""))
        if part is None or int(part[1]) > offset:
            raise Cause.PART.failure()
        start, size = int(part[1]), int(part[2])
    elif size is None and "chunked" not in headers.get("Transfer-Encoding", "").lower():
        raise Cause.NO_LENGTH.failure()  # Its end would look the same as a lost connection.

    async def read() -> bytes:
        try:
            return await response.content.readany()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            raise (
                Cause.TIMEOUT if isinstance(error, TimeoutError) else Cause.CUT
            ).failure() from None

    encoding = ",".join(headers.getall("Content-Encoding", ()))
    modified = _date(headers.get("Last-Modified", "")) or None
    link = _NEXT_PAGE.search(",".join(headers.getall("Link", ())))
    version = Version(size, headers.get("ETag"), modified, encoding)
    return Reply(version, start, read, response.close, urljoin(url, link[1]) if link else None)


async def _refusal(response: aiohttp.ClientResponse) -> RequestFailed:
    if response.status == 301 and "Location" not in response.headers:
        return Cause.REGION.failure()
    try:
        page = await response.content.read(_MAX_PAGE_BYTES)
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        page = b""
    wait, code = _retry_after(response.headers), response.headers.get("X-Error-Code", "")
    return from_status(response.status, page.decode("latin-1"), wait, code)


def _retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    if not value and (limit := _RATE_LIMIT.search(headers.get("RateLimit", ""))):
        return float(limit[1])
    # A date is by the server's clock, which may differ from ours.
    return max(0, (_date(value) or 0) - (_date(headers.get("Date", "")) or time.time()))


def _date(text: str) -> float | None:
    try:
        parsed = email.utils.parsedate_tz(text)
        return parsed and email.utils.mktime_tz(parsed)
    except (ValueError, OverflowError):
        return None


def _diagnose(error: Exception) -> RequestFailed:
    if isinstance(error, aiohttp.ClientHttpProxyError):
        return from_status(error.status, "", _retry_after(error.headers or {}))
    if isinstance(error, aiohttp.ClientConnectorSSLError):
        # An overloaded server may also hang up during the handshake.
        return (
            Cause.LOST if isinstance(error.os_error, ssl.SSLEOFError) else Cause.NOT_TLS
        ).failure()
    if isinstance(error, aiohttp.ClientConnectorError) and error.errno == errno.ECONNREFUSED:
        return Cause.REFUSED.failure()
    for kind, cause in _CAUSES:
        if isinstance(error, kind):
            return cause.failure()
    if isinstance(error, aiohttp.ClientResponseError):
        return RequestFailed("the reply is not valid HTTP")
    return RequestFailed("no valid request can be made of the URL and the headers")


def _seconds(duration: float | timedelta | str) -> float:
    """`client_options` are obstore's, which takes durations such as "1min 30s"."""
    if not isinstance(duration, str):
        return duration.total_seconds() if isinstance(duration, timedelta) else duration
    return sum(
        float(count) * next(size for start, size in _SECONDS.items() if unit.startswith(start))
        for count, unit in re.findall(r"([\d.]+) *([a-zA-Z]+)", duration)
    )
