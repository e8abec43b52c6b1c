"""The steps of policy augmentation. Each gives Pillow's pixels bit for bit, for uint8 RGB.

A step that maps each value on its own is a table of 256 results. Pillow makes the table, so that
the rounding is Pillow's, and OpenCV applies it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TypeAlias

import cv2
import numpy as np
from PIL import Image, ImageEnhance

from ... import native
from ...base.arrays import Array
from ...codecs.image.pillow import from_picture, to_picture

Colour: TypeAlias = tuple[int, ...]
Matrix: TypeAlias = tuple[float, float, float, float, float, float]

FILTERS = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
}
_LEVELS = np.arange(256, dtype=np.uint8)
_SMOOTH = np.array([[1, 1, 1], [1, 5, 1], [1, 1, 1]], np.float32) / 13


def _look_up(image: Array, table: Array) -> Array:
    return cv2.LUT(image, table.astype(np.uint8))


def _by_histogram(image: Array, make_table: Callable[[Array], Array]) -> Array:
    planes = cv2.split(image)
    return cv2.merge([_look_up(plane, make_table(_histogram(plane))) for plane in planes])


def _histogram(plane: Array) -> Array:
    if plane.size >= 1 << 24:  # OpenCV reports counts as float32.
        return np.bincount(plane.ravel(), minlength=256)
    return cv2.calcHist([plane], [0], None, [256], [0, 256]).ravel().astype(np.int64)


def _stretched(counts: Array) -> Array:
    low, high = np.flatnonzero(counts)[[0, -1]]
    if low == high:
        return _LEVELS
    scale = 255.0 / (high - low)
    return np.asarray(np.clip(_LEVELS * scale - low * scale, 0, 255))


def _flattened(counts: Array) -> Array:
    step = (counts.sum() - counts[np.flatnonzero(counts)[-1]]) // 255
    if not step:
        return _LEVELS
    return np.asarray(np.minimum((step // 2 + np.cumsum(counts) - counts) // step, 255))


def _away_from(image: Array, grey: int, factor: float) -> Array:
    ramp = Image.frombytes("L", (256, 1), _LEVELS.tobytes())
    return _look_up(image, np.asarray(Image.blend(Image.new("L", (256, 1), grey), ramp, factor)))


def _contrast(image: Array, factor: float) -> Array:
    grey = np.asarray(to_picture(image).convert("L"))
    return _away_from(image, int(cv2.sumElems(grey)[0] / grey.size + 0.5), factor)


def _color(image: Array, factor: float) -> Array:
    return from_picture(ImageEnhance.Color(to_picture(image)).enhance(factor))


def _sharpness(image: Array, factor: float) -> Array:
    # No number of thirteenths is near a half, so both libraries round alike.
    smooth = image.copy()
    smooth[1:-1, 1:-1] = cv2.filter2D(image, -1, _SMOOTH)[1:-1, 1:-1]
    return from_picture(Image.blend(to_picture(smooth), to_picture(image), factor))


def _posterize(image: Array, bits: float) -> Array:
    return image & np.uint8(0xFF00 >> min(max(int(bits), 0), 8) & 0xFF)


def _solarize(image: Array, threshold: float) -> Array:
    return _look_up(image, np.where(threshold <= _LEVELS, ~_LEVELS, _LEVELS))


def _solarize_add(image: Array, amount: float) -> Array:
    return _look_up(
        image, np.where(_LEVELS < 128, np.minimum(_LEVELS + float(amount), 255), _LEVELS)
    )


TONES: dict[str, Callable[[Array, float], Array]] = {
    "autocontrast": lambda image, _: _by_histogram(image, _stretched),
    "brightness": lambda image, factor: _away_from(image, 0, factor),
    "color": _color,
    "contrast": _contrast,
    "equalize": lambda image, _: _by_histogram(image, _flattened),
    "invert": lambda image, _: ~image,
    "posterize": _posterize,
    "sharpness": _sharpness,
    "solarize": _solarize,
    "solarize_add": _solarize_add,
}


def rotate(image: Array, degrees: float, interpolation: str, fill: Colour) -> Array:
    if degrees % 90 and interpolation == "bicubic":  # Pillow does right angles in another way.
        turned = _by_kernel(image, _rotation(degrees, *image.shape[:2]), fill)
        if turned is not None:
            return turned
    return from_picture(to_picture(image).rotate(degrees, FILTERS[interpolation], fillcolor=fill))


def slide(
    image: Array, vertical: bool, shear: float, shift: float, interpolation: str, fill: Colour
) -> Array:
    """Pixel (x, y) reads (x + shear * y + shift, y) or, if `vertical`, the same turned over."""
    matrix = (1, 0, 0, shear, 1, shift) if vertical else (1, shear, shift, 0, 1, 0)
    if interpolation == "bicubic" and (slid := _by_kernel(image, matrix, fill)) is not None:
        return slid
    picture, resample = to_picture(image), FILTERS[interpolation]
    affine = Image.Transform.AFFINE
    return from_picture(picture.transform(picture.size, affine, matrix, resample, fillcolor=fill))


def _rotation(degrees: float, height: int, width: int) -> Matrix:
    """About the centre, and rounded as Pillow's is."""
    radians = -math.radians(degrees % 360)
    cos, sin = round(math.cos(radians), 15), round(math.sin(radians), 15)
    x, y = width / 2, height / 2
    return cos, sin, -(cos * x + sin * y) + x, -sin, cos, (sin * x - cos * y) + y


def _by_kernel(image: Array, matrix: Matrix, fill: Colour) -> Array | None:
    kernel = native.kernel()
    return kernel.warp(image, matrix, fill) if kernel and _warps_as_pillow(kernel) else None


@functools.cache
def _warps_as_pillow(kernel: native.Kernel) -> bool:
    """A build of Pillow with fused multiply-adds rounds otherwise.

    That shows where an exact result is a whole number, as it often is at these angles.
    """
    image = np.random.default_rng(0).integers(0, 4, (48, 40, 3), np.uint8) * np.uint8(75)
    for degrees in 17, math.degrees(math.atan2(3, 4)), math.degrees(math.atan2(-4, 3)):
        ours = kernel.warp(image, _rotation(degrees, *image.shape[:2]), (0, 0, 0))
        theirs = from_picture(to_picture(image).rotate(degrees, FILTERS["bicubic"]))
        if ours is None or not np.array_equal(ours, theirs):
            return False
    return True
