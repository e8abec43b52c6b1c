"""Region decoding through libjpeg-turbo 3's TurboJPEG library, where it is installed."""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from ctypes import c_char_p, c_int, c_size_t, c_void_p

from .._errors import ConfigError
from ._arguments import Box
from ._builtin import Array

VARIABLE = "ASYNCREADER_TURBOJPEG"
_NAME = {"darwin": "libturbojpeg.0.dylib", "win32": "turbojpeg.dll"}.get(
    sys.platform, "libturbojpeg.so.0"
)
_DECOMPRESS = 1
_RGB, _BGR = 0, 1
_JPEG_WIDTH, _JPEG_HEIGHT = 5, 6


class _Region(ctypes.Structure):
    _fields_ = [("x", c_int), ("y", c_int), ("w", c_int), ("h", c_int)]


class _Fraction(ctypes.Structure):
    _fields_ = [("num", c_int), ("denom", c_int)]


_SIGNATURES = {
    "tj3Init": (c_void_p, [c_int]),
    "tj3Destroy": (None, [c_void_p]),
    "tj3Get": (c_int, [c_void_p, c_int]),
    "tj3DecompressHeader": (c_int, [c_void_p, c_char_p, c_size_t]),
    "tj3SetScalingFactor": (c_int, [c_void_p, _Fraction]),
    "tj3SetCroppingRegion": (c_int, [c_void_p, _Region]),
    "tj3Decompress8": (c_int, [c_void_p, c_char_p, c_size_t, c_void_p, c_int, c_int]),
}


def _load(path: str) -> ctypes.CDLL:
    loaded = ctypes.CDLL(path)
    for name, (result, arguments) in _SIGNATURES.items():
        function = getattr(loaded, name)
        function.restype, function.argtypes = result, arguments
    return loaded


@functools.cache
def library() -> ctypes.CDLL | None:
    """The library, or None if it is absent, older than version 3 or turned off."""
    chosen = os.environ.get(VARIABLE)
    if chosen == "0":
        return None
    if chosen:
        try:
            return _load(os.path.join(chosen, _NAME) if os.path.isdir(chosen) else chosen)
        except (OSError, AttributeError) as error:
            raise ConfigError(f"{VARIABLE}={chosen} is not libjpeg-turbo 3: {error}") from None
    prefixes = [sys.prefix, sys.base_prefix, os.environ.get("CONDA_PREFIX")]
    folder = os.path.join("Library", "bin") if sys.platform == "win32" else "lib"
    paths = [os.path.join(prefix, folder, _NAME) for prefix in prefixes if prefix]
    for path in [*paths, _NAME, f"/opt/libjpeg-turbo/lib64/{_NAME}", f"/opt/homebrew/lib/{_NAME}"]:
        try:
            return _load(path)
        except (OSError, AttributeError):
            continue
    return None


def decode_region(
    data: bytes, size: tuple[int, int], canvas: Array, region: Box, shrink: int, bgr: bool
) -> bool:
    """Fills `region` of `canvas`, the whole image at 1/shrink. False on any error or warning.

    The region's left edge must lie between two blocks.
    """
    turbo = library()
    if turbo is None:
        return False
    # A handle remembers the tables of earlier files, and would decode a file that lacks its own
    # with those. A new one costs a few microseconds.
    handle = turbo.tj3Init(_DECOMPRESS)
    if not handle:
        return False
    top, left, height, width = region
    pitch = canvas.strides[0]
    try:
        return not (
            turbo.tj3DecompressHeader(handle, data, len(data))
            or (turbo.tj3Get(handle, _JPEG_HEIGHT), turbo.tj3Get(handle, _JPEG_WIDTH)) != size
            or (shrink > 1 and turbo.tj3SetScalingFactor(handle, _Fraction(1, shrink)))
            or turbo.tj3SetCroppingRegion(handle, _Region(left, top, width, height))
            or turbo.tj3Decompress8(
                handle,
                data,
                len(data),
                canvas.ctypes.data + top * pitch + left * 3,
                pitch,
                _BGR if bgr else _RGB,
            )
        )
    finally:
        turbo.tj3Destroy(handle)
