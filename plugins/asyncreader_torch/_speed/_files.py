"""Pillow's loading of JPEG, PNG and WebP files. One that might raise an error is left to Pillow."""

from __future__ import annotations

import io
from collections.abc import Callable
from typing import Any

from PIL import JpegImagePlugin, PngImagePlugin

from ._pillow import (
    deferred,
    derived,
    has_pixels,
    is_small,
    left_to_pillow,
    load,
    stand_in,
    with_pixels,
)
from ._pixels import DeferredPixels, count, decoded, decodes_as_pillow, native
from ._switch import depends_on_replacements, replaces

_DAMAGED = "irregular or damaged data"
_WEBP = "PIL.WebPImagePlugin"
_CONTENT = "_webp_content"  # Pillow reads such a file when it is opened, and keeps it from us.
_CONVERTED = "L", "RGBA", "LA", "P", "1"  # The modes that the kernel turns into RGB as it decodes.
_FLAT = 32  # Pixels for each byte of a file, as in a mask. Pillow hardly does more than copy them.

Decoded = tuple[DeferredPixels, bytes] | str
"""A file's pixels in RGB and its content, or why the kernel does not take it."""


def _as_loaded(image: Any, read: Callable[[Any], Decoded]) -> tuple[DeferredPixels, bytes] | None:
    """Leaves the image as Pillow leaves one that it has loaded, but for its pixels."""
    found = read(image)
    count(found if isinstance(found, str) else "")
    if isinstance(found, str):
        return None
    image.tile, image.map, image.readonly = [], None, 0
    if image.fp and image._exclusive_fp and image._close_exclusive_fp_after_loading:
        image.fp.close()
    image.fp = None
    return found


def _load_file(image: Any, read: Callable[[Any], Decoded]) -> Any:
    if _is_worth_reading(image) and (found := _as_loaded(image, read)):
        with_pixels(image, found[0])
    return load(None, image)


def _is_unread(image: Any) -> bool:
    return bool(image.tile or _CONTENT in vars(image)) and not has_pixels(image)


def _is_worth_reading(image: Any) -> bool:
    return _is_unread(image) and not is_small(image)


def _whole_file(image: Any) -> bytes | str:
    """Its content, or why the kernel does not take it."""
    try:
        if (data := vars(image).pop(_CONTENT, None)) is None:
            image.fp.seek(0)
            data = bytes(image.fp.read())
    except Exception:  # Pillow will raise it.
        return "unreadable"
    if isinstance(header := native().read_header(data), str):
        return header
    if header[:2] != image.size[::-1]:
        return "irregular header"
    return data if native().is_whole(data) else _DAMAGED


def _of_jpeg(image: Any) -> Decoded:
    """libjpeg raises no error for damage between a file's markers, so decoding can wait."""
    mode, (width, height) = image.mode, image.size
    if mode != {1: "L", 3: "RGB"}.get(image.layers):
        return "neither grey nor YCbCr"
    if image.decoderconfig or image.tile != [("jpeg", (0, 0, width, height), 0, (mode, ""))]:
        return "decoded at a smaller size, by draft() or thumbnail()"
    if not decodes_as_pillow():
        return "this build of Pillow decodes otherwise"
    if isinstance(data := _whole_file(image), str):
        return data
    return DeferredPixels.of_file(data, height, width), data


def _decoded_now(image: Any, data: bytes) -> Decoded:
    """Only decoding a PNG or WebP file shows whether it is damaged."""
    array = decoded(data, image.height, image.width)
    return array if isinstance(array, str) else (DeferredPixels.of(array), data)


def _of_png(image: Any) -> Decoded:
    if image.is_animated or image.default_image:
        return "an animation"
    if isinstance(data := _whole_file(image), str):
        return data
    if image.mode in ("L", "P", "1") and len(data) * _FLAT < image.width * image.height:
        return "the library is faster"
    at = image.tile[0][2] - 8  # Where its first chunk of data begins.
    while data[at + 4 : at + 8] == b"IDAT":
        at += 12 + int.from_bytes(data[at : at + 4], "big")
    if data[at + 4 : at + 8] != b"IEND":
        return "a PNG with metadata after its pixels"
    if image.mode == "P" and image.palette.palette != image.png.im_palette[1]:
        return "a palette that has been changed"
    if not isinstance(found := _decoded_now(image, data), str):
        image.fp.seek(at + 8)
        image._text = image.png.im_text
        image.png.close()
        image.png = None
    return found


def _of_webp(image: Any) -> Decoded:
    if isinstance(data := _whole_file(image), str):
        return data
    if not isinstance(found := _decoded_now(image, data), str):
        image.info.update(timestamp=0, duration=0)
        image._WebPImageFile__loaded = 0
    return found


def _reader_of(image: Any) -> Callable[[Any], Decoded] | None:
    if type(image) is PngImagePlugin.PngImageFile:
        return _of_png
    return _of_webp if _CONTENT in vars(image) else None


@replaces("PIL.JpegImagePlugin", "JpegImageFile.load")
def _load_jpeg(_: Any, self: Any) -> Any:
    is_plain = type(self) is JpegImagePlugin.JpegImageFile
    return _load_file(self, _of_jpeg) if is_plain else NotImplemented


@replaces(_WEBP, "WebPImageFile.load")
@replaces("PIL.PngImagePlugin", "PngImageFile.load")
def _load_other(_: Any, self: Any) -> Any:
    if self.mode == "RGB" and (read := _reader_of(self)):
        return _load_file(self, read)
    if _is_worth_reading(self):
        count("not in RGB, and loaded before convert('RGB')")
    vars(self).pop(_CONTENT, None)
    return load(None, self)


@replaces(_WEBP, "WebPImageFile._open")
def _open_webp(original: Any, self: Any) -> Any:
    if type(self).__module__ != _WEBP:
        return NotImplemented
    file, self.fp = self.fp, io.BytesIO(data := self.fp.read())
    try:
        original(self)
    finally:
        if "_decoder" in vars(self) or not self.tile:  # An old libwebp's is decoded already.
            self.fp = file
    if "_decoder" in vars(self):
        vars(self)[_CONTENT] = bytes(data)
        depends_on_replacements(self, lambda image: vars(image).pop(_CONTENT, None))
    return None


@replaces("PIL.Image", "Image.convert")
def _convert(original: Any, self: Any, mode: Any = None) -> Any:
    if type(mode) is not str or mode != "RGB":
        return NotImplemented
    if self.mode not in _CONVERTED:
        return derived(self, lambda pixels: pixels)
    if type(self) is JpegImagePlugin.JpegImageFile:
        self.load()
    pixels = deferred(self)
    # To find a transparent colour in a palette, Pillow may look at the pixels.
    read = None if pixels or type(self.info.get("transparency")) is tuple else _reader_of(self)
    if read and _is_worth_reading(self) and (found := _as_loaded(self, read)):
        pixels, data = found
        if self.mode == "P":  # Loading changes the palette's form.
            (pixel := stand_in(self)).palette = self.palette
            pixel.load()
        left_to_pillow(self, data)
    return with_pixels(original(stand_in(self), mode), pixels) if pixels else NotImplemented
