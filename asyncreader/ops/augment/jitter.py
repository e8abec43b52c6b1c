"""ColorJitter's pixels, which are Pillow's. The native kernel makes the same ones sooner."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import ImageEnhance

from ... import native
from ...base.arrays import Array
from ...codecs.image.pillow import from_picture, to_picture

Steps: TypeAlias = Sequence[tuple[str, float]]
"""Each step's name, with its factor or, for "hue", its shift in 255ths of a turn."""

_ENHANCERS: dict[str, Any] = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
}


def jitter(image: Array, steps: Steps) -> Array:
    kernel = native.kernel()
    if kernel is not None and _jitters_as_pillow(kernel):
        return kernel.jitter(image, steps)
    return _by_pillow(image, steps)


def _by_pillow(image: Array, steps: Steps) -> Array:
    picture = to_picture(image)
    for name, amount in steps:
        if name == "hue":
            table = [(level + int(amount)) % 256 for level in range(256)] + [*range(256)] * 2
            picture = picture.convert("HSV").point(table).convert("RGB")
        else:
            picture = _ENHANCERS[name](picture).enhance(amount)
    return from_picture(picture)


@functools.cache
def _jitters_as_pillow(kernel: native.Kernel) -> bool:
    """A build of Pillow with fused multiply-adds rounds otherwise.

    That shows where an exact result is a whole number, as it often is with these factors.
    """
    image = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    tried = [("hue", -20), *((name, factor) for name in _ENHANCERS for factor in (0.6, 1.3))]
    return all(
        np.array_equal(kernel.jitter(image, [step]), _by_pillow(image, [step])) for step in tried
    )
