"""Arrays on a device, which any framework takes through DLPack."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np

from ._blocks import Block
from ._fences import Fences

_DL_CUDA, _DL_BFLOAT = 2, 4


class _TensorHead(ctypes.Structure):
    """The start of DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


# A prototype of our own, since the attributes of ctypes.pythonapi are shared with everyone.
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def stand_in(dtype: str) -> np.dtype[Any]:
    """A NumPy type of the same size."""
    return np.dtype("uint16" if dtype == "bfloat16" else dtype)


class BlockOwner(Protocol):
    """What an array needs of its `Device`."""

    fences: Fences

    def release(self, block: Block, was_exported: bool) -> None: ...

    def duplicate(self, array: DeviceArray, address: int) -> DeviceArray: ...


class BlockClaim:
    """Keeps a block. Every export refers to it, so it ends when the last of them does."""

    def __init__(self, block: Block, device: BlockOwner) -> None:
        self.block, self.device = block, device
        self.was_exported = False

    def __del__(self) -> None:
        self.device.release(self.block, self.was_exported)


@dataclass
class _Export:
    claim: BlockClaim
    __array_interface__: dict[str, Any]


class DeviceArray:
    """A complete, C-ordered array on a CUDA device. Use `torch.from_dlpack` or the like.

    `dtype` is a name, since NumPy has no "bfloat16". It stays intact while anything refers to it.
    """

    __slots__ = ("_claim", "_index", "dtype", "shape")

    def __init__(self, claim: BlockClaim, index: int, shape: tuple[int, ...], dtype: str) -> None:
        self._claim, self._index = claim, index
        self.shape, self.dtype = shape, dtype

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<DeviceArray on cuda:{self._index}: {self.dtype}{list(self.shape)}>"

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DL_CUDA, self._index

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """`stream` need not wait, as the data is complete."""
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            raise BufferError("A DeviceArray is only shared where it is. Take it, then move that.")
        claim = self._claim
        claim.device.fences.record(stream)
        if copy:
            claim = claim.device.duplicate(self, claim.block.address)._claim
        claim.was_exported = True
        interface = {
            "version": 3,
            "shape": self.shape,
            "typestr": stand_in(self.dtype).str,
            "data": (claim.block.address, False),
        }
        # NumPy lends its deleter, which is in C and so is safe during an exception. Its array
        # points at the device, so it gets no name that a debugger could print. The capsule is of
        # the unversioned kind, which every consumer must take.
        capsule = np.asarray(_Export(claim, interface)).__dlpack__()
        head = _TensorHead.from_address(_capsule_pointer(capsule, b"dltensor"))
        head.device_type, head.device_id = self.__dlpack_device__()
        if self.dtype == "bfloat16":
            head.type_code = _DL_BFLOAT
        return capsule

    def __array__(self, dtype: object = None, copy: object = None) -> NoReturn:
        raise TypeError(f"{self!r} is not in host memory: use torch.from_dlpack or the like")

    def __reduce__(self) -> NoReturn:
        # A copy of the claim would give the block back twice.
        raise TypeError(f"{self!r} cannot be pickled or copied: use torch.from_dlpack or the like")


@dataclass(frozen=True)
class DeviceRagged:
    """The arrays of a `Ragged`, on a device."""

    values: DeviceArray
    lengths: tuple[DeviceArray, ...]
    offsets: tuple[DeviceArray, ...]

    @property
    def level(self) -> int:
        return len(self.lengths)

    def __len__(self) -> int:
        return len(self.lengths[0])
