"""Amazon's Signature Version 4, for a GET with no query. obstore can sign only into a URL."""

from __future__ import annotations

import hashlib
import hmac
import time
from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlsplit

_NO_BODY = hashlib.sha256().hexdigest()


@dataclass(frozen=True, repr=False)
class Keys:
    identity: str
    secret: str
    token: str | None


def sign(
    url: str, headers: Mapping[str, str], keys: Keys, region: str, now: float
) -> dict[str, str]:
    """`headers`, named in lower case, with those that authorise the request. `url` is escaped."""
    stamp, parts = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(now)), urlsplit(url)
    sent = {**headers, "x-amz-content-sha256": _NO_BODY, "x-amz-date": stamp}
    if keys.token:
        sent["x-amz-security-token"] = keys.token
    signed = sorted({**sent, "host": parts.netloc}.items())
    names = ";".join(name for name, _ in signed)
    lines = [f"{name}:{' '.join(value.split())}" for name, value in signed]
    request = "\n".join(["GET", parts.path, "", *lines, "", names, _NO_BODY])
    scope = [stamp[:8], region, "s3", "aws4_request"]
    digest = hashlib.sha256(request.encode()).hexdigest()
    signature = f"AWS4{keys.secret}".encode()
    for text in (*scope, "\n".join(["AWS4-HMAC-SHA256", stamp, "/".join(scope), digest])):
        signature = hmac.new(signature, text.encode(), "sha256").digest()
    sent["authorization"] = (
        f"AWS4-HMAC-SHA256 Credential={keys.identity}/{'/'.join(scope)}, "
        f"SignedHeaders={names}, Signature={signature.hex()}"
    )
    return sent
