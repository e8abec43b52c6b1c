"""The operators that choose frames and decode them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from asyncreader import Context, ops
from asyncreader.config import Section

from .._shared.operators import Array, Sample
from .._shared.read import Count, Positive
from ._clip import FRAMES, STEP, Clip

FRAME_PATTERN = "img_{:05}.jpg"
_DENSE_SPAN = 64
_DENSE_VIEWS = 10


def _open(sample: Sample, *, upright: bool = True) -> ops.Video:
    data = sample.get("data")
    file = os.fspath(sample["path"]) if data is None else data
    return ops.Video(file, upright=upright, background=None)


class FrameDecoder:
    def read(self, sampler: Sampler, sample: Sample, ctx: Context) -> Clip:
        pattern = sample.get("suffix", FRAME_PATTERN)
        folder = ops.FrameFolder(
            sample["path"],
            ctx,
            count=sample["frames_len"],
            pattern=pattern,
            upright=False,
            background=None,
            white="guess",
        )
        return Clip(folder.read(sampler.choose(len(folder), ctx)))


@dataclass
class VideoDecoder:
    """One decoder serves every backend. They differ in which frames the sampler sees."""

    backend: Literal["cv2", "decord", "pyav"] = "cv2"
    mode: Any = "train"
    sampling_rate: Positive = 32
    num_seg: Count = 8
    num_clips: Any = 1
    target_fps: Positive = 30

    def __post_init__(self) -> None:
        ops.Video.require()
        modes = ("train", "valid", "test")
        self.random = self.backend == "pyav" and Section(vars(self)).choice("mode", modes) != "test"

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
        length = self.sampling_rate * self.num_seg / self.target_fps * video.fps
        start = ctx.rng.uniform(0, max(count - length, 0)) if self.random else 0
        if not video.duration or not video.header_frames:
            return 0, count, (start, start + length - 1)
        tick = video.duration / video.header_frames
        first = min(video.frames_before(int(start * tick)), count - 1)
        last = min(video.frames_before(int((start + length - 1) * tick) + 1), count - 1)
        return first, max(1, last + 1 - first), (0, length - 1)


@dataclass
class Sampler:
    num_seg: Count
    seg_len: Count
    frame_interval: Count | None = None
    valid_mode: bool = False
    select_left: bool = False
    dense_sample: bool = False
    linspace_sample: bool = False
    use_pil: Any = True

    def __post_init__(self) -> None:
        self.random = not self.valid_mode

    def choose(
        self, count: int, ctx: Context, span: tuple[float, float] | None = None
    ) -> list[int]:
        if interval := self.frame_interval:
            starts = self._runs(count, self.seg_len * interval, ctx)
            chosen = starts[:, None] + np.arange(self.seg_len) * interval
        elif self.linspace_sample:
            start, end = span or (0, count - 1)
            chosen = np.clip(np.linspace(start, end, self.num_seg), 0, count - 1)
        elif self.select_left:
            chosen = self._left(count, ctx)
        elif self.dense_sample:
            stride = _DENSE_SPAN // self.num_seg
            chosen = self._dense_starts(count, ctx)[:, None] + np.arange(self.num_seg) * stride
        else:
            chosen = self._plain(count, ctx)[:, None] + np.arange(self.seg_len)
        indices: list[int] = (chosen.astype(np.int64).ravel() % count).tolist()
        return indices

    def _one_in_each(self, length: int, choices: int, ctx: Context) -> Array:
        offsets: Array = ctx.rng.integers(choices, size=self.num_seg)
        return np.arange(self.num_seg) * length + offsets

    def _runs(self, count: int, covered: int, ctx: Context) -> Array:
        segments, places = self.num_seg, count - covered + 1
        share = max(places, 0) / segments
        if self.valid_mode:
            return (np.arange(segments) * share + share / 2).astype(np.int64)
        if places >= segments:
            return self._one_in_each(places // segments, places // segments, ctx)
        if count > max(segments, covered):
            return np.sort(ctx.rng.integers(places, size=segments))
        return np.round(np.arange(segments) * share)

    def _left(self, count: int, ctx: Context) -> Array:
        segments = self.num_seg
        if self.valid_mode and count > segments:
            return (count / segments) / 2 + (count / segments) * np.arange(segments)
        if not self.valid_mode and count >= segments:
            return self._one_in_each(count // segments, count // segments, ctx)
        return np.zeros(segments)

    def _dense_starts(self, count: int, ctx: Context) -> Array:
        spare = max(0, count - _DENSE_SPAN)
        if self.valid_mode:
            return np.linspace(0, spare, _DENSE_VIEWS).astype(np.int64)
        return ctx.rng.integers(max(spare, 1), size=1)

    def _plain(self, count: int, ctx: Context) -> Array:
        length = count // self.num_seg
        if length < self.seg_len:
            return np.arange(self.num_seg) * max(length, 1)
        if self.valid_mode:
            return np.arange(self.num_seg) * length + (length - 1) // 2
        return self._one_in_each(length, length - self.seg_len + 1, ctx)


@dataclass
class DecodeSampler:
    num_frames: Count
    sampling_rate: Positive
    default_sampling_rate: Count = 2
    target_fps: Positive = 30
    test_mode: bool = False

    def __post_init__(self) -> None:
        ops.Video.require()
        self.random = not self.test_mode

    def read(self, sample: Sample, ctx: Context) -> Clip:
        view = sample.get("temporal_sample_index", 0), sample.get("temporal_num_clips", 1)
        with _open(sample) as video:
            return Clip(video.read(self.choose(len(video), video.fps, view, ctx)))

    def choose(self, count: int, fps: float, view: Sequence[int], ctx: Context) -> list[int]:
        """`view` is the view's number and the number of views."""
        frames = ctx.settings.get(FRAMES, self.num_frames)
        rate: Any = self.sampling_rate
        if STEP in ctx.settings and self.default_sampling_rate < rate:
            rate = ctx.rng.integers(self.default_sampling_rate, int(rate) + 1)
        length = frames * rate * fps / self.target_fps
        spare = max(count - length, 0)
        start = ctx.rng.uniform(0, spare) if self.random else spare * view[0] / view[1]
        places = np.linspace(start, start + length - 1, frames).astype(np.int64)
        indices: list[int] = np.clip(places, 0, count - 1).tolist()
        return indices
