"""Why a request failed, in words that are safe to show.

The HTTP libraries' errors quote the URL and the server's error page, either of which may hold
credentials, so none is passed on whole.
"""

from __future__ import annotations

import enum
import http.client
import re

from .options import Storage
from .urls import redact

# 520 to 524 are a CDN's words for an origin that is down.
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504, *range(520, 525)}
_CLOUD_CODE = re.compile(r"<Code>([A-Za-z]{1,40})</Code>")
_REGION = re.compile(r"<Region>([^<]*)</Region>")
_STATUS = re.compile(r"non-2xx status code: (\d{3})")
_CREDENTIAL_LOOKUP = re.compile(r"/latest/api/token|/computeMetadata/|/metadata/identity/")


class RequestFailed(Exception):
    """One attempt has failed. `transient` says whether another may succeed."""

    code: str | None = None  # The server's name for the cause.
    region: str | None = None  # Where S3 says that the bucket is.
    redirected: bool = False  # Whether the answer came from another origin.

    def __init__(
        self,
        reason: str,
        *,
        transient: bool = False,
        connected: bool = True,
        status: int | None = None,
        retry_after: float = 0,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.transient = transient
        self.connected = connected
        self.status = status
        self.retry_after = retry_after


class Cause(enum.Enum):
    """The failures that have no status, in our words."""

    NO_LENGTH = "the server sent no Content-Length"
    PART = "the server sent only a part of it"
    NO_RANGES = "the server does not take range requests"
    REGION = "the bucket is in another region: set the option region"
    ODD_KEY = "a key has an empty path segment, a segment of dots or a control character"
    REDIRECT = "a redirect could not be followed"
    ENDLESS_LISTING = "the pages of its listing go round in a circle"
    CERTIFICATE = "the server's certificate is not trusted"
    NOT_TLS = "the server does not speak TLS"
    REFUSED = "the connection was refused"
    DNS = "the host's name could not be resolved"
    CONNECT = "could not connect"
    TIMEOUT = "timed out"
    CUT = "the body was cut short"
    LOST = "the connection was lost"

    def failure(self) -> RequestFailed:
        unreachable = self in (Cause.REFUSED, Cause.DNS, Cause.CONNECT)
        transient = unreachable or self in (Cause.TIMEOUT, Cause.CUT, Cause.LOST)
        return RequestFailed(self.value, transient=transient, connected=not unreachable)


# obstore gives a cause only as text. The first match wins, and tests provoke each for real.
_OBSTORE_WORDS = {
    "Content-Length Header missing": Cause.NO_LENGTH,
    "UnexpectedRange": Cause.PART,
    "NotPartial": Cause.NO_RANGES,
    "redirect without LOCATION": Cause.REGION,
    "InvalidPath": Cause.ODD_KEY,
    "kind: Redirect": Cause.REDIRECT,
    "InvalidCertificate": Cause.CERTIFICATE,
    "InvalidMessage": Cause.NOT_TLS,
    "kind: Timeout": Cause.TIMEOUT,
    "ConnectionRefused": Cause.REFUSED,
    "kind: Connect,": Cause.CONNECT,
    "kind: Body,": Cause.CUT,
    "kind: Request,": Cause.LOST,
}


def from_status(status: int, page: str, retry_after: float = 0, code: str = "") -> RequestFailed:
    """`code` is the cause as a header names it."""
    reason = f"HTTP {status} {http.client.responses.get(status, '')}".rstrip()
    if named := _CLOUD_CODE.search(f"{page}<Code>{code}</Code>"):
        reason += f" ({named[1]})"
    transient = status in _TRANSIENT_STATUSES or (status == 202 and retry_after > 0)
    failure = RequestFailed(reason, transient=transient, status=status, retry_after=retry_after)
    failure.code = named[1] if named else None
    failure.region = region[1] if (region := _REGION.search(page)) else None
    return failure


def from_obstore(error: BaseException, storage: Storage) -> BaseException:
    """A `RequestFailed`, or `error` itself if it is an interruption rather than a failure."""
    if type(error).__name__ in ("PanicException", "RustPanic"):
        return RequestFailed("no valid request can be made of the URL, the endpoint and the keys")
    if isinstance(error, RequestFailed) or not isinstance(error, Exception):
        return error
    text = str(error)
    if status := _STATUS.search(text):
        failure = from_status(int(status[1]), text)
    elif causes := [cause for words, cause in _OBSTORE_WORDS.items() if words in text]:
        failure = causes[0].failure()
    else:
        failure = RequestFailed(_scrub(text.partition("\n")[0], storage))
    if _CREDENTIAL_LOOKUP.search(text):
        reason = "no credentials were found: set keys, or skip_signature for a public bucket"
        return RequestFailed(reason, transient=failure.transient, connected=False)
    return failure


def _scrub(line: str, storage: Storage) -> str:
    for value in (*storage.options.values(), *storage.client_options.values()):
        if isinstance(value, str) and len(value) > 3:
            line = line.replace(value, "...")
    # A value that could not be parsed is shown in double quotes, wherever it came from.
    return re.sub(r'".*"', '"..."', redact(line))[:200]
