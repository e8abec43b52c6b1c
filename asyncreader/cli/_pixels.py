"""From a row of a batch back to pictures."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

from .. import ops
from ..ops.internal import MAX_CHANNELS, Array
from ._objects import draw_objects

_FRAMES = 8
_LEAST_MAP_SIDE = 8
_CURVE = (100, 200)


class Panel(NamedTuple):
    title: str
    pixels: Array  # uint8 RGB


class Viewer:
    """Undoes what a chain of transforms did to values, channel order and layout."""

    def __init__(self, transforms: Iterable[Any], rows: Iterable[Mapping[str, Any]]) -> None:
        chain = list(_nested(transforms))

        def last(kind: type) -> Any:
            return next((op for op in reversed(chain) if isinstance(op, kind)), None)

        self._normalize: ops.Normalize | None = last(ops.Normalize)
        self._bgr = getattr(last(ops.Decode), "order", None) == "bgr"
        self._channels_lead = getattr(last(ops.EachFrame), "axis", 0) == 1
        self._joint: ops.Joint | None = last(ops.Joint)
        values = (value for row in rows for value in self.split(row)[0].values())
        self._pictures = [value for value in values if self._channel_axis(value) is not None]
        self.notes: dict[str, None] = {}  # What was undone, in order and once each.

    def split(self, row: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The row's other fields, and those that describe its objects, under the usual names."""
        if self._joint is None:
            return dict(row), {}
        fields = self._joint._fields
        usual = {name: name for name in ("labels", "crowd", *fields.per_box)}
        usual |= {n: "masks" for n in ("masks", *fields.masks) if np.ndim(row.get(n, 0)) == 3}
        usual |= {fields.boxes or "": "boxes", fields.points or "": "points"}
        others = {name: value for name, value in row.items() if name not in usual}
        return others, {usual[name]: value for name, value in row.items() if name in usual}

    def strips(self, row: Mapping[str, Any], names: Sequence[str] = ()) -> list[list[Panel]]:
        """A strip for each clip or kind of view, then one of the images and maps."""
        row, objects = self.split(row)
        arrays = {name: value for name, value in row.items() if _is_numbers(value)}
        polygons, strips, stills = arrays.pop("polys", None), [], []
        for name, value in arrays.items():
            if (axis := self._channel_axis(value)) is None:
                continue
            value = np.moveaxis(value, axis, -1)
            if value.ndim == 3:
                stills.append(Panel(name, self._restore(value)))
                continue
            chosen = np.linspace(0, len(value) - 1, min(len(value), _FRAMES)).round().astype(int)
            titles = [f"{name} {index + 1}/{len(value)}" for index in chosen]
            strips.append(list(map(Panel, titles, self._restore(value[chosen]))))
        pictured = bool(strips or stills)
        under = stills[0].pixels.copy() if stills else None
        if stills and polygons is not None and polygons.ndim == 3:
            _outline(stills[0].pixels, polygons, row)
        if stills and objects:
            draw_objects(stills[0].pixels, objects, names)
        for name, value in arrays.items():
            if value.ndim == 2 and min(value.shape) >= _LEAST_MAP_SIDE:
                stills.append(Panel(name, _heat(value, under)))
            elif value.ndim == 1 and len(value) >= _LEAST_MAP_SIDE and not pictured:
                stills.append(Panel(name, _curve(value)))
        return [*strips, stills] if stills else strips

    def _channel_axis(self, value: Any) -> int | None:
        shape = value.shape if _is_numbers(value) else ()
        if len(shape) not in (3, 4):
            return None
        axes = [-1, 0] if len(shape) == 3 else [-1, 0, 1] if self._channels_lead else [-1, 1, 0]
        fitting = (axis for count in (3, MAX_CHANNELS, 1) for axis in axes if shape[axis] == count)
        return next(fitting, None)

    def _restore(self, packed: Array) -> Array:
        values: Array = packed[..., :3]
        if values.dtype != np.uint8:
            values = self._levels(np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0))
        if self._bgr:
            self.notes["The batch is BGR, and is shown in its true colours."] = None
            values = values[..., ::-1]
        return np.broadcast_to(values, (*values.shape[:-1], 3)).copy()

    def _levels(self, values: Array) -> Array:
        if (normalize := self._normalize) is not None and normalize.scale:
            count = values.shape[-1]
            values = (values * normalize.std[:count] + normalize.mean[:count]) / normalize.scale
            mean, std = (", ".join(map("{:g}".format, x)) for x in (normalize.mean, normalize.std))
            self.notes[f"Un-normalised with the chain's mean ({mean}) and std ({std})."] = None
        else:
            low, high = self._range
            values = (values - low) * (255 / (high - low))
            self.notes[f"The chain has no Normalize, so {low:g} is black and {high:g} white."] = (
                None
            )
        return np.rint(values).clip(0, 255).astype(np.uint8)

    @functools.cached_property
    def _range(self) -> tuple[float, float]:
        """The first of the usual ranges that holds the values of all rows."""
        finite = (np.nan_to_num(value, posinf=0, neginf=0) for value in self._pictures)
        ends = [float(end) for value in finite for end in (value.min(), value.max())]
        least, most = min(0, *ends), max(0, *ends)
        usual = ((0, 1), (-1, 1), (0, 255), (least, most))
        return next(span for span in usual if span[0] <= least and most <= span[1])


def _is_numbers(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind in "buif" and value.size > 0


def _nested(operators: Iterable[Any], depth: int = 3) -> Iterator[Any]:
    """Each operator, followed by those that it holds: a dialect's wrap the core's."""
    for op in operators:
        yield op
        for held in getattr(op, "__dict__", {}).values() if depth else ():
            yield from _nested(held if isinstance(held, list | tuple) else [held], depth - 1)


def _unit(values: Array) -> Array:
    """Left as they are if they lie from 0 to 1, so that maps can be compared."""
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    low, high = min(0, values.min()), max(1, values.max())
    return np.asarray((values - low) / (high - low))


def _heat(values: Array, under: Array | None) -> Array:
    levels = np.rint(_unit(values) * 255).astype(np.uint8)
    heat = cv2.cvtColor(cv2.applyColorMap(levels, cv2.COLORMAP_VIRIDIS), cv2.COLOR_BGR2RGB)
    if under is None or under.shape != heat.shape:
        return np.asarray(heat)
    grey = cv2.cvtColor(cv2.cvtColor(under, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return np.asarray(cv2.addWeighted(heat, 0.7, grey, 0.3, 0))


def _curve(values: Array) -> Array:
    height, width = _CURVE
    tops = _unit(values)[np.arange(width) * len(values) // width]
    return _heat((np.linspace(1, 0, height)[:, None] <= tops).astype(np.uint8), None)


def _outline(pixels: Array, polygons: Array, row: Mapping[str, Any]) -> None:
    """Green, or red where ignored. "shape" ends with the ratios by which the image was resized."""
    if polygons.shape[2] != 2:
        return
    if np.shape(row.get("shape", ())) == (4,):
        polygons = polygons * row["shape"][:1:-1]
    ignored = row.get("ignore_tags", ())
    for number, corners in enumerate(np.nan_to_num(polygons).round().astype(np.int32)):
        colour = (255, 60, 60) if number < len(ignored) and ignored[number] else (0, 230, 90)
        cv2.polylines(pixels, [corners], True, colour, max(pixels.shape) // 250 + 1, cv2.LINE_AA)
