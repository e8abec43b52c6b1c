"""PaddleVideo's resizes, crops and flip. Each makes one draw for the whole clip."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

from asyncreader import ConfigError, Context, SampleError

from ._clip import Clip, ClipOperator, Sample
from ._multigrid import CROP, STEP
from ._parameters import choice, flag, number, positives, whole, width_and_height

_SNAP = 3  # MultiScaleCrop takes a side closer than this to the target for the target.
_MORE_CORNERS = ((0, 2), (4, 2), (2, 4), (2, 0), (1, 1), (3, 1), (1, 3), (3, 3))


def _is_pillow(backend: str) -> bool:
    return choice("backend", backend, "pillow", "cv2") == "pillow"


def _resize_sides(clip: Clip, short: int, long: int, *, antialias: bool) -> None:
    height, width = (long, short) if clip.width <= clip.height else (short, long)
    clip.resize(height, width, antialias=antialias)


def _crop_anywhere(clip: Clip, height: int, width: int, ctx: Context) -> None:
    clip.check_room(height, width)
    top, left = ctx.rng.integers([clip.height - height + 1, clip.width - width + 1]).tolist()
    clip.crop(top, left, height, width)


def _shortened(factors: Sequence[float], default: int, ctx: Context) -> int | None:
    """The size on the first two steps of a short cycle."""
    step = ctx.settings.get(STEP)
    return round(factors[step] * default) if step in (0, 1) else None


class Scale(ClipOperator):
    def __init__(
        self,
        short_size: int,
        fixed_ratio: bool = True,
        keep_ratio: bool | None = None,
        do_round: bool = False,
        backend: str = "pillow",
    ) -> None:
        self._size = whole("short_size", short_size)
        self._fixed = flag("fixed_ratio", fixed_ratio)
        keep = None if keep_ratio is None else flag("keep_ratio", keep_ratio)
        if self._fixed and keep:
            raise ConfigError("keep_ratio: true needs fixed_ratio: false.")
        self._square = not self._fixed and keep is False
        self._round = flag("do_round", do_round)
        self._pillow = _is_pillow(backend)

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        size, (short, long) = self._size, sorted((clip.width, clip.height))
        if self._square:
            long = size
        elif short == size:
            return
        elif self._fixed:
            long = int(size * 4 / 3)
        else:
            long = int(long * (size / short) + 0.5) if self._round else int(long * size / short)
        _resize_sides(clip, size, long, antialias=self._pillow)


class JitterScale(ClipOperator):
    def __init__(
        self,
        min_size: int,
        max_size: int,
        short_cycle_factors: Sequence[float] = (0.5, 0.7071),
        default_min_size: int = 256,
    ) -> None:
        self._least = whole("min_size", min_size)
        self._most = whole("max_size", max_size, self._least)
        self._factors = positives("short_cycle_factors", short_cycle_factors, 2)
        self._default = whole("default_min_size", default_min_size)
        self.random = self._least < self._most

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        least = _shortened(self._factors, self._default, ctx) or self._least
        size = round(least + (self._most - least) * ctx.rng.random())
        short, long = sorted((clip.width, clip.height))
        if short == size:
            return
        if clip.pyav:
            clip.to_float()
        _resize_sides(clip, size, math.floor((long / short) * size), antialias=not clip.is_float)


class RandomCrop(ClipOperator):
    random = True

    def __init__(self, target_size: int) -> None:
        self._size = whole("target_size", target_size)

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        _crop_anywhere(clip, self._size, self._size, ctx)


class CenterCrop(ClipOperator):
    def __init__(self, target_size: int, do_round: bool = True, backend: str = "pillow") -> None:
        self._size = whole("target_size", target_size)
        self._round = flag("do_round", do_round)

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        margins = clip.height - self._size, clip.width - self._size
        top, left = (round(margin / 2) if self._round else margin // 2 for margin in margins)
        clip.crop(top, left, self._size, self._size)


class MultiScaleCrop(ClipOperator):
    random = True

    def __init__(
        self,
        target_size: int,
        scales: Sequence[float] | None = None,
        max_distort: int = 1,
        fix_crop: bool = True,
        allow_duplication: bool = False,
        more_fix_crop: bool = True,
        backend: str = "pillow",
    ) -> None:
        self._size = whole("target_size", target_size)
        self._scales = positives("scales", scales or (1, 0.875, 0.75, 0.66))
        distort = whole("max_distort", max_distort, 0)
        pairs = itertools.product(range(len(self._scales)), repeat=2)
        self._pairs = [(i, j) for i, j in pairs if abs(i - j) <= distort]
        self._fixed = flag("fix_crop", fix_crop)
        self._duplicates = flag("allow_duplication", allow_duplication)
        self._more = _MORE_CORNERS if flag("more_fix_crop", more_fix_crop) else ()
        self._pillow = _is_pillow(backend)

    def sizes(self, width: int, height: int) -> list[tuple[int, int]]:
        """The equally likely widths and heights of the box."""
        sides = [max(1, int(min(width, height) * scale)) for scale in self._scales]
        sides = [self._size if abs(side - self._size) < _SNAP else side for side in sides]
        return [(sides[j], sides[i]) for i, j in self._pairs]

    def boxes(self, width: int, height: int, size: tuple[int, int]) -> list[tuple[int, ...]]:
        """The equally likely (left, top, right, bottom) with `fix_crop`."""
        u, v = (width - size[0]) / 4, (height - size[1]) / 4
        distinct = {(0, 0): 1, (4, 0): u, (0, 4): v, (4, 4): u and v, (2, 2): u or v}
        corners = [corner for corner, differs in distinct.items() if differs or self._duplicates]
        return [
            (round(p * u), round(q * v), round(p * u + size[0]), round(q * v + size[1]))
            for p, q in (*corners, *self._more)
        ]

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        rng, width, height = ctx.rng, clip.width, clip.height
        columns, rows = size = self.sizes(width, height)[rng.integers(len(self._pairs))]
        overhang = max(0, columns - width, rows - height)
        if overhang >= _SNAP:
            clip.check_room(rows, columns)
        if self._fixed:
            boxes = self.boxes(width, height, size)
            left, top, right, bottom = boxes[rng.integers(len(boxes))]
        else:
            left, top = rng.integers([max(m, 0) + 1 for m in (width - columns, height - rows)])
            right, bottom = left + columns, top + rows
        if overhang:
            clip.pad(overhang)
        clip.crop(top + overhang, left + overhang, bottom - top, right - left)
        clip.resize(self._size, self._size, antialias=self._pillow)


class RandomResizedCrop(ClipOperator):
    """Despite its name, it only crops."""

    random = True

    def __init__(
        self,
        area_range: Sequence[float] = (0.08, 1.0),
        aspect_ratio_range: Sequence[float] = (3 / 4, 4 / 3),
        target_size: int = 224,
        backend: str = "cv2",
    ) -> None:
        self._areas = sorted(positives("area_range", area_range, 2))
        ratios = positives("aspect_ratio_range", aspect_ratio_range, 2)
        self._log_ratios = sorted(map(math.log, ratios))

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        for _ in range(10):
            area = clip.width * clip.height * ctx.rng.uniform(self._areas[0], self._areas[1])
            ratio = math.exp(ctx.rng.uniform(self._log_ratios[0], self._log_ratios[1]))
            width, height = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < width <= clip.width and 0 < height <= clip.height:
                _crop_anywhere(clip, height, width, ctx)
                return
        side = min(clip.width, clip.height)
        clip.crop((clip.height - side) // 2, (clip.width - side) // 2, side, side)


class MultiCrop(ClipOperator):
    def __init__(
        self,
        target_size: int,
        default_crop_size: int = 224,
        short_cycle_factors: Sequence[float] = (0.5, 0.7071),
        test_mode: bool = False,
    ) -> None:
        self.target_size = whole("target_size", target_size)
        self._default = whole("default_crop_size", default_crop_size)
        self._factors = positives("short_cycle_factors", short_cycle_factors, 2)
        self.random = not flag("test_mode", test_mode)

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        size = _shortened(self._factors, self._default, ctx)
        size = size or int(ctx.settings.get(CROP, self.target_size))
        if self.random:
            _crop_anywhere(clip, size, size, ctx)
            return
        crop, crops = sample.get("spatial_sample_index", 0), sample.get("spatial_num_clips", 1)
        margins = clip.height - size, clip.width - size
        corner = [math.ceil(margin / 2) for margin in margins]
        if crops > 1:
            moving = 0 if clip.height > clip.width else 1
            # Many crops in a small margin would otherwise step out of the frame.
            corner[moving] = min(crop * math.ceil(margins[moving] / (crops - 1)), margins[moving])
        clip.crop(corner[0], corner[1], size, size)


class _Views(ClipOperator):
    """Crops whose corners are given in quarters of the margins."""

    def __init__(
        self, size: tuple[int, int], quarters: Sequence[tuple[int, int]], mirrored: bool
    ) -> None:
        self._size, self._quarters, self._mirrored = size, quarters, mirrored

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        u, v = (clip.width - self._size[0]) // 4, (clip.height - self._size[1]) // 4
        clip.split([(p * u, q * v) for p, q in self._quarters], self._size, self._mirrored)


class TenCrop(_Views):
    def __init__(self, target_size: int) -> None:
        side = whole("target_size", target_size)
        super().__init__((side, side), [(0, 0), (4, 0), (0, 4), (4, 4), (2, 2)], True)


class GroupFullResSample(_Views):
    def __init__(self, crop_size: Any, flip: bool = False) -> None:
        size = width_and_height("crop_size", crop_size)
        super().__init__(size, [(0, 2), (4, 2), (2, 2)], flag("flip", flip))


class UniformCrop(ClipOperator):
    def __init__(self, target_size: Any, backend: str = "cv2") -> None:
        self._size = width_and_height("target_size", target_size)

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        width, height = self._size
        if clip.width != width and clip.height != height:
            raise SampleError(
                f"UniformCrop of {width} × {height} needs frames of that width or that height, "
                f"not {clip.width} × {clip.height}."
            )
        x, y = (clip.width - width) // 2, (clip.height - height) // 2
        clip.split([(0, 0), (2 * x, 2 * y), (x, y)], self._size, False)


class RandomFlip(ClipOperator):
    random = True

    def __init__(self, p: float = 0.5) -> None:
        self._p = number("p", p)
        if not 0 <= self._p <= 1:
            raise ConfigError(f"p: must be between 0 and 1, but is {p}.")

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        if ctx.rng.random() < self._p:
            clip.mirror()
