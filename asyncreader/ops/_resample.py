"""Resizing kernels: OpenCV's, Pillow's, and a SIMD approximation of Pillow's."""

from __future__ import annotations

import importlib.util
import threading
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import cv2
import numpy as np
from PIL import Image

from .._context import Context
from .._errors import ConfigError, SampleError
from ._arguments import is_series, one_of, refuse
from ._builtin import Array, below
from ._pillow import from_picture, to_picture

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
_SIMD = {"bilinear": "bilinear", "bicubic": "catmull_rom", "box": "box", "lanczos": "lanczos3"}
_local = threading.local()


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
        if self.antialias == "fast" and name in _SIMD and _is_rgb(image):
            return _simd(image, height, width, name)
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
    if _is_rgb(image):
        return from_picture(to_picture(image).resize((width, height), _PILLOW[name]))
    if image.ndim == 2:
        plane = Image.fromarray(np.ascontiguousarray(image))
        return np.array(plane.resize((width, height), _PILLOW[name]))
    # Plane by plane, since Pillow has no float RGB and would take a fourth channel for alpha.
    planes = [_pillow(image[..., c], height, width, name) for c in range(image.shape[2])]
    return np.stack(planes, axis=2)


def _simd(image: Array, height: int, width: int, name: str) -> Array:
    simd: Any = importlib.import_module("cykooz_resizer")
    if not hasattr(_local, "resizer"):
        _local.resizer = simd.Resizer()
    pixels = np.ascontiguousarray(image).tobytes()
    source = simd.ImageData(image.shape[1], image.shape[0], simd.PixelType.U8x3, pixels)
    target = simd.ImageData(width, height, simd.PixelType.U8x3)
    options = simd.ResizeOptions(simd.ResizeAlg.convolution(simd.FilterType[_SIMD[name]]))
    _local.resizer.resize(source, target, options)
    return np.frombuffer(bytearray(target.get_buffer()), np.uint8).reshape(height, width, 3)


def _is_rgb(image: Array) -> bool:
    return image.shape[2:] == (3,) and image.dtype == np.uint8
