"""Adjacent crops, a resize, padding and flips as one geometry, drawn from the image's size alone.

Files, arrays, clips, devices and targets all get their geometry from `GeometryRun.draw`.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...base.arrays import Array
from ...data.context import Context
from ...native import PACKED_BYTES, Geometry
from ..base.arguments import Box
from .geometry import Crop, Pad, Padded, RandomFlip, RandomResizedCrop, Resize, flip
from .placement import Placement
from .render import render
from .resample import resize

_CROP, _RESIZE, _PAD, _FLIP = range(4)


class GeometryRun:
    """Crops, then at most one resize, then any crops and flips and at most one padding."""

    def __init__(self) -> None:
        self._moves: list[tuple[int, Any]] = []
        self.resizes = False
        self._pad: Pad | None = None
        self._only_crops = True

    def _add(self, kind: int, op: Any) -> bool:
        # A flip does not commute with a resize bit for bit, and padding is resized with the image.
        if (kind == _RESIZE and not self._only_crops) or (kind == _PAD and self._pad is not None):
            return False
        if kind == _CROP and op._reads_boxes and self._moves:  # Boxes move a whole run at a time.
            return False
        self._moves.append((kind, op))
        self._only_crops &= kind == _CROP
        self.resizes |= kind == _RESIZE
        if kind == _PAD:
            self._pad = op
        return True

    def draw(self, height: int, width: int, ctx: Context) -> Geometry:
        """Makes the operators' own draws, in their order, and touches no pixel."""
        source = height, width
        box, size, filter = (0, 0, height, width), source, None
        top = left = 0
        kept, fill = None, (0, 0, 0)
        flip_rows = flip_columns = False
        for kind, op in self._moves:
            if kind == _FLIP:
                if ctx.rng.random() < op.p:
                    flip_rows ^= op._rows
                    flip_columns ^= op._columns
            elif kind == _RESIZE:
                box = (top, left, height, width)
                size, filter = op._draw(height, width, ctx)
                top, left, (height, width) = 0, 0, size
            else:
                if kind == _CROP:
                    down, right, rows, columns = op._draw(height, width, ctx)
                else:  # Padding is a crop that starts before the image.
                    kept, fill = (top, left, height, width), op._byte_fill
                    down, right, rows, columns = op._place(height, width, ctx)
                    down, right = -down, -right
                top += height - rows - down if flip_rows else down
                left += width - columns - right if flip_columns else right
                height, width = rows, columns
        window = (top, left, height, width)
        kept = window if kept is None else _overlap(kept, window)
        geometry = Geometry(box, size, filter, window, kept, fill, flip_rows, flip_columns)
        if ctx is not None and ctx._targets is not None:  # A lone Decode may have no context.
            ctx._targets.follow(Placement.of(source, geometry))
        return geometry

    def apply(self, image: Array, geometry: Geometry) -> Array:
        """The result for an image of any dtype and channels. It may be a view."""
        if not self._only_crops and (result := render(image, geometry, PACKED_BYTES)) is not None:
            return result
        window, kept = geometry.window, geometry.kept
        image = cut(image, geometry.box)
        if geometry.filter is not None:
            image = resize(image, geometry.size, geometry.filter)
        image = cut(image, kept)
        if self._pad is not None:
            place = (kept[0] - window[0], kept[1] - window[1], window[2], window[3])
            image = self._pad._onto_canvas(image, place)
        return flip(image, geometry.flip_rows, geometry.flip_columns)

    def _pixels(self, image: Array, ctx: Context) -> Array:
        return self.apply(image, self.draw(image.shape[0], image.shape[1], ctx))


def group_geometry(operators: Iterable[Any]) -> list[Any]:
    """The same built-in operators, with those that only move pixels gathered into runs."""
    grouped: list[Any] = []
    for op in operators:
        moves = moves_of(op)
        if not moves:
            grouped.append(op)
        for move in moves:
            if not (grouped and isinstance(grouped[-1], GeometryRun) and grouped[-1]._add(*move)):
                grouped.append(GeometryRun())
                grouped[-1]._add(*move)
    return grouped


def moves_of(op: Any) -> list[tuple[int, Any]]:
    if isinstance(op, RandomResizedCrop):
        return [(_CROP, op), (_RESIZE, op._resize)]
    if isinstance(op, Padded):
        return [move for part in op._parts for move in moves_of(part)]
    kinds = ((_CROP, Crop), (_RESIZE, Resize), (_PAD, Pad), (_FLIP, RandomFlip))
    return [(kind, op) for kind, cls in kinds if isinstance(op, cls)]


def _overlap(a: Box, b: Box) -> Box:
    top, left = max(a[0], b[0]), max(a[1], b[1])
    rows, columns = min(a[0] + a[2], b[0] + b[2]) - top, min(a[1] + a[3], b[1] + b[3]) - left
    return (top, left, rows, columns) if rows > 0 and columns > 0 else (0, 0, 0, 0)


def cut(image: Array, box: Box) -> Array:
    top, left, rows, columns = box
    return image[top : top + rows, left : left + columns]
