"""Flips, turns and scalings that compute only the window that is asked of them.

Each still resamples the one before, so a window holds what the same steps would give there on
whole images. One combined warp would be sharper than what released models were trained on.
"""

from __future__ import annotations

import math

import cv2
import numpy as np

from .._shared.operators import Array

_PHASE_ERROR = 1 / 256  # In source pixels: at most a grey level, on the sharpest edge.


class View:
    """An image as it is. The subclasses change the view that they are given."""

    def __init__(self, image: Array) -> None:
        self._image = image
        self.height, self.width = image.shape[:2]

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        """Those rows and columns, which lie within the view and are not empty."""
        return self._image[top:bottom, left:right]


class Flipped(View):
    def __init__(self, source: View, *, sideways: bool) -> None:
        self._source, self._sideways = source, sideways
        self.height, self.width = source.height, source.width

    def move(self, points: Array) -> Array:
        if self._sideways:
            return np.asarray(points * (-1, 1) + (self.width - 1, 0))
        return np.asarray(points * (1, -1) + (0, self.height - 1))

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        if self._sideways:
            left, right = self.width - right, self.width - left
        else:
            top, bottom = self.height - bottom, self.height - top
        return cv2.flip(self._source.window(top, left, bottom, right), int(self._sideways))


class Rotated(View):
    """Anticlockwise about the centre, with black outside. With `fit`, it grows to hold all."""

    def __init__(self, source: View, degrees: float, fit: bool = False) -> None:
        self._source = source
        self.height, self.width = source.height, source.width
        centre = ((self.width - 1) / 2, (self.height - 1) / 2)
        self._matrix: Array = cv2.getRotationMatrix2D(centre, degrees, 1)
        if fit:
            edges = [(x, y) for x in (0, self.width) for y in (0, self.height)]
            corners = self.move(np.array(edges))
            low, high = np.floor(corners.min(0)), np.ceil(corners.max(0))
            self._matrix[:, 2] -= low
            self.width, self.height = (high - low + 1).astype(int).tolist()

    def move(self, points: Array) -> Array:
        return _apply(self._matrix, points)

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        back = cv2.invertAffineTransform(self._matrix)
        corners = _apply(back, np.array([(x, y) for x in (left, right) for y in (top, bottom)]))
        x0, y0 = (max(0, math.floor(value) - 1) for value in corners.min(0))
        ends = self._source.width, self._source.height
        x1, y1 = np.minimum(np.ceil(corners.max(0)) + 2, ends).astype(int)
        if x0 >= x1 or y0 >= y1:
            return np.zeros((bottom - top, right - left, 3), np.uint8)
        back[:, 2] = corners[0] - (x0, y0)
        return cv2.warpAffine(
            self._source.window(y0, x0, y1, x1),
            back,
            (right - left, bottom - top),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        )


def _apply(matrix: Array, points: Array) -> Array:
    moved: Array = points @ matrix[:, :2].T + matrix[:, 2]
    return moved


class Scaled(View):
    def __init__(self, source: View, scale: float) -> None:
        self._source, self._scale = source, scale
        self.height, self.width = (max(1, int(n * scale)) for n in (source.height, source.width))

    def move(self, points: Array) -> Array:
        return points * self._scale

    def window(self, top: int, left: int, bottom: int, right: int) -> Array:
        source = self._source
        y0, y1, row = _span(top, bottom, source.height, self.height)
        x0, x1, column = _span(left, right, source.width, self.width)
        fx, fy = self.width / source.width, self.height / source.height
        part = source.window(y0, x0, y1, x1)
        if (round((x1 - x0) * fx), round((y1 - y0) * fy)) == (x1 - x0, y1 - y0) and fx * fy != 1:
            # OpenCV copies when the size stays, whatever the factors say.
            whole = source.window(0, 0, source.height, source.width)
            return cv2.resize(whole, (self.width, self.height))[top:bottom, left:right]
        scaled = cv2.resize(part, None, fx=fx, fy=fy)
        return scaled[top - row : bottom - row, left - column : right - column]


def _span(start: int, stop: int, before: int, after: int) -> tuple[int, int, int]:
    """The source pixels for outputs `start` to `stop`, and the output at which they begin.

    `cv2.resize` takes no offset, so they begin where a source edge and an output edge coincide.
    """
    edges = np.arange(max(0, start * before // after - 1) + 1)
    outputs = np.rint(edges * (after / before))
    first = int(np.flatnonzero(np.abs(outputs * (before / after) - edges) <= _PHASE_ERROR)[-1])
    return first, min(before, stop * before // after + 2), int(outputs[first])
