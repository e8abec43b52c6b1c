"""Gives work on an array to the native kernel, where it can do it."""

from __future__ import annotations

import numpy as np

from ... import native
from ...base.arrays import Array
from ...data.context import Context
from ...native import Format, Geometry


def output_for(geometry: Geometry, format: Format, ctx: Context | None) -> Array:
    """With a context, the sample's row of the batch if that fits."""
    shape = format.shape(geometry)
    return np.empty(shape, format.dtype) if ctx is None else ctx.empty("image", shape, format.dtype)


def render(
    image: Array,
    geometry: Geometry | None,
    format: Format | None,
    ctx: Context | None = None,
    out: Array | None = None,
) -> Array | None:
    """The result, or None if the libraries must make it. No geometry means the whole image."""
    kernel = native.kernel()
    if kernel is None or format is None or not kernel.takes(image):
        return None
    if geometry is None:
        geometry = Geometry.whole(image.shape[0], image.shape[1])
    elif not kernel.can_do(geometry):
        return None
    if out is None:
        out = output_for(geometry, format, ctx)
    elif not format.fits(geometry, out):
        return None
    return out if kernel.transform(image, geometry, format, out) else None
