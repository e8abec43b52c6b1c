"""Tells data sets apart, wherever they are mounted. Saved states depend on the values."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

_RECORDS = 4096


def fingerprint_of(source: Any, size: int = 0) -> str:
    if hasattr(source, "fingerprint"):
        return str(source.fingerprint())
    checksum = hashlib.blake2b(digest_size=8)
    for index in range(0, size, max(1, -(-size // _RECORDS))):
        # Indexing anything but a list may be slow, or random.
        listed = isinstance(source, list | tuple)
        for text in _telling_parts(source[index] if listed else {"path": locate(source, index)}):
            checksum.update(text.encode(errors="replace") + b"\0")
    return checksum.hexdigest()


def locate(source: Any, index: int) -> str | None:
    """The list line of a sequence's record, if it tells."""
    try:
        return source.locate(index) if hasattr(source, "locate") else None
    except BaseException:  # A message lacks its line, rather than the failure its message.
        return None


def base_name(path: str) -> str:
    return path.partition("?")[0].replace("\\", "/").rpartition("/")[2]


def _telling_parts(record: Any) -> Iterator[str]:
    for name, value in record.items() if isinstance(record, Mapping) else ():
        if isinstance(value, np.generic):
            value = value.item()
        if name == "path" and isinstance(value, str | os.PathLike):
            yield base_name(os.fsdecode(value))
        elif isinstance(value, int | float | str):
            yield str(value)[:256]
        elif isinstance(value, bytes):
            yield f"{len(value)} {value[-32:].hex()}"
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            yield f"{value.shape} {value.flat[:: max(1, value.size // 8)].tolist()}"
