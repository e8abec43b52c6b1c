"""Pillow's loading of JPEG and PNG files. A file that might raise an error is left to Pillow."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from PIL import JpegImagePlugin, PngImagePlugin

from asyncreader.native import Geometry

from ._pillow import has_pixels, load, with_pixels
from ._pixels import DeferredPixels, EncodedFile, count, decoded, decodes_as_pillow, native
from ._switch import replaces

_DAMAGED = "irregular or damaged data"


def _load_file(image: Any, read: Callable[[Any], DeferredPixels | str]) -> Any:
    if image.tile and not has_pixels(image):
        pixels = read(image)
        count(pixels if isinstance(pixels, str) else "")
        if not isinstance(pixels, str):
            # As Pillow leaves a file that it has loaded.
            image.tile, image.map, image.readonly = [], None, 0
            if image._exclusive_fp and image._close_exclusive_fp_after_loading:
                image.fp.close()
            image.fp = None
            with_pixels(image, pixels)
    return load(None, image)


def _whole_file(image: Any) -> bytes | str:
    """Its content, or why the kernel does not take it."""
    try:
        image.fp.seek(0)
        data = bytes(image.fp.read())
    except Exception:  # Pillow will raise it.
        return "unreadable"
    if isinstance(header := native().read_header(data), str):
        return header
    if header[:2] != image.size[::-1]:
        return "irregular header"
    return data if native().is_whole(data) else _DAMAGED


def _of_jpeg(image: Any) -> DeferredPixels | str:
    """libjpeg raises no error for damage between a file's markers, so decoding can wait."""
    plain = [("jpeg", (0, 0, *image.size), 0, (image.mode, ""))]
    if image.mode != {1: "L", 3: "RGB"}.get(image.layers):
        return "neither grey nor YCbCr"
    if image.decoderconfig or [*map(tuple, image.tile)] != plain:
        return "decoded at a smaller size, by draft() or thumbnail()"
    if not decodes_as_pillow():
        return "this build of Pillow decodes otherwise"
    if isinstance(data := _whole_file(image), str):
        return data
    size = image.height, image.width
    return DeferredPixels(EncodedFile(data, *size), Geometry.whole(*size))


def _of_png(image: Any) -> DeferredPixels | str:
    """Only decoding it shows whether it is damaged."""
    if image.mode != "RGB" or image.is_animated or image.default_image:
        return "a PNG that is animated, or not in RGB"
    if isinstance(data := _whole_file(image), str):
        return data
    at = image.tile[0][2] - 8  # Where its first chunk of data begins.
    while data[at + 4 : at + 8] == b"IDAT":
        at += 12 + int.from_bytes(data[at : at + 4], "big")
    if data[at + 4 : at + 8] != b"IEND":
        return "a PNG with metadata after its pixels"
    if isinstance(array := decoded(data, image.height, image.width), str):
        return array
    image._text = image.png.im_text
    image.png.close()
    image.png = None
    return DeferredPixels.of(array)


@replaces("PIL.JpegImagePlugin", "JpegImageFile.load")
def _load_jpeg(_: Any, self: Any) -> Any:
    is_plain = type(self) is JpegImagePlugin.JpegImageFile
    return _load_file(self, _of_jpeg) if is_plain else NotImplemented


@replaces("PIL.PngImagePlugin", "PngImageFile.load")
def _load_png(_: Any, self: Any) -> Any:
    is_plain = type(self) is PngImagePlugin.PngImageFile
    return _load_file(self, _of_png) if is_plain else NotImplemented
