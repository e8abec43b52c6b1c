"""The targets of DB: shrunken text regions, and the distance to their borders."""

from __future__ import annotations

import math
from typing import Any

import cv2
import numpy as np

from asyncreader import ConfigError, Context
from asyncreader.config import Section

from .._shared.operators import Array, Op, Sample
from ._polygons import areas_and_perimeters


def _clipper() -> Any:
    try:
        import pyclipper
    except ImportError as error:
        raise ConfigError(
            "this operator needs the package pyclipper, which is in asyncreader's `ocr` extra."
        ) from error
    return pyclipper


def _offset(polygon: Array, distance: float) -> list[Array]:
    clipper = _clipper()
    offset = clipper.PyclipperOffset()
    offset.AddPath(polygon.astype(np.int64).tolist(), clipper.JT_ROUND, clipper.ET_CLOSEDPOLYGON)
    return [np.array(path, np.int32) for path in offset.Execute(distance)]


class _Maps(Op):
    def __init__(self, given: Section) -> None:
        _clipper()
        self._ratio = given.number("shrink_ratio", 0.4)
        self._growth = 0.2 / given.number("total_epoch", math.inf, minimum=1)
        if self._growth and given.get("epoch") not in (None, "None"):
            self._ratio += 0.2 * given.number("epoch") / given.number("total_epoch")
            self._growth = 0
        if not 0 < self._ratio < 1:
            raise given.error(f"must be between 0 and 1, but is {self._ratio}.", "shrink_ratio")

    def _ratio_now(self, ctx: Context) -> float:
        return float(self._ratio + self._growth * ctx.settings.get("epoch", 0))

    def _polygons(self, sample: Sample) -> Array:
        polygons = np.array(self.field(sample, "polys"))
        return polygons if polygons.size else polygons.reshape(0, 4, 2)

    def _blank(self, name: str, value: float, sample: Sample, ctx: Context) -> Array:
        image = self.field(sample, "image")
        # Only the size matters, so the pixels may have been normalised already.
        if getattr(image, "shape", ())[2:] != (3,):
            self.image(sample)
        sample[name] = blank = ctx.empty(name, image.shape[:2], np.float32)
        blank.fill(value)
        return blank


class MakeBorderMap(_Maps):
    def __init__(self, given: Section) -> None:
        super().__init__(given)
        self._low = given.number("thresh_min", 0.3)
        self._high = given.number("thresh_max", 0.7, minimum=self._low)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        nearness = self._blank("threshold_map", self._low, sample, ctx)
        mask = self._blank("threshold_mask", 0, sample, ctx)
        ignored = np.asarray(self.field(sample, "ignore_tags"), bool)
        polygons = self._polygons(sample)[~ignored]
        share = 1 - self._ratio_now(ctx) ** 2
        for polygon, area, perimeter in zip(polygons, *areas_and_perimeters(polygons), strict=True):
            reach = float(abs(area) * share / perimeter) if area else 0
            if not reach or not (grown := _offset(polygon, reach)):
                continue
            cv2.fillPoly(mask, grown[:1], (1,))
            left, top = np.maximum(grown[0].min(0), 0).tolist()
            right, bottom = np.maximum(grown[0].max(0) + 1, 0).tolist()
            points = (polygon.astype(np.float64) - (left, top)).tolist()
            for start, end in zip(points, points[1:] + points[:1], strict=True):
                self._draw_edge(nearness[top:bottom, left:right], start, end, reach)
        return sample

    def _draw_edge(self, out: Array, a: list[float], b: list[float], reach: float) -> None:
        """Outside the circle on the edge, distance is to its nearer end, as models were taught.

        That is never less than the true distance, so pixels out of `reach` need no visit.
        """
        (ax, ay), (bx, by) = a, b
        left, top = max(0, math.floor(min(ax, bx) - reach)), max(0, math.floor(min(ay, by) - reach))
        right = min(out.shape[1], math.ceil(max(ax, bx) + reach))
        bottom = min(out.shape[0], math.ceil(max(ay, by) + reach))
        if left >= right or top >= bottom:
            return
        x, y = np.arange(left, right), np.arange(top, bottom)[:, None]
        xa, xb, ya, yb = x - ax, x - bx, y - ay, y - by
        distance = np.sqrt(np.minimum(_sum(xa * xa, ya * ya), _sum(xb * xb, yb * yb)))
        if length := math.hypot(bx - ax, by - ay):
            to_line = np.abs(_sum(xa * ((by - ay) / length), ya * ((ax - bx) / length)))
            np.copyto(distance, to_line, where=xa * xb <= -(ya * yb))
        distance *= (self._low - self._high) / reach
        distance += self._high
        part = out[top:bottom, left:right]
        np.maximum(part, distance, out=part)


def _sum(row: Array, column: Array) -> Array:
    total: Array = row.astype(np.float32) + column.astype(np.float32)
    return total


class MakeShrinkMap(_Maps):
    def __init__(self, given: Section) -> None:
        super().__init__(given)
        self._least_side = given.number("min_text_size", 8)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        regions = self._blank("shrink_map", 0, sample, ctx)
        mask = self._blank("shrink_mask", 1, sample, ctx)
        polygons, ratio = self._polygons(sample), self._ratio_now(ctx)
        np.clip(polygons, 0, (mask.shape[1] - 1, mask.shape[0] - 1), out=polygons)
        areas, perimeters = areas_and_perimeters(polygons)
        polygons[areas < 0] = polygons[areas < 0, ::-1]
        small = (np.abs(areas) < 1) | (np.ptp(polygons, axis=1).min(1) < self._least_side)
        ignored = np.asarray(self.field(sample, "ignore_tags"), bool) | small
        for number, polygon in enumerate(polygons):
            if not ignored[number]:
                parts = self._shrink(polygon, abs(areas[number]), perimeters[number], ratio)
                ignored[number] = not parts
                for part in parts:
                    cv2.fillPoly(regions, [part], (1,))
            if ignored[number]:
                cv2.fillPoly(mask, [polygon.astype(np.int32)], (0,))
        sample["polys"], sample["ignore_tags"] = polygons, ignored
        return sample

    def _shrink(self, polygon: Array, area: float, perimeter: float, step: float) -> list[Array]:
        """Shrinks less and less, until the polygon stays in one piece."""
        parts: list[Array] = []
        for ratio in np.arange(step, 1, step).tolist():
            if len(parts := _offset(polygon, -area * (1 - ratio**2) / perimeter)) == 1:
                break
        return parts
