"""Pillow's affine warps, and its Gaussian blur."""

from __future__ import annotations

import math
from typing import Any

from PIL import Image, ImageFilter

from ._pillow import agree, has_pixels, image_of, integers, is_number, pixels_of, stand_in
from ._pixels import native
from ._switch import checked_once, is_stock, replaces

_AFFINE, _BICUBIC = Image.Transform.AFFINE, Image.Resampling.BICUBIC
_WARPS = [[_AFFINE, _BICUBIC], [_AFFINE, Image.Resampling.BILINEAR]]
_MOST_RADIUS = 16


@checked_once
def _warps_as_pillow(resample: int) -> bool:
    """A build with fused multiply-adds does not, which shows most at the first two angles."""
    turns = (0.8, 0.6), (0.6, -0.8), (math.cos(0.3), math.sin(0.3))
    return agree(
        lambda image, matrix: native().warp(image, matrix, (0, 0, 0), resample == _BICUBIC),
        lambda picture, matrix: picture.transform(picture.size, _AFFINE, matrix, resample),
        *((cos, sin, 3.0, -sin, cos, 7.0) for cos, sin in turns),
    )


@replaces("PIL.Image", "Image.transform")
def _transform(
    _: Any,
    self: Any,
    size: Any,
    method: Any,
    data: Any = None,
    resample: Any = 0,
    fill: Any = 1,
    fillcolor: Any = None,
) -> Any:
    colour = [0, 0, 0] if fillcolor is None else integers(fillcolor, 3)
    if (
        [one for one in (method, resample) if isinstance(one, int)] not in _WARPS
        or integers(size, 2) != [*self.size]
        or not (colour and 0 <= min(colour) <= max(colour) < 256)
        or not (type(data) in (tuple, list) and len(data) == 6)
        or not all(is_number(value, 1e6) for value in data)
        or not has_pixels(self)  # Pillow takes a file's `info` before it loads it.
        or not _warps_as_pillow(resample)
        or (pixels := pixels_of(self)) is None
        or (warped := native().warp(pixels.array(), data, colour, resample == _BICUBIC)) is None
    ):
        return NotImplemented
    return image_of(warped, stand_in(self).info)


@checked_once
def _blurs_as_pillow() -> bool:
    return agree(
        native().blur,
        lambda picture, radius: picture.filter(ImageFilter.GaussianBlur(radius)),
        *(0.1, 0.7, 1.0, 1.9, 5.5),
    )


@replaces("PIL.Image", "Image.filter")
def _filter(_: Any, self: Any, filter: Any) -> Any:
    if (
        type(filter) is not ImageFilter.GaussianBlur
        or not is_stock(filter.filter, "PIL")
        or not (is_number(radius := vars(filter)["radius"], _MOST_RADIUS) and radius > 0)
        or not _blurs_as_pillow()
        or (pixels := pixels_of(self)) is None
        or (blurred := native().blur(pixels.array(), radius)) is None
    ):
        return NotImplemented
    return image_of(blurred, stand_in(self).info)
