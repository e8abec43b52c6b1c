"""Takes ownership of users' values, which their code may go on to change or reuse."""

from __future__ import annotations

import contextlib
import copy
import io
import pickle
import sys
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle
import numpy as np

from .ragged import Rows

PLAIN = frozenset({int, float, bool, str, bytes, type(None)})
"""Immutable and cheap to pickle."""

_by_value = threading.RLock()


def owned(value: Any) -> Any:
    """A copy, at any depth. What cannot be copied, such as an open file, is shared."""
    kind = type(value)
    if kind in PLAIN:
        return value
    if kind is bytearray or (kind in (list, tuple) and PLAIN.issuperset(map(type, value))):
        return value[:]
    if kind is memoryview:
        return bytes(value)
    try:
        return copy.deepcopy(value)
    except Exception:
        return _owned_parts(value) if kind in (dict, list, tuple) else value


def _owned_parts(value: Any) -> Any:
    """It tries no container whole again, which for deep ones would take quadratic time."""
    if (kind := type(value)) is dict:
        return {key: _owned_parts(part) for key, part in value.items()}
    return kind(map(_owned_parts, value)) if kind in (list, tuple) else owned(value)


def owned_record(record: Any) -> Any:
    """What is no dict is left for the reader to refuse."""
    if type(record) is not dict and not isinstance(record, Mapping):
        return record
    return {name: v if type(v) in PLAIN else owned(v) for name, v in record.items()}


@dataclass(slots=True)
class CopiedValue:
    """A value of which each attempt opens its own copy, so that the original stays as it is."""

    content: Any
    pickled: bool

    @classmethod
    def of(cls, value: Any, pickled: bool) -> CopiedValue:
        return cls(dumps(value) if pickled else owned(value), pickled)

    def open(self) -> Any:
        return pickle.loads(self.content) if self.pickled else owned(self.content)


def dumps(value: Any) -> bytes:
    """Pickles for a worker, which cannot import the user's script."""
    with io.BytesIO() as file, contextlib.ExitStack() as registered:
        ScriptPickler(file, registered).dump(value)
        return file.getvalue()


class ScriptPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Pickles what the user's script defines by value, until `registered` is closed."""

    def __init__(self, file: io.BytesIO, registered: contextlib.ExitStack, **options: Any) -> None:
        super().__init__(file, **options)
        self._registered = registered

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, type | FunctionType) and (
            script := script_of(str(getattr(value, "__module__", "")))
        ):
            self._registered.enter_context(_by_value)
            if script.__name__ not in cloudpickle.cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(script)
                self._registered.callback(cloudpickle.unregister_pickle_by_value, script)
        return super().reducer_override(value)


def script_of(name: str) -> ModuleType | None:
    """That module or its package, if it is a script which cloudpickle takes for a library.

    multiprocessing runs the script again as `__mp_main__`. A module that reads while it is being
    imported is a script too: pickling a reference to it would wait for that import to end.
    """
    for module in map(sys.modules.get, (name, name.partition(".")[0])):
        importing = getattr(getattr(module, "__spec__", None), "_initializing", False)
        if importing or getattr(module, "__name__", None) == "__mp_main__":
            return module
    return None


def as_array(value: Any) -> Any:
    """Tensors and PIL images as NumPy arrays; anything else as it is."""
    if type(value) is np.ndarray or isinstance(value, np.generic | np.ma.MaskedArray | Rows):
        return value
    kind = type(value)
    if hasattr(kind, "detach") and hasattr(kind, "numpy"):
        return np.asarray(value.detach().cpu().numpy())
    if isinstance(value, np.ndarray) or hasattr(kind, "__array_interface__"):
        return np.asarray(value)
    return np.asarray(value) if hasattr(kind, "__dlpack__") else value
