"""GET requests through aiohttp, which shows a reply's status and headers as obstore does not."""

from __future__ import annotations

import base64
import email.utils
import errno
import functools
import ipaddress
import posixpath
import re
import ssl
import time
import urllib.request
from collections.abc import Mapping
from datetime import timedelta
from typing import Any
from urllib.parse import quote, unquote_to_bytes

import aiohttp
from yarl import URL

from .failures import Cause, RequestFailed, from_status
from .options import Storage, is_true
from .replies import Reply, Version

_BUFFER_BYTES = 1 << 20
_MAX_HEADER_BYTES = 1 << 16
_MAX_PAGE_BYTES = 1 << 14
_PARTS = re.compile(r"(\w+://)(?:([^/?#]*)@)?([^/?#]*)([^?#]*)([^#]*)")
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
    (aiohttp.TooManyRedirects, Cause.REDIRECT),
    (aiohttp.RedirectClientError, Cause.REDIRECT),
    (aiohttp.ClientPayloadError, Cause.CUT),
    (aiohttp.ClientConnectionError, Cause.LOST),
    (OSError, Cause.LOST),
]


class HttpClient:
    """Connections, which belong to the event loop of the first request."""

    def __init__(self, storage: Storage) -> None:
        options = {k.lower(): v for k, v in storage.client_options.items()}
        self._tls = _tls(options)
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
        self._route = functools.lru_cache(256)(functools.partial(_route, options))
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        session, self._session = self._session, None
        if session is not None:
            await session.close()

    async def get(self, url: str, offset: int, extra: Mapping[str, str] | None = None) -> Reply:
        """A reply that starts at `offset`, or before it if the server knows no ranges."""
        headers = dict(extra or {})
        if offset:
            headers["range"] = f"bytes={offset}-"
        try:
            scheme, login, host, path, query = _split(url)
            origin, proxy = self._route(scheme + host)
            if login:
                user, _, password = login.partition(":")
                token = base64.b64encode(unquote_to_bytes(f"{user}:{password}")).decode()
                headers["authorization"] = f"Basic {token}"
            target = URL(origin + quote(path + query, _AS_WRITTEN), encoded=True)
            response = await self._connections().get(target, headers=headers, proxy=proxy)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _diagnose(error) from None
        try:
            if response.status not in (200, 203, 206):
                raise await _refusal(response)
            return _reply(response, offset)
        except BaseException:
            response.close()
            raise

    def _connections(self) -> aiohttp.ClientSession:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
                timeout=self._timeout,
                headers=self.headers,
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,  # A dropped download goes on by the bytes as sent.
                requote_redirect_url=False,  # It may be signed.
                read_bufsize=_BUFFER_BYTES,
                max_field_size=_MAX_HEADER_BYTES,
            )
        return self._session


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


def _reply(response: aiohttp.ClientResponse, offset: int) -> Reply:
    headers, start, size = response.headers, 0, response.content_length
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
    version = Version(size, headers.get("ETag"), headers.get("Last-Modified"), encoding)
    return Reply(version, start, read, response.close)


async def _refusal(response: aiohttp.ClientResponse) -> RequestFailed:
    if response.status == 301 and "Location" not in response.headers:
        return Cause.REGION.failure()
    try:
        page = await response.content.read(_MAX_PAGE_BYTES)
    except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
        page = b""
    return from_status(response.status, page.decode("latin-1"), _retry_after(response.headers))


def _retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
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


def _route(options: Mapping[str, Any], address: str) -> tuple[str, str | None]:
    """The origin as it is sent, and its proxy. aiohttp would look that up for every request."""
    url = URL(address)
    if url.scheme == "http" and not is_true(options.get("allow_http", True)):
        raise RequestFailed("it is an http:// URL, and allow_http is off")
    if "proxy_url" in options:
        proxy, direct = options["proxy_url"], options.get("proxy_excludes", "")
    else:
        proxies = urllib.request.getproxies()
        proxy, direct = proxies.get(url.scheme, proxies.get("all")), proxies.get("no", "")
    if not proxy or any(_covers(entry.strip(), url.host or "") for entry in direct.split(",")):
        return str(url), None
    return str(url), proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, host: str) -> bool:
    """Whether an entry of NO_PROXY, a domain or a network, includes the host."""
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        return entry == "*" or f".{host}".endswith("." + entry.lstrip(".").lower())


def _tls(options: Mapping[str, Any]) -> ssl.SSLContext | bool:
    if is_true(options.get("allow_invalid_certificates")):
        return False
    roots = [options[key] for key in ("root_certificate", "proxy_ca_certificate") if key in options]
    system = not is_true(options.get("disable_system_certificates"))
    if system and not roots:
        return True
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if system:
        context.load_default_certs()
    for pem in roots:
        try:
            context.load_verify_locations(cadata=pem.decode() if isinstance(pem, bytes) else pem)
        except (ssl.SSLError, ValueError, TypeError):
            raise RequestFailed("a certificate in client_options is not PEM text") from None
    return context


def _seconds(duration: float | timedelta | str) -> float:
    """`client_options` are obstore's, which takes durations such as "1min 30s"."""
    if not isinstance(duration, str):
        return duration.total_seconds() if isinstance(duration, timedelta) else duration
    return sum(
        float(count) * next(size for start, size in _SECONDS.items() if unit.startswith(start))
        for count, unit in re.findall(r"([\d.]+) *([a-zA-Z]+)", duration)
    )
