"""Pickles batches so that the bytes of large tensors and arrays stay outside the pickle.

Those bytes travel in shared memory, and the host builds its tensors on them with no copy.
"""

from __future__ import annotations

import ctypes
import functools
import io
import pickle
import sys
from types import FunctionType
from typing import Any

import cloudpickle
import numpy as np
import torch

from .buffers import LARGE_BYTES, Bytes


def pickled(value: Any, large: list[Bytes] | None = None) -> bytes:
    """With a list, the large buffers go there, in the order that loading asks for them."""

    def is_small(buffer: pickle.PickleBuffer) -> bool:
        if large is None or (raw := buffer.raw()).nbytes < LARGE_BYTES:
            return True
        large.append(np.frombuffer(raw, np.uint8))
        return False

    with io.BytesIO() as file:
        (pickler := _BatchPickler(file, 5, buffer_callback=is_small)).storages = {}
        pickler.dump(value)
        return file.getvalue()


class _BatchPickler(pickle.Pickler):
    storages: dict[tuple[int, int], Bytes]  # By address and size.

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return self._reduce_tensor(value) if is_plain_tensor(value) else NotImplemented
        if type(value) is np.ndarray and not value.flags.writeable:  # torch's arrive writeable.
            return value.copy("A").__reduce_ex__(5)
        if isinstance(value, type | FunctionType) and not _has_a_name(value):
            return _definition, (id(value), value.__qualname__, _by_value(value))
        return NotImplemented

    def _reduce_tensor(self, value: Any) -> tuple[Any, ...]:
        """Views of one storage stay so, unless a small one would take all of it along."""
        tensor, key = value, _span_of(value)
        if key not in self.storages and key[1] > 2 * value.nbytes:
            key = _span_of(tensor := value.clone())
        if key not in self.storages:
            memory: Any = (ctypes.c_ubyte * key[1]).from_address(key[0])
            memory.storage = tensor.untyped_storage()  # Keeps those bytes alive.
            self.storages[key] = np.frombuffer(memory, np.uint8)
        layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        kind = None if type(value) is torch.Tensor else type(value)
        return _rebuild, (self.storages[key], tensor.dtype, layout, kind, vars(value))


def is_plain_tensor(value: Any) -> bool:
    """Any other kind is left to torch."""
    kind = type(value)
    return bool(
        (kind is torch.Tensor or kind.__module__.startswith("torchvision.tv_tensors"))
        and value.is_cpu
        and value.layout is torch.strided
        and not (value.requires_grad or value.is_quantized or value.is_nested)
        and not (value.is_conj() or value.is_neg())
        and value.numel()
    )


def _span_of(tensor: Any) -> tuple[int, int]:
    storage = tensor.untyped_storage()
    return storage.data_ptr(), storage.nbytes() - storage.nbytes() % tensor.element_size()


def _rebuild(storage: Bytes, dtype: Any, layout: tuple[Any, ...], kind: Any, extras: Any) -> Any:
    whole = torch.frombuffer(storage, dtype=dtype).untyped_storage()
    size, stride, offset = layout
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(whole, offset, size, stride)
    if kind is not None:
        tensor = tensor.as_subclass(kind)
    vars(tensor).update(extras)
    return tensor


def _has_a_name(definition: Any) -> bool:
    """Whether pickle can refer to it, as it cannot to what a function has defined."""
    found: Any = sys.modules.get(definition.__module__)
    for name in definition.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is definition or definition.__module__ == "builtins"


@functools.lru_cache(256)
def _by_value(definition: Any) -> bytes:
    try:
        return bytes(cloudpickle.dumps(definition))
    except Exception:  # The other side may have the class itself.
        return b""


@functools.lru_cache(256)
def _definition(address: int, name: str, by_value: bytes) -> Any:
    """A class from before the fork is at the same address on both sides, and arrives as itself."""
    classes, seen = [object], set[int]()
    while classes:
        if id(kind := classes.pop()) == address and kind.__qualname__ == name:
            return kind
        if id(kind) not in seen:
            seen.add(id(kind))
            classes += type.__subclasses__(kind)
    if not by_value:
        raise pickle.UnpicklingError(f"{name} cannot be pickled.")
    return pickle.loads(by_value)
