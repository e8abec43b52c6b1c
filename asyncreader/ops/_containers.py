"""What the outermost structure of a video file says, which FFmpeg passes over in silence."""

from __future__ import annotations

from typing import BinaryIO

from .._errors import SampleError

_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip")
_MEDIA_BOXES = (b"moov", b"moof", b"mdat")
_MOST_PARTS = 100_000
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF


def truncated() -> SampleError:
    return SampleError("the video is truncated: the file ends before its header says it does")


def check_complete(file: BinaryIO, size: int) -> bool:
    """Refuses a cut MP4, AVI, Matroska or FLV file. Says whether it is an MP4 in fragments."""
    if not size:
        raise SampleError("the file is empty")
    start = _read(file, 0, 12)
    if start[4:8] in _FIRST_BOXES:
        return _check_boxes(file, size)
    if start.startswith(b"RIFF"):
        _check_riff(file, size)
    elif start.startswith(b"\x1a\x45\xdf\xa3"):
        _check_matroska(file, size)
    elif start.startswith(b"FLV"):
        _check_flv(file, size)
    return False


def _read(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)


def _check_boxes(file: BinaryIO, size: int) -> bool:
    at, fragments = 0, False
    for _ in range(_MOST_PARTS):
        header = _read(file, at, 16)
        length, kind = int.from_bytes(header[:4]), header[4:8]
        if length == 1:
            length = int.from_bytes(header[8:])
        fragments = fragments or kind == b"moof"
        if length < 8:
            break
        at += length
        if at >= size:
            # Anything else may be a trailer that some camera has appended.
            if at > size and kind in _MEDIA_BOXES:
                raise truncated()
            break
    return fragments


def _check_riff(file: BinaryIO, size: int) -> None:
    at = 0
    while (header := _read(file, at, 8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        if length == _UNKNOWN_RIFF_SIZE:
            return
        # Some writers count the chunk's own header.
        if at + length > size:
            raise truncated()
        at += 8 + length + length % 2


def _check_matroska(file: BinaryIO, size: int) -> None:
    at = 0
    for _ in ("header", "segment"):
        field = _read(file, at + 4, 8)
        width = 9 - field[0].bit_length() if field else 1
        unknown = (1 << 7 * width) - 1
        length = int.from_bytes(field[:width]) & unknown
        if length == unknown:
            return
        at += 4 + width + length
        if at > size:
            raise truncated()


def _check_flv(file: BinaryIO, size: int) -> None:
    """The file ends with the length of its last tag, which also begins with it."""
    length = int.from_bytes(_read(file, max(0, size - 4), 4))
    if length + 4 > size or int.from_bytes(_read(file, size - 3 - length, 3)) + 11 != length:
        raise truncated()
