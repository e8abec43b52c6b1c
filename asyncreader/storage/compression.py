"""Tells a compressed file by its first bytes, and unpacks it."""

from __future__ import annotations

import importlib
import io
import re
import zlib
from typing import Any

from ..base.errors import SampleError

_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "lzma": re.compile(rb"\xfd7zXZ\0|\x5d\0\0.{10}\0(?!\0{4})", re.DOTALL),
    "compression.zstd": re.compile(rb"\x28\xb5\x2f\xfd"),
}


def compression_of(head: bytes) -> str | None:
    """The name of the module that unpacks it."""
    return next((name for name, magic in _MAGIC.items() if magic.match(head)), None)


def unpack(name: str, file: io.BufferedReader[Any]) -> tuple[Any, tuple[type[Exception], ...]]:
    """The file as unpacked, and the errors that damage to it raises."""
    try:
        module = importlib.import_module(name)  # A Python may be built without any of them.
    except ImportError:
        reason = f"is compressed, and this Python lacks the module {name} to unpack it"
        raise SampleError(reason, stage="read") from None
    error = getattr(module, "LZMAError", None) or getattr(module, "ZstdError", zlib.error)
    return module.open(file), (error, EOFError, OSError)
