"""Resizing kernels: OpenCV's, Pillow's, and a SIMD approximation of Pillow's."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import cv2
import numpy as np
from PIL import Image

from .._context import Context
from .._errors import ConfigError, SampleError
from ._arguments import is_series, one_of, refuse
from ._builtin import Array, below

Antialias: TypeAlias = bool | Literal["fast"]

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

    def __init__(self, interpolation: str | Sequence[str], antialias: Antialias) -> None:
        if antialias not in (False, True, "fast"):
            raise refuse("antialias", 'False, True or "fast"', antialias)
        if antialias == "fast" and importlib.util.find_spec("cykooz_resizer") is None:
            raise ConfigError('antialias="fast" needs the "simd" extra (cykooz.resizer).')
        names: Any = interpolation if is_series(interpolation) else [interpolation]
        if not len(names):
            raise refuse("interpolation", "a filter's name, or several", interpolation)
        label = f"With antialias={antialias!r}, interpolation"
        self.names = [one_of(label, name, _PILLOW if antialias else _OPENCV) for name in names]
        self.antialias = antialias

    def pick(self, ctx: Context) -> str:
        names = self.names
        return names[0] if len(names) == 1 else names[below(ctx.rng, len(names))]

    def resize(self, image: Array, height: int, width: int, name: str) -> Array:
        if image.shape[:2] == (height, width):
            return image
        if self.antialias:
            return _pillow(image, height, width, name)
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
        raise SampleError(f"An antialiased resize takes uint8 or float32, not {image.dtype}.")
    if image.ndim == 2 or (image.shape[2] == 3 and image.dtype == np.uint8):
        picture = Image.fromarray(np.ascontiguousarray(image))
        return np.array(picture.resize((width, height), _PILLOW[name]))
    # Plane by plane, since Pillow has no float RGB and would take a fourth channel for alpha.
    planes = [_pillow(image[..., c], height, width, name) for c in range(image.shape[2])]
    return np.stack(planes, axis=2)
