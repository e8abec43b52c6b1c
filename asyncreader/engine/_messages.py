"""What travels between the engine and its workers: small, with large arrays named by address."""

from __future__ import annotations

import enum
import traceback
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._errors import SampleError, explain
from ..memory import Memory, aligned, nbytes_of

LARGE_BYTES = 1024  # Smaller arrays are cheaper to pickle than to find room for.


class Mark(enum.Enum):
    IN_ROW = enum.auto()  # A field's value: it is in the sample's row of the batch.
    PENDING = enum.auto()
    REJECTED = enum.auto()


class Stored(NamedTuple):
    """An array in the arena."""

    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def view(self, memory: Memory) -> np.ndarray[Any, Any]:
        return memory.array(self.offset, self.shape, self.dtype)


Span: TypeAlias = tuple[int, int]
"""The offset and length of bytes in the arena. A bare tuple, since those pickle fastest."""


class Failure(NamedTuple):
    reason: str
    stage: str
    path: str | None = None
    traceback: str | None = None

    @classmethod
    def of(cls, error: BaseException, stage: str) -> Failure:
        trace = "".join(traceback.format_exception(error))
        if not isinstance(error, SampleError):
            return cls(explain(error), stage, None, trace)
        if error.stage == "read":
            stage = "read"
        return cls(error.reason, stage, error.path, None if stage == "read" else trace)


class Request(NamedTuple):
    """Late reads: records with a path, or indices of the source."""

    keys: list[Any]


Fields: TypeAlias = dict[str, Any]
Layout: TypeAlias = dict[str, Stored]  # Each large field's array for a whole batch.
Shapes: TypeAlias = dict[str, tuple[tuple[int, ...], np.dtype[Any]]]
Outcome: TypeAlias = Fields | Failure | Request | Mark
Answer: TypeAlias = list[Fields | Failure]

Item: TypeAlias = tuple[int, int, int, int, Fields | Span, tuple[Answer, ...], bool]
"""Row, index, position, attempt, the record or its cache entry, late reads, fallback."""


@dataclass(slots=True)
class Space:
    """Free bytes of the arena that one job may fill."""

    offset: int = 0
    end: int = 0

    def claim(self, nbytes: int) -> int | None:
        if self.offset + nbytes > self.end:
            return None
        offset, self.offset = self.offset, self.offset + aligned(nbytes)
        return offset

    def store(self, array: np.ndarray[Any, Any], memory: Memory) -> Any:
        """Its address, or the array itself, to be pickled, if there is no room."""
        if (offset := self.claim(array.nbytes)) is None:
            return array
        stored = Stored(offset, array.shape, array.dtype)
        stored.view(memory)[...] = array
        return stored


@dataclass(slots=True)
class Chunk:
    epoch: int
    settings: Mapping[str, Any]
    items: list[Item]
    layout: Layout
    scratch: Space
    cache: Space | None


@dataclass(slots=True)
class Transformed:
    outcomes: list[Outcome] = field(default_factory=list)
    shapes: list[Shapes] = field(default_factory=list)  # Of the large fields, as they changed.
    seconds: float = 0.0
    entries: list[tuple[int, int, int]] = field(default_factory=list)  # Index, offset, bytes.
    cache_offset: int = 0
    entry_bytes: int = 0  # The largest cache entry that was written or did not fit.


@dataclass(slots=True)
class Finish:
    epoch: int
    settings: Mapping[str, Any]
    position: int
    index: int
    samples: list[tuple[int, Fields]]  # With their rows.
    valid: list[bool]
    layout: Layout  # Where those rows are.
    targets: Layout  # Where the stacked fields go: the same arrays, if they can be closed up.
    scratch: Space


@dataclass(slots=True)
class Finished:
    fields: Fields
    spilled_bytes: int


@dataclass(slots=True)
class Refused:
    failure: Failure
    rows: tuple[int, ...]


def is_large(value: Any) -> bool:
    return type(value) is np.ndarray and value.nbytes >= LARGE_BYTES and not value.dtype.hasobject


def bytes_of(shapes: Shapes) -> int:
    return sum(aligned(nbytes_of(shape, dtype)) for shape, dtype in shapes.values())
