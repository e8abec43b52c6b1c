"""Tells a compressed file by its first bytes, and unpacks it."""

from __future__ import annotations

import importlib
import io
import re
import sys
import zlib
from typing import Any

from ..base.errors import SampleError

_ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
_MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "bz2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "lzma": re.compile(rb"\xfd7zXZ\0|\x5d\0\0.{10}\0(?!\0{4})", re.DOTALL),
    # pzstd and the seekable format may begin with a frame that is to be skipped.
    _ZSTD: re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),
}
_ENDING = re.compile(r"\.(gz|gzip|bz2|xz|lzma|zst|zstd)\Z")
_ZSTD_WINDOW_BITS = 31  # As `zstd --long=31` needs. Only a file that asks for it gets the memory.


def without_compression(name: str) -> str:
    """In lower case, and with no ending such as `.gz`."""
    return _ENDING.sub("", name.lower())


def compression_of(head: bytes, name: str = "") -> str | None:
    """The module that unpacks a file. `head` is its first 16 bytes or more, or else all of it."""
    if not head and _ENDING.search(name.lower()):  # Even no text makes some bytes when packed.
        raise SampleError("it is cut short: a compressed file cannot be empty", stage="read")
    if head.startswith(b"PK\3\4"):
        reason = "it is a zip archive, which cannot be streamed. Unzip it, or use gzip or zstd"
        raise SampleError(reason, stage="read")
    return next((module for module, magic in _MAGIC.items() if magic.match(head)), None)


def unpack(name: str, file: io.BufferedReader[Any]) -> tuple[Any, tuple[type[Exception], ...]]:
    """The file as unpacked, and the errors that damage to it raises."""
    try:
        module = importlib.import_module(name)  # A Python may be built without any of them.
    except ImportError:
        reason = f"is compressed, and this Python lacks the module {name} to unpack it"
        raise SampleError(reason, stage="read") from None
    error = getattr(module, "LZMAError", None) or getattr(module, "ZstdError", zlib.error)
    options = {}
    if name == _ZSTD:
        options["options"] = {module.DecompressionParameter.window_log_max: _ZSTD_WINDOW_BITS}
    return module.open(file, **options), (error, EOFError, OSError)
