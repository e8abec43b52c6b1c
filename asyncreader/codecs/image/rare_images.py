"""The files that Pillow declines: PAM, PFM, Radiance HDR, and TIFFs and BMPs in rare layouts."""

from __future__ import annotations

import re
import struct
import threading
from typing import Any

import cv2
import numpy as np
from PIL import TiffImagePlugin

from ...base.arrays import Array
from .depth import Colour, White, to_rgb
from .formats import corrupt, unsupported
from .headers import truncated
from .limits import MeteredFile, check_tiff_tiles
from .pillow_settings import default_settings

_SIZES = {
    "PAM": rb"(?=.*?\nWIDTH\s+(?P<width>\d{1,10})\s).*?\nHEIGHT\s+(?P<height>\d{1,10})\s",
    "PFM": rb"P[Ff]\s+(?P<width>\d{1,10})\s+(?P<height>\d{1,10})\s",
    "HDR": rb".*?\n\n-Y (?P<height>\d{1,10}) \+X (?P<width>\d{1,10})\s",
}
_HEADER_BYTES = 8192
_logging: Any = getattr(cv2.utils, "logging", cv2)  # It moved in OpenCV 4.13.
_silencing = threading.Lock()


def opencv_samples(data: bytes) -> Array | None:
    """Grey or RGB at the file's own depth, with any alpha last."""
    with _silencing:
        level = _logging.getLogLevel()
        _logging.setLogLevel(0)
        try:
            samples = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
        except cv2.error:
            return None
        finally:
            _logging.setLogLevel(level)
    # OpenCV leaves a PAM's channels in the file's order.
    if samples is None or samples.ndim == 2 or samples.shape[2] < 3 or data.startswith(b"P7"):
        return samples
    return samples[..., [2, 1, 0, 3][: samples.shape[2]]]


class OpenCvFile:
    """A PAM, PFM or HDR file whose header has been read."""

    orientation = 1

    def __init__(self, data: bytes, kind: str) -> None:
        self.format, self._data = kind, data
        size = re.match(_SIZES[kind], data[:_HEADER_BYTES], re.DOTALL)
        if size is None:
            raise unsupported(f"this {kind} file's header")
        self.height, self.width = int(size["height"]), int(size["width"])

    def pixels(
        self, strict: bool = False, background: Colour | None = None, told: White = None
    ) -> Array:
        samples = opencv_samples(self._data)
        if samples is None or samples.shape[:2] != (self.height, self.width):
            raise corrupt(self.format, "it does not hold the pixels that its header promises")
        white = 1 if self.format == "HDR" else None  # Its highlights lie far above white.
        if self.format == "PAM" and (stated := re.search(rb"\nMAXVAL\s+(\d{1,5})", self._data)):
            white = int(stated[1])
        return to_rgb(samples, background, white, told=told)


class RareTiff:
    """One in a layout that Pillow lacks, such as colour in floats."""

    format = "TIFF"

    def __init__(self, data: bytes, max_pixels: int) -> None:
        self._data, file = data, MeteredFile(data)
        tags = TiffImagePlugin.ImageFileDirectory_v2(file.read(16 if b"+" in data[2:4] else 8))
        file.seek(tags.next)
        with default_settings(TiffImagePlugin, None, quiet=True):
            tags.load(file)
            self.height, self.width = int(tags[257]), int(tags[256])
            self.orientation = tags[274] if tags.get(274) in range(1, 9) else 1
            check_tiff_tiles(tags, self.height, self.width, max_pixels)
            bits, compression = tags.get(258, (1,))[0], tags.get(259, 1)
            self._layout = f"{tags.get(277, 1)} × {bits} bits a pixel and compression {compression}"
            # OpenCV misreads separate planes and other colour models, and hides errors in 8 bits.
            self._plain = bits > 8 and tags.get(284, 1) == 1 and tags.get(262) in (1, 2)
            self._has_alpha = tags.get(338) != (0,)  # That is another band, such as infrared.
            strips = zip(tags.get(273, ()), tags.get(279, ()), strict=False)
            if any(start + length > len(data) for start, length in strips):
                raise truncated("TIFF")

    def pixels(
        self, strict: bool = False, background: Colour | None = None, told: White = None
    ) -> Array:
        samples = opencv_samples(self._data) if self._plain else None
        if samples is not None:
            samples = as_stored(samples, self.orientation)
        if samples is None or samples.shape[:2] != (self.height, self.width):
            raise unsupported(f"this kind of TIFF, with {self._layout},")
        return to_rgb(samples, background if self._has_alpha else None, told=told)


def as_stored(upright: Array, orientation: int) -> Array:
    """Undoes an EXIF orientation. Pillow and OpenCV both turn a TIFF unasked."""
    image = upright.swapaxes(0, 1) if orientation > 4 else upright
    rows = -1 if orientation in (3, 4, 6, 7) else 1
    columns = -1 if orientation in (2, 3, 7, 8) else 1
    return np.ascontiguousarray(image[::rows, ::columns])


class BitFieldBmp:
    """One whose channels lie at unusual bits. OpenCV opens these, but with the wrong colours."""

    format = "BMP"
    orientation = 1

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._start, header, self.width, height, _, self._bits = struct.unpack_from(
            "<IIiiHH", data, 10
        )
        self.height, self._bottom_up = abs(height), height > 0
        self._masks = struct.unpack_from("<4I" if header >= 56 else "<3I", data, 54)
        if self._bits not in (16, 32) or self.width < 1 or not height:
            raise unsupported(f"a BMP of {height} × {self.width} × {self._bits} bits in fields")

    def pixels(
        self, strict: bool = False, background: Colour | None = None, told: White = None
    ) -> Array:
        size = self._bits // 8
        stride = (self.width * size + 3) // 4 * 4
        if self._start + stride * self.height > len(self._data):
            raise truncated("BMP")
        rows = np.frombuffer(self._data, f"<u{size}", stride * self.height // size, self._start)
        words = rows.reshape(self.height, -1)[:: -1 if self._bottom_up else 1, : self.width]
        masks = self._masks if self._masks[-1] else self._masks[:3]
        planes = [(words & np.uint32(mask)) * (255 / max(mask, 1)) for mask in masks]
        return to_rgb(np.rint(np.dstack(planes)).astype(np.uint8), background)
