"""The frames of a Matroska or WebM file, from the headers of its blocks alone.

Such a file lists keyframes at most, and FFmpeg can only count the rest by reading all their bytes.
"""

from __future__ import annotations

from array import array
from typing import BinaryIO, NamedTuple

SIGNATURE = b"\x1a\x45\xdf\xa3"

# Entered, not passed over: the segment, the tracks, a track, a cluster and a block's group.
_PARENTS = (0x18538067, 0x1654AE6B, 0xAE, 0x1F43B675, 0xA0)
_TRACK, _TRACK_NUMBER, _TRACK_TYPE, _VIDEO = 0xAE, 0xD7, 0x83, 1
_CLUSTER_TIME, _SIMPLE_BLOCK, _BLOCK, _REFERENCE = 0xE7, 0xA3, 0xA1, 0xFB
_KEY, _HIDDEN_OR_LACED = 0x80, 0x0E


class Element(NamedTuple):
    kind: int
    start: int
    length: int | None
    """None where a live recording has left it open."""
    head: bytes
    """The first bytes of its content."""


def element_at(file: BinaryIO, at: int) -> Element | None:
    file.seek(at)
    data = file.read(24)
    middle = _width(data[:1])
    end = middle + _width(data[middle : middle + 1])
    if middle > 4 or end - middle > 8 or end > len(data):
        return None
    unknown = (1 << 7 * (end - middle)) - 1
    length = int.from_bytes(data[middle:end]) & unknown
    kind = int.from_bytes(data[:middle])
    return Element(kind, at + end, None if length == unknown else length, data[end:][:length])


def _width(first: bytes) -> int:
    return 9 - int.from_bytes(first).bit_length()


def video_blocks(file: BinaryIO, size: int) -> array[int] | None:
    """Each frame's stamp, whether it is a keyframe, and its size. None if anything is unusual."""
    blocks = array("q")
    track: dict[int, int] = {}
    video, time, at, grouped = b"", 0, 0, False
    while at < size:
        if (element := element_at(file, at)) is None:
            return None
        kind, at, length, head = element
        if kind in _PARENTS:
            track, grouped = {} if kind == _TRACK else track, False
            continue
        if length is None or (at := at + length) > size:
            return None
        if kind in (_TRACK_NUMBER, _TRACK_TYPE) and not video:
            track[kind] = int.from_bytes(head)
            if track.get(_TRACK_TYPE) == _VIDEO and 0 < track.get(_TRACK_NUMBER, 0) < 127:
                video = bytes([0x80 | track[_TRACK_NUMBER]])
        elif kind == _CLUSTER_TIME:
            time = int.from_bytes(head[:7] if length < 8 else head[1:8])
        elif kind == _REFERENCE and grouped:
            blocks[-2] = False
        elif kind in (_SIMPLE_BLOCK, _BLOCK) and head[:1] == video:
            if length <= 4 or head[3] & _HIDDEN_OR_LACED:
                return None
            grouped = kind == _BLOCK
            stamp = time + int.from_bytes(head[1:3], signed=True)
            blocks.extend((stamp, grouped or head[3] >= _KEY, length - 4))
    return blocks or None
