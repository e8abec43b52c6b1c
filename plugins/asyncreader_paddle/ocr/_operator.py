"""What the operators share: their traits, and checks on parameters and samples."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from asyncreader import Context, SampleError, ops
from asyncreader.config import Section, arithmetic

Array: TypeAlias = NDArray[Any]
Sample: TypeAlias = dict[str, Any]

_PROVIDERS = {"polys": "DetLabelEncode", "ignore_tags": "DetLabelEncode", "texts": "DetLabelEncode"}


class Op(ops.Operator):
    """Never writes to a sample's arrays, which may be the caller's or the cache's."""

    uses_globals = False

    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        raise NotImplementedError

    def __repr__(self) -> str:
        return type(self).__name__

    def field(self, sample: Sample, name: str) -> Any:
        if name not in sample:
            hint = f" Put {_PROVIDERS[name]} before it." if name in _PROVIDERS else ""
            raise SampleError(f"{self!r} needs {name!r}, but the sample has {list(sample)}.{hint}")
        return sample[name]

    def text(self, sample: Sample) -> str:
        label = self.field(sample, "label")
        if not isinstance(label, str):
            raise SampleError(
                f"{self!r} needs the label as text, not {type(label).__name__}. "
                "Put it before any other label encoder."
            )
        return label

    def image(self, sample: Sample) -> Array:
        image = self.field(sample, "image")
        if not isinstance(image, np.ndarray):
            raise SampleError(
                f"{self!r} needs pixels, not {type(image).__name__}. Put DecodeImage before it."
            )
        if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8 or not image.size:
            raise SampleError(
                f"{self!r} needs uint8 of shape (height, width, 3), not {image.dtype} of shape "
                f"{image.shape}. Put it before NormalizeImage and ToCHWImage."
            )
        return image


def chance(given: Section, key: str, default: float) -> float:
    value = given.number(key, default, minimum=0)
    if value > 1:
        raise given.error(f"must be from 0 to 1, but is {value}.", key)
    return value


def sizes(given: Section, key: str, meaning: str, default: Any = None) -> tuple[int, ...]:
    """A list of positive integers, one for each of the comma-separated names in `meaning`."""
    value = given.require(key) if default is None or given.get(key) is not None else default
    if isinstance(value, list | tuple) and len(value) == meaning.count(",") + 1:
        with given.blame(key):
            numbers = [arithmetic(each) for each in value]
        if all(number >= 1 and number % 1 == 0 for number in numbers):
            return tuple(map(int, numbers))
    raise given.error(f"must be [{meaning}] in positive integers, but is {value!r}.", key)


def bounds(given: Section, key: str) -> tuple[float, float]:
    """`[low, high]`, or one number for both."""
    value = given.require(key)
    pair = value if isinstance(value, list | tuple) else [value, value]
    with given.blame(key):
        numbers = sorted(arithmetic(each) for each in pair)
    if len(numbers) != 2 or not all(map(math.isfinite, numbers)):
        raise given.error(f"must be a number or [low, high], but is {value!r}.", key)
    return numbers[0], numbers[1]
