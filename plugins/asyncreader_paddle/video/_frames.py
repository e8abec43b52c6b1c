"""The operators that choose frames and decode them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncreader import Context, ops

from ._clip import Array, Clip, Sample
from ._multigrid import FRAMES, STEP
from ._parameters import choice, flag, positive, whole

FRAME_PATTERN = "img_{:05}.jpg"
_DENSE_SPAN = 64
_DENSE_VIEWS = 10


def _open(sample: Sample, *, upright: bool = True) -> ops.Video:
    data = sample.get("data")
    return ops.Video(os.fspath(sample["path"]) if data is None else data, upright=upright)


class FrameDecoder:
    random = False

    def read(self, sampler: Sampler, sample: Sample, ctx: Context) -> Clip:
        pattern = sample.get("suffix", FRAME_PATTERN)
        folder = ops.FrameFolder(
            sample["path"], ctx, count=sample["frames_len"], pattern=pattern, upright=False
        )
        return Clip(folder.read(sampler.choose(len(folder), ctx)))


class VideoDecoder:
    """One decoder serves every backend. They differ in which frames the sampler sees."""

    def __init__(
        self,
        backend: str = "cv2",
        mode: str = "train",
        sampling_rate: float = 32,
        num_seg: int = 8,
        num_clips: int = 1,
        target_fps: float = 30,
    ) -> None:
        ops.Video.require()
        self.backend = choice("backend", backend, "cv2", "decord", "pyav")
        self.random = self.backend == "pyav" and (
            choice("mode", mode, "train", "valid", "test") != "test"
        )
        frames = positive("sampling_rate", sampling_rate) * whole("num_seg", num_seg)
        self._seconds = frames / positive("target_fps", target_fps)

    def read(self, sampler: Sampler, sample: Sample, ctx: Context) -> Clip:
        pyav = self.backend == "pyav"
        with _open(sample, upright=not pyav) as video:
            first, count, span = self.window(video, ctx)
            indices = [first + index for index in sampler.choose(count, ctx, span)]
            return Clip(video.read(indices), pyav=pyav)

    def window(self, video: ops.Video, ctx: Context) -> tuple[int, int, tuple[float, float] | None]:
        """The first frame that the sampler sees, how many, and the span for `linspace_sample`."""
        count = len(video)
        if self.backend == "cv2":
            return 0, min(count, video.header_frames or count), None
        if self.backend == "decord":
            return 0, count, None
        length = self._seconds * video.fps
        start = ctx.rng.uniform(0, max(count - length, 0)) if self.random else 0
        if not video.duration or not video.header_frames:
            return 0, count, (start, start + length - 1)
        tick = video.duration / video.header_frames
        first = min(video.frames_before(int(start * tick)), count - 1)
        last = min(video.frames_before(int((start + length - 1) * tick) + 1), count - 1)
        return first, max(1, last + 1 - first), (0, length - 1)


class Sampler:
    def __init__(
        self,
        num_seg: int,
        seg_len: int,
        frame_interval: int | None = None,
        valid_mode: bool = False,
        select_left: bool = False,
        dense_sample: bool = False,
        linspace_sample: bool = False,
        use_pil: bool = True,
    ) -> None:
        self._segments, self._length = whole("num_seg", num_seg), whole("seg_len", seg_len)
        self._interval = 0 if frame_interval is None else whole("frame_interval", frame_interval)
        self._valid = flag("valid_mode", valid_mode)
        self._select_left = flag("select_left", select_left)
        self._dense = flag("dense_sample", dense_sample)
        self._linspace = flag("linspace_sample", linspace_sample)
        self.random = not self._valid

    def choose(
        self, count: int, ctx: Context, span: tuple[float, float] | None = None
    ) -> list[int]:
        if self._interval:
            chosen = self._runs(count, ctx)[:, None] + np.arange(self._length) * self._interval
        elif self._linspace:
            start, end = span or (0, count - 1)
            chosen = np.clip(np.linspace(start, end, self._segments), 0, count - 1)
        elif self._select_left:
            chosen = self._left(count, ctx)
        elif self._dense:
            stride = _DENSE_SPAN // self._segments
            chosen = self._dense_starts(count, ctx)[:, None] + np.arange(self._segments) * stride
        else:
            chosen = self._plain(count, ctx)[:, None] + np.arange(self._length)
        indices: list[int] = (chosen.astype(np.int64).ravel() % count).tolist()
        return indices

    def _one_in_each(self, length: int, choices: int, ctx: Context) -> Array:
        offsets: Array = ctx.rng.integers(choices, size=self._segments)
        return np.arange(self._segments) * length + offsets

    def _runs(self, count: int, ctx: Context) -> Array:
        segments, covered = self._segments, self._length * self._interval
        places = count - covered + 1
        share = max(places, 0) / segments
        if self._valid:
            return (np.arange(segments) * share + share / 2).astype(np.int64)
        if places >= segments:
            return self._one_in_each(places // segments, places // segments, ctx)
        if count > max(segments, covered):
            return np.sort(ctx.rng.integers(places, size=segments))
        return np.round(np.arange(segments) * share)

    def _left(self, count: int, ctx: Context) -> Array:
        segments = self._segments
        if self._valid and count > segments:
            return (count / segments) / 2 + (count / segments) * np.arange(segments)
        if not self._valid and count >= segments:
            return self._one_in_each(count // segments, count // segments, ctx)
        return np.zeros(segments)

    def _dense_starts(self, count: int, ctx: Context) -> Array:
        spare = max(0, count - _DENSE_SPAN)
        if self._valid:
            return np.linspace(0, spare, _DENSE_VIEWS).astype(np.int64)
        return ctx.rng.integers(max(spare, 1), size=1)

    def _plain(self, count: int, ctx: Context) -> Array:
        length = count // self._segments
        if length < self._length:
            return np.arange(self._segments) * max(length, 1)
        if self._valid:
            return np.arange(self._segments) * length + (length - 1) // 2
        return self._one_in_each(length, length - self._length + 1, ctx)


class DecodeSampler:
    def __init__(
        self,
        num_frames: int,
        sampling_rate: float,
        default_sampling_rate: int = 2,
        target_fps: float = 30,
        test_mode: bool = False,
    ) -> None:
        ops.Video.require()
        self.num_frames = whole("num_frames", num_frames)
        self._rate = positive("sampling_rate", sampling_rate)
        self._least_rate = whole("default_sampling_rate", default_sampling_rate)
        self._target_fps = positive("target_fps", target_fps)
        self.random = not flag("test_mode", test_mode)

    def read(self, sample: Sample, ctx: Context) -> Clip:
        view = sample.get("temporal_sample_index", 0), sample.get("temporal_num_clips", 1)
        with _open(sample) as video:
            return Clip(video.read(self.choose(len(video), video.fps, view, ctx)))

    def choose(self, count: int, fps: float, view: Sequence[int], ctx: Context) -> list[int]:
        """`view` is the view's number and the number of views."""
        frames = ctx.settings.get(FRAMES, self.num_frames)
        rate: Any = self._rate
        if STEP in ctx.settings and self._least_rate < rate:
            rate = ctx.rng.integers(self._least_rate, int(rate) + 1)
        length = frames * rate * fps / self._target_fps
        spare = max(count - length, 0)
        start = ctx.rng.uniform(0, spare) if self.random else spare * view[0] / view[1]
        places = np.linspace(start, start + length - 1, frames).astype(np.int64)
        indices: list[int] = np.clip(places, 0, count - 1).tolist()
        return indices
