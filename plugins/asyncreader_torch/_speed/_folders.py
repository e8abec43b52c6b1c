"""The function with which torchvision's data sets open a file, for a JPEG with a usual header.

All that Pillow keeps of a header is the image's `info`, and most photos have one of a few headers,
apart from their size and tables. So Pillow parses each of those just once.
"""

from __future__ import annotations

import builtins
import io
from typing import Any

from PIL import Image, JpegImagePlugin

from ._pillow import image_of, is_within_limit, stand_in
from ._pixels import DeferredPixels, count, decodes_as_pillow, native
from ._switch import are_stock, for_this_batch, replaces

_SCAN, _FRAMES, _TABLES = 0xDA, (0xC0, 0xC1, 0xC2), (0xC4, 0xDB, 0xDD)
_NOTES = frozenset({*range(0xE0, 0xF0), 0xFE})  # For applications, and comments.
_MOST_HEADERS, _LONGEST_HEADER = 256, 8 << 10
_VALUES = frozenset({int, float, str, bytes, tuple, type(None)})  # They cannot be changed.

_infos: dict[bytes, dict[Any, Any]] = {}


def _metadata(data: bytes) -> bytes | None:
    """A whole file's header, with only the kinds of its tables. None if Pillow may warn of it."""
    at, parts = 2, list[bytes]()
    while at < _LONGEST_HEADER and data[at] == 0xFF:
        kind, end = data[at + 1], at + 2 + (data[at + 2] << 8 | data[at + 3])
        if kind == _SCAN:
            return b"".join(parts)
        if kind in _FRAMES:
            parts.append(data[at : at + 5])
        elif kind not in _TABLES:
            if kind not in _NOTES or data.startswith((b"Exif", b"MPF"), at + 4):
                return None
            parts.append(data[at:end])
        at = end
    return None


@for_this_batch
def _opens_as_ever() -> bool:
    left_out = [
        (builtins, "open"),
        (Image, "open"),
        (Image.Image, "convert"),
        (JpegImagePlugin.JpegImageFile, "_open load"),
    ]
    is_pillows = Image.OPEN.get("JPEG", [None])[0] is JpegImagePlugin.jpeg_factory
    return is_pillows and all(are_stock(*one) for one in left_out) and decodes_as_pillow()


@replaces("torchvision.datasets.folder", "pil_loader")
def _pil_loader(original: Any, path: Any) -> Any:
    is_jpeg = type(path) is str and path[-5:].lower().endswith((".jpg", ".jpeg"))
    names = original.__globals__
    if not (is_jpeg and "open" not in names and names["Image"] is Image and _opens_as_ever()):
        return NotImplemented
    try:
        with io.FileIO(path) as file:
            data = file.readall()
        header = native().read_header(data) if data.startswith(b"\xff\xd8") else ""
        if isinstance(header, str) or not native().is_whole(data):
            return NotImplemented
        height, width, _ = header
        key = _metadata(data) if is_within_limit(width, height) else None
        if key is None or (info := _infos.get(key)) is None:
            with Image.open(io.BytesIO(data)) as opened:
                if opened.format != "JPEG" or opened.size != (width, height):
                    return opened.convert("RGB")
                info = stand_in(opened).convert("RGB").info
            if key and len(_infos) < _MOST_HEADERS and _VALUES.issuperset(map(type, info.values())):
                _infos[key] = info
    except Exception:  # It will be raised again, with the file's name.
        return NotImplemented
    count("")
    return image_of(DeferredPixels.of_file(data, height, width), dict(info))
