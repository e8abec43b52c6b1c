"""How many frames a video has, and where decoding can start, without trusting its header.

The packets from one keyframe up to the next, in file order, are a group. A group's frames are
shown after those of the groups before it, so counting packets tells which group holds a frame.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np

from .._errors import SampleError
from ._builtin import Array
from ._containers import truncated
from ._matroska import video_blocks

REORDER = 32
"""No frame is stored further than this past its place. H.264 and HEVC allow 16."""

_ONE_FRAME_A_PACKET = {"av1", "flv1", "h263", "h264", "hevc", "mpeg1video", "mpeg2video", "mpeg4"}
_ONE_FRAME_A_PACKET |= {"ffv1", "msmpeg4v2", "msmpeg4v3", "png", "vp9", "wmv1", "wmv2"}
_PLACEHOLDER_BYTES = 19  # An MPEG-4 packet this small may stand for a frame that was not coded.
_PROGRESSIVE = (0, 1)  # FFmpeg's field orders: unknown and progressive.
_NO_STAMP = -(1 << 63)
_ROW = np.dtype([("stamp", "i8"), ("key", "?"), ("shown", "?"), ("size", "i8"), ("at", "i8")])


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
    delay: int = 0
    """Added to a key, it gives about the stamp to seek to."""

    def stamp(self, packet: Any) -> int | None:
        stamp: int | None = packet.dts if self.times is None else packet.pts
        return stamp


def packets_of(container: Any, stream: Any) -> Iterator[Any]:
    """Without empty ones, which would tell a decoder that the stream has ended."""
    return (packet for packet in container.demux(stream) if packet.size)


def from_packets(
    container: Any, stream: Any, file: BinaryIO, size: int, reach: int | None
) -> FrameTable | None:
    """From the file's index if that gets as far as `reach`, else from a pass over the packets.

    None if packets and frames may not pair off.
    """
    decoder = stream.codec_context
    codec = decoder.codec.canonical_name
    rows = _indexed(stream, size, reach)
    if codec not in _ONE_FRAME_A_PACKET and not decoder.codec.intra_only:
        return None
    if codec == "h264" and rows is None and decoder.field_order not in _PROGRESSIVE:
        return None  # Each field may be a packet.
    packets = packets_of(container, stream)
    head = list(itertools.islice(packets, 3))
    if not head or not head[0].is_keyframe or head[0].pts is None:
        return None
    if any(not p.is_discard and p.pts is not None and p.pts < head[0].pts for p in head):
        return None  # It was cut from a longer video, and these frames may refer to what is gone.
    times, delay = None, 0
    if rows is not None and rows["stamp"][0] == head[0].dts:
        delay = head[0].pts - head[0].dts
    else:
        rows = _blocks(file, size, head) if "matroska" in container.format.name else None
        if rows is None:
            rows = np.fromiter(_scan(itertools.chain(head, packets)), _ROW)
        times = np.sort(rows["stamp"][rows["shown"]])
    starts = np.flatnonzero(rows["key"])
    keys = rows["stamp"][starts]
    if not rows["key"][0] or (rows["stamp"] == _NO_STAMP).any() or (np.diff(keys) <= 0).any():
        return None
    if codec == "mpeg4" and rows["size"].min() <= _PLACEHOLDER_BYTES:
        return None
    edges = np.append(starts, len(rows))
    firsts = np.append(0, np.cumsum(rows["shown"]))[edges]
    return FrameTable(int(firsts[-1]), times, keys, firsts, np.diff(edges), delay)


def from_decoding(container: Any, stream: Any) -> FrameTable:
    stamps = np.fromiter((frame.pts or 0 for frame in decode_all(container, stream)), np.int64)
    none = np.empty(0, np.int64)
    return FrameTable(len(stamps), np.sort(stamps), none, none, none)


def decode_all(container: Any, stream: Any) -> Iterator[Any]:
    for packet in _whole(packets_of(container, stream)):
        yield from stream.codec_context.decode(packet)
    yield from stream.codec_context.decode(None)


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


def _blocks(file: BinaryIO, size: int, head: list[Any]) -> Array | None:
    """Used only if they begin as FFmpeg's packets do."""
    blocks = np.array(video_blocks(file, size) or [], np.int64).reshape(-1, 3)
    if blocks[: len(head), :2].tolist() != [[p.pts, p.is_keyframe] for p in head]:
        return None
    rows = np.ones(len(blocks), _ROW)
    rows["stamp"], rows["key"], rows["size"] = blocks.T
    return rows


def _scan(packets: Iterator[Any]) -> Iterator[tuple[int, bool, bool, int, int]]:
    for packet in _whole(packets):
        stamp = _NO_STAMP if packet.pts is None else packet.pts
        yield stamp, packet.is_keyframe, not packet.is_discard, packet.size, 0


def _whole(packets: Iterator[Any]) -> Iterator[Any]:
    for packet in packets:
        if packet.is_corrupt:
            raise SampleError("the video is truncated or damaged: part of a frame is missing")
        yield packet
