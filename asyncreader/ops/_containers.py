"""What the outermost structure of a video file says, which FFmpeg passes over in silence."""

from __future__ import annotations

from typing import BinaryIO

from .._errors import SampleError
from ._matroska import SIGNATURE, element_at

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip")
_MEDIA_BOXES = (b"moov", b"moof", b"mdat")
_MOST_PARTS = 100_000
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF


def truncated() -> SampleError:
    return SampleError("the video is truncated: the file ends before its header says it does")


def check_complete(file: BinaryIO, size: int) -> int | None:
    """Refuses an MP4, AVI, Matroska or FLV file that was cut short.

    If the file indexes every frame, returns an offset that FFmpeg's index must then reach.
    """
    if not size:
        raise SampleError("the file is empty")
    start = _read(file, 0, 12)
    if start[4:8] in _FIRST_BOXES:
        return _check_boxes(file, size)
    if start.startswith(b"RIFF"):
        return _check_riff(file, size)
    if start.startswith(SIGNATURE):
        _check_matroska(file, size)
    elif start.startswith(b"FLV"):
        _check_flv(file, size)
    return None


def _read(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)


def _check_boxes(file: BinaryIO, size: int) -> int | None:
    """Returns the offset of the last fragment, or 0."""
    at = fragment = 0
    for _ in range(_MOST_PARTS):
        header = _read(file, at, 16)
        length, kind = int.from_bytes(header[:4]), header[4:8]
        if length == 1:
            length = int.from_bytes(header[8:])
        fragment = at if kind == b"moof" else fragment
        at += length
        # Anything else may be a trailer that some camera has appended.
        if at > size and kind in _MEDIA_BOXES:
            raise truncated()
        if length < 8 or at >= size:
            return fragment
    return None


def _check_riff(file: BinaryIO, size: int) -> int | None:
    """Returns the offset of the last part. A file of over 1 GB has several."""
    at, last, indexed = 0, 0, False
    for _ in range(_MOST_PARTS):
        header = _read(file, at, 8)
        length = int.from_bytes(header[4:], "little")
        if len(header) < 8 or not length:
            break
        if header.startswith(b"RIFF"):
            # Some writers count the part's own header.
            if at + length > size and length != _UNKNOWN_RIFF_SIZE:
                raise truncated()
            last, at = at, at + 12
        else:
            indexed = indexed or header.startswith(b"idx1")
            at += 8 + length + length % 2
    return last if indexed else None


def _check_matroska(file: BinaryIO, size: int) -> None:
    at = 0
    for _ in ("header", "segment"):
        element = element_at(file, at)
        if element is None or element.length is None:
            return
        if (at := element.start + element.length) > size:
            raise truncated()


def _check_flv(file: BinaryIO, size: int) -> None:
    """The file ends with the length of its last tag, which also begins with it."""
    length = int.from_bytes(_read(file, max(0, size - 4), 4))
    if length + 4 > size or int.from_bytes(_read(file, size - 3 - length, 3)) + 11 != length:
        raise truncated()
