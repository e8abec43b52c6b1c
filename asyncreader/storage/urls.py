"""Tell a URL from a path, and make one safe to show."""

from __future__ import annotations

import re

_SCHEMES = ("http://", "https://", "s3://", "gs://", "az://", "hf://")
# A password that nobody escaped may hold "/", "?" or "@". A port is not a password.
_USER = re.compile(r"(?<=://)(?:[^/?\s:@\[]*:(?!\d+[/?])[^@\s]*@)?(?:[^/?\s]*@)?")
_QUERY = re.compile(r"(://[^?\n]*)\?\S*?(?=[)\]'\",.:;]*(?:\s|$))")


def is_url(path: str) -> bool:
    """Whether `path` names an object on a server."""
    return "://" in path and path[:8].lower().startswith(_SCHEMES)


def redact(text: str) -> str:
    """`text` with no user, password or query string in any of its URLs."""
    return _QUERY.sub(r"\1", _USER.sub("", text)) if "://" in text else text
