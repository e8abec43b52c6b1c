"""Detection labels, and the geometry that their operators share. Points are (x, y)."""

from __future__ import annotations

import json
import reprlib
from typing import Any

import numpy as np

from asyncreader import Context, SampleError

from .._shared.operators import Array, DeterministicOp, Sample

_IGNORED = ("###", "*")
_MOST_COORDINATE = 1_000_000  # Far past any image, and far short of overflow when drawn.


class DetLabelEncode(DeterministicOp):
    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        if not (objects := _parse(self.text(sample))):
            ctx.reject("the label has no polygon")
            return None
        polygons = [_points(number, each) for number, each in enumerate(objects, 1)]
        most = max(map(len, polygons))
        sample["polys"] = np.stack([padded(polygon, most) for polygon in polygons])
        sample["texts"] = texts = [each["transcription"] for each in objects]
        sample["ignore_tags"] = np.array([text in _IGNORED for text in texts])
        return sample


def _parse(label: str) -> list[Any]:
    try:
        objects = json.loads(label)
    except json.JSONDecodeError as error:
        near = label[max(0, error.pos - 20) : error.pos + 20]
        raise SampleError(f"the label is not JSON: {error.msg}, near {near!r}") from None
    except (ValueError, RecursionError) as error:
        raise SampleError(f"the label's JSON cannot be read: {error}") from None
    if not isinstance(objects, list):
        raise SampleError(f"the label must be a JSON list, but is {reprlib.repr(objects)}")
    return objects


def _points(number: int, entry: Any) -> Array:
    for key in ("points", "transcription"):
        if not isinstance(entry, dict) or key not in entry:
            raise SampleError(f'polygon {number} has no "{key}": {reprlib.repr(entry)}')
    try:
        points = np.array(entry["points"], np.float64)
    except (TypeError, ValueError, OverflowError):
        points = None
    if points is None or (points.size and points.shape[1:] != (2,)):
        problem = "is not a list of [x, y] points"
    elif len(points) < 4 or not points.size:
        problem = f"is degenerate, with {len(points)} points where 4 or more are needed"
    elif not np.abs(points).max() <= _MOST_COORDINATE:
        problem = f"has a coordinate that is no number within ±{_MOST_COORDINATE:,}"
    else:
        return points.astype(np.float32)
    raise SampleError(f"polygon {number} {problem}: {reprlib.repr(entry['points'])}")


def padded(polygon: Array, count: int) -> Array:
    """With its last point repeated up to `count` points."""
    if len(polygon) == count:
        return polygon
    return polygon[np.minimum(np.arange(count), len(polygon) - 1)]


def meeting(polygons: Array, low: Array, high: Array) -> Array:
    """[boxes, polygons]: whether the polygon's bounding box meets or touches the box."""
    apart = (polygons.max(1) < low[:, None]) | (polygons.min(1) > high[:, None])
    met: Array = ~apart.any(2)
    return met


def areas_and_perimeters(polygons: Array) -> tuple[Array, Array]:
    """An area is positive if the points run clockwise on the screen."""
    here = polygons.astype(np.float64)
    there = np.roll(here, -1, axis=1)
    twice = (here[..., 0] * there[..., 1] - there[..., 0] * here[..., 1]).sum(1)
    return twice / 2, np.linalg.norm(there - here, axis=2).sum(1)
