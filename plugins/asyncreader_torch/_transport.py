"""Pickles data sets and batches so that the bytes of large tensors and arrays stay outside.

Those bytes travel in the arena, and the other side builds its tensors on them with no copy.
This module imports torch only to rebuild a tensor.
"""

from __future__ import annotations

import contextlib
import ctypes
import io
import math
import mmap
import pickle
import sys
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from asyncreader.internal import ScriptPickler
from asyncreader.pool import Memory

LARGE_BYTES = 16 << 10  # Less is cheaper to send through the socket.

Bytes: TypeAlias = NDArray[np.uint8]
Span: TypeAlias = tuple[int, int]
"""An offset in the arena, and a length."""

_host_classes: weakref.WeakValueDictionary[int, type] = weakref.WeakValueDictionary()


class Pickled(NamedTuple):
    payload: bytes
    buffers: list[Bytes]  # Those of the large values, in the order that loading asks for them.


class RawTensor(NamedTuple):
    """A contiguous tensor that was made without torch. It is unpickled as a real one."""

    array: NDArray[Any]  # Of any dtype of the right size.
    dtype: str

    def __reduce__(self) -> tuple[Any, ...]:
        return as_tensor, tuple(self)


def as_tensor(array: NDArray[Any], dtype: str) -> Any:
    import torch

    tensor = torch.from_numpy(array)
    return tensor if tensor.dtype is (wanted := getattr(torch, dtype)) else tensor.view(wanted)


def _rebuild(storage: Bytes, dtype: Any, layout: tuple[Any, ...], kind: Any, extras: Any) -> Any:
    import torch

    whole = torch.frombuffer(storage, dtype=dtype).untyped_storage()
    size, stride, offset = layout
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(whole, offset, size, stride)
    if kind is not None:
        tensor = tensor.as_subclass(kind)
    vars(tensor).update(extras)
    return tensor


def _host_class(number: int) -> type:
    return _host_classes[number]


class _Pickler(ScriptPickler):
    def __init__(self, registered: contextlib.ExitStack) -> None:
        self._file = io.BytesIO()
        buffers: list[Bytes] = []
        self._buffers = buffers
        self._storages: dict[int, Bytes] = {}
        self._torch: Any = sys.modules.get("torch")

        def is_small(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= LARGE_BYTES:
                buffers.append(np.frombuffer(raw, np.uint8))
            return raw.nbytes < LARGE_BYTES

        super().__init__(self._file, registered, protocol=5, buffer_callback=is_small)

    def pickled(self, value: Any) -> Pickled:
        self.dump(value)
        return Pickled(self._file.getvalue(), self._buffers)

    def _is_plain_tensor(self, value: Any) -> bool:
        """Any other kind is left to torch's own pickling, which copies."""
        torch, kind = self._torch, type(value)
        return bool(
            torch
            and (kind is torch.Tensor or kind.__module__.startswith("torchvision.tv_tensors"))
            and isinstance(value, torch.Tensor)
            and value.is_cpu
            and value.layout is torch.strided
            and not (value.requires_grad or value.is_quantized or value.is_nested)
            and not (value.is_conj() or value.is_neg())
            and value.numel()
        )

    def _reduce_tensor(self, tensor: Any, storage: Any, like: Any) -> tuple[Any, ...]:
        address, size = storage.data_ptr(), storage.nbytes()
        size -= size % tensor.element_size()
        flat = self._storages.get(address)
        if flat is None or flat.size != size:
            memory = (ctypes.c_ubyte * size).from_address(address)
            memory.storage = storage  # Keeps those bytes alive.
            flat = self._storages[address] = np.frombuffer(memory, np.uint8)
        layout = tuple(tensor.shape), tensor.stride(), tensor.storage_offset()
        kind = None if type(like) is self._torch.Tensor else type(like)
        return _rebuild, (flat, tensor.dtype, layout, kind, vars(like))


class DatasetPickler(_Pickler):
    """For the way to the workers. Tensors that are views of one storage still are there."""

    def __init__(self, registered: contextlib.ExitStack) -> None:
        super().__init__(registered)
        self.classes: dict[type, int] = {}
        self.saw_shared_tensor = False

    def reducer_override(self, value: Any) -> Any:
        if self._is_plain_tensor(value):
            self.saw_shared_tensor |= value.is_shared()
            return self._reduce_tensor(value, value.untyped_storage(), value)
        if type(value) is np.memmap and isinstance(value.base, mmap.mmap) and value.mode != "c":
            mode, order = "r" if value.mode == "r" else "r+", "F" if np.isfortran(value) else "C"
            if value.filename is not None:  # NumPy would copy the whole file.
                return np.memmap, (
                    value.filename,
                    value.dtype,
                    mode,
                    value.offset,
                    value.shape,
                    order,
                )
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            self.classes[value] = id(value)
            _host_classes[id(value)] = value
        return reduced


class BatchPickler(_Pickler):
    """For the way back. The script's classes, which came by value, return as themselves."""

    def __init__(self, registered: contextlib.ExitStack, classes: dict[type, int]) -> None:
        super().__init__(registered)
        self._classes = classes

    def reducer_override(self, value: Any) -> Any:
        if self._is_plain_tensor(value):
            # A row must not take the whole data set with it.
            own = value.clone() if value.untyped_storage().nbytes() > value.nbytes else value
            return self._reduce_tensor(own, own.untyped_storage(), value)
        if isinstance(value, type) and value in self._classes:
            return _host_class, (self._classes[value],)
        return super().reducer_override(value)


class Rooms:
    """The ranges of the arena that a worker was given for one batch: one for each large value."""

    def __init__(self, spans: Sequence[Span] = (), memory: Memory | None = None) -> None:
        self._free, self._memory = sorted(spans, key=lambda span: span[1]), memory
        self._claimed: dict[int, int] = {}  # Offsets, by their addresses in this process.
        self.wanted: list[int] = []  # The sizes that this batch could have used.

    @property
    def are_in_host(self) -> bool:
        """There are none then, and the batch will not be pickled."""
        return self._memory is None

    def has_one_for(self, nbytes: int) -> bool:
        return bool(self._free) and LARGE_BYTES <= nbytes <= self._free[-1][1]

    def claim(self, nbytes: int) -> Bytes | None:
        """The smallest that holds so many bytes."""
        if self._memory is None or not self.has_one_for(nbytes):
            return None
        span = next(span for span in self._free if span[1] >= nbytes)
        self._free.remove(span)
        room = self._memory.array(span[0], (nbytes,), np.uint8)
        self._claimed[room.ctypes.data] = span[0]
        self.wanted.append(nbytes)
        return room

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        room = self.claim(math.prod(shape) * dtype.itemsize)
        return np.empty(shape, dtype) if room is None else room.view(dtype).reshape(shape)

    def place(self, buffer: Bytes) -> Span | Bytes:
        """Where it lies, after a copy unless it was made there. With no room, it is pickled."""
        if buffer.ctypes.data not in self._claimed:
            if (room := self.claim(buffer.size)) is None:
                self.wanted.append(buffer.size)
                return buffer
            room[:], buffer = buffer, room
        return self._claimed[buffer.ctypes.data], buffer.size
