"""One value as the host has it, and how a worker makes its own value the same."""

from __future__ import annotations

import contextlib
import io
import pickle
import random
import sys
import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from ...base.errors import explain
from ...data.values import ScriptPickler

_MOST_BYTES = 64 << 20
_MOST_PARTS = 1000
_MOST_DEPTH = 4
_SAMPLED_BYTES = 1 << 20  # Of a pickle, not counting its arrays.
_SAMPLED_ARRAYS = 4000
_SAMPLED_ELEMENTS = 32
_TOO_LARGE = f"it takes over {_MOST_BYTES >> 20} MiB"
_READING = "r", "rt", "rb"
_FRESH: dict[type, Any] = {
    random.Random: random.Random,
    np.random.Generator: np.random.default_rng,
    np.random.RandomState: np.random.RandomState,
}

MISSING: Any = object()


class Differs(Exception):
    """The worker's value is not the host's, and cannot be made so."""


@dataclass(frozen=True)
class Unsent:
    """A value that cannot be sent, such as a lock. The worker's own will do if it is alike."""

    kind: str
    reason: str
    parts: dict[Any, Snapshot] | None = None  # Its items or attributes, where they can be told.
    mark: int = 0  # Tells it from another of its kind.


Snapshot: TypeAlias = bytes | Unsent


class NotingPickler(ScriptPickler):
    """Tells `note` of each object, other than plain data, that it meets."""

    def __init__(
        self, file: io.BytesIO, registered: contextlib.ExitStack, note: Callable[[Any], object]
    ) -> None:
        super().__init__(file, registered)
        self._note = note

    def reducer_override(self, value: Any) -> Any:
        self._note(value)
        return super().reducer_override(value)


class _SettingPickler(NotingPickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) in _FRESH:  # With the host's state, all workers would draw alike.
            return _FRESH[type(value)], ()
        if type(value) is object:
            raise pickle.PicklingError("a bare object() means nothing in another process")
        if isinstance(value, io.TextIOWrapper) and value.readable():  # cloudpickle would read it.
            raise pickle.PicklingError("it is an open file")
        if isinstance(value, np.ndarray) and value.nbytes > _MOST_BYTES:  # It may map a file.
            raise pickle.PicklingError(_TOO_LARGE)
        return super().reducer_override(value)


class _SamplingPickler(ScriptPickler):
    """Sums up a few elements of each array and tensor that it meets, and writes none."""

    mark = arrays = 0

    def reducer_override(self, value: Any) -> Any:
        is_tensor = isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))
        if not (is_tensor or (isinstance(value, np.ndarray) and not value.dtype.hasobject)):
            return super().reducer_override(value)
        self.arrays += 1
        if self.arrays > _SAMPLED_ARRAYS:
            raise pickle.PicklingError(_TOO_LARGE)
        flat = value.reshape(-1) if is_tensor else value.flat
        sample = flat[:: len(flat) // _SAMPLED_ELEMENTS + 1].tolist()
        self.mark += zlib.crc32(repr(sample).encode())  # A sum, since a set has no order.
        return int, ()


class _BoundedFile(io.BytesIO):
    most = _MOST_BYTES

    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > self.most:
            raise pickle.PicklingError(_TOO_LARGE)
        return super().write(data)


def _pickled(value: Any, note: Callable[[Any], object]) -> bytes:
    with _BoundedFile() as file, contextlib.ExitStack() as registered:
        _SettingPickler(file, registered, note).dump(value)
        return file.getvalue()


def snapshot(
    value: Any, note: Callable[[Any], object], is_open: Callable[[type], bool], depth: int = 0
) -> Snapshot:
    """`is_open` says whether the attributes of a class's instances may be set one by one."""
    try:
        return _pickled(value, note)
    except Exception as error:
        reason = explain(error)
    parts: dict[Any, Any] | None = None
    if isinstance(value, dict):
        parts = value if all(type(key) in (str, int) for key in value) else None
    elif type(value) in (list, tuple):
        parts = dict(enumerate(value)) if len(value) <= _MOST_PARTS else None
    elif is_open(type(value)):
        parts = getattr(value, "__dict__", None)
    if parts is None or len(parts) > _MOST_PARTS or depth == _MOST_DEPTH or _TOO_LARGE in reason:
        is_large = _TOO_LARGE in reason
        return Unsent(_kind(value, sized=is_large), reason, mark=_mark(value) if is_large else 0)
    each = {key: snapshot(part, note, is_open, depth + 1) for key, part in list(parts.items())}
    return Unsent(_kind(value, sized=False), reason, each)


def without(value: Snapshot, names: set[str]) -> Snapshot:
    """Without the parts of these names, wherever one of them cannot be sent."""
    if isinstance(value, bytes) or not value.parts or not names:
        return value
    left_out = names if any(isinstance(value.parts.get(n), Unsent) for n in names) else ()
    parts = {key: without(part, names) for key, part in value.parts.items() if key not in left_out}
    return replace(value, parts=parts)


def _mark(value: Any) -> int:
    """Of a large value, such as a model into which the script may have loaded other weights."""
    with _BoundedFile() as file, contextlib.ExitStack() as registered:
        file.most = _SAMPLED_BYTES
        pickler = _SamplingPickler(file, registered)
        try:
            pickler.dump(value)
        except Exception:  # Where it stopped need not be the same in a worker.
            return 0
        return pickler.mark


def _kind(value: Any, *, sized: bool) -> str:
    name = type(value).__qualname__
    if isinstance(value, io.BufferedReader | io.TextIOWrapper) and _is_read_by_name(value):
        return f"{name} of {value.name}"
    if type(value) in (list, tuple) or (sized and isinstance(value, dict | set | bytes | str)):
        return f"{name} of {len(value):,}"
    return f"{name} of shape {value.shape}" if isinstance(value, np.ndarray) else name


def _is_read_by_name(file: Any) -> bool:
    """A file that is written, such as a log, may well have another name in each process."""
    return isinstance(getattr(file, "name", None), str) and getattr(file, "mode", "") in _READING


def merged(own: Any, wanted: Snapshot, name: str, differences: list[str]) -> Any:
    """What takes the place of the worker's `own` value: that same object, if it will do."""
    if isinstance(wanted, bytes):
        with contextlib.suppress(Exception):
            if _pickled(own, id) == wanted:
                return own
        try:
            return pickle.loads(wanted)
        except Exception as error:
            differences.append(f"{name} cannot be loaded in a worker ({explain(error)})")
            return own
    if own is MISSING:  # As in a cache of open files. Code that needs it will say so.
        return own
    kind = _kind(own, sized=_TOO_LARGE in wanted.reason)
    if kind != wanted.kind or (wanted.mark and wanted.mark != _mark(own)):
        there = kind if kind != wanted.kind else "has other numbers"
        differences.append(
            f"{name} is {wanted.kind} here but {there} in a worker, and cannot be sent there "
            f"({wanted.reason})"
        )
        return own
    if wanted.parts is None:
        return own
    if type(own) in (list, tuple):
        return type(own)(
            merged(own[n], part, f"{name}[{n}]", differences) for n, part in wanted.parts.items()
        )
    parts = own if isinstance(own, dict) else vars(own)
    for key, part in wanted.parts.items():
        old = parts.get(key, MISSING)
        new = merged(
            old, part, f"{name}[{key!r}]" if parts is own else f"{name}.{key}", differences
        )
        if new is not old:
            parts[key] = new
    return own
