"""Tell a URL from a path, and make one safe to show."""

from __future__ import annotations

import re

_SCHEMES = ("http://", "https://", "s3://", "gs://", "az://")
# A careless password may hold "@", so the match runs to the last one before the path.
_USER = re.compile(r"(?<=://)[^/\s]*@")
_QUERY = re.compile(r"(://[^?\n]*)\?\S*?(?=[)\]'\",.:;]*(?:\s|$))")


def is_url(path: str) -> bool:
    """Whether `path` names an object on a server."""
    return "://" in path and path[:8].lower().startswith(_SCHEMES)


def redact(text: str) -> str:
    """`text` with no user, password or query string in any of its URLs."""
    return _USER.sub("", _QUERY.sub(r"\1", text)) if "://" in text else text
