"""torchvision's random draws, with no new tensors.

The dozen small ones of a RandomResizedCrop would cost a fifth of what is left of a sample's time.
"""

from __future__ import annotations

import ctypes
import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image

from ._pillow import is_rgb
from ._switch import checked_once, replaces

_TRIES = 10
_USUAL = (0.08, 1.0), (3 / 4, 4 / 3)
_NUMBERS = float, int

with torch.inference_mode(False):  # Or they could not be changed outside that mode.
    _real = torch.empty(1, dtype=torch.float32, device="cpu")
    _whole = torch.empty(1, dtype=torch.int64, device="cpu")
# Faster than `item()`.
_real_value = ctypes.c_float.from_address(_real.data_ptr())
_whole_value = ctypes.c_int64.from_address(_whole.data_ptr())


def are_plain() -> bool:
    """Whether torch draws in float32 on the CPU."""
    return torch.get_default_dtype() is torch.float32 and not torch._C._len_torch_function_stack()


def uniform(low: float, high: float) -> float:
    _real.uniform_(low, high)
    return _real_value.value


def _up_to(most: int) -> int:
    _whole.random_(0, most + 1)
    return _whole_value.value


def is_range(values: Any, most: float = 1e3) -> bool:
    if type(values) not in (tuple, list) or len(values) != 2:
        return False
    low, high = values
    are_numbers = isinstance(low, _NUMBERS) and isinstance(high, _NUMBERS)
    return are_numbers and -most <= low <= high <= most


def are_alike(theirs: Callable[[], Any], ours: Callable[[], Any]) -> bool:
    """In their results, and in where they leave the generator. Its state is put back."""
    generator, runs = torch.default_generator, []
    state = generator.get_state()
    try:
        for draw in (theirs, ours):
            generator.manual_seed(0)
            runs.append([draw(), uniform(0, 1)])
    finally:
        generator.set_state(state)
    return runs[0] == runs[1]


@functools.lru_cache(64)
def _logarithms(*ratio: float) -> list[float]:
    logarithms: list[float] = torch.tensor(ratio, dtype=torch.float32, device="cpu").log().tolist()
    return logarithms


def box(image: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
    """A RandomResizedCrop's top, left, height and width."""
    (full_width, full_height), logarithms = image.size, _logarithms(*ratio)
    for _ in range(_TRIES):
        area = full_height * full_width * uniform(*scale)
        _real.uniform_(*logarithms).exp_()
        shape = _real_value.value
        width, height = round(math.sqrt(area * shape)), round(math.sqrt(area / shape))
        if 0 < width <= full_width and 0 < height <= full_height:
            return _up_to(full_height - height), _up_to(full_width - width), height, width
    width, height = image.size
    if width / height < ratio[0]:
        height = round(width / ratio[0])
    elif width / height > ratio[1]:
        width = round(height * ratio[1])
    return (full_height - height) // 2, (full_width - width) // 2, height, width


def _has_box(image: Any, scale: Any, ratio: Any) -> bool:
    return all(image.size) and is_range(scale) and is_range(ratio) and scale[0] > 0 < ratio[0]


def has_plain_box(crop: Any, image: Any) -> bool:
    """Version 2 took the logarithms when it was built, and its ratio may have changed since."""
    if not _has_box(image, crop.scale, crop.ratio):
        return False
    logarithms = vars(crop).get("_log_ratio")
    return logarithms is None or logarithms.tolist() == _logarithms(*crop.ratio)


def _boxes_alike(theirs: Callable[[Any], Any]) -> bool:
    images = [Image.new("RGB", size) for size in [(90, 70), (3, 200), (200, 3)] * 2]
    return are_alike(lambda: [*map(theirs, images)], lambda: [box(i, *_USUAL) for i in images])


@checked_once
def _draws_as_v1(original: Any) -> bool:
    return _boxes_alike(lambda image: original(image, *_USUAL))


@checked_once
def _draws_as_v2(original: Any) -> bool:
    crop = sys.modules["torchvision.transforms.v2"].RandomResizedCrop(1, *_USUAL, antialias=True)
    return _boxes_alike(lambda image: tuple(original(crop, [image]).values()))


@replaces("torchvision.transforms.transforms", "RandomResizedCrop.get_params")
def _get_params(original: Any, img: Any, scale: Any, ratio: Any) -> Any:
    is_taken = are_plain() and is_rgb(img) and _has_box(img, scale, ratio)
    return box(img, scale, ratio) if is_taken and _draws_as_v1(original) else NotImplemented


@replaces("torchvision.transforms.v2._geometry", "RandomResizedCrop.make_params")
def _make_params(original: Any, self: Any, flat_inputs: Any) -> Any:
    if not (len(flat_inputs) == 1 and are_plain() and is_rgb(image := flat_inputs[0])):
        return NotImplemented
    if not (has_plain_box(self, image) and _draws_as_v2(original)):
        return NotImplemented
    names = "top", "left", "height", "width"
    return dict(zip(names, box(image, self.scale, self.ratio), strict=True))
