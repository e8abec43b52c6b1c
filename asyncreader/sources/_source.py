"""One face, for the engine, on every kind of source."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._context import Transform
from .._errors import ConfigError, ReaderError, name_sample
from ._dataset import Dataset
from ._image_folder import ImageFolder
from ._image_list import ImageList
from ._passes import is_sequence, is_stream
from ._urls import redact

_FINGERPRINT_RECORDS = 4096


class Source:
    def __init__(self, given: Any) -> None:
        self.given = given
        self.size: int | None = None
        self._lock = threading.Lock()
        self.turns = 0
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
        elif not is_stream(given):
            raise ConfigError(
                f"The source must be a sequence or an iterable of dicts, not {given!r}."
                + (" Call it to get one." if callable(given) else "")
            )
        self.thread_safe = type(given) in (list, tuple, ImageList, ImageFolder)

    @property
    def in_workers(self) -> bool:
        return isinstance(self.given, Dataset)

    @property
    def may_be_async(self) -> bool:
        return self.size is None and any(hasattr(self.given, n) for n in ("__aiter__", "at_epoch"))

    @property
    def head(self) -> list[Transform]:
        return [self.given.load] if self.in_workers else []

    @contextlib.contextmanager
    def turn(self, gives_up: Callable[[], bool] = bool) -> Iterator[None]:
        """Indexing needs it, since a user's items may share a file handle."""
        while not (lock := self._lock).acquire(timeout=0.05):
            if gives_up():
                raise ReaderError("Nobody waits for this record any more.")
        self.turns += 1
        try:
            yield
        finally:
            lock.release()

    def abandon_turn(self) -> None:
        """Lets the others index again, although a stuck call still has the lock."""
        self._lock = threading.Lock()
        self.turns += 1

    def record(self, index: int) -> Any:
        with self.turn():
            return {} if self.in_workers else self.given[index]

    def columns(self, indices: NDArray[np.int64]) -> dict[str, Any] | None:
        """Many records at once, if the source is one of ours and they all name local files."""
        ours = type(self.given).__module__.startswith("asyncreader")
        gather = getattr(self.given, "_columns", None) if ours else None
        if gather is None or (found := gather(indices)) is None:
            return None
        paths, others = found
        return {"path": os.fsdecode(b"\0".join(paths)).split("\0"), **others}

    def locate(self, index: int) -> str | None:
        locate = getattr(self.given, "locate", None)
        try:
            return None if locate is None or self.size is None else locate(index)
        except BaseException:  # A message lacks its line, rather than the failure its message.
            return None

    def name(self, index: int, path: str | None) -> str:
        path, origin = self.whence(index, path)
        return name_sample(path, index, origin)

    def whence(self, index: int, path: str | None) -> tuple[str | None, str | None]:
        """A sample's file, and the list line that named it."""
        origin = self.locate(index)
        return (origin, None) if path is None else (redact(path), origin)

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


def path_of(record: Any) -> str | None:
    """As messages may show it."""
    path = record.get("path") if isinstance(record, Mapping) else None
    return redact(os.fsdecode(path)) if isinstance(path, str | bytes | os.PathLike) else None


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
