"""The steps of policy augmentation. Each gives Pillow's pixels bit for bit, for uint8 RGB.

A step that maps each value on its own is a table of 256 results. Pillow makes the table, so that
the rounding is Pillow's, and OpenCV applies it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageEnhance

from ._builtin import Array
from ._pillow import from_picture, to_picture

Colour: TypeAlias = tuple[int, ...]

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
    return from_picture(to_picture(image).rotate(degrees, FILTERS[interpolation], fillcolor=fill))


def slide(
    image: Array, vertical: bool, shear: float, shift: float, interpolation: str, fill: Colour
) -> Array:
    """Pixel (x, y) reads (x + shear * y + shift, y) or, if `vertical`, the same turned over."""
    if interpolation == "bicubic":
        slid = _slide_rows(cv2.transpose(image) if vertical else image, shear, shift, fill)
        if slid is not None:
            return cv2.transpose(slid) if vertical else slid
    picture = to_picture(image)
    matrix = (1, 0, 0, shear, 1, shift) if vertical else (1, shear, shift, 0, 1, 0)
    resample = FILTERS[interpolation]
    affine = Image.Transform.AFFINE
    return from_picture(picture.transform(picture.size, affine, matrix, resample, fillcolor=fill))


def _slide_rows(image: Array, shear: float, shift: float, fill: Colour) -> Array | None:
    """Pillow's bicubic map reads 16 pixels for each, but along a row 12 of them have no weight.

    The doubles are Pillow's, operation for operation, since the result is truncated. None if
    their rounding moves some pixels of a row further than others.
    """
    height, width = image.shape[:2]
    columns, rows = np.arange(width), np.arange(height)
    source = columns + 0.5 + shear * (rows[: height if shear else 1, None] + 0.5) + shift
    outside = (source < 0) | (source >= width)
    source -= 0.5
    whole = np.floor(source)
    moves = whole[:, 0].astype(np.intp)
    reach = int(np.abs(moves).max()) + 2
    if reach > width or (whole - columns != whole[:, :1]).any():
        return None
    fraction = source - whole
    planes, value = [], np.empty((height, width))
    for plane, colour in zip(cv2.split(image), fill, strict=True):
        padded = cv2.copyMakeBorder(plane, 0, 0, reach, reach, cv2.BORDER_REPLICATE)
        taps = sliding_window_view(padded, width + 3, 1)[rows, moves + reach - 1].astype(np.int16)
        a, b, c, d = (taps[:, start : start + width] for start in range(4))
        fall = a - b
        cubic = d - c - fall
        value[...] = cubic
        for coefficient in (fall - cubic, c - a, b):
            value *= fraction
            value += coefficient
        result = value.astype(np.int16).clip(0, 255).astype(np.uint8)
        np.copyto(result, np.uint8(colour), where=outside)
        planes.append(result)
    return cv2.merge(planes)
