"""One process's view of an arena's file.

The file is mapped in segments that double in size, so an offset alone says which segment holds
it, and a growing arena needs few mappings and no announcements.
"""

from __future__ import annotations

import ctypes
import functools
import math
import mmap
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

_FIRST_SEGMENT_BYTES = 64 << 20
_MADV_POPULATE_WRITE = 23


def segment_of(offset: int) -> tuple[int, int]:
    """The start and size of the segment that holds `offset`."""
    size = _FIRST_SEGMENT_BYTES << ((offset // _FIRST_SEGMENT_BYTES + 1).bit_length() - 1)
    return size - _FIRST_SEGMENT_BYTES, size


def interface(address: int, nbytes: int) -> dict[str, Any]:
    return {"version": 3, "shape": (nbytes,), "typestr": "|u1", "data": (address, False)}


@functools.cache
def libc() -> ctypes.CDLL:
    library = ctypes.CDLL(None, use_errno=True)
    span: list[Any] = [ctypes.c_void_p, ctypes.c_size_t]
    library.mmap.restype = ctypes.c_void_p
    library.mmap.argtypes = [*span, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64]
    library.munmap.argtypes = span
    library.madvise.argtypes = [*span, ctypes.c_int]
    return library


class _Mapped:
    """Unlike `mmap.mmap`, this keeps no descriptor open for as long as a batch lives."""

    _address: int | None = None

    def __init__(self, fd: int, start: int, size: int) -> None:
        self._unmap, self._size = libc().munmap, size
        access = mmap.PROT_READ | mmap.PROT_WRITE
        address = libc().mmap(None, size, access, mmap.MAP_SHARED, fd, start)
        if address == ctypes.c_void_p(-1).value:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        self._address = address
        self.__array_interface__ = interface(address, size)

    def __del__(self) -> None:
        if self._address is not None:
            self._unmap(self._address, self._size)


class Memory:
    """Arrays at offsets of the file `fd`, which it owns; with no file, of private memory."""

    def __init__(self, fd: int | None) -> None:
        self.fd = fd
        self._segments: dict[int, memoryview] = {}

    def array(self, offset: int, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        return np.ndarray(shape, dtype, *self._find(offset))

    def span(self, offset: int, nbytes: int) -> memoryview:
        segment, start = self._find(offset)
        return segment[start : start + nbytes]

    def _find(self, offset: int) -> tuple[memoryview, int]:
        start, size = segment_of(offset)
        segment = self._segments.get(start)
        if segment is None:
            if self.fd is None:
                private = np.empty(size + mmap.PAGESIZE, np.uint8)
                segment = private[-private.ctypes.data % mmap.PAGESIZE :].data
            else:
                segment = np.asarray(_Mapped(self.fd, start, size)).data
            self._segments[start] = segment
        return segment, offset - start

    def close(self) -> None:
        """Arrays that are still in use keep their segments."""
        self._segments.clear()
        fd, self.fd = self.fd, None
        if fd is not None:
            os.close(fd)


def map_pages(array: NDArray[Any]) -> None:
    """Before it is written to, since one call costs much less than a fault for each page."""
    if sys.platform == "linux":  # Before Linux 5.14 the call fails, which does no harm.
        libc().madvise(array.ctypes.data, array.nbytes, _MADV_POPULATE_WRITE)


def nbytes_of(shape: tuple[int, ...], dtype: DTypeLike) -> int:
    return math.prod(shape) * np.dtype(dtype).itemsize
