"""Decodes a sound file's bytes with PyAV, whose wheel has its own FFmpeg."""

from __future__ import annotations

import importlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.errors import SampleError
from .audio_files import check_file, check_length, without_id3

# A fixed list, since FFmpeg also opens playlists, which name other files and servers.
_FORMATS = "wav w64 flac mp3 ogg mov matroska aac aiff au caf asf amr wv ape nistsphere"
_OPEN_OPTIONS = {
    "format_whitelist": ",".join(_FORMATS.split()),
    "protocol_whitelist": "none",
    "max_probe_packets": "1",  # Or it searches a WAV file's samples for other formats, for 4 ms.
}
_MOST_VALUES = 1 << 28  # A gibibyte, or four and a half hours at 16 kHz.
_BLOCK_SAMPLES = 1 << 15  # Converting each small frame would cost more than decoding it.
_TAGS = b"ID3", b"TAG", b"APETAGEX", b"LYRICSBEGIN"


def decode_audio(data: bytes, rate: int | None, mono: bool) -> tuple[Array, int]:
    """float32 (samples,) or (samples, channels), and its rate."""
    av: Any = importlib.import_module("av")
    # Before version 19, PyAV refuses a file whose title is not UTF-8 unless told otherwise.
    lenient = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    check_file(data := without_id3(data))
    try:
        with av.open(io.BytesIO(data), container_options=dict(_OPEN_OPTIONS), **lenient) as file:
            if not file.streams.audio:
                raise SampleError("the file has no sound")
            tracks = file.streams.audio
            stream = next((t for t in tracks if t.disposition & t.disposition.default), tracks[0])
            stream.codec_context.thread_count = 1
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
            own_rate = stream.codec_context.sample_rate
            rate = rate or own_rate
            sound = _joined(_runs(av, _blocks(av, _frames(av, file, stream)), rate, mono))
            stated = float((stream.duration or 0) * stream.time_base)
            check_length(data, file.format.name, len(sound) / rate, stated, own_rate)
    except av.FFmpegError as error:
        reason = f"not a sound file of a supported format, or a damaged one: {error.strerror}"
        raise SampleError(reason) from None
    return (sound[:, 0] if mono else sound), rate


def _frames(av: Any, file: Any, stream: Any) -> Iterator[Any]:
    if file.format.name == "mp3":
        return _mp3_frames(av, file, stream)
    return _flac_frames(file, stream) if file.format.name == "flac" else iter(file.decode(stream))


def _flac_frames(file: Any, stream: Any) -> Iterator[Any]:
    """FFmpeg drops one whose checksum is wrong, which shows in the number of the next."""
    due = None
    for packet in file.demux(stream):
        if packet.duration and packet.pts is not None:
            if due not in (None, packet.pts):
                raise SampleError("the file is damaged, or is several files joined end to end")
            due = packet.pts
        for frame in packet.decode():
            due = (due or 0) + frame.samples
            yield frame


def _mp3_frames(av: Any, file: Any, stream: Any) -> Iterator[Any]:
    """What is no sound is harmless after the last frame, and so is a tag between joined files."""
    damage = None
    for packet in file.demux(stream):
        try:
            frames = packet.decode()
        except av.InvalidDataError as error:
            damage = damage if bytes(packet).startswith(_TAGS) else error
            continue
        if frames and damage:
            raise damage
        yield from frames


def _blocks(av: Any, frames: Iterator[Any]) -> Iterator[Any]:
    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None
        try:
            queue.write(frame)
        except ValueError:
            raise SampleError("its sound changes its rate or its channels half-way") from None
        if queue.samples >= _BLOCK_SAMPLES:
            yield queue.read()
    if queue.samples:
        yield queue.read()


def _runs(av: Any, blocks: Iterator[Any], rate: int, mono: bool) -> Iterator[Array]:
    """(samples, channels). Channels are mixed first, so that only one is resampled."""
    resampler = av.AudioResampler(rate=rate, threads=1)
    for block in blocks:
        run = _floats(block, mono)
        if block.rate == rate:
            yield run
            continue
        frame = av.AudioFrame.from_ndarray(
            run.reshape(1, -1), "flt", "mono" if mono else block.layout
        )
        frame.rate = block.rate
        yield from map(_values, resampler.resample(frame))
    yield from map(_values, resampler.resample(None))


def _values(frame: Any) -> Array:
    """(samples, channels), in the frame's own type."""
    values: Array = frame.to_ndarray()
    return values.T if frame.format.is_planar else values.reshape(frame.samples, -1)


def _floats(frame: Any, mono: bool) -> Array:
    values = _values(frame)
    kind, full_scale = values.dtype.kind, 2.0 ** (8 * values.itemsize - 1)
    if mono and (channels := values.shape[1]) > 1:
        # Several times as fast as a mean over so short an axis.
        floats = (values @ np.full((channels, 1), 1 / channels, np.float32)).astype(np.float32)
    else:
        floats = values.astype(np.float32, order="C", copy=False)
    if kind == "u":
        floats -= full_scale
    if kind != "f":
        floats *= 1 / full_scale
    return floats


def _joined(runs: Iterator[Array]) -> Array:
    kept, count = [], 0
    for run in runs:
        kept.append(run)
        if (count := count + run.size) > _MOST_VALUES:
            raise SampleError(f"its sound has over {_MOST_VALUES:,} values. Cut it into clips")
    if not count:
        raise SampleError("its sound is empty, or the file is cut short")
    return np.concatenate(kept)
