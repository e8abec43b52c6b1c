"""Chosen frames of a video file, on PyAV.

Every short cut is checked against what the decoder then gives. If a check fails, the video is
decoded from its start, so the frames are always those of a sequential decode.
"""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import io
import itertools
import math
import operator
import os
import stat
import threading
from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, BinaryIO, Self

import numpy as np

from ...base.arrays import Array
from ...base.errors import ConfigError, SampleError
from ..image.depth import Background, background_colour
from .containers import breaks_are_joins, check_complete
from .frame_table import REORDER, BrokenPacket, FrameTable, from_decoding, from_packets, whole
from .video_stream import VideoStream

# Not HEVC, whose "non-reference" pictures may be references for a higher temporal layer.
_CAN_SKIP = ("h264", "mpeg1video", "mpeg2video", "mpeg4")
_MOST_HELD_PACKETS = 600
_INTRA = (0, 1)  # FFmpeg's picture types: none and I.
_KEPT_TABLES = 64
_local = threading.local()


class _Unsure(Exception):
    """The decoder did not give what the packets had promised."""


class Video:
    """An open video, from a path or from bytes. Use it in a `with` block, from one thread.

    `len(video)` is the true number of frames, and `header_frames` what the file claims, or 0.
    `fps` is the average rate. `duration` is in units of `time_base` seconds, or None.
    `upright=False` ignores the rotation or mirroring that the file states. `background` shows
    through transparent pixels, as for `Decode`.
    """

    def __init__(
        self,
        file: str | os.PathLike[str] | bytes,
        *,
        upright: bool = True,
        background: Background = 255,
    ) -> None:
        self.require()
        self._av: Any = importlib.import_module("av")
        self._file = file if isinstance(file, bytes) else os.fspath(file)
        self._upright, self._background = upright, background_colour(background)
        self._opened: VideoStream | None = None
        try:
            with self._blame():
                self._table = self._find_table()
        except BaseException:
            self.close()
            raise
        stream = self._source.stream
        self.fps = float(stream.average_rate or stream.guessed_rate or 25)
        self.header_frames: int = stream.frames
        self.duration: int | None = stream.duration
        self.time_base = Fraction(stream.time_base.numerator, stream.time_base.denominator)

    @staticmethod
    def require() -> None:
        """Raises a `ConfigError` unless PyAV is installed. Loads nothing."""
        if importlib.util.find_spec("av") is None:
            raise ConfigError(
                'Decoding video needs PyAV, from the "video" extra: pip install ".[video]"'
            )

    def __len__(self) -> int:
        return self._table.count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        if self._opened is not None:
            self._opened.container.close()
            self._opened = None

    def read(self, indices: Iterable[int]) -> list[Array]:
        """Those frames, each uint8 RGB of (height, width, 3). Repeats share one array."""
        indices = within(indices, len(self))
        wanted = sorted(set(indices))
        found: dict[int, Array] = {}
        table = self._table
        with self._blame():
            if len(table.keys):
                groups = np.searchsorted(table.firsts, wanted, "right") - 1
                with contextlib.suppress(_Unsure, self._av.FFmpegError):
                    for group in np.unique(groups).tolist():
                        found.update(self._from_group(group, np.compress(groups == group, wanted)))
            if len(found) < len(wanted):
                found = self._from_start(wanted)
        return [found[index] for index in indices]

    def frames_before(self, time: int) -> int:
        """How many frames have a presentation stamp below `time`, in units of `time_base`."""
        table = self._table
        if table.times is not None:
            return int(np.searchsorted(table.times, time))
        group = max(0, int(np.searchsorted(table.keys, time)) - 2)
        with self._blame():
            try:
                packets = self._seek(group)
            except _Unsure:
                group, packets = 0, self._open().packets()
            # No frame is shown before it is decoded.
            early = itertools.takewhile(lambda p: p.dts is None or p.dts < time, packets)
            count = sum(not p.is_discard and (p.pts is None or p.pts < time) for p in early)
        return int(table.firsts[group] + count)

    @contextlib.contextmanager
    def _blame(self) -> Iterator[None]:
        path = None if isinstance(self._file, bytes) else self._file
        try:
            yield
        except SampleError as error:
            error.path = path
            raise
        except self._av.FFmpegError as error:
            reason = f"not a video in a known format, or a damaged one: {error.strerror}"
            raise SampleError(reason, path=path) from None
        except OSError as error:
            reason = f"cannot be read: {error.strerror}"
            raise SampleError(reason, path=path, stage="read") from None

    @property
    def _source(self) -> VideoStream:
        return self._opened or self._open()

    def _open(self) -> VideoStream:
        self.close()
        self._opened = VideoStream(self._file, self._size, self._upright, self._background)
        return self._opened

    def _find_table(self) -> FrameTable:
        file = self._file
        if isinstance(file, bytes):
            self._size = len(file)
            return self._build_table(io.BytesIO(file))
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            raise SampleError("it is not a regular file", stage="read")
        self._size = status.st_size
        identity = os.path.abspath(file), status.st_size, status.st_ino, status.st_ctime_ns
        kept: dict[object, FrameTable] = _local.__dict__.setdefault("tables", {})
        if table := kept.pop(identity, None):
            self._open()
        else:
            with open(file, "rb", buffering=0) as opened:
                table = self._build_table(opened)
        kept[identity] = table
        if len(kept) > _KEPT_TABLES:
            del kept[next(iter(kept))]
        return table

    def _build_table(self, file: BinaryIO) -> FrameTable:
        reach = check_complete(file, self._size)
        try:
            table = self._count(reach, joined=False)
        except BrokenPacket:
            source = self._source
            if source.container.format.name != "mpegts":
                raise
            if not breaks_are_joins(file, source.stream.id):
                raise
            table = self._count(reach, joined=True)
        if not table.count:
            raise SampleError("the video has no frames")
        if table.count == 1 and self._source.container.format.name == "jpeg_pipe":
            raise SampleError("not a video, but a JPEG image")
        return table

    def _count(self, reach: int | None, joined: bool) -> FrameTable:
        table = from_packets(self._open(), self._size, reach, joined)
        if table is None:
            packets = sum(1 for _ in self._open().packets())
            self._open().expect(packets)
            table = from_decoding(self._source, joined)
        return table

    def _seek(self, group: int) -> Iterator[Any]:
        """The packets from this group's first. Formats differ in where a seek lands."""
        table, source = self._table, self._source
        key = int(table.keys[group])
        earlier = int(table.keys[group - 1]) if group else key - math.ceil(1 / self.time_base)
        for target in dict.fromkeys((key + table.delay, key, earlier)):
            try:
                source.container.seek(target, stream=source.stream)
            except self._av.FFmpegError:
                continue
            packets = source.packets()
            for packet in packets:
                stamp = table.stamp(packet) if packet.is_keyframe else None
                if stamp == key:
                    return itertools.chain([packet], packets)
                if stamp is not None and stamp > key:
                    break
        raise _Unsure

    def _from_group(self, group: int, wanted: Array, back: int = 0) -> dict[int, Array]:
        """`wanted` are in `group`, and decoding starts `back` groups before it."""
        table, start = self._table, group - back
        first = int(table.firsts[start])
        length = int(table.packets[start : group + 1].sum())
        hidden = length - (int(table.firsts[group + 1]) - first)
        needed = min(length, int(wanted[-1]) - first + hidden + 1 + REORDER)
        self._source.expect(needed)
        packets = itertools.islice(self._seek(start), needed)
        ranks = {index - first: index for index in wanted.tolist()}
        if needed > _MOST_HELD_PACKETS:
            return self._by_count(packets, ranks)
        held = list(packets)
        stamps = [packet.pts for packet in held]
        if len(held) < needed:
            raise _Unsure
        # Stamps in file order say nothing: AVI has no others, whatever the frames' real order.
        if None in stamps or len(set(stamps)) < needed or stamps == sorted(stamps):
            return self._by_count(iter(held), ranks)
        shown = sorted(packet.pts for packet in held if not packet.is_discard)
        if max(ranks) >= len(shown):
            raise _Unsure
        if shown[min(ranks)] >= stamps[0]:
            return self._by_stamp(held, {shown[rank]: index for rank, index in ranks.items()})
        if not start or back:
            raise _Unsure
        return self._from_group(group, wanted, 1)  # It is shown before its keyframe.

    def _by_stamp(self, packets: list[Any], wanted: dict[int, int]) -> dict[int, Array]:
        """Leaves out the frames that are neither wanted nor referred to."""
        source, key = self._source, packets[0]
        decoder = source.decoder
        skip = "NONREF" if decoder.codec.canonical_name in _CAN_SKIP else "DEFAULT"
        last = max(place for place, packet in enumerate(packets) if packet.pts in wanted)
        found, latest = {}, None
        for packet in [*packets[: last + 1], None]:
            decoder.skip_frame = "DEFAULT" if packet is None or packet.pts in wanted else skip
            for frame in source.decode(packet):
                if frame.pts is not None and frame.pts < key.pts and latest is None:
                    continue
                if latest is None:
                    sound = key.is_discard or (frame.pts == key.pts and frame.pict_type in _INTRA)
                else:
                    sound = frame.pts is not None and frame.pts > latest
                if not sound:
                    raise _Unsure
                latest = frame.pts
                if latest in wanted:
                    found[wanted[latest]] = source.pixels(frame)
        if len(found) < len(wanted):
            raise _Unsure
        return found

    def _by_count(self, packets: Iterator[Any], wanted: dict[int, int]) -> dict[int, Array]:
        """Sound if the keyframe comes out first, and every packet gives one frame."""
        found: dict[int, Array] = {}
        fed = given = 0
        trimmed = False
        more = itertools.takewhile(lambda _: len(found) < len(wanted), packets)
        for packet in itertools.chain(more, [None]):
            if packet is not None:
                trimmed = trimmed or packet.is_discard
                fed += not packet.is_discard
            for frame in self._source.decode(packet):
                if not given and not trimmed and frame.pict_type not in _INTRA:
                    raise _Unsure
                if given in wanted:
                    found[wanted[given]] = self._source.pixels(frame)
                given += 1
        if given != fed or len(found) < len(wanted):
            raise _Unsure
        return found

    def _from_start(self, wanted: list[int]) -> dict[int, Array]:
        source = self._open()
        source.expect(wanted[-1] + 1)
        found, chosen, count = {}, set(wanted), 0
        for frame in source.decode_all(whole(source.packets(), self._table.joined)):
            if count in chosen:
                found[count] = source.pixels(frame)
            if count == wanted[-1]:
                return found
            count += 1
        raise SampleError(f"the video is damaged: only {count} of its {len(self)} frames decode")


def within(indices: Iterable[int], count: int) -> list[int]:
    numbers = list(map(operator.index, indices))
    for number in numbers:
        if not 0 <= number < count:
            raise IndexError(f"there is no frame {number}: they go from 0 to {count - 1}")
    return numbers
