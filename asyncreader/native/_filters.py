"""Compares the kernel's filters with the installed libraries', once for each process.

Builds differ: OpenCV for Arm resizes through other libraries, Pillow-SIMD rounds in its own way,
and Pillow's order of passes depends on its version. Where none of our ways gives a library's
pixels, the library keeps the work.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from ._job import Filter, Geometry
from ._torch_filters import TORCH_FILTERS, resize_as_torch

OrderRule: TypeAlias = Callable[[int, int, int, int], bool]
"""From the old height and width and the new ones, whether to resize down before across."""


def _pillow_13(height: int, width: int, new_height: int, new_width: int) -> bool:
    return height > new_height and height - new_height > 2 * (width - new_width)


def _pillow_12(height: int, width: int, new_height: int, new_width: int) -> bool:
    return height > new_height and height > 100 * width


def _across_first(height: int, width: int, new_height: int, new_width: int) -> bool:
    return False


# Old and new sizes, on both sides of each rule's edge.
_SIZES = (
    ((40, 45), (64, 66)),
    ((50, 47), (30, 37)),
    ((51, 47), (30, 37)),
    ((31, 20), (30, 33)),
    ((20, 9), (21, 40)),
    ((90, 130), (17, 19)),
    ((48, 64), (24, 32)),
    ((400, 4), (40, 9)),
    ((401, 4), (40, 9)),
)


def matching_order(
    filter: Filter, ours: Callable[[NDArray[Any], Geometry, OrderRule], NDArray[Any]]
) -> OrderRule | None:
    """The rule with which `ours` equals the library, if there is one."""
    noise = np.random.default_rng(0)
    cases = []
    for old, new in _SIZES:
        image = noise.integers(0, 256, (*old, 3), np.uint8)
        cases.append((image, Geometry.whole(*old, new, filter), _theirs(image, new, filter)))
    for rule in (_across_first, _pillow_13, _pillow_12):
        if all(np.array_equal(ours(image, job, rule), theirs) for image, job, theirs in cases):
            return rule
    return None


def _theirs(image: NDArray[Any], size: tuple[int, int], filter: Filter) -> NDArray[Any]:
    name, antialias = filter
    if name in TORCH_FILTERS:
        return resize_as_torch(image, *size, name)
    if antialias:
        return np.asarray(Image.fromarray(image).resize(size[::-1], Image.Resampling[name.upper()]))
    return cv2.resize(image, size[::-1])
