"""PaddleVideo's resizes, crops and flip. Each makes one draw for the whole clip."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeAlias

from asyncreader import ConfigError, Context, SampleError, ops

from .._shared.operators import Box, CropImage, Sample
from .._shared.read import Count, Natural, Size, positive, series
from ._clip import CROP, STEP, Clip, ClipOperator

Backend: TypeAlias = Literal["pillow", "cv2"]
Pair: TypeAlias = Annotated[Sequence[float], series(positive, 2)]

_SNAP = 3  # MultiScaleCrop takes a side closer than this to the target for the target.
_MORE_CORNERS = ((0, 2), (4, 2), (2, 4), (2, 0), (1, 1), (3, 1), (1, 3), (3, 3))


def _resize_sides(clip: Clip, short: int, long: int, *, antialias: bool) -> None:
    height, width = (long, short) if clip.width <= clip.height else (short, long)
    clip.resize(height, width, antialias=antialias)


def _anywhere(height: int, width: int, rows: int, columns: int, ctx: Context) -> Box:
    top, left = ctx.rng.integers([max(m, 0) + 1 for m in (height - rows, width - columns)]).tolist()
    return top, left, rows, columns


def _shortened(factors: Sequence[float], default: int, ctx: Context) -> int | None:
    """The size on the first two steps of a short cycle."""
    step = ctx.settings.get(STEP)
    return round(factors[step] * default) if step in (0, 1) else None


@dataclass
class Scale(ClipOperator):
    short_size: Count
    fixed_ratio: bool | None = True
    keep_ratio: bool | None = None
    do_round: bool = False
    backend: Backend = "pillow"

    def __post_init__(self) -> None:
        if self.fixed_ratio and self.keep_ratio:
            raise ConfigError("keep_ratio: true needs fixed_ratio: false.")

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        size, (short, long) = self.short_size, sorted((clip.width, clip.height))
        if not self.fixed_ratio and self.keep_ratio is False:
            long = size
        elif short == size:
            return
        elif self.fixed_ratio:
            long = int(size * 4 / 3)
        else:
            long = int(long * (size / short) + 0.5) if self.do_round else int(long * size / short)
        _resize_sides(clip, size, long, antialias=self.backend == "pillow")


@dataclass
class JitterScale(ClipOperator):
    min_size: Count
    max_size: Count
    short_cycle_factors: Pair = (0.5, 0.7071)
    default_min_size: Count = 256

    def __post_init__(self) -> None:
        if self.max_size < self.min_size:
            raise ConfigError(f"max_size: must be at least min_size, but is {self.max_size}.")
        self.random = self.min_size < self.max_size

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        least = _shortened(self.short_cycle_factors, self.default_min_size, ctx) or self.min_size
        size = round(least + (self.max_size - least) * ctx.rng.random())
        short, long = sorted((clip.width, clip.height))
        if short == size:
            return
        if clip.pyav:
            clip.to_float()
        _resize_sides(clip, size, math.floor((long / short) * size), antialias=not clip.is_float)


class _ClipCrop(ClipOperator):
    """For a core crop: its box is drawn once, and cut from every frame."""

    box: Callable[[int, int, Context], Box]

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        clip.crop(*self.box(clip.height, clip.width, ctx))


class RandomCrop(ops.RandomCrop, _ClipCrop):
    random = True

    def __init__(self, target_size: Count) -> None:
        super().__init__(target_size)
        self._side = target_size

    def box(self, height: int, width: int, ctx: Context) -> Box:
        return _anywhere(height, width, self._side, self._side, ctx)


class CenterCrop(_ClipCrop):
    def __init__(
        self, target_size: Count, do_round: bool | None = True, backend: Any = None
    ) -> None:
        self.box = (ops.CenterCrop if do_round else CropImage)(target_size).box


class RandomResizedCrop(ops.RandomResizedCrop, _ClipCrop):
    """Despite its name, it only crops."""

    random = True

    def __init__(
        self,
        area_range: Pair = (0.08, 1.0),
        aspect_ratio_range: Pair = (3 / 4, 4 / 3),
        target_size: Any = None,
        backend: Any = None,
    ) -> None:
        super().__init__(1, scale=sorted(area_range), ratio=sorted(aspect_ratio_range))

    def box(self, height: int, width: int, ctx: Context) -> Box:
        for _ in range(10):
            area = width * height * ctx.rng.uniform(*self.scale)
            ratio = math.exp(ctx.rng.uniform(math.log(self.ratio[0]), math.log(self.ratio[1])))
            columns, rows = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < columns <= width and 0 < rows <= height:
                return _anywhere(height, width, rows, columns, ctx)
        side = min(width, height)
        return (height - side) // 2, (width - side) // 2, side, side


class RandomFlip(ops.RandomFlip, ClipOperator):
    random = True

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        if ctx.rng.random() < self.p:
            clip.mirror()


@dataclass
class MultiScaleCrop(ClipOperator):
    target_size: Count
    scales: Annotated[Sequence[float], series(positive)] | None = None
    max_distort: Natural = 1
    fix_crop: bool | None = True
    allow_duplication: bool = False
    more_fix_crop: bool | None = True
    backend: Backend = "pillow"

    random = True

    def sizes(self, width: int, height: int) -> list[tuple[int, int]]:
        """The equally likely widths and heights of the box."""
        target, scales = self.target_size, self.scales or (1, 0.875, 0.75, 0.66)
        sides = [max(1, int(min(width, height) * scale)) for scale in scales]
        sides = [target if abs(side - target) < _SNAP else side for side in sides]
        pairs = itertools.product(range(len(sides)), repeat=2)
        return [(sides[j], sides[i]) for i, j in pairs if abs(i - j) <= self.max_distort]

    def boxes(self, width: int, height: int, size: tuple[int, int]) -> list[tuple[int, ...]]:
        """The equally likely (left, top, right, bottom) with `fix_crop`."""
        u, v = (width - size[0]) / 4, (height - size[1]) / 4
        distinct = {(0, 0): 1, (4, 0): u, (0, 4): v, (4, 4): u and v, (2, 2): u or v}
        corners = [at for at, differs in distinct.items() if differs or self.allow_duplication]
        return [
            (round(p * u), round(q * v), round(p * u + size[0]), round(q * v + size[1]))
            for p, q in (*corners, *(_MORE_CORNERS if self.more_fix_crop else ()))
        ]

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        rng, width, height = ctx.rng, clip.width, clip.height
        sizes = self.sizes(width, height)
        columns, rows = size = sizes[rng.integers(len(sizes))]
        overhang = max(0, columns - width, rows - height)
        if overhang >= _SNAP:
            clip.check_room(rows, columns)
        if self.fix_crop:
            boxes = self.boxes(width, height, size)
            left, top, right, bottom = boxes[rng.integers(len(boxes))]
        else:
            left, top = rng.integers([max(m, 0) + 1 for m in (width - columns, height - rows)])
            right, bottom = left + columns, top + rows
        if overhang:
            clip.pad(overhang)
        clip.crop(top + overhang, left + overhang, bottom - top, right - left)
        clip.resize(self.target_size, self.target_size, antialias=self.backend == "pillow")


@dataclass
class MultiCrop(ClipOperator):
    target_size: Count
    default_crop_size: Count = 224
    short_cycle_factors: Pair = (0.5, 0.7071)
    test_mode: bool = False

    def __post_init__(self) -> None:
        self.random = not self.test_mode

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        size = _shortened(self.short_cycle_factors, self.default_crop_size, ctx)
        size = size or int(ctx.settings.get(CROP, self.target_size))
        if self.random:
            clip.crop(*_anywhere(clip.height, clip.width, size, size, ctx))
            return
        crop, crops = sample.get("spatial_sample_index", 0), sample.get("spatial_num_clips", 1)
        margins = clip.height - size, clip.width - size
        corner = [math.ceil(margin / 2) for margin in margins]
        if crops > 1:
            moving = 0 if clip.height > clip.width else 1
            # Many crops in a small margin would otherwise step out of the frame.
            corner[moving] = min(crop * math.ceil(margins[moving] / (crops - 1)), margins[moving])
        clip.crop(corner[0], corner[1], size, size)


@dataclass
class _FixedCrops(ClipOperator):
    """Crops whose corners are given in quarters of the margins."""

    size: tuple[int, int]
    quarters: Sequence[tuple[int, int]]
    mirrored: bool

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        u, v = (clip.width - self.size[1]) // 4, (clip.height - self.size[0]) // 4
        clip.split([(p * u, q * v) for p, q in self.quarters], self.size, self.mirrored)


class TenCrop(_FixedCrops):
    def __init__(self, target_size: Size) -> None:
        super().__init__(target_size, [(0, 0), (4, 0), (0, 4), (4, 4), (2, 2)], True)


class GroupFullResSample(_FixedCrops):
    def __init__(self, crop_size: Size, flip: bool = False) -> None:
        super().__init__(crop_size, [(0, 2), (4, 2), (2, 2)], flip)


@dataclass
class UniformCrop(ClipOperator):
    target_size: Size
    backend: Any = None

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        height, width = self.target_size
        if clip.width != width and clip.height != height:
            raise SampleError(
                f"UniformCrop of {width} × {height} needs frames of that width or that height, "
                f"not {clip.width} × {clip.height}."
            )
        x, y = (clip.width - width) // 2, (clip.height - height) // 2
        clip.split([(0, 0), (2 * x, 2 * y), (x, y)], self.target_size, False)
