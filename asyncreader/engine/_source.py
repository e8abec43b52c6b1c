"""One face for the kinds of source."""

from __future__ import annotations

import functools
import hashlib
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from .._context import Transform
from .._errors import ConfigError, ReaderError
from ..sources import Dataset, ImageFolder, ImageList
from ..sources._passes import is_sequence

_FINGERPRINT_RECORDS = 4096


class Source:
    def __init__(self, given: Any) -> None:
        self.given = given
        self.size: int | None = None
        self._lock = threading.Lock()
        self._spent = False
        if isinstance(given, str | bytes | os.PathLike):
            raise ConfigError(
                f"The source is the path {given!r}. Wrap it in sources.ImageList or "
                "sources.ImageFolder, or give a config to from_config."
            )
        if isinstance(given, Mapping):
            raise ConfigError("The source is one dict. Give a sequence or an iterable of them.")
        if isinstance(given, Dataset) or is_sequence(given):
            self.size = len(given)
        elif not any(hasattr(given, name) for name in ("__iter__", "__aiter__", "at_epoch")):
            raise ConfigError(
                f"The source must be a sequence or an iterable of dicts, not {given!r}."
                + (" Call it to get one." if callable(given) else "")
            )
        self._thread_safe = type(given) in (list, tuple, ImageList, ImageFolder)

    @property
    def in_workers(self) -> bool:
        return isinstance(self.given, Dataset)

    @property
    def may_be_async(self) -> bool:
        return self.size is None and any(hasattr(self.given, n) for n in ("__aiter__", "at_epoch"))

    @property
    def head(self) -> list[Transform]:
        return [self.given.load] if self.in_workers else []

    def record(self, index: int) -> Any:
        if self.in_workers:
            return {}
        if self._thread_safe:
            return self.given[index]
        with self._lock:  # A user's sequence may share a file handle among its items.
            return self.given[index]

    def locate(self, index: int) -> str | None:
        locate = getattr(self.given, "locate", None)
        return None if locate is None or self.size is None else locate(index)

    def stream(self, epoch: int, seed: int) -> Any:
        """The iterable, blocking or async, for one pass."""
        if hasattr(self.given, "at_epoch"):
            return self.given.at_epoch(epoch, seed)
        if self._spent:
            raise ReaderError(
                "The source is an iterator, which an earlier pass has used up. For several "
                "passes, give an object whose __iter__ or __aiter__ starts anew."
            )
        self._spent = hasattr(self.given, "__next__") or hasattr(self.given, "__anext__")
        return self.given

    @functools.cached_property
    def fingerprint(self) -> str:
        """Tells data sets apart, wherever they are mounted. Saved states depend on its value."""
        if hasattr(self.given, "fingerprint"):
            return str(self.given.fingerprint())
        checksum = hashlib.blake2b(digest_size=8)
        size = self.size or 0
        for index in range(0, size, max(1, -(-size // _FINGERPRINT_RECORDS))):
            # Indexing anything but a list may be slow, or random.
            listed = isinstance(self.given, list | tuple)
            record = self.given[index] if listed else {"path": self.locate(index)}
            for text in _telling_parts(record):
                checksum.update(text.encode(errors="replace") + b"\0")
        return checksum.hexdigest()


def _telling_parts(record: Any) -> Iterator[str]:
    for name, value in record.items() if isinstance(record, Mapping) else ():
        if isinstance(value, np.generic):
            value = value.item()
        if name == "path" and isinstance(value, str | os.PathLike):
            yield os.fsdecode(value).partition("?")[0].replace("\\", "/").rpartition("/")[2]
        elif isinstance(value, int | float | str):
            yield str(value)[:256]
        elif isinstance(value, bytes):
            yield f"{len(value)} {value[-32:].hex()}"
        elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            yield f"{value.shape} {value.flat[:: max(1, value.size // 8)].tolist()}"
