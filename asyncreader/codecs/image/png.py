"""Parts a PNG's pixels from its notes, since Pillow refuses a file over a long or damaged note."""

from __future__ import annotations

import contextlib
import struct
import zlib
from typing import NamedTuple

from .formats import corrupt, unsupported
from .headers import exif_orientation, truncated, xmp_orientation

_SIGNATURE_BYTES = 8
_CHUNK = struct.Struct(">I4s")
_PIXEL_CHUNKS = frozenset({b"IHDR", b"PLTE", b"IDAT", b"IEND"})
_TEXT_CHUNKS = frozenset({b"tEXt", b"zTXt", b"iTXt"})
_XMP_KEY = b"XML:com.adobe.xmp"
_ORIENTING_KEYS = (b"exif", b"Raw profile type exif", b"Raw profile type APP1", _XMP_KEY)
_MOST_TEXT_BYTES = 1 << 20


class BarePng(NamedTuple):
    data: bytes
    """A PNG file with only the chunks that make the first picture."""
    orientation: int


def strip_notes(data: bytes) -> BarePng:
    view = memoryview(data)
    kept, at = [view[:_SIGNATURE_BYTES]], _SIGNATURE_BYTES
    exif = 0
    texts: dict[bytes, tuple[bytes, bytes]] = {}
    while at + _CHUNK.size <= len(data):
        length, name = _CHUNK.unpack_from(data, at)
        end = at + length + 12
        if end > len(data) or not name.isalpha():
            break
        if name in _PIXEL_CHUNKS or (name == b"tRNS" and _sum_is_right(view[at:end])):
            kept.append(view[at:end])
        elif name == b"eXIf":
            exif = exif or exif_orientation(data[at + 8 : end - 4])
        elif name in _TEXT_CHUNKS:
            key, _, text = data[at + 8 : end - 4].partition(b"\0")
            texts[key] = name, text
        elif name == b"CgBI":
            raise unsupported("Apple's variant of PNG", "Convert it with pngcrush.")
        at = len(data) if name == b"IEND" else end
    kept.append(view[at:])  # Pillow says what is wrong with it, if the picture needs it.
    for key in _ORIENTING_KEYS:
        if not exif and key in texts:
            exif = _text_orientation(key, *texts[key])
    return BarePng(b"".join(kept), exif or 1)


def check_sums(data: bytes) -> None:
    view, at, name = memoryview(data), _SIGNATURE_BYTES, b""
    while name != b"IEND":
        if at + _CHUNK.size > len(data):
            raise truncated("PNG")
        length, name = _CHUNK.unpack_from(data, at)
        chunk = view[at : at + length + 12]
        at += length + 12
        if name != b"IEND" and at <= len(data) and not _sum_is_right(chunk):
            raise corrupt("PNG", f"the checksum of a {name.decode('latin-1')!r} chunk is wrong")


def _sum_is_right(chunk: memoryview) -> bool:
    return zlib.crc32(chunk[4:-4]) == int.from_bytes(chunk[-4:])


def _text_orientation(key: bytes, name: bytes, text: bytes) -> int:
    with contextlib.suppress(zlib.error, ValueError, IndexError):
        packed = name == b"zTXt" or (name == b"iTXt" and text[0])
        if name != b"tEXt":
            text = text[1:] if name == b"zTXt" else text[2:].split(b"\0", 2)[2]
        if packed:
            text = zlib.decompressobj().decompress(text, _MOST_TEXT_BYTES)
        if key == _XMP_KEY:
            return xmp_orientation(text)
        if key != b"exif":  # ImageMagick writes three lines, and then hexadecimal digits.
            text = bytes.fromhex(text.split(b"\n", 3)[3].decode())
        return exif_orientation(text)
    return 0
