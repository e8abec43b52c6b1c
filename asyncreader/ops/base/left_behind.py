"""Refuses to move an image's pixels under boxes or masks that would stay where they were."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PIL import Image

from ...base.errors import SampleError

BOXES, POINTS, MASKS = ("boxes", "bboxes", "bbox"), ("keypoints", "landmarks"), ("mask", "masks")
_PLAIN = frozenset({str, int, bytes, float, bool, type(None)})


def targets_in(sample: Mapping[str, Any], size: Callable[[], tuple[int, int]]) -> list[str]:
    """The fields that say where things are: by their names, or as maps of the image's size.

    One inside a dict, or a list of dicts, is named as in "objects.bbox". `size` is asked only if a
    field may be a map.
    """
    found = []
    for name, value in sample.items():
        if type(value) in _PLAIN or name == "image":
            continue
        inner = value[0] if type(value) is list and value else value
        if _is_target(name, value, size):
            found.append(name)
        elif isinstance(inner, dict):
            found += [f"{name}.{each}" for each in targets_in(inner, size)]
    return found


def _is_target(name: str, value: Any, size: Callable[[], tuple[int, int]]) -> bool:
    if name in BOXES or name in POINTS:
        return True
    if isinstance(value, Image.Image):
        return name in MASKS or (len(value.getbands()) == 1 and value.size[::-1] == size())
    shape = tuple(getattr(value, "shape", ()))
    if name in MASKS:
        return len(shape) > 1 or (isinstance(value, list) and bool(value and np.ndim(value[0])))
    is_plane = len(shape) == 2 or (len(shape) == 3 and 1 in shape)
    return is_plane and shape in ((at := size()), (1, *at), (*at, 1))


def refusal(op: object, names: list[str]) -> str:
    return (
        f"{op!r} moves the pixels, but not {' and '.join(map(repr, names))}. Put it inside an "
        "ops.Joint that is told of them, or drop or rename a field that need not follow."
    )


def refuse_targets(
    op: object, sample: Mapping[str, Any], size: Callable[[], tuple[int, int]]
) -> None:
    if _PLAIN.issuperset(map(type, sample.values())):  # A file and its label, and so most samples.
        return
    if names := targets_in(sample, size):
        raise SampleError(refusal(op, names))
