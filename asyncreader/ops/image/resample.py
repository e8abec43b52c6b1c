"""Resizing, with Pillow's filters, OpenCV's or torch's. The native kernel has most of them too."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from PIL import Image

from ...base.arrays import Array
from ...base.errors import SampleError
from ...codecs.image.pillow import from_picture, to_picture
from ...data.context import Context
from ...native import PACKED_BYTES, TORCH_FILTERS, Filter, Geometry, resize_as_torch
from ..base.arguments import is_series, one_of, refuse
from ..base.builtin import below, fill_values
from .render import render

_OPENCV = {
    "nearest": cv2.INTER_NEAREST,
    "bilinear": cv2.INTER_LINEAR,
    "bicubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos": cv2.INTER_LANCZOS4,
}
_PILLOW = {
    "nearest": Image.Resampling.NEAREST,
    "bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "box": Image.Resampling.BOX,
    "hamming": Image.Resampling.HAMMING,
    "lanczos": Image.Resampling.LANCZOS,
}


class Resampler:
    """One library's filter, or a choice among several for each sample."""

    def __init__(self, interpolation: str | Sequence[str], antialias: bool) -> None:
        if antialias not in (False, True):
            raise refuse("antialias", "True or False", antialias)
        names: Any = interpolation if is_series(interpolation) else [interpolation]
        if not len(names):
            raise refuse("interpolation", "a filter's name, or several", interpolation)
        label = f"With antialias={antialias!r}, interpolation"
        known = [*_PILLOW, "area", *TORCH_FILTERS] if antialias else _OPENCV
        # "area" is OpenCV's alone, and averages every pixel by its nature.
        self.filters = [
            (one_of(label, name, known), bool(antialias) and name != "area") for name in names
        ]

    def pick(self, ctx: Context) -> Filter:
        filters = self.filters
        return filters[0] if len(filters) == 1 else filters[below(ctx.rng, len(filters))]


def resize(image: Array, size: tuple[int, int], filter: Filter) -> Array:
    if image.shape[:2] == size:
        return image
    geometry = Geometry.whole(image.shape[0], image.shape[1], size, filter)
    resized = render(image, geometry, PACKED_BYTES)
    if resized is not None:
        return resized
    name, antialias = filter
    if name in TORCH_FILTERS:
        if image.dtype != np.uint8:
            raise SampleError(f"interpolation={name!r} needs uint8, not {image.dtype}.")
        return resize_as_torch(image, *size, name)
    return (_pillow if antialias else _opencv)(image, *size, name)


def _opencv(image: Array, height: int, width: int, name: str) -> Array:
    try:
        resized: Array = cv2.resize(image, (width, height), interpolation=_OPENCV[name])
    except cv2.error as error:
        raise SampleError(
            f"OpenCV cannot resize {image.dtype} of shape {image.shape} to "
            f"{(height, width)}: {error.err}"
        ) from None
    return resized if resized.ndim == image.ndim else resized[..., None]


def _pillow(image: Array, height: int, width: int, name: str) -> Array:
    if image.dtype not in (np.uint8, np.float32):
        return _pillow_for_other_types(image, height, width, name)
    if image.shape[2:] == (3,) and image.dtype == np.uint8:
        return from_picture(to_picture(image).resize((width, height), _PILLOW[name]))
    if image.ndim == 2:
        plane = Image.fromarray(np.ascontiguousarray(image))
        return np.array(plane.resize((width, height), _PILLOW[name]))
    # Plane by plane, since Pillow has no float RGB and would take a fourth channel for alpha.
    planes = [_pillow(image[..., c], height, width, name) for c in range(image.shape[2])]
    return np.stack(planes, axis=2)


def _pillow_for_other_types(image: Array, height: int, width: int, name: str) -> Array:
    if name == "nearest":
        rows, columns = map(_nearest_places, image.shape[:2], (height, width))
        return np.asarray(image[rows][:, columns])
    if image.dtype.kind != "f" and image.dtype.itemsize > 2:
        raise SampleError(
            f"An image of {image.dtype} can be resized only with interpolation='nearest'."
        )
    return fill_values(_pillow(image.astype(np.float32), height, width, name), image.dtype)


def _nearest_places(old: int, new: int) -> Array:
    places = Image.fromarray(np.arange(old, dtype=np.int32)[None])
    return np.asarray(np.asarray(places.resize((new, 1), _PILLOW["nearest"]))[0])
