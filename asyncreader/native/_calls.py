"""Passes arrays to C functions."""

from __future__ import annotations

from collections.abc import Callable
from ctypes import c_size_t
from typing import Any

from numpy.typing import NDArray


def extent_of(array: NDArray[Any]) -> int:
    """The bytes from its first to its last."""
    steps = zip(array.shape, array.strides, strict=True)
    return array.itemsize + sum((count - 1) * stride for count, stride in steps)


def address_of(array: NDArray[Any]) -> int:
    """Read as NumPy's `PyArray_DATA` does, since `array.ctypes.data` takes microseconds."""
    return c_size_t.from_address(id(array) + object.__basicsize__).value


def writable_address(out: NDArray[Any]) -> int:
    if not out.flags.writeable:
        raise TypeError("The kernel's output is read-only: a bug in asyncreader.")
    return address_of(out)


def holding(call: Any, *arrays: NDArray[Any]) -> Callable[[], int]:
    """The call has only their addresses, which keep nothing alive."""
    call.arrays = arrays
    return call  # type: ignore[no-any-return]


def declared(function: Any, result: Any, *arguments: Any) -> Callable[..., int]:
    function.restype, function.argtypes = result, arguments
    return function  # type: ignore[no-any-return]
