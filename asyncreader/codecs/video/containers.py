"""What the outermost structure of a video file says, which FFmpeg passes over in silence."""

from __future__ import annotations

import io
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from ...base.errors import SampleError

_MATROSKA = b"\x1a\x45\xdf\xa3"
_SEGMENT = b"\x18\x53\x80\x67"
_FIRST_BOXES = (b"ftyp", b"moov", b"mdat", b"free", b"wide", b"skip")
_MEDIA_BOXES = (b"moov", b"moof", b"mdat")
_TABLE_HOLDERS = (b"moov", b"moof", b"trak", b"mdia", b"minf", b"stbl", b"traf", b"udta")
_DEEPEST_BOX = 10  # FFmpeg reads no deeper.
_SAMPLE_COUNT_AT = {b"stsz": 8, b"stz2": 8, b"trun": 4}
_CLAIMS_PER_BYTE = 16  # Old QuickTime files count each sample of compressed sound.
_MOST_PARTS = 100_000
_UNKNOWN_RIFF_SIZE = 0xFFFFFFFF
_TS_SYNC, _TS_PACKET, _M2TS_PACKET = 0x47, 188, 192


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
    if start.startswith(_MATROSKA):
        _check_matroska(file, size)
    elif start.startswith(b"FLV"):
        _check_flv(file, size)
    return None


def _read(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)


def _boxes(file: BinaryIO, at: int, end: int) -> Iterator[tuple[bytes, int, int, int]]:
    """Each one's kind, and the offsets of its start, its content and its end."""
    while at < end:
        header = _read(file, at, 16)
        length, content = int.from_bytes(header[:4]), at + 8
        if length == 1:
            length, content = int.from_bytes(header[8:]), at + 16
        length = length or end - at
        if length < 8:
            return
        yield header[4:8], at, content, at + length
        at += length


def _check_boxes(file: BinaryIO, size: int) -> int | None:
    """Returns the offset of the last fragment, or 0."""
    fragment, totals = 0, Counter[str]()
    for number, (kind, start, content, end) in enumerate(_boxes(file, 0, size)):
        # Anything else may be a trailer that some camera has appended.
        if end > size and kind in _MEDIA_BOXES:
            raise truncated()
        if number == _MOST_PARTS:
            return None
        fragment = start if kind == b"moof" else fragment
        for what, count in _claims(file, kind, content, min(end, size)):
            totals[what] += count
            if totals[what] > _CLAIMS_PER_BYTE * size:
                raise SampleError(
                    f"the video lists {totals[what]:,} {what} in {size:,} bytes, and the limit is "
                    f"{_CLAIMS_PER_BYTE} for each byte"
                )
    return fragment


def _claims(
    file: BinaryIO, kind: bytes, at: int, end: int, depth: int = 0
) -> Iterator[tuple[str, int]]:
    """What a box has FFmpeg hold in memory on opening. Four bytes can claim billions."""
    if kind in _SAMPLE_COUNT_AT:
        count = _read(file, at + _SAMPLE_COUNT_AT[kind], 4)
        yield "frames and sound samples", int.from_bytes(count)
    elif kind == b"cmov" and (length := int.from_bytes(_read(file, at + 20, 4))):
        yield "bytes of unpacked header", length  # First, so that too many are never unpacked.
        try:
            header = zlib.decompressobj().decompress(file.read(max(0, end - at - 24)), length)
        except zlib.error:
            return  # FFmpeg refuses it too.
        yield from _claims(io.BytesIO(header), b"moov", 0, len(header), depth)
    elif kind in _TABLE_HOLDERS and depth <= _DEEPEST_BOX:
        for inner, _, content, stop in _boxes(file, at, end):
            yield from _claims(file, inner, content, min(stop, end), depth + 1)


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
    for name in (_MATROSKA, _SEGMENT):
        # Each has a name of four bytes. The leading zeros of its length say how wide that is.
        field = _read(file, at + 4, 8)
        width = 9 - int.from_bytes(field[:1]).bit_length()
        unknown = (1 << 7 * width) - 1  # As a live recording leaves it.
        length = int.from_bytes(field[:width]) & unknown
        if width > len(field) or length == unknown or _read(file, at, 4) != name:
            return
        if (at := at + 4 + width + length) > size:
            raise truncated()


def _check_flv(file: BinaryIO, size: int) -> None:
    """The file ends with the length of its last tag, which also begins with it."""
    length = int.from_bytes(_read(file, max(0, size - 4), 4))
    if length + 4 > size or int.from_bytes(_read(file, size - 3 - length, 3)) + 11 != length:
        raise truncated()


def breaks_are_joins(file: BinaryIO, pid: int) -> bool:
    """Whether a transport stream's packet counter jumps only where one recording follows another.

    There a keyframe begins, and either the count starts afresh or the packet before is padded, as
    only the last of a frame is. Any other jump means that packets were lost.
    """
    step = _TS_PACKET if _read(file, 0, 1) == bytes([_TS_SYNC]) else _M2TS_PACKET
    file.seek(0)
    parts = []
    while len(block := file.read(step * 8192)) >= step:
        rows = np.frombuffer(block, np.uint8, len(block) // step * step).reshape(-1, step)
        rows = rows[:, -_TS_PACKET:]
        if (rows[:, 0] != _TS_SYNC).any() or (rows[:, 1] & 0x80).any():  # 0x80 marks an error.
            return False
        has_payload = rows[:, 3] & 0x10 > 0
        rows = rows[has_payload & (rows[:, 1] & 0x1F == pid >> 8) & (rows[:, 2] == pid & 0xFF)]
        # An optional field after the header holds its length, flags and then any padding.
        has_field, length = rows[:, 3] & 0x20 > 0, np.minimum(rows[:, 4], _TS_PACKET - 5)
        padded = has_field & ((length < 2) | (rows[np.arange(len(rows)), 4 + length] == 0xFF))
        key = has_field & (length > 0) & (rows[:, 5] & 0x40 > 0)
        parts.append(np.stack([rows[:, 3] & 0x0F, rows[:, 1] & 0x40, key, padded]))
    counter, starts_frame, key, padded = np.concatenate(parts, axis=1)
    jumps = np.flatnonzero(np.diff(counter) % 16 != 1) + 1
    afresh = counter[jumps] == counter[:1]
    keyframe = key[jumps] if key.any() else afresh  # Some writers do not mark them.
    joins = np.all([starts_frame[jumps], keyframe, afresh | padded[jumps - 1]], axis=0)
    return bool(len(jumps) and joins.all())
