"""From samples of any depth, with or without alpha, to 8-bit RGB."""

from __future__ import annotations

import functools
import logging
from typing import TypeAlias

import numpy as np

from ...base.arrays import Array
from ...base.errors import SampleError

Colour: TypeAlias = tuple[int, int, int]

NEARLY_BLACK = 16
_OVERSHOOT = 1.5  # Resampling and sharpening leave floats somewhat above white.
_log = logging.getLogger("asyncreader")


def to_rgb(samples: Array, background: Colour | None, white: int | None = None) -> Array:
    """`samples` are grey or RGB, perhaps with alpha last. `white` is what the file says it is."""
    samples = np.atleast_3d(samples)
    has_alpha = samples.shape[2] in (2, 4)
    colours = samples[..., :-1] if has_alpha else samples
    if colours.dtype != np.uint8 or white is not None:
        colours = _eight_bits(colours, white)
    rgb = np.repeat(colours, 3 // colours.shape[2], axis=2)
    if background is None or not has_alpha:
        return rgb
    opaque = white or (1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max)
    alpha = np.clip(np.nan_to_num(samples[..., -1:].astype(np.float32)) / opaque, 0, 1)
    blend = rgb * alpha + np.asarray(background, np.float32) * (1 - alpha)
    return np.asarray(np.rint(blend), np.uint8)


def _eight_bits(values: Array, white: int | None) -> Array:
    floats = values.dtype.kind == "f"
    known = values[np.isfinite(values)] if floats else values
    low, high = float(known.min(initial=0)), float(known.max(initial=0))
    stated = white is not None
    white = white or _white(known, low, high)
    scaled: Array
    if floats:
        scaled = np.rint(np.clip(np.nan_to_num(values), 0, white) * (255 / white))
    elif white > 255 and white & (white + 1) == 0:
        scaled = np.maximum(values, 0) >> (white.bit_length() - 8)
    else:
        scaled = np.rint(values * np.float32(255 / white))
    result = np.asarray(np.clip(scaled, 0, 255), np.uint8)
    if low < -white / 10:
        _warn(values.dtype.name, "has values below 0, which became black")
    elif not stated and high > 0 and result.max() < NEARLY_BLACK:
        _warn(values.dtype.name, f"is nearly black, since {white:,} was taken for white")
    elif not stated and high > 0 and white == 255 and values.dtype.itemsize == 2:
        _warn(values.dtype.name, "has no value above 255, so 255 was taken for white")
    return result


def _white(values: Array, low: float, high: float) -> int:
    """The first of the usual ranges that holds the values."""
    if values.dtype.kind == "f":
        for white in (1, 255, 65535):
            if (white + 1) // 256 * NEARLY_BLACK <= high <= white * _OVERSHOOT:
                return white
        if high < NEARLY_BLACK and not (values % 1).any():  # A mask, with a number for each class.
            return 255
    else:
        full = int(np.iinfo(values.dtype).max)
        if high <= 65535 or high >= full // NEARLY_BLACK:
            return 255 if high <= 255 else 65535 if high <= 65535 else full
    raise SampleError(
        f"the image's {values.dtype.name} values run from {low:g} to {high:g}, and the file does "
        "not say which is white. Scale it to 8 or 16 bits."
    )


@functools.cache
def _warn(dtype: str, what: str) -> None:
    """Once in a process, since a data set's files are alike."""
    _log.warning(
        "An image of %s %s. If that is wrong, scale such files to the whole range of 8 or 16 "
        "bits, or decode them in a transform of your own.",
        dtype,
        what,
    )
