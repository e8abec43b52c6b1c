"""Decodes a sound file's bytes with PyAV, whose wheel has its own FFmpeg."""

from __future__ import annotations

import importlib
import io
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..base.errors import SampleError

# A fixed list, since FFmpeg also opens playlists, which name other files and servers.
_FORMATS = "wav w64 flac mp3 ogg mov matroska aac aiff au caf asf amr wv ape nistsphere"
_OPEN_OPTIONS = {"format_whitelist": ",".join(_FORMATS.split()), "protocol_whitelist": "none"}
_MOST_VALUES = 1 << 28  # A gibibyte, or four and a half hours at 16 kHz.
_SLACK_SECONDS = 0.25  # Lossy encoders pad, and count their padding in different ways.


def decode_audio(data: bytes, rate: int | None, mono: bool) -> tuple[Array, int]:
    """float32 (samples,) or (samples, channels), and its rate."""
    av: Any = importlib.import_module("av")
    # Before version 19, PyAV refuses a file whose title is not UTF-8 unless told otherwise.
    lenient = {"metadata_errors": "ignore"} if int(av.__version__.partition(".")[0]) < 19 else {}
    try:
        with av.open(io.BytesIO(data), container_options=dict(_OPEN_OPTIONS), **lenient) as file:
            if not file.streams.audio:
                raise SampleError("the file has no sound")
            stream = file.streams.audio[0]
            stream.codec_context.thread_count = 1
            stream.codec_context.options = {"err_detect": "crccheck+explode"}
            rate = rate or stream.rate
            sound = _samples(file, stream, av.AudioResampler("fltp", rate=rate), mono)
            _check_length(data, file.format.name, stream, len(sound) / rate)
    except av.FFmpegError as error:
        reason = f"not a sound file of a supported format, or a damaged one: {error.strerror}"
        raise SampleError(reason) from None
    except ValueError as error:  # PyAV's resampler takes one layout and one rate.
        raise SampleError(f"its sound changes its format half-way: {error}") from None
    return sound, rate


def _samples(file: Any, stream: Any, resampler: Any, mono: bool) -> Array:
    runs, count = [], 0

    def keep(frame: Any) -> None:
        nonlocal count
        for resampled in resampler.resample(frame):
            planes = resampled.to_ndarray()
            if mono:
                runs.append(planes[0] if len(planes) == 1 else planes.mean(0))
            else:
                runs.append(planes.T)
            if (count := count + runs[-1].size) > _MOST_VALUES:
                raise SampleError(f"its sound has over {_MOST_VALUES:,} values. Cut it into clips")

    for frame in file.decode(stream):
        keep(frame)
    keep(None)
    if not count:
        raise SampleError("its sound is empty, or the file is cut short")
    return np.ascontiguousarray(np.concatenate(runs))


def _check_length(data: bytes, kind: str, stream: Any, seconds: float) -> None:
    """FFmpeg takes the end of a file that is cut short for the sound's, and skips damage."""
    if data.startswith(b"RIFF"):
        size = int.from_bytes(data[4:8], "little")
        # A recorder that writes to a pipe states no size, or the largest.
        is_short = len(data) < size < 0x7FFF0000
    else:
        is_exact = kind.partition(",")[0] in ("flac", "mov") or (
            kind == "mp3" and any(tag in data[:4096] for tag in (b"Xing", b"Info"))
        )
        stated = float((stream.duration or 0) * stream.time_base) if is_exact else 0
        is_short = seconds < stated - (0.002 if kind == "flac" else _SLACK_SECONDS)
    if is_short:
        raise SampleError(f"the file is cut short or damaged: only {seconds:.2f} s decode")
