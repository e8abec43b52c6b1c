"""A record's form in a job: the host packs it, and the worker unpacks a copy for each attempt."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..base.errors import SampleError, explain
from ..core.columns import Stored
from ..data.context import Sample
from ..data.values import CopiedValue
from ..memory import Memory
from ..sources import Read
from ..sources.internal import PlainRecord, Unparsed, parsed

_Room: TypeAlias = Callable[[int], tuple[int, NDArray[np.uint8]]]
"""Gives the offset and the bytes of that much of the arena."""

_INLINE_BYTES = 4096  # Smaller values are cheaper to pickle than to find room for.
_AS_THEY_ARE = frozenset({int, float, bool, str, type(None)})
_PACKED = frozenset({tuple, Stored, CopiedValue, Unparsed})  # A tuple is the span of some bytes.
_BYTES = bytes, bytearray, memoryview
_FORBIDDEN = (
    'this Batcher reads no path, URL or sources.Read. Put the bytes in "data", or pass '
    "allow_paths=True if records are trusted."
)


@dataclass
class RecordPacker:
    max_file_bytes: int
    allow_paths: bool
    shared: bool  # The workers see the arena, so large values go there.
    pickles: bool  # Other values are pickled; for threads, they are copied.

    def path_of(self, record: Any) -> str | None:
        if type(record) is not dict and not isinstance(record, Mapping):
            raise SampleError(
                f"a record must be a dict, not {type(record).__name__}. "
                "sources.Dataset wraps a data set that gives tuples."
            )
        if type(record) is PlainRecord:
            return None
        if (path := record.get("path")) is None or type(path) is str:
            return path
        is_path = "data" not in record or isinstance(path, str | bytes | os.PathLike)
        return os.fsdecode(path) if is_path else None

    def pack(self, record: Mapping[str, Any], room: _Room) -> dict[str, Any]:
        """A `Read` is left for `read_values`, which needs nothing of the source."""
        if not self.allow_paths:
            # Any other "data", None included, tells transforms to open the path themselves.
            named = record.get("path") is not None and not isinstance(record.get("data"), _BYTES)
            if named or any(isinstance(value, Read) for value in record.values()):
                raise SampleError(_FORBIDDEN)
        if _AS_THEY_ARE.issuperset(map(type, record.values())):
            return dict(record)
        return {name: self._pack_value(name, value, room) for name, value in record.items()}

    def read_values(self, packed: dict[str, Any], room: _Room) -> None:
        for name, value in packed.items():
            if type(value) not in _AS_THEY_ARE and isinstance(value, Read):
                packed[name] = self._pack_value(name, value.read(), room)

    def _pack_value(self, name: str, value: Any, room: _Room) -> Any:
        if type(value) in _AS_THEY_ARE or isinstance(value, Read | Unparsed | np.number | np.bool_):
            return value
        if isinstance(value, _BYTES):
            view = memoryview(value)
            if name == "data" and view.nbytes > self.max_file_bytes:
                raise SampleError(too_large(view.nbytes, self.max_file_bytes))
            if not self.shared or view.nbytes <= _INLINE_BYTES or not view.c_contiguous:
                return bytes(value)
            offset, into = room(view.nbytes)
            into[:] = np.frombuffer(view, np.uint8)  # NumPy lets go of the GIL.
            return offset, view.nbytes
        is_array = type(value) is np.ndarray and not value.dtype.hasobject
        if is_array and self.shared and value.nbytes > _INLINE_BYTES:
            offset, into = room(value.nbytes)
            np.ndarray(value.shape, value.dtype, into)[...] = value
            return Stored(offset, value.shape, value.dtype)
        try:
            return CopiedValue.of(value, self.pickles)
        except Exception as error:
            reason = f"its field {name!r} cannot be sent to a worker: {explain(error)}"
            raise SampleError(reason) from error


def is_plain(record: Any, most_bytes: int) -> bool:
    """Whether packing it runs no user code, and copies little."""
    return type(record) is dict and all(
        type(value) in _AS_THEY_ARE
        or (type(value) in (bytes, bytearray) and len(value) <= most_bytes)
        for value in record.values()
    )


def too_large(size: int, limit: int) -> str:
    return f"it has {size:,} bytes, over max_file_bytes={limit:,}"


def unpack(record: dict[str, Any] | tuple[Any, ...], file: Any, memory: Memory) -> Sample:
    """Copies, so that a transform that writes to its input cannot spoil a second attempt."""
    if isinstance(record, tuple):
        sample: Sample = parsed(record)
        sample = sample if type(sample) is dict else dict(sample)
    elif _PACKED.isdisjoint(map(type, record.values())):
        sample = record.copy()
    else:
        sample = {name: _unpack_value(value, memory) for name, value in record.items()}
    if file is not None:
        sample["data"] = file if type(file) is bytes else bytes(memory.span(*file))
    return sample


def _unpack_value(value: Any, memory: Memory) -> Any:
    if type(value) is tuple:
        return bytes(memory.span(*value))
    if type(value) is Stored:
        return value.view(memory).copy()
    if type(value) is Unparsed:
        return value.parse()
    return value.open() if type(value) is CopiedValue else value
