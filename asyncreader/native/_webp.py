"""Decodes a box of a WebP file with the libwebp that Pillow has loaded, so with Pillow's pixels.

Pillow's own way goes through the decoder for animations, which fills and copies a whole canvas.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import re
import struct
from ctypes import c_char_p, c_int, c_size_t, c_uint32, c_void_p
from typing import Any

import numpy as np

from ._job import Box
from ._raster import IRREGULAR_DATA, IRREGULAR_HEADER, UNUSUAL_CODING, Colour, Raster

WEBP_START = re.compile(rb"RIFF....WEBP", re.DOTALL)

_CHUNK = struct.Struct("<4sI")
_LAYOUT = re.compile(rb"VP8[ L]|VP8X(?:ICCP)?(?:(?:ALPH)?VP8 |VP8L)(?P<notes>(?:EXIF|XMP ){0,2})")
_MOST_CHUNKS = 6
_ALPHA_FLAG, _STILL_FLAGS = 0x10, 0x3C
_ABI = 0x0209  # libwebp refuses another major version, whose structs would differ.
_RGB, _RGBA = 0, 1
_MARGIN = 2  # Chroma is interpolated from its neighbours.


def _ints(names: str) -> list[tuple[str, Any]]:
    return [(name, c_int) for name in names.split()]


class _Features(ctypes.Structure):
    """`WebPBitstreamFeatures` of webp/decode.h."""

    _fields_ = (*_ints("width height has_alpha has_animation format"), ("pad", c_uint32 * 5))


class _WebpBuffer(ctypes.Structure):
    """`WebPDecBuffer`, with the packed half of its union."""

    _fields_ = (
        *_ints("colorspace width height is_external_memory"),
        ("rgba", c_void_p),
        ("stride", c_int),
        ("size", c_size_t),
        ("rest_of_union", c_void_p * 5),
        ("pad", c_uint32 * 8),
        ("private_memory", c_void_p),
    )


class _WebpConfig(ctypes.Structure):
    """`WebPDecoderConfig`, with its options in line."""

    _fields_ = (
        ("input", _Features),
        ("output", _WebpBuffer),
        *_ints("bypass_filtering no_fancy_upsampling use_cropping left top width height"),
        ("other_options", c_int * 12),
    )


@functools.cache
def _libwebp() -> ctypes.CDLL | None:
    """A library's handle also finds the functions of those that it is linked to."""
    try:
        library = ctypes.CDLL(importlib.import_module("PIL._webp").__file__)
        library.WebPGetFeaturesInternal.argtypes = c_char_p, c_size_t, c_void_p, c_int
        library.WebPDecode.argtypes = c_char_p, c_size_t, c_void_p
    except (ImportError, OSError, AttributeError):
        return None
    return library


class WebpFile:
    """A file whose header has been read. Unless `declined` is empty, nothing else is valid."""

    def __init__(self, data: bytes) -> None:
        self._data, self._config = data, _WebpConfig()
        self.has_metadata = False
        self.height = self.width = 0
        self.declined = self._read_header(data)

    def is_whole(self) -> bool:
        return True  # The format has no checksums, and the chunks' sizes add up.

    def unpack(self, box: Box | None, background: Colour | None) -> Raster | str:
        """Only the samples of `box` are valid. Decoding goes on to the last row, so that damage
        fails the file wherever the box lies."""
        library, config = _libwebp(), self._config
        assert library is not None
        channels = 4 if config.input.has_alpha else 3
        samples = np.empty((self.height, self.width, channels), np.uint8)
        top, left, _, columns = box or (0, 0, self.height, self.width)
        if channels == 4:  # Below skipped rows, libwebp undoes one of alpha's filters wrongly.
            top = 0
        right = min(self.width, left + columns + _MARGIN)
        top, left = max(0, top - _MARGIN) & -2, max(0, left - _MARGIN) & -2
        config.use_cropping, config.top, config.left = 1, top, left
        config.height, config.width = self.height - top, right - left
        out, skipped = config.output, (top * self.width + left) * channels
        out.colorspace, out.is_external_memory = _RGBA if channels == 4 else _RGB, 1
        out.rgba, out.size = samples.ctypes.data + skipped, samples.nbytes - skipped
        out.stride = self.width * channels
        frame = self._data[self._frame]  # Or a damaged one would read on into what follows it.
        if library.WebPDecode(frame, len(frame), ctypes.byref(config)):
            return IRREGULAR_DATA
        return Raster(
            samples, self.height, self.width, channels, background if channels == 4 else None
        )

    def _read_header(self, data: bytes) -> str:
        if (library := _libwebp()) is None:
            return "libwebp is not available"
        start = at = 12
        end, names = int.from_bytes(data[4:8], "little") + 8, b""
        if end > len(data):
            return IRREGULAR_DATA
        while at + _CHUNK.size <= end and len(names) < 4 * _MOST_CHUNKS:
            name, length = _CHUNK.unpack_from(data, at)
            start = start if names.endswith(b"ALPH") else at
            at, names = at + 8 + length + length % 2, names + name
            if name in (b"VP8 ", b"VP8L"):
                self._frame = slice(start, at)
        if b"ANIM" in names:
            return UNUSUAL_CODING
        layout, features = _LAYOUT.fullmatch(names), self._config.input
        if at != end or not layout:
            return IRREGULAR_HEADER
        if library.WebPGetFeaturesInternal(data, len(data), ctypes.byref(features), _ABI):
            return IRREGULAR_HEADER
        if names.startswith(b"VP8X"):
            has_alpha = features.has_alpha if b"VP8L" in names else b"ALPH" in names
            if data[20] & ~_STILL_FLAGS or bool(data[20] & _ALPHA_FLAG) != has_alpha:
                return IRREGULAR_HEADER
        self.height, self.width = features.height, features.width
        self.has_metadata = bool(layout["notes"])
        return ""
