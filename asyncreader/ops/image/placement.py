"""Where one image's points lie in another that was made from it, and so where its targets go.

Coordinates are continuous: pixel i spans from i to i + 1. A placement is made from the `Geometry`
that the pixels are made from, and knows no operator.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array
from ...data.ragged import nonzero_stretch
from ...native import Geometry, Turn

# A centre that falls on the edge between two pixels takes the later one, whatever the rounding.
_TIE = 1e-7


class Axis(NamedTuple):
    """x goes to `scale * x + shift`. Of the result's `length`, `low` to `high` shows the source."""

    source: int
    length: int
    scale: float
    shift: float
    low: float
    high: float

    def flipped(self) -> Axis:
        source, end, scale, shift, low, high = self
        return Axis(source, end, -scale, end - shift, end - high, end - low)

    def then(self, other: Axis) -> Axis:
        _, length, scale, shift, low, high = other
        start, stop = sorted((scale * self.low + shift, scale * self.high + shift))
        low = max(low, start)
        high = max(low, min(high, stop))
        return Axis(self.source, length, scale * self.scale, scale * self.shift + shift, low, high)

    def inverse(self) -> Axis:
        source, length, scale, shift, low, high = self
        low, high = sorted(min(max((end - shift) / scale, 0), source) for end in (low, high))
        return Axis(length, source, 1 / scale, -shift / scale, low, high)

    def pixels(self) -> tuple[int, Array]:
        """The first pixel that shows the source, and the source's pixel under each such centre."""
        centres = np.arange(self.length) + 0.5
        first, stop = centres.searchsorted([self.low, self.high])
        under = (centres[first:stop] - self.shift) / self.scale + _TIE
        return int(first), np.minimum(under.astype(np.intp), self.source - 1)


class Placement(NamedTuple):
    """The result's two axes. If `transposed`, its rows come from the source's columns."""

    down: Axis
    across: Axis
    transposed: bool = False

    @classmethod
    def of(cls, source: tuple[int, int], geometry: Geometry) -> Placement:
        box, size, _, window, kept, _, *flips = geometry
        axes = []
        for i in 0, 1:
            scale, low = size[i] / box[2 + i], kept[i] - window[i]
            shift = -box[i] * scale - window[i]
            axis = Axis(source[i], window[2 + i], scale, shift, low, low + kept[2 + i])
            axes.append(axis.flipped() if flips[i] else axis)
        return cls(axes[0], axes[1])

    @classmethod
    def whole(cls, size: tuple[int, int], turn: Turn = (False, False, False)) -> Placement:
        geometry = Geometry.whole(*size)._replace(flip_rows=turn[0], flip_columns=turn[1])
        down, across, _ = cls.of(size, geometry)
        return cls(across, down, True) if turn[2] else cls(down, across)

    @property
    def size(self) -> tuple[int, int]:
        return self.down.length, self.across.length

    @property
    def source_size(self) -> tuple[int, int]:
        height, width = self.down.source, self.across.source
        return (width, height) if self.transposed else (height, width)

    @property
    def mirrored(self) -> bool:
        return ((self.down.scale < 0) != (self.across.scale < 0)) != self.transposed

    def then(self, other: Placement) -> Placement:
        down, across = (self.across, self.down) if other.transposed else (self.down, self.across)
        transposed = self.transposed != other.transposed
        return Placement(down.then(other.down), across.then(other.across), transposed)

    def inverse(self) -> Placement:
        down, across = self.down.inverse(), self.across.inverse()
        return Placement(across, down, True) if self.transposed else Placement(down, across)

    def points(self, points: Array) -> Array:
        """For (..., 2) of x and y. The result is float64."""
        x, y = self.across, self.down
        points = points[..., ::-1] if self.transposed else points
        moved: Array = points * np.array([x.scale, y.scale]) + (x.shift, y.shift)
        return moved

    def shows(self, moved: Array) -> Array:
        """Which of these points of the result lie on the source's pixels."""
        low, high = self._corners()
        inside = (moved >= low - _TIE) & (moved <= high + _TIE) & (low < high)
        return np.asarray(inside.all(-1))

    def boxes(self, boxes: Array) -> Array:
        """For (..., 4) of left, top, right and bottom, clipped to what shows the source."""
        corners = self.points(boxes.reshape(-1, 2, 2))
        corners.sort(axis=1)
        return np.asarray(corners.clip(*self._corners())).reshape(boxes.shape)

    def mask(self, mask: Array, fill: Any) -> Array:
        """For (height, width). Each pixel takes the value under its centre."""
        out = np.full(self.size, fill, mask.dtype)
        (top, rows), (left, columns) = self.down.pixels(), self.across.pixels()
        _gather(mask.T if self.transposed else mask, rows, columns, out[top:, left:])
        return out

    def masks(self, masks: Any, count: int, dtype: Any) -> Array:
        """As `mask`, for an iterable of them, with zeros around. Only the objects are touched."""
        out = np.zeros((count, *self.size), dtype)
        (top, rows), (left, columns) = self.down.pixels(), self.across.pixels()
        for mask, plane in zip(masks, out, strict=True):
            mask = mask.T if self.transposed else mask
            down = nonzero_stretch(mask.any(1)[rows])
            across = nonzero_stretch(mask.any(0)[columns])
            corner = plane[top + down.start :, left + across.start :]
            _gather(mask, rows[down], columns[across], corner)
        return out

    def _corners(self) -> tuple[Array, Array]:
        x, y = self.across, self.down
        return np.array([x.low, y.low], float), np.array([x.high, y.high], float)


def _gather(mask: Array, rows: Array, columns: Array, corner: Array) -> None:
    if len(rows) and len(columns):
        # Picking columns is slow and repeating rows is not, so no row is picked from twice.
        distinct, repeats = np.unique(rows, return_inverse=True)
        corner[: len(rows), : len(columns)] = mask[distinct].take(columns, 1)[repeats]
