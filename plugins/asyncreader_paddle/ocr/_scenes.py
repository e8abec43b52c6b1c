"""Random geometry for detection: each step moves the image and its polygons together."""

from __future__ import annotations

import itertools
from collections.abc import Callable

import cv2
import numpy as np
from numpy.random import Generator

from asyncreader import Context
from asyncreader.config import Section

from .._shared.operators import Array, Op, Sample
from .._shared.read import chance, numbers, sizes
from ._polygons import meeting
from ._views import Flipped, Rotated, Scaled, View

_STOCK_STEPS = [
    {"type": "Fliplr", "args": {"p": 0.5}},
    {"type": "Affine", "args": {"rotate": [-10, 10]}},
    {"type": "Resize", "args": {"size": [0.5, 3]}},
]


def _bounds(given: Section, key: str) -> tuple[float, float]:
    """`[low, high]`, or one number for both."""
    value = numbers(given, key)
    pair = value if isinstance(value, list) else [value, value]
    if len(pair) != 2 or not np.isfinite(pair).all():
        raise given.error(f"must be a number or [low, high], but is {value!r}.", key)
    return min(pair), max(pair)


def _read_step(entry: Section) -> Callable[[View, Generator], Flipped | Rotated | Scaled | None]:
    kind = entry.choice(
        "type", ("Fliplr", "Flipud", "Affine", "Resize"), unsupported=[str(entry.get("type"))]
    )
    entry.only("type", "args")
    given = entry.section("args", required=False)
    if kind == "Affine":
        given.only("rotate", "p", "fit_output")
        angles, fit = _bounds(given, "rotate"), given.boolean("fit_output", False)
        share = chance(given, "p")
        return lambda view, rng: (
            Rotated(view, rng.uniform(*angles), fit) if share == 1 or rng.random() < share else None
        )
    if kind == "Resize":
        given.only("size")
        low, high = _bounds(given, "size")
        if low <= 0:
            raise given.error(f"a scale must be above 0, but is {low}.", "size")
        return lambda view, rng: Scaled(view, rng.uniform(low, high))
    given.only("p")
    p = chance(given, "p", 1)
    return lambda view, rng: Flipped(view, sideways=kind == "Fliplr") if rng.random() < p else None


class IaaAugment(Op):
    def __init__(self, given: Section) -> None:
        if given.get("augmenter_args") is None:
            given = Section({"augmenter_args": _STOCK_STEPS})
        self._steps = [_read_step(entry) for entry in given.sections("augmenter_args")]

    def plan(self, sample: Sample, ctx: Context) -> View:
        """Moves the polygons, and gives the image without computing it."""
        view = View(self.image(sample))
        polygons = self.field(sample, "polys")
        for step in self._steps:
            polygons = np.asarray(polygons, np.float64)
            if (drawn := step(view, ctx.rng)) is not None:
                view, polygons = drawn, drawn.move(polygons)
        sample["polys"] = polygons
        return view

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        view = self.plan(sample, ctx)
        sample["image"] = view.window(0, 0, view.height, view.width)
        return sample


class EastRandomCropData(Op):
    """Crops along lines that cut no text, and scales the crop to `size`."""

    def __init__(self, given: Section) -> None:
        self._width, self._height = sizes(given, "size", "width, height", (640, 640))
        self._tries = given.integer("max_tries", 10, minimum=0)
        self._least = given.number("min_crop_side_ratio", 0.1, minimum=0)
        self._keep_ratio = given.boolean("keep_ratio", True)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        return self.crop(View(self.image(sample)), sample, ctx)

    def crop(self, view: View, sample: Sample, ctx: Context) -> Sample:
        polygons = np.asarray(self.field(sample, "polys"), np.float64)
        ignored = np.asarray(self.field(sample, "ignore_tags"), bool)
        left, top, right, bottom = self.box(view.height, view.width, polygons[~ignored], ctx.rng)
        columns, rows = self._width, self._height
        scales = (columns / (right - left), rows / (bottom - top))
        if self._keep_ratio:
            scales = (min(scales),) * 2
            columns = max(1, int((right - left) * scales[0]))
            rows = max(1, int((bottom - top) * scales[1]))
        image = np.zeros((self._height, self._width, 3), np.uint8)
        cv2.resize(view.window(top, left, bottom, right), (columns, rows), image[:rows, :columns])
        polygons = (polygons - (left, top)) * scales
        [kept] = meeting(polygons, np.zeros((1, 2)), np.array([(columns, rows)]))
        sample["image"] = image
        sample["polys"], sample["ignore_tags"] = polygons[kept], ignored[kept]
        sample["texts"] = list(itertools.compress(self.field(sample, "texts"), kept))
        return sample

    def box(self, height: int, width: int, polygons: Array, rng: Generator) -> list[int]:
        """Left, top, right, bottom."""
        whole = [0, 0, width, height]
        if not len(polygons) or not self._tries:
            return whole
        rounded = np.clip(np.rint(polygons), 0, (width, height)).astype(np.int64)
        free = [_free(rounded[..., axis], side) for axis, side in enumerate((width, height))]
        if not all(map(len, free)):
            return whole
        low, high = np.sort(np.stack([_cuts(each, self._tries, rng) for each in free], -1), 0)
        large = (high - low >= np.maximum(1, self._least * np.array([width, height]))).all(1)
        good = np.flatnonzero(large & meeting(polygons, low, high).any(1))
        return [*low[good[0]].tolist(), *high[good[0]].tolist()] if len(good) else whole


def _free(coordinates: Array, length: int) -> Array:
    free = np.ones(length, bool)
    for start, stop in zip(coordinates.min(1).tolist(), coordinates.max(1).tolist(), strict=True):
        free[start:stop] = False
    return np.flatnonzero(free)


def _cuts(free: Array, tries: int, rng: Generator) -> Array:
    """[2, tries] free positions. Of three or more runs the last is never used, as upstream."""
    starts = np.flatnonzero(np.diff(free, prepend=-2) > 1)
    if len(starts) < 3:
        return free[rng.integers(0, len(free), (2, tries))]
    runs = rng.integers(0, len(starts) - 1, (2, tries))
    return free[rng.integers(starts[runs], starts[runs + 1])]


class AugmentAndCrop(Op):
    """`IaaAugment` then `EastRandomCropData`, computing only the pixels that the crop keeps."""

    def __init__(self, augment: IaaAugment, crop: EastRandomCropData) -> None:
        self._augment, self._crop = augment, crop

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        return self._crop.crop(self._augment.plan(sample, ctx), sample, ctx)
