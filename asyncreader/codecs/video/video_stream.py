"""A file's video stream, opened with PyAV: its packets, their frames, and the limits on both."""

from __future__ import annotations

import errno
import importlib
import io
import os
import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ...base.arrays import Array
from ...base.errors import SampleError
from ..image.depth import Colour, to_rgb

# A fixed list, since FFmpeg also opens playlists, which name other files and servers, and text.
_FORMATS = """
    mov avi matroska mpegts mpeg flv live_flv asf ogg nut mxf gxf rm dv wtv swf nsv nuv dhav cine
    ser flic smk bink gif apng ivf yuv4mpegpipe mjpeg mpjpeg jpeg_pipe h261 h263 h264 hevc vvc av1
    obu m4v mpegvideo vc1 dirac dnxhd cavsvideo mp3 wav
"""
_OPEN_OPTIONS = {"format_whitelist": ",".join(_FORMATS.split()), "protocol_whitelist": "file"}
_CONVERT = "Convert it to H.264 in MP4, for instance with ffmpeg."

_MAX_FRAME_PIXELS = 100_000_000
_DECODER_OPTIONS = {"max_pixels": str(_MAX_FRAME_PIXELS)}
# What one read may decode. A black 1080p video has some 50,000 pixels for each byte.
_PIXELS_ALWAYS_ALLOWED = 4_000_000_000
_PIXELS_PER_BYTE = 100_000

_AS_STORED = (1, 0, 0, 1)


class VideoStream:
    """At the start of the file. `stream` and `decoder` are PyAV's."""

    def __init__(
        self, file: str | bytes, size: int, upright: bool, background: Colour | None
    ) -> None:
        self._av: Any = importlib.import_module("av")
        self._upright, self._matrix = upright, _AS_STORED
        self._allowed = _PIXELS_ALWAYS_ALLOWED + _PIXELS_PER_BYTE * size
        self._decoded, self._background = 0, background
        self._converter = self._av.video.reformatter.VideoReformatter()
        self.container = self._open(file)
        try:
            self._choose_stream()
        except BaseException:
            self.container.close()
            raise

    def _open(self, file: str | bytes) -> Any:
        # Absolute, so that a name with a colon in it is not taken for a protocol.
        source = io.BytesIO(file) if isinstance(file, bytes) else os.path.abspath(file)
        # Before version 19, PyAV refuses a file whose title is not UTF-8 unless told otherwise.
        old = int(self._av.__version__.partition(".")[0]) < 19
        try:
            return self._av.open(
                source,
                options=dict(_DECODER_OPTIONS),  # Opening decodes the first frames.
                container_options=dict(_OPEN_OPTIONS),
                **({"metadata_errors": "ignore"} if old else {}),
            )
        except self._av.FFmpegError as error:
            if error.errno == errno.EINVAL:  # FFmpeg knows the format, but it is not on the list.
                raise SampleError(
                    f"not a video, or one in an unsupported format. {_CONVERT}"
                ) from None
            raise

    def _choose_stream(self) -> None:
        streams, cover = self.container.streams, self._av.stream.Disposition.attached_pic
        videos = [each for each in streams.video if not each.disposition & cover]
        if not videos:
            raise SampleError("the file has no video stream")
        self.stream = videos[0]
        for other in streams:
            if other.index != self.stream.index:
                other.discard = self._av.stream.Discard.all
        self.decoder = self.stream.codec_context
        if self.decoder is None:
            raise SampleError(f"the video's codec is unsupported by this PyAV. {_CONVERT}")
        self.decoder.thread_count = 1  # The workers are the parallelism.
        self.decoder.options = dict(_DECODER_OPTIONS)
        self._width, self._height = self.decoder.width, self.decoder.height
        if self._width * self._height > _MAX_FRAME_PIXELS:
            raise _too_large(f"{self._height} × {self._width} pixels")

    def packets(self) -> Iterator[Any]:
        """Without empty ones, which would tell a decoder that the stream has ended."""
        return (packet for packet in self.container.demux(self.stream) if packet.size)

    def expect(self, frames: int) -> None:
        """Starts a piece of work, or refuses at once if its frames would pass the limit."""
        self._decoded = 0
        if frames * self._width * self._height > self._allowed:
            raise self._too_costly()

    def decode(self, packet: Any) -> Iterator[Any]:
        """The frames that a packet brings out, or with None, the last ones."""
        try:
            frames = self.decoder.decode(packet)
        except self._av.FFmpegError as error:
            # FFmpeg forgets a size that it refuses.
            if error.errno == errno.EINVAL and not self.decoder.width:
                raise _too_large("too many pixels") from None
            raise
        for frame in frames:
            self._decoded += frame.width * frame.height  # They may outgrow the header's size.
            if self._decoded > self._allowed:
                raise self._too_costly()
            if self._upright and frame.key_frame:
                # An orientation within H.264 or HEVC comes with keyframes only.
                self._matrix = self._display_matrix(frame) or _AS_STORED
            yield frame

    def decode_all(self, packets: Iterable[Any]) -> Iterator[Any]:
        for packet in packets:
            yield from self.decode(packet)
        yield from self.decode(None)

    def pixels(self, frame: Any) -> Array:
        """Of the frame that `decode` has just given."""
        image = self._rgb(frame)
        matrix = (self._display_matrix(frame) or self._matrix) if self._upright else _AS_STORED
        a, b, c, d = matrix
        if abs(b) > abs(a):
            image, a, d = image.swapaxes(0, 1), c, b
        elif a >= 0 and d >= 0:
            return image
        return np.ascontiguousarray(image[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1])

    def _rgb(self, frame: Any) -> Array:
        size, form = (self._width or None, self._height or None), frame.format
        if self._background and (form.has_palette or any(c.is_alpha for c in form.components)):
            rgba = self._converter.reformat(frame, *size, "rgba", threads=1).to_ndarray()
            if rgba[..., 3].min() < 255:
                return to_rgb(rgba, self._background, may_fade=True)
        image: Array = self._converter.reformat(frame, *size, "rgb24", threads=1).to_ndarray()
        return image

    def _display_matrix(self, frame: Any) -> tuple[int, int, int, int] | None:
        """(a, b, c, d): the pixel at (x, y) is shown at (ax + cy, bx + dy)."""
        try:
            # Not `frame.side_data`, whose cycle would keep the frame until the next collection.
            data = self._av.sidedata.sidedata.SideDataContainer(frame).get("DISPLAYMATRIX")
        except ValueError:  # The frame also has data of a kind that PyAV does not know.
            a, b = ((1, 0), (0, -1), (-1, 0), (0, 1))[round(frame.rotation / 90) % 4]
            return a, b, -b, a
        return None if data is None else struct.unpack_from("2i4x2i", data)

    def _too_costly(self) -> SampleError:
        return SampleError(
            f"the video is too costly: it needs more than {self._allowed:,} pixels decoded at a "
            "stretch, the limit for a file of its size. Convert it to H.264 in MP4, with a "
            "keyframe every few seconds."
        )


def _too_large(size: str) -> SampleError:
    return SampleError(f"the video's frames have {size}, and the limit is {_MAX_FRAME_PIXELS:,}")
