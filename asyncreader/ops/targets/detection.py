"""The crops, resizes and turns of the usual detection and segmentation recipes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...base.arrays import Array
from ...base.errors import SampleError
from ...data.context import Context
from ..base import arguments as check
from ..base.arguments import Box, SizeLike, current
from ..base.builtin import ImageOperator, below, between
from ..image.geometry import Crop, Pad, Padded, Resize, anywhere, turn
from ..image.placement import Placement

_MOST_OVERLAPS_TRIED = 50
# Anticlockwise by one, two and three quarters.
_QUARTERS = ((False, True, True), (True, True, False), (True, False, True))


class _Fit(Resize):
    def __repr__(self) -> str:
        return f"Letterbox({self._arguments})"

    def output_size(self, height: int, width: int, ctx: Context) -> tuple[int, int]:
        rows, columns = current(self.size, ctx)
        factor = min(rows / height, columns / width)
        return max(1, round(height * factor)), max(1, round(width * factor))


class Letterbox(Padded):
    """Resizes the image to fit `size` with its shape kept, and pads the rest."""

    deterministic = True

    def __init__(
        self,
        size: SizeLike,
        *,
        position: str = "center",
        fill: float | Sequence[float] = 114,
        interpolation: str | Sequence[str] = "bilinear",
        antialias: bool = True,
    ) -> None:
        fit = _Fit(size, interpolation=interpolation, antialias=antialias)
        self._parts = fit, Pad(size, position=position, fill=fill)
        self.deterministic = fit.deterministic


class ScaleJitter(Resize):
    """Resizes the image, with its shape kept, to `scale` times what would just fit `size`."""

    deterministic = False

    def __init__(
        self,
        size: SizeLike,
        *,
        scale: Sequence[float] = (0.1, 2.0),
        interpolation: str | Sequence[str] = "bilinear",
        antialias: bool = True,
    ) -> None:
        super().__init__(size, interpolation=interpolation, antialias=antialias)
        self.scale = check.span("scale", scale)
        check.positive("scale", self.scale[0])

    def output_size(self, height: int, width: int, ctx: Context) -> tuple[int, int]:
        rows, columns = current(self.size, ctx)
        factor = min(rows / height, columns / width) * between(ctx.rng, self.scale)
        return max(1, int(height * factor)), max(1, int(width * factor))


class _CropAtMost(Crop):
    def box(self, height: int, width: int, ctx: Context) -> Box:
        rows, columns = current(self.size, ctx)
        return anywhere(ctx.rng.random, height, width, min(rows, height), min(columns, width))


class RandomCropOrPad(Padded):
    """Crops a side that is longer than `size` anywhere, and pads a shorter one at its end."""

    def __init__(self, size: SizeLike, *, fill: float | Sequence[float] = 0) -> None:
        self._parts = _CropAtMost(size), Pad(size, position="top-left", fill=fill)


class RandomIoUCrop(Crop):
    """SSD's crop, for a Joint: it overlaps one of the boxes by a share drawn from `overlaps`.

    An overlap of 1 keeps the whole image. `scale` is each side's share of the image's, and `ratio`
    the crop's width over its height. Boxes whose centres lie outside the crop are dropped.
    """

    _reads_boxes = True

    def __init__(
        self,
        *,
        overlaps: Sequence[float] = (0, 0.1, 0.3, 0.5, 0.7, 0.9, 1),
        scale: Sequence[float] = (0.3, 1.0),
        ratio: Sequence[float] = (0.5, 2.0),
        attempts: int = 40,
    ) -> None:
        if not check.is_series(overlaps) or not len(overlaps):
            raise check.refuse("overlaps", "a list of one or more shares", overlaps)
        self.overlaps = tuple(check.number("overlaps", share, 0, 1) for share in overlaps)
        self.scale = check.span("scale", scale, 0, 1)
        self.ratio = check.span("ratio", ratio)
        self.attempts = check.whole("attempts", attempts)

    def box(self, height: int, width: int, ctx: Context) -> Box:
        targets = ctx._targets
        if targets is None or (boxes := targets.boxes_now((height, width))) is None:
            raise SampleError(f"{self!r} needs boxes, so it must stand in a Joint that has them.")
        areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
        centres, present = (boxes[:, :2] + boxes[:, 2:]) / 2, targets.kept & (areas > 0)
        for _ in range(_MOST_OVERLAPS_TRIED if present.any() else 0):
            if (wanted := self.overlaps[below(ctx.rng, len(self.overlaps))]) == 1:
                break
            start, sides = self._candidates(height, width, ctx.rng)
            holds = present & ((start < centres) & (centres < start + sides)).all(2)
            shared = (
                np.minimum(boxes[:, 2:], start + sides) - np.maximum(boxes[:, :2], start)
            ).prod(2)
            enough = holds & (shared >= wanted * (areas + sides.prod(2) - shared))
            if len(good := np.flatnonzero(enough.any(1))):
                targets.kept &= holds[good[0]]
                (left, top), (columns, rows) = start[good[0], 0], sides[good[0], 0]
                return int(top), int(left), int(rows), int(columns)
        return 0, 0, height, width

    def _candidates(self, height: int, width: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The corners and sides of the attempts that have a good shape: (attempts, 1, x and y)."""
        (least, most), (narrowest, widest), whole = self.scale, self.ratio, (width, height)
        shares, places = rng.random((2, self.attempts, 1, 2))
        sides = np.maximum(1, np.floor((least + (most - least) * shares) * whole))
        ratios = sides[:, 0, 0] / sides[:, 0, 1]
        shapely = (narrowest <= ratios) & (ratios <= widest)
        return np.floor((whole - sides) * places)[shapely], sides[shapely]


class RandomRotate90(ImageOperator):
    """With probability `p`, turns by one, two or three quarters. The default favours no way up."""

    def __init__(self, p: float = 0.75) -> None:
        self.p = check.number("p", p, 0, 1)

    def _pixels(self, image: Array, ctx: Context) -> Array:
        if ctx.rng.random() >= self.p:
            return image
        how = _QUARTERS[below(ctx.rng, 3)]
        if ctx._targets is not None:
            ctx._targets.follow(Placement.whole((image.shape[0], image.shape[1]), how))
        return turn(image, how)
