"""What an obstore error means, in words that are safe to show.

Its errors quote the URL and the server's error page, either of which may hold credentials, and
give their cause only as text. So the text is matched here, and never passed on whole.
"""

from __future__ import annotations

import http.client
import re
from typing import NamedTuple

from .._errors import SampleError
from ._storage import Storage
from ._urls import redact

_STATUS = re.compile(r"non-2xx status code: (\d{3})")
_CLOUD_CODE = re.compile(r"<Code>([A-Za-z]{1,40})</Code>")
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}
_CREDENTIAL_LOOKUP = re.compile(r"/latest/api/token|/computeMetadata/|/metadata/identity/")
# The first match wins: (obstore's words, ours, whether trying again may help).
_CAUSES = [
    ("Content-Length Header missing", "the server sent no Content-Length", False),
    ("redirect without LOCATION", "the bucket is in another region: set the option region", False),
    ("kind: Redirect", "a redirect could not be followed", False),
    ("InvalidCertificate", "the server's certificate is not trusted", False),
    ("InvalidMessage", "the server does not speak TLS", False),
    ("kind: Timeout", "timed out", True),
    ("ConnectionRefused", "the connection was refused", True),
    ("dns error", "the host's name could not be resolved", True),
    ("kind: Connect,", "could not connect", True),
    ("kind: Body,", "the body was cut short", True),
    ("kind: Request,", "the connection was lost", True),
]


class Failure(NamedTuple):
    reason: str
    transient: bool = False


def diagnose(error: BaseException, storage: Storage) -> Failure:
    """Raises `error` again if it is an interruption rather than a failure."""
    if isinstance(error, SampleError):
        return Failure(error.reason)
    if type(error).__name__ in ("PanicException", "RustPanic"):
        return Failure("no valid request can be made of the URL, the endpoint and the keys")
    if not isinstance(error, Exception):
        raise error
    text = str(error)
    failure = _match(text) or Failure(_scrub(text.partition("\n")[0], storage))
    if _CREDENTIAL_LOOKUP.search(text):
        reason = "no credentials were found: set keys, or skip_signature for a public bucket"
        return failure._replace(reason=reason)
    return failure


def _match(text: str) -> Failure | None:
    if found := _STATUS.search(text):
        status = int(found[1])
        reason = f"HTTP {status} {http.client.responses.get(status, '')}".rstrip()
        if code := _CLOUD_CODE.search(text):
            reason += f" ({code[1]})"
        return Failure(reason, status in _TRANSIENT_STATUSES)
    for words, reason, transient in _CAUSES:
        if words in text:
            return Failure(reason, transient)
    return None


def _scrub(line: str, storage: Storage) -> str:
    for value in (*storage.options.values(), *storage.client_options.values()):
        if isinstance(value, str) and len(value) > 3:
            line = line.replace(value, "...")
    # A value that could not be parsed is shown in double quotes, wherever it came from.
    return re.sub(r'".*"', '"..."', redact(line))[:200]
