"""Every format but JPEG, and the JPEGs that TurboJPEG declines, through Pillow.

OpenCV is no choice here: its libpng and libtiff print to stderr.
"""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import io
import re
import threading
import warnings
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from PIL import Image

from .._errors import SampleError
from ._builtin import Array
from ._headers import exif_orientation, truncated

# A fixed list, since some of Pillow's other plugins run programs or accept almost any bytes.
_FORMATS = {
    "PNG": (rb"\x89PNG\r\n\x1a\n", "Png"),
    "JPEG": (rb"\xff\xd8", "Jpeg"),
    "WEBP": (rb"RIFF....WEBP", "WebP"),
    "GIF": (rb"GIF8[79]a", "Gif"),
    "BMP": (rb"BM....\0\0\0\0|BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0", "Bmp"),
    "TIFF": (rb"II[*+]\0|MM\0[*+]", "Tiff"),
    "AVIF": (rb"....ftypavi[fs]", "Avif"),
    "JPEG2000": (rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ", "Jpeg2K"),
    "PPM": (rb"P[1-6]\s", "Ppm"),
}
_SIGNATURES = re.compile(
    b"|".join(b"(?P<%b>%b)" % (name.encode(), start) for name, (start, _) in _FORMATS.items()),
    re.DOTALL,
)
_UNDO_TURN = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}
_silencing = threading.Lock()


class PillowFile:
    """An image whose header has been read. `height` and `width` are as stored."""

    def __init__(self, data: bytes) -> None:
        match = _SIGNATURES.match(data)
        if match is None:
            raise SampleError(f"not an image in a known format: it starts with {data[:16]!r}")
        self.format = str(match.lastgroup)
        self._data = data
        # Silencing Pillow means swapping the process's warning filters, so the common formats,
        # which never warn, go without.
        still_png = self.format == "PNG" and b"acTL" not in data
        self._may_warn = not still_png and self.format not in ("WEBP", "BMP", "PPM")
        with self._guard():
            # Not Image.open, which applies a pixel limit of its own, with a warning.
            plugin = _FORMATS[self.format][1]
            module = importlib.import_module(f"PIL.{plugin}ImagePlugin")
            factory = getattr(module, f"{plugin}ImageFile")
            self._picture: Any = factory(io.BytesIO(data))
            self.width, self.height = self._picture.size
            exif = self._picture.info.get("exif")
            self.orientation = exif_orientation(exif) if isinstance(exif, bytes) else 1
            if self.format == "TIFF":
                tags, turn = self._picture.tag_v2, self._picture.getexif().get(0x0112)
                self.width, self.height = int(tags[256]), int(tags[257])
                self.orientation = turn if turn in _UNDO_TURN else 1

    def pixels(self, strict: bool = False) -> Array:
        """uint8 RGB as stored, without alpha."""
        picture = self._picture
        with self._guard():
            if strict and self.format == "PNG":
                type(picture)(io.BytesIO(self._data)).verify()
            picture.load()
            if self.format == "TIFF" and self.orientation != 1:  # Pillow turns these unasked.
                picture = picture.transpose(_UNDO_TURN[self.orientation])
            if picture.size != (self.width, self.height):
                raise ValueError("its size is not the one in its header")
            if picture.mode.startswith(("I", "F")):
                picture = Image.fromarray(_eight_bits(np.asarray(picture)))
            picture.info.pop("transparency", None)
            return from_picture(picture if picture.mode == "RGB" else picture.convert("RGB"))

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            if self._may_warn:
                with _silencing, warnings.catch_warnings(action="ignore"), self._quiet_libtiff():
                    yield
            else:
                yield
        except Image.DecompressionBombError as error:
            raise SampleError(f"the image is too large for Pillow: {error}") from None
        except ImportError:
            raise SampleError(f"this version of Pillow cannot read {self.format}") from None
        except Exception as error:  # Pillow's parsers raise a dozen types.
            if "truncated" in str(error).lower() or self._cut_short():
                raise truncated(self.format) from None
            raise SampleError(f"the {self.format} file is corrupt: {error}") from None

    @contextlib.contextmanager
    def _quiet_libtiff(self) -> Iterator[None]:
        """libtiff prints its errors, and Pillow has no switch for that."""
        swap = None
        if self.format == "TIFF":
            with contextlib.suppress(OSError, AttributeError):
                swap = ctypes.CDLL(importlib.import_module("PIL._imaging").__file__)[
                    "TIFFSetErrorHandler"
                ]
        if swap is None:
            yield
            return
        swap.restype, swap.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        handler = swap(None)
        try:
            yield
        finally:
            swap(handler)

    def _cut_short(self) -> bool:
        data = self._data
        if self.format == "WEBP":
            return int.from_bytes(data[4:8], "little") + 8 > len(data)
        return self.format == "PNG" and b"IEND" not in data


def to_picture(rgb: Array) -> Image.Image:
    """Pillow keeps four bytes a pixel, and OpenCV adds and drops the fourth faster than it does."""
    padded: Any = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA)
    picture = Image.new("RGB", (rgb.shape[1], rgb.shape[0]), None)
    picture.frombytes(padded, "raw", "RGBX")
    return picture


def from_picture(picture: Image.Image) -> Array:
    padded = np.frombuffer(picture.tobytes("raw", "RGBX"), np.uint8)
    return cv2.cvtColor(padded.reshape(picture.height, picture.width, 4), cv2.COLOR_RGBA2RGB)


def _eight_bits(grey: Array) -> Array:
    """Integers are taken as 16 bits, and floats as 0 to 1 unless some are larger."""
    if grey.dtype.kind != "f":
        return np.asarray(np.clip(grey, 0, 65535) >> 8, np.uint8)
    grey = np.clip(np.nan_to_num(grey), 0, 255)
    return np.asarray(np.rint(grey * 255 if grey.max() <= 1 else grey), np.uint8)
