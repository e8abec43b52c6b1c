"""From samples of any depth, with or without alpha, to 8-bit RGB."""

from __future__ import annotations

import functools
import logging
from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np

from ...base.arrays import Array
from ...base.errors import ConfigError, SampleError

Colour: TypeAlias = tuple[int, int, int]
White: TypeAlias = float | Literal["guess"] | None
"""What the user says of files that do not state their white."""
Background: TypeAlias = int | Sequence[int] | None

NEARLY_BLACK = 16
_OVERSHOOT = 1.5  # Resampling and sharpening leave floats somewhat above white.
_FAINT, _PLAIN = 8, 32  # Differences of level that are hardly seen, and plainly.
_log = logging.getLogger("asyncreader")


def background_colour(given: Any) -> Colour | None:
    """From the argument `background`."""
    if given is None:
        return None
    levels = list(given) if isinstance(given, list | tuple | np.ndarray) else [given] * 3
    if len(levels) != 3 or not all(isinstance(n, Integral) and 0 <= int(n) < 256 for n in levels):
        raise ConfigError(
            "background must be a whole number from 0 to 255, three of them, or None, "
            f"not {given!r}."
        )
    return int(levels[0]), int(levels[1]), int(levels[2])


def to_rgb(
    samples: Array,
    background: Colour | None,
    white: int | None = None,
    *,
    told: White = None,
    may_fade: bool = False,
) -> Array:
    """`samples` are grey or RGB, perhaps with alpha last. `white` is what the file says it is.

    A video's frame `may_fade` out altogether, whatever colours it stores.
    """
    samples = np.atleast_3d(samples)
    has_alpha = samples.shape[2] in (2, 4)
    colours = samples[..., :-1] if has_alpha else samples
    if colours.dtype != np.uint8 or white is not None:
        colours = _eight_bits(colours, white, told)
    rgb = np.repeat(colours, 3 // colours.shape[2], axis=2)
    if background is None or not has_alpha:
        return rgb
    opaque = white or (1 if samples.dtype.kind == "f" else np.iinfo(samples.dtype).max)
    alpha = np.clip(np.nan_to_num(samples[..., -1:].astype(np.float32)) / opaque, 0, 1)
    blend = rgb * alpha + np.asarray(background, np.float32) * (1 - alpha)
    laid = np.asarray(np.rint(blend), np.uint8)
    if is_only(laid, background):
        check_nothing_vanished(background, alpha * 255, *([] if may_fade else [rgb]))
    return laid


def is_only(image: Array, colour: Colour) -> bool:
    """Whether nothing else is to be seen. The middle row settles it for nearly every picture."""
    return all(
        (np.abs(extreme.astype(int) - colour) <= _FAINT).all()
        for part in (image[len(image) // 2][None], image)
        for extreme in (part.min(0).min(0), part.max(0).max(0))
    )


def check_nothing_vanished(background: Colour, *layers: Array) -> None:
    """For a picture that shows only the background: its `layers` must be as blank."""
    if any(np.ptp(layer, axis=(0, 1)).max() >= _PLAIN for layer in layers):
        other = 0 if sum(background) > 382 else 255
        raise SampleError(
            f"the picture is transparent, and its content vanishes on the background {background}. "
            f"Decode it with background={other}, or with background=None for the stored colours"
        )


def _eight_bits(values: Array, stated: int | None, told: White) -> Array:
    floats = values.dtype.kind == "f"
    known = values[np.isfinite(values)] if floats else values
    low, high = float(known.min(initial=0)), float(known.max(initial=0))
    given = None if told == "guess" else told
    white = stated or given or _white(known, low, high)
    scaled: Array
    if floats:
        scaled = np.rint(np.clip(np.nan_to_num(values), 0, white) * (255 / white))
    elif white > 255 and white == (1 << (bits := int(white).bit_length())) - 1:
        scaled = np.maximum(values, 0) >> (bits - 8)
    else:
        scaled = np.rint(values * np.float32(255 / white))
    result = np.asarray(np.clip(scaled, 0, 255), np.uint8)
    doubt, guessed = None, not (stated or given) and high > 0
    if low < -white / 10 and not given:
        doubt = "has values below 0, which would be black"
    elif guessed and result.max() < NEARLY_BLACK:
        doubt = f"is nearly black, if {white:,} is taken for white"
    elif guessed and white == 255 and values.dtype.itemsize == 2:
        doubt = "has no value above 255, so either 255 is white or it is nearly black"
    if doubt and told != "guess":
        raise SampleError(
            f"the image of {values.dtype.name} {doubt}. Its values run from {low:g} to {high:g}. "
            "Say which is white, as in Decode(white=4095) for 12 bits"
        )
    if doubt:
        _warn(values.dtype.name, doubt)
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
        "not say which is white. Say so with Decode(white=), or scale it to 8 or 16 bits."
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
