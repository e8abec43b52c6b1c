"""Pillow's enhancers, and torchvision's shift of the hue."""

from __future__ import annotations

import functools
import sys
from typing import Any

import numpy as np
from PIL import Image, ImageEnhance

from ._pillow import agree, has_pixels, image_of, is_number, is_rgb, pixels_of, stand_in
from ._pixels import Rgb, native
from ._switch import (
    REPLACEMENTS,
    Replacement,
    checked_once,
    depends_on_replacements,
    is_stock,
    originals,
    replaces,
)

ENHANCERS = {"Brightness": "brightness", "Contrast": "contrast", "Color": "saturation"}
_SOURCE = "_deferred_source"  # An enhancer's image as it was given, and its own `__init__`.
_MOST_FACTOR = 1000


@checked_once
def enhances_as_pillow(name: str) -> bool:
    return agree(
        lambda image, factor: native().jitter(image, [(ENHANCERS[name], factor)]),
        lambda picture, factor: getattr(ImageEnhance, name)(picture).enhance(factor),
        *(0.1, 0.6, 0.9, 1.1, 1.3, 1.9),
    )


class _DegenerateOnDemand:
    """Python asks this only for an enhancer that has no `degenerate`, the image to blend with."""

    def __get__(self, enhancer: Any, _: Any = None) -> Any:
        return self if enhancer is None else _degenerate_of(enhancer)


def _degenerate_of(enhancer: Any) -> Any:
    if (source := vars(enhancer).pop(_SOURCE, None)) is not None:
        (pixels, info, set_up), plain = source, object.__new__(type(enhancer))
        with originals():
            (image := Image.fromarray(pixels.array())).info = info
            set_up(plain, image)
        vars(enhancer).update(vars(plain) | vars(enhancer))
    try:
        return vars(enhancer)["degenerate"]
    except KeyError:
        raise AttributeError("degenerate") from None


def _set_up(name: str, original: Any, self: Any, image: Any) -> Any:
    is_known = type(self) is getattr(ImageEnhance, name) and enhances_as_pillow(name)
    # Brightness does not load its image yet, which changes a file's `info` or raises its error.
    if (
        not (is_known and is_rgb(image) and has_pixels(image))
        or (pixels := pixels_of(image)) is None
    ):
        return NotImplemented
    self.image = image
    if name == "Color":
        self.intermediate_mode = "L"
    vars(self)[_SOURCE] = pixels, dict(image.info), original
    depends_on_replacements(self, _degenerate_of)
    return None


def _replace_enhancer(name: str) -> None:
    @replaces("PIL.ImageEnhance", f"{name}.__init__")
    def set_up(original: Any, self: Any, image: Any) -> Any:
        return _set_up(name, original, self, image)

    on_demand = Replacement(
        "PIL.ImageEnhance", f"{name}.degenerate", lambda _: _DegenerateOnDemand()
    )
    REPLACEMENTS.append(on_demand)


for _name in ENHANCERS:
    _replace_enhancer(_name)


@replaces("PIL.ImageEnhance", "_Enhance.enhance")
def _enhance(original: Any, self: Any, factor: Any) -> Any:
    source = None if "degenerate" in vars(self) else vars(self).get(_SOURCE)
    if source is None or not is_number(factor, _MOST_FACTOR):
        return NotImplemented
    (before, info, set_up), now = source, pixels_of(self.image)
    if now is None or not (now is before or np.array_equal(now.array(), before.array())):
        return NotImplemented
    name = type(self).__name__
    if name == "Color" and info:  # The result has the `info` of the image that it is blended with.
        (pixel := stand_in(self.image)).info = info
        set_up(plain := object.__new__(type(self)), pixel)
        info = original(plain, factor).info
    else:
        info = {}
    return image_of(native().jitter(now.array(), [(ENHANCERS[name], factor)]), info)


def hue_shift(factor: float) -> int:
    return int(factor * 255) % 256


def _turned(image: Rgb, factor: float) -> Rgb:
    return native().jitter(image, [("hue", hue_shift(factor))])


@checked_once
def _turns_as(original: Any) -> bool:
    return agree(_turned, original, -0.5, -0.21, -0.002, 0, 0.05, 0.37)


@replaces("torchvision.transforms._functional_pil", "adjust_hue")
def _adjust_hue(original: Any, img: Any, hue_factor: Any) -> Any:
    if not (is_number(hue_factor, 0.5) and is_rgb(img) and _turns_as(original)):
        return NotImplemented
    pixels = None if "transparency" in img.info else pixels_of(img)
    return NotImplemented if pixels is None else image_of(_turned(pixels.array(), hue_factor), {})


def _with_our_hue(get_kernel: Any) -> Any:
    """Version 2 of the transforms took its own reference to `adjust_hue` when it was imported."""
    functions = sys.modules["torchvision.transforms._functional_pil"]

    @functools.wraps(get_kernel)
    def replacement(*arguments: Any, **options: Any) -> Any:
        found = get_kernel(*arguments, **options)
        is_hue = found is getattr(functions.adjust_hue, "__wrapped__", None)
        is_ours = is_hue and is_stock(functions.adjust_hue, "asyncreader_torch")
        return functions.adjust_hue if is_ours else found

    return get_kernel and replacement


REPLACEMENTS.append(
    Replacement("torchvision.transforms.v2.functional._color", "_get_kernel", _with_our_hue)
)
REPLACEMENTS.append(
    Replacement("torchvision.transforms.v2._transform", "_get_kernel", _with_our_hue)
)
