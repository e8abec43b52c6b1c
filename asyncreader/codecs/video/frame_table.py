"""How many frames a video has, and where decoding can start, without trusting its header.

The packets from one keyframe up to the next, in file order, are a group. A group's frames are
shown after those of the groups before it, so counting packets tells which group holds a frame.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...base.arrays import Array
from ...base.errors import SampleError
from .containers import truncated
from .video_stream import VideoStream

REORDER = 32
"""No frame is stored further than this past its place. H.264 and HEVC allow 16."""

_ONE_FRAME_A_PACKET = {"av1", "flv1", "h263", "h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"}
_ONE_FRAME_A_PACKET |= {"ffv1", "msmpeg4v2", "msmpeg4v3", "png", "vp9", "wmv1", "wmv2"}
_PLACEHOLDER_BYTES = 19  # An MPEG-4 packet this small may stand for a frame that was not coded.
_PROGRESSIVE = (0, 1)  # FFmpeg's field orders: unknown and progressive.
_NO_STAMP = -(1 << 63)
_ROW = np.dtype([("stamp", "i8"), ("key", "?"), ("shown", "?"), ("size", "i8"), ("at", "i8")])


class BrokenPacket(SampleError):
    """FFmpeg found bytes missing, which it also says where two transport streams were joined."""


@dataclass(frozen=True)
class FrameTable:
    """Without `keys`, the frames can only be had by decoding from the start."""

    count: int
    times: Array | None
    """Every frame's presentation stamp, in order, where finding the count has shown them."""
    keys: Array
    """Each group's first stamp: of presentation if there are `times`, else of decoding."""
    firsts: Array
    """The number of frames before each group, and then `count`."""
    packets: Array
    """The number of packets in each group."""
    joined: bool
    """Whether the packets that FFmpeg calls broken are known to be whole."""
    delay: int = 0
    """Added to a key, it gives about the stamp to seek to."""

    def stamp(self, packet: Any) -> int | None:
        stamp: int | None = packet.dts if self.times is None else packet.pts
        return stamp


def from_packets(
    source: VideoStream, size: int, reach: int | None, joined: bool
) -> FrameTable | None:
    """From the file's index if that gets as far as `reach`, else from a pass over the packets.

    None if packets and frames may not pair off.
    """
    decoder = source.decoder
    codec = decoder.codec.canonical_name
    rows = _indexed(source.stream, size, reach)
    if codec not in _ONE_FRAME_A_PACKET and not decoder.codec.intra_only:
        return None
    if codec == "h264" and rows is None and decoder.field_order not in _PROGRESSIVE:
        return None  # Each field may be a packet.
    packets = source.packets()
    head = list(itertools.islice(packets, 3))
    if not head or not head[0].is_keyframe or head[0].pts is None:
        return None
    if any(not p.is_discard and p.pts is not None and p.pts < head[0].pts for p in head):
        return None  # It was cut from a longer video, and these frames may refer to what is gone.
    times, delay = None, 0
    if rows is not None and rows["stamp"][0] == head[0].dts:
        delay = head[0].pts - head[0].dts
    else:
        rows = np.fromiter(_scan(whole(itertools.chain(head, packets), joined)), _ROW)
        times = np.sort(rows["stamp"][rows["shown"]])
    starts = np.flatnonzero(rows["key"])
    keys = rows["stamp"][starts]
    if not rows["key"][0] or (rows["stamp"] == _NO_STAMP).any() or (np.diff(keys) <= 0).any():
        return None
    if codec == "mpeg4" and rows["size"].min() <= _PLACEHOLDER_BYTES:
        return None
    edges = np.append(starts, len(rows))
    firsts = np.append(0, np.cumsum(rows["shown"]))[edges]
    return FrameTable(int(firsts[-1]), times, keys, firsts, np.diff(edges), joined, delay)


def from_decoding(source: VideoStream, joined: bool) -> FrameTable:
    frames = source.decode_all(whole(source.packets(), joined))
    stamps = np.fromiter((frame.pts or 0 for frame in frames), np.int64)
    none = np.empty(0, np.int64)
    return FrameTable(len(stamps), np.sort(stamps), none, none, none, joined)


def _indexed(stream: Any, size: int, reach: int | None) -> Array | None:
    if reach is None:
        return None
    entries = stream.index_entries
    listed = ((e.timestamp, e.is_keyframe, not e.is_discard, e.size, e.pos) for e in entries)
    rows = np.fromiter(listed, _ROW)
    if (rows["at"] + rows["size"]).max(initial=0) > size:
        raise truncated()
    rows = rows[rows["size"] > 0]
    return rows if rows["at"].max(initial=-1) >= reach else None


def _scan(packets: Iterator[Any]) -> Iterator[tuple[int, bool, bool, int, int]]:
    for packet in packets:
        stamp = _NO_STAMP if packet.pts is None else packet.pts
        yield stamp, packet.is_keyframe, not packet.is_discard, packet.size, 0


def whole(packets: Iterator[Any], joined: bool) -> Iterator[Any]:
    for packet in packets:
        if packet.is_corrupt and not joined:
            raise BrokenPacket("the video is truncated or damaged: part of a frame is missing")
        yield packet
