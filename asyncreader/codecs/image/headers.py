"""What a JPEG's header and its metadata say. Any bytes give a result or a `SampleError`."""

from __future__ import annotations

import re
import struct
from typing import NamedTuple

from ...base.errors import SampleError
from .formats import unsupported

JPEG_START = b"\xff\xd8"
JPEG_END = b"\xff\xd9"

_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_PROGRESSIVE = frozenset({0xC2, 0xC6, 0xCA, 0xCE})
_NO_LENGTH = frozenset({0x00, 0x01, *range(0xD0, 0xD9)})
_SCAN, _END, _EXIF = 0xDA, 0xD9, 0xE1
_LACKING = {0xDE: "hierarchical JPEG", 0xF7: "the JPEG-LS format"}
_XMP = b"http://ns.adobe.com/xap/1.0/\0"
_XMP_ORIENTATION = re.compile(rb"""tiff:Orientation(?:\s*=\s*["']|>\s*)([1-8])\b""")
_FRAME_FIELDS = struct.Struct(">BHHB")


class JpegHeader(NamedTuple):
    height: int
    """As stored, before `orientation` is applied; `width` likewise."""
    width: int
    components: int
    sampling: bytes
    """For each component, 16 × horizontal factor + vertical factor."""
    precision: int
    progressive: bool
    single_scan: bool
    """8-bit, Huffman-coded and in one pass from top to bottom, so decoding can stop early."""
    orientation: int
    """EXIF's or else XMP's, 1 to 8."""
    height_at: int
    """The offset of the height field."""
    scan_at: int
    """The offset of the first coded pixels."""


def truncated(kind: str) -> SampleError:
    return SampleError(f"the {kind} file is truncated: it ends before the image does")


def read_jpeg_header(data: bytes) -> JpegHeader:
    """Walks the segments up to the first scan, passing over stray bytes as libjpeg does."""
    if not data.startswith(JPEG_START):
        raise SampleError("not a JPEG file")
    at, frame_at, frame, orientation, in_xmp = 2, 0, 0, 0, 0
    try:
        while True:
            if data[at] != 0xFF:
                at = data.index(b"\xff", at)
            marker = data[at + 1]
            if marker == 0xFF or marker in _NO_LENGTH:
                at += 1
                continue
            if marker == _END:
                raise SampleError("the JPEG file is corrupt: it holds no image")
            end = at + 2 + (data[at + 2] << 8 | data[at + 3])
            if marker == _SCAN:
                break
            if marker in _FRAMES:
                if frame:
                    raise SampleError("the JPEG file is corrupt: it has two frame headers")
                frame_at, frame = at, marker
            elif marker == _EXIF and not orientation and data.startswith(b"Exif\0", at + 4):
                orientation = exif_orientation(data[at + 10 : end])
            elif marker == _EXIF and not in_xmp and data.startswith(_XMP, at + 4):
                in_xmp = xmp_orientation(data[at:end])
            elif marker in _LACKING:
                raise unsupported(_LACKING[marker])
            at = max(end, at + 4)
        if not frame:
            raise SampleError("the JPEG file is corrupt: it has no frame header")
        precision, height, width, components = _FRAME_FIELDS.unpack_from(data, frame_at + 4)
        if end < at + 5 or frame_at + 10 + 3 * components > end:
            raise SampleError("the JPEG file is corrupt: a header's fields run past its end")
        in_scan = data[at + 4]
    except (IndexError, ValueError, struct.error):
        raise truncated("JPEG") from None
    sampling = data[frame_at + 11 : frame_at + 10 + 3 * components : 3]
    if not (height and width and components) or len(sampling) != components:
        raise SampleError(
            f"the JPEG file is corrupt: its header says {height} × {width} × {components}"
        )
    return JpegHeader(
        height,
        width,
        components,
        sampling,
        precision,
        frame in _PROGRESSIVE,
        frame <= 0xC1 and precision == 8 and in_scan == components,
        orientation or in_xmp or 1,
        frame_at + 5,
        end,
    )


def exif_orientation(exif: bytes) -> int:
    """The orientation in an EXIF block, or 0 where it is absent or damaged."""
    exif = exif.removeprefix(b"Exif\0\0")
    order = {b"II": "<", b"MM": ">"}.get(exif[:2])
    if order is None:
        return 0
    try:
        (directory,) = struct.unpack_from(order + "I", exif, 4)
        (count,) = struct.unpack_from(order + "H", exif, directory)
        for at in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(order + "HH", exif, at)
            if tag == 0x0112:
                (value,) = struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, at + 8)
                return int(value) if 1 <= value <= 8 else 0
    except struct.error:
        pass
    return 0


def xmp_orientation(xmp: bytes) -> int:
    """The orientation in an XMP packet, or 0."""
    match = _XMP_ORIENTATION.search(xmp)
    return int(match[1]) if match else 0
