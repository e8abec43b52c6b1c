"""One value as the host has it, and how a worker makes its own value the same."""

from __future__ import annotations

import contextlib
import io
import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from ...base.errors import explain
from ...data.values import ScriptPickler

_MOST_BYTES = 64 << 20
_MOST_PARTS = 1000
_MOST_DEPTH = 4
_TOO_LARGE = f"it takes over {_MOST_BYTES >> 20} MiB"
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
        if isinstance(value, np.ndarray) and value.nbytes > _MOST_BYTES:  # It may map a file.
            raise pickle.PicklingError(_TOO_LARGE)
        return super().reducer_override(value)


class _BoundedFile(io.BytesIO):
    def write(self, data: Any) -> int:
        if self.tell() + memoryview(data).nbytes > _MOST_BYTES:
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
        return Unsent(_kind(value, sized=_TOO_LARGE in reason), reason)
    each = {key: snapshot(part, note, is_open, depth + 1) for key, part in list(parts.items())}
    return Unsent(_kind(value, sized=False), reason, each)


def _kind(value: Any, *, sized: bool) -> str:
    name = type(value).__qualname__
    if type(value) in (list, tuple) or (sized and isinstance(value, dict | set | bytes | str)):
        return f"{name} of {len(value):,}"
    return f"{name} of shape {value.shape}" if isinstance(value, np.ndarray) else name


def merged(own: Any, wanted: Snapshot, name: str) -> Any:
    """What takes the place of the worker's `own` value: that same object, if it will do."""
    if isinstance(wanted, bytes):
        with contextlib.suppress(Exception):
            if _pickled(own, id) == wanted:
                return own
        try:
            return pickle.loads(wanted)
        except Exception as error:
            raise Differs(f"{name} cannot be loaded in a worker ({explain(error)})") from error
    if own is MISSING:  # As in a cache of open files. Code that needs it will say so.
        return own
    if (kind := _kind(own, sized=_TOO_LARGE in wanted.reason)) != wanted.kind:
        raise Differs(
            f"{name} is {wanted.kind} here but {kind} in a worker, and cannot be sent there "
            f"({wanted.reason})"
        )
    if wanted.parts is None:
        return own
    if type(own) in (list, tuple):
        return type(own)(merged(own[n], part, f"{name}[{n}]") for n, part in wanted.parts.items())
    parts = own if isinstance(own, dict) else vars(own)
    for key, part in wanted.parts.items():
        old = parts.get(key, MISSING)
        new = merged(old, part, f"{name}[{key!r}]" if parts is own else f"{name}.{key}")
        if new is not old:
            parts[key] = new
    return own
