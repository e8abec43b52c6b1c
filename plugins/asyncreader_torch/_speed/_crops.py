"""The box of torchvision's RandomResizedCrop, from the same draws but with no new tensors.

Its dozen small tensors would cost a fifth of all that is left of a sample's time.
"""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from PIL import Image

from ._pillow import is_number, is_rgb
from ._switch import checked_once, replaces

_TRIES = 10
_USUAL = (0.08, 1.0), (3 / 4, 4 / 3)

with torch.inference_mode(False):  # Or they could not be changed outside that mode.
    _real = torch.empty(1, dtype=torch.float32, device="cpu")
    _whole = torch.empty(1, dtype=torch.int64, device="cpu")


@functools.lru_cache(64)
def _logarithms(*ratio: float) -> list[float]:
    logarithms: list[float] = torch.tensor(ratio, dtype=torch.float32, device="cpu").log().tolist()
    return logarithms


def _is_range(values: Any) -> bool:
    is_pair = type(values) in (tuple, list) and len(values) == 2
    return is_pair and all(is_number(n, 1e3) for n in values) and 0 < values[0] <= values[1]


def _is_taken(image: Any, scale: Any, ratio: Any) -> bool:
    is_plain = (
        torch.get_default_dtype() is torch.float32 and not torch._C._len_torch_function_stack()
    )
    return is_plain and is_rgb(image) and all(image.size) and _is_range(scale) and _is_range(ratio)


def _box(image: Any, scale: Sequence[float], ratio: Sequence[float]) -> tuple[int, int, int, int]:
    """Top, left, height and width."""
    (full_width, full_height), logarithms = image.size, _logarithms(*ratio)
    for _ in range(_TRIES):
        area = full_height * full_width * _real.uniform_(*scale).item()
        shape = _real.uniform_(*logarithms).exp_().item()
        width, height = round(math.sqrt(area * shape)), round(math.sqrt(area / shape))
        if 0 < width <= full_width and 0 < height <= full_height:
            top = _whole.random_(0, full_height - height + 1).item()
            return top, _whole.random_(0, full_width - width + 1).item(), height, width
    width, height = image.size
    if width / height < ratio[0]:
        height = round(width / ratio[0])
    elif width / height > ratio[1]:
        width = round(height * ratio[1])
    return (full_height - height) // 2, (full_width - width) // 2, height, width


def _draws_alike(theirs: Callable[[Any], Any]) -> bool:
    """From the generator's present state, which is put back."""
    generator, runs = torch.default_generator, []
    images = [Image.new("RGB", size) for size in [(90, 70), (3, 200), (200, 3)] * 2]
    state = generator.get_state()
    for draw in (theirs, lambda image: _box(image, *_USUAL)):
        try:
            runs.append([[*map(draw, images)], _real.uniform_().item()])
        finally:
            generator.set_state(state)
    return runs[0] == runs[1]


@checked_once
def _draws_as_v1(original: Any) -> bool:
    return _draws_alike(lambda image: original(image, *_USUAL))


@checked_once
def _draws_as_v2(original: Any) -> bool:
    crop = sys.modules["torchvision.transforms.v2"].RandomResizedCrop(1, *_USUAL, antialias=True)
    return _draws_alike(lambda image: tuple(original(crop, [image]).values()))


@replaces("torchvision.transforms.transforms", "RandomResizedCrop.get_params")
def _get_params(original: Any, img: Any, scale: Any, ratio: Any) -> Any:
    is_taken = _is_taken(img, scale, ratio) and _draws_as_v1(original)
    return _box(img, scale, ratio) if is_taken else NotImplemented


@replaces("torchvision.transforms.v2._geometry", "RandomResizedCrop.make_params")
def _make_params(original: Any, self: Any, flat_inputs: Any) -> Any:
    if len(flat_inputs) != 1 or not _is_taken(flat_inputs[0], self.scale, self.ratio):
        return NotImplemented
    # It took the logarithms when it was built, and its ratio may have been changed since.
    if not _draws_as_v2(original) or self._log_ratio.tolist() != _logarithms(*self.ratio):
        return NotImplemented
    box = _box(flat_inputs[0], self.scale, self.ratio)
    return dict(zip(("top", "left", "height", "width"), box, strict=True))
