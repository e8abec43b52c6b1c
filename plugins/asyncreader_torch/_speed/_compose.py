"""torchvision's `Compose`, with short cuts for the usual steps on an RGB image of Pillow's.

Such a step spends longer in torchvision's layers of checks than in the kernel. Its short cut makes
the same draws, and is compared with the step itself once.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from . import _draws
from ._colour import ENHANCERS, enhances_as_pillow, hue_shift
from ._pillow import crop_and_resize, has_pixels, image_of, integers, is_rgb, pixels_of
from ._pixels import native, noise
from ._switch import are_stock, checked_once, for_this_batch, replaces
from ._tensors import FROM_IMAGE, is_plain_step, through_table

_V1, _V2 = "torchvision.transforms.transforms", "torchvision.transforms.v2."
_FILTERS = {filter.name.lower(): filter for filter in Image.Resampling}
_METHODS = "__call__ forward get_params make_params _get_params transform _transform _call_kernel"
_TRIALS = 8


class _ShortCut(NamedTuple):
    run: Callable[[Any, Any], Any]  # From the step and an image. It declines before any draw.
    example: tuple[Any, ...]  # Arguments for a step to compare it with.
    functions: str  # Those of torchvision's that it leaves out.
    enhances: bool = False


def _chance(step: Any) -> float | None:
    """As torch compares it with a draw."""
    return ctypes.c_float(step.p).value if type(step.p) in (float, int) else None


def _resized_crop(step: Any, image: Any) -> Any:
    size = integers(step.size, 2)
    name = getattr(step.interpolation, "value", step.interpolation)
    if size is None or type(name) is not str or name not in _FILTERS or step.antialias is False:
        return NotImplemented
    if not _draws.has_plain_box(step, image):
        return NotImplemented
    top, left, height, width = _draws.box(image, step.scale, step.ratio)
    corners = left, top, left + width, top + height
    return crop_and_resize(image, corners, (size[1], size[0]), _FILTERS[name])


def _flip(step: Any, image: Any) -> Any:
    if (chance := _chance(step)) is None:
        return NotImplemented
    is_flipped = _draws.uniform(0, 1) < chance
    return image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if is_flipped else image


def _can_change_colours(image: Any) -> bool:
    """With no error, and no warning of its transparency."""
    return has_pixels(image) and "transparency" not in image.info and all(image.size)


def _jittered(image: Any, steps: Sequence[tuple[str, float]]) -> Any:
    pixels = pixels_of(image, however_few=True)
    return image_of(native().jitter(pixels.array() if pixels else np.asarray(image), steps), {})


def _jitter(step: Any, image: Any) -> Any:
    names = "brightness", "contrast", "saturation", "hue"
    ranges = [getattr(step, name) for name in names]
    are_plain = all(
        one is None or _draws.is_range(one, 0.5 if name == "hue" else 1e3)
        for name, one in zip(names, ranges, strict=True)
    )
    # A change of the saturation alone keeps some of the `info`.
    if not (are_plain and (ranges[0] or ranges[1] or ranges[3]) and _can_change_colours(image)):
        return NotImplemented
    order = torch.randperm(4).tolist()
    amounts = [one and _draws.uniform(*one) for one in ranges]
    amounts[3] = ranges[3] and hue_shift(amounts[3])
    return _jittered(image, [(names[n], amounts[n]) for n in order if ranges[n]])


def _grey(step: Any, image: Any) -> Any:
    if (chance := _chance(step)) is None or not _can_change_colours(image):
        return NotImplemented
    return _jittered(image, [("saturation", 0)]) if _draws.uniform(0, 1) < chance else image


def _sometimes(step: Any, image: Any) -> Any:
    steps = step.transforms
    if (chance := _chance(step)) is None or type(steps) not in (list, tuple) or not steps:
        return NotImplemented
    draw = _draws.uniform(0, 1)
    is_applied = draw < chance or (draw == chance and type(step).__module__ == _V1)
    return _composed(steps, image) if is_applied else image


_ADJUSTERS = "adjust_brightness adjust_contrast adjust_saturation adjust_hue"
_SHORT_CUTS = {
    "RandomResizedCrop": _ShortCut(_resized_crop, ((9, 11),), "resized_crop crop resize"),
    "RandomHorizontalFlip": _ShortCut(_flip, (), "hflip horizontal_flip"),
    "ColorJitter": _ShortCut(_jitter, (0.4, 0.4, 0.4, 0.5), _ADJUSTERS, enhances=True),
    "RandomGrayscale": _ShortCut(_grey, (0.5,), "rgb_to_grayscale to_grayscale", enhances=True),
    "RandomApply": _ShortCut(_sometimes, ([lambda image: image.rotate(180)],), ""),
}


@checked_once
def _agrees(kind: Any) -> bool:
    short_cut = _SHORT_CUTS[kind.__name__]
    step, image = kind(*short_cut.example), Image.fromarray(noise(14, 20))
    image.info["note"] = 1

    def results(run: Callable[[Any], Any]) -> Callable[[], Any]:
        return lambda: [run(image) for _ in range(_TRIALS)]

    are_known = not short_cut.enhances or all(map(enhances_as_pillow, ENHANCERS))
    return are_known and _draws.are_alike(results(step), results(lambda i: short_cut.run(step, i)))


@for_this_batch
def _short_cut_of(kind: Any) -> Callable[[Any, Any], Any] | None:
    """Unless the script has put code of its own in the place of any that it leaves out."""
    short_cut = _SHORT_CUTS.get(kind.__name__)
    if short_cut is None or not (kind.__module__ == _V1 or kind.__module__.startswith(_V2)):
        return None
    modules = "functional", "_functional_pil", "v2.functional"
    left_out: list[tuple[Any, str]] = [(kind, _METHODS), (torch, "rand randint empty")]
    left_out += [(f"torchvision.transforms.{module}", short_cut.functions) for module in modules]
    if short_cut.enhances:
        left_out += [(f"PIL.ImageEnhance.{name}", "__init__ enhance") for name in ENHANCERS]
        left_out += [(Image, "blend"), (Image.Image, "convert")]
    return short_cut.run if all(are_stock(*one) for one in left_out) and _agrees(kind) else None


def _composed(steps: Any, value: Any) -> Any:
    if type(steps) not in (list, tuple):
        return NotImplemented
    at = 0
    while at < len(steps):
        step, result, end = steps[at], NotImplemented, at + 1
        name = type(step).__name__
        if name in FROM_IMAGE:
            result, end = through_table(steps, at, value)
        elif name in _SHORT_CUTS and is_rgb(value) and (run := _short_cut_of(type(step))):
            result = run(step, value) if is_plain_step(step) and _draws.are_plain() else result
        value, at = (step(value), at + 1) if result is NotImplemented else (result, end)
    return value


@replaces(_V1, "Compose.__call__")
def _compose(_: Any, self: Any, img: Any) -> Any:
    return _composed(self.transforms, img)


@replaces(f"{_V2}_container", "Compose.forward")
def _compose_v2(_: Any, self: Any, inputs: Any) -> Any:
    return _composed(self.transforms, inputs) if self.transforms else NotImplemented
