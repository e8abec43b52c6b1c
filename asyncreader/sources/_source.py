"""One face, for the engine, on every kind of source."""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..base.errors import ConfigError, ReaderError, name_sample
from ..data.context import Transform
from ..data.field_types import FieldTypes
from ..storage.urls import redact
from ._dataset import Dataset
from ._fingerprint import fingerprint_of, locate
from .lists.image_folder import ImageFolder
from .lists.image_list import ImageList
from .streams.hugging_face import as_records, is_table, types_of_features
from .streams.member_of import is_sequence, is_stream


class Source:
    """`wants_files` is the field into which the first transform decodes "data", if it does."""

    def __init__(self, given: Any, *, wants_files: str | None = None) -> None:
        self.original = given
        self.given = as_records(given, wants_files)
        self.size: int | None = None
        self._lock = threading.Lock()
        self.turns = 0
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
    def allows_nulls(self) -> bool:
        return self.size is None or is_table(self.original)

    @property
    def field_types(self) -> FieldTypes:
        """Those that are known with nothing read."""
        return types_of_features(self.original)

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
        gather = getattr(self.given, "gather_columns", None) if ours else None
        if gather is None or (found := gather(indices)) is None:
            return None
        paths, others = found
        return {"path": os.fsdecode(b"\0".join(paths)).split("\0"), **others}

    def locate(self, index: int) -> str | None:
        return None if self.size is None else locate(self.original, index)

    def name(self, index: int, path: str | None) -> str:
        path, origin = self.whence(index, path)
        return name_sample(path, index, origin)

    def whence(self, index: int, path: str | None) -> tuple[str | None, str | None]:
        """A sample's file, and the list line that named it."""
        origin = self.locate(index)
        return (origin, None) if path is None else (redact(path), origin)

    @functools.cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.original, self.size or 0)


def path_of(record: Any) -> str | None:
    """As messages may show it."""
    path = record.get("path") if isinstance(record, Mapping) else None
    return redact(os.fsdecode(path)) if isinstance(path, str | bytes | os.PathLike) else None
