"""Every format but JPEG, and the JPEGs that TurboJPEG declines, through Pillow.

OpenCV gets only what Pillow declines, since its libpng and libjpeg print to stderr.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import io
import re
import struct
from collections.abc import Iterator
from types import ModuleType
from typing import Any, TypeAlias

import cv2
import numpy as np
from PIL import Image

from ...base.arrays import Array
from ...base.errors import SampleError
from . import limits, png
from .depth import NEARLY_BLACK, Colour, White, check_nothing_vanished, is_only, to_rgb
from .formats import corrupt, format_of, pillow_plugin, unsupported
from .headers import exif_orientation, truncated, xmp_orientation
from .jpeg2000_limits import check_jpeg2000
from .pillow_settings import default_settings
from .rare_images import BitFieldBmp, OpenCvFile, RareTiff, as_stored, opencv_samples

# Silencing Pillow means swapping the process's warning filters, so these go without.
_NEVER_WARN = ("PNG", "WEBP", "BMP", "PPM")
_NO_PIXEL_LIMIT = ("PNG", "BMP", "PPM", "JPEG")
_MODULES = {"DIB": "PIL.BmpImagePlugin", "HEIF": "pillow_heif"}
_INSTALL = {"AVIF": "pillow>=11.3", "HEIF": "pillow-heif"}
_DECLINED = re.compile(
    "unsupported|not supported|unknown pixel mode|samples per pixel|cannot handle|unimplemented",
    re.IGNORECASE,
)
# Pillow would copy the value of each tag in these blocks, and thousands can share a long one.
_EXIF_BLOCKS = {
    "JPEG": re.compile(rb"(?<=\xff[\xe1\xe2]..)(?:Exif|MPF\0)", re.DOTALL),
    "AVIF": re.compile(rb"Exif(?:(?<=infe.{12})|(?<=infe.{14}))", re.DOTALL),
}
_BITS, _PHOTOMETRIC, _ORIENTATION, _MAX_VALUE, _SAMPLE_FORMAT = 258, 262, 274, 281, 339
_PLANES = 284
_WHITE_IS_ZERO = 0
_BIG_ENDIAN_BIGTIFF = b"MM\0+"

ImageFile: TypeAlias = "PillowFile | OpenCvFile | RareTiff | BitFieldBmp"


class _Declined(SampleError):
    """The file may be sound, but Pillow lacks its layout."""


def open_image(data: bytes, max_pixels: int) -> ImageFile:
    """Reads the header of a file in any format."""
    kind = format_of(data)
    if pillow_plugin(kind) is None:
        return OpenCvFile(data, kind)
    try:
        return PillowFile(data, kind, max_pixels)
    except _Declined as declined:
        with contextlib.suppress(LookupError, TypeError, ValueError, SyntaxError, struct.error):
            if kind == "TIFF":
                return RareTiff(data, max_pixels)
            if kind == "BMP" and "bitfields" in declined.reason:
                return BitFieldBmp(data)
        raise SampleError(declined.reason) from None


@functools.cache
def _plugin(kind: str) -> ModuleType:
    try:
        name = _MODULES.get(kind, f"PIL.{pillow_plugin(kind)}ImagePlugin")
        module = importlib.import_module(name)
    except ImportError:
        module = None
    if module is None or not getattr(module, "SUPPORTED", True):
        advice = f"Run: pip install '{_INSTALL.get(kind, 'pillow')}'"
        raise unsupported(f"in this installation, the {kind} format", advice)
    return module


class PillowFile:
    """An image whose header has been read. `height` and `width` are as stored."""

    def __init__(self, data: bytes, kind: str, max_pixels: int = limits.MAX_PIXELS) -> None:
        self.format, self._max_pixels = kind, max_pixels
        self._data = self._bare = data
        self.orientation = 0
        if kind == "PNG":
            self._bare, self.orientation = png.strip_notes(data)
        elif kind in _EXIF_BLOCKS:
            self._bare = _EXIF_BLOCKS[kind].sub(b"skip", data)
        with self._guard():
            self._picture = picture = self._open()
            self.width, self.height = picture.size
            if kind == "TIFF":
                tags, turn = picture.tag_v2, picture.getexif().get(_ORIENTATION)
                self.width, self.height = int(tags[256]), int(tags[257])
                self.orientation = int(turn) if turn in range(1, 9) else 1
                limits.check_tiff_tiles(tags, self.height, self.width, max_pixels)
            elif kind == "JPEG2000":
                check_jpeg2000(data)
        self.orientation = self.orientation or self._stated_orientation()

    def _open(self) -> Any:
        # Not Image.open, which tries every plugin, and warns of large images.
        factory = getattr(_plugin(self.format), f"{pillow_plugin(self.format)}ImageFile")
        if self.format != "TIFF":
            return factory(io.BytesIO(self._bare))
        file = limits.MeteredFile(self._bare)
        picture = factory(file)
        picture.load_read = file.read_pixels
        return picture

    def _stated_orientation(self) -> int:
        exif, xmp = (self._picture.info.get(name) for name in ("exif", "xmp"))
        if isinstance(exif, bytes) and (orientation := exif_orientation(exif)):
            return orientation
        # In these two, the container turns the picture, and XMP only repeats that it does.
        if isinstance(xmp, bytes) and self.format not in ("AVIF", "HEIF"):
            return xmp_orientation(xmp) or 1
        return 1

    def transparent_colour(self) -> tuple[int, ...] | None:
        """(red, green, blue), if the file names just one. Ask before `pixels`."""
        picture = self._picture
        key = picture.info.get("transparency")
        if not isinstance(key, int):
            return key if isinstance(key, tuple) else None
        if picture.mode == "P" and picture.palette:
            return tuple(picture.palette.palette[3 * key : 3 * key + 3].ljust(3, b"\0"))
        return (key,) * 3 if picture.mode in ("1", "L") else None

    def pixels(
        self, strict: bool = False, background: Colour | None = None, told: White = None
    ) -> Array:
        """uint8 RGB as stored. Without a background, alpha is dropped."""
        with self._guard():
            if self.format == "PNG":
                self._load_png(strict)
            else:
                self._check_strips()
                self._picture.load()
            image = self._rgb(background, told)
            if self.format == "TIFF" and self.orientation != 1:
                image = as_stored(image, self.orientation)
            if image.shape[:2] != (self.height, self.width):
                raise ValueError("its size is not the one in its header")
            return image

    def _load_png(self, strict: bool) -> None:
        """If the compressed stream ends early, Pillow leaves the rest black without a word."""
        if strict:
            png.check_sums(self._data)
        row = self.height - 1
        if self._picture.info.get("interlace") and row % 2 == 0:
            row = max(0, row - 1)  # The last pass fills the odd rows.
        last = (min(1, self.width - 1), row)
        for mark in (0xA5, 0):  # The pixel may truly equal one mark, but not both.
            picture = self._picture if mark else self._open()
            canvas = Image.new(picture.mode, picture.size, None).im
            canvas.putpixel(last, mark)
            picture.im, unwritten = canvas, canvas.getpixel(last)
            picture.load()
            if picture.im.getpixel(last) != unwritten:
                self._picture = picture
                return
        raise truncated("PNG")

    def _check_strips(self) -> None:
        """Pillow decodes as many uncompressed strips as the file lists, however few or many."""
        if self.format != "TIFF":
            return
        boxes = [tile[1] for tile in self._picture.tile]
        area = sum((right - left) * (bottom - top) for left, top, right, bottom in boxes)
        if boxes and not 1 <= area / (self.height * self.width) <= 16:
            raise ValueError("its strips do not add up to the image")

    def _rgb(self, background: Colour | None, told: White) -> Array:
        picture = self._picture
        key = picture.info.get("transparency") if background else None
        if picture.mode.startswith(("I", "F")):
            return self._deep_grey(key, background, told)
        bits = self._bits()
        if key is None:
            picture.info.pop("transparency", None)
        elif self.format == "PNG" and picture.mode in ("1", "L"):  # Pillow scales only the pixels.
            picture.info["transparency"] = min(255, key * 255 // (2**bits - 1))
        layer = None
        if background and picture.has_transparency_data:
            layer = picture if picture.mode == "RGBA" else picture.convert("RGBA")
            picture = Image.new("RGB", layer.size, background)
            picture.paste(layer, mask=layer)
        image = from_picture(picture if picture.mode == "RGB" else picture.convert("RGB"))
        # Pillow keeps only the high byte of colours, and these cases need the low one too.
        # OpenCV has it, but misreads separate planes.
        planar = self.format == "TIFF" and self._picture.tag_v2.get(_PLANES) == 2
        deep = bits == 16 and picture.mode != "CMYK" and not planar
        if deep and (key or told not in (None, "guess") or image.max() < NEARLY_BLACK):
            samples = opencv_samples(self._bare)
            if samples is not None and samples.dtype == np.uint16:
                return to_rgb(samples, None if layer is None else background, told=told)
        if background and layer is not None and is_only(image, background):
            check_nothing_vanished(background, np.asarray(layer))
        return image

    def _bits(self) -> int:
        if self.format == "TIFF":
            return int(self._picture.tag_v2.get(_BITS, (1,))[0])
        return self._bare[24] if self.format == "PNG" else 8

    def _deep_grey(self, key: int | None, background: Colour | None, told: White) -> Array:
        grey, white = np.asarray(self._picture), None
        tags = getattr(self._picture, "tag_v2", {})
        if self.format in ("PNG", "PPM"):
            grey = grey.astype(np.uint16)
            if self.format == "PPM" and b"65535" not in self._data[:256]:
                white = 65535  # Pillow has scaled them from the maximum in the header.
        elif tags and grey.dtype.kind != "f":
            if tags.get(_SAMPLE_FORMAT, (1,))[0] == 1 and grey.dtype == np.int32:
                grey = grey.view(np.uint32)
            white = 4095 if self._bits() == 12 else None
            # Cameras state their depth here. Other writers state the brightest pixel.
            stated = tags.get(_MAX_VALUE, (0,))[0]
            if stated in (1023, 4095, 16383) and grey.max() <= stated:
                white = stated
            if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO and grey.dtype.kind == "u":
                white = white or int(np.iinfo(grey.dtype).max)
                grey = white - grey
        image = to_rgb(grey, None, white, told=told)
        if background and key is not None:
            image[grey == key] = background
            if is_only(image, background):
                check_nothing_vanished(background, (grey == key) * 255)
        return image

    @contextlib.contextmanager
    def _guard(self) -> Iterator[None]:
        kind = self.format
        limit = None if kind in _NO_PIXEL_LIMIT else self._max_pixels
        try:
            with default_settings(_plugin(kind), limit, quiet=kind not in _NEVER_WARN):
                yield
        except SampleError:
            raise
        except Image.DecompressionBombError:
            raise limits.too_large("its header says so", self._max_pixels) from None
        except Exception as error:  # Pillow's parsers raise a dozen types.
            if "truncated" in str(error).lower() or self._cut_short():
                raise truncated(kind) from None
            # A KeyError is a compression that is not in the plugin's table.
            declined = _DECLINED.search(str(error)) or isinstance(error.__cause__, KeyError)
            if declined or self._data.startswith(_BIG_ENDIAN_BIGTIFF):
                raise _Declined(unsupported(f"this kind of {kind} ({error})").reason) from None
            raise corrupt(kind, error) from None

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
