"""What the built-in operators have in common."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from ...base.arrays import Array
from ...base.errors import SampleError
from ...codecs.image.limits import MAX_PIXELS, too_large
from ...data.context import Context, Sample
from .left_behind import refuse_targets
from .operator import Operator

MAX_CHANNELS = 4
"""Where a layout must be told from a shape, an axis this short holds the channels."""


class BuiltIn(Operator):
    """Prints as the call that made it, also in a subclass with other arguments."""

    uses_globals = False
    _arguments: str

    def __new__(cls, *args: Any, **options: Any) -> Self:
        self = super().__new__(cls)
        named = [f"{name}={_show(value)}" for name, value in options.items()]
        self._arguments = ", ".join([*map(_show, args), *named])
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._arguments})"


def _show(value: object) -> str:
    if isinstance(value, list) and any(map(callable, value)):
        return f"[{', '.join(map(_show, value))}]"
    return getattr(value, "__qualname__", None) or repr(value)


class ImageOperator(BuiltIn):
    """Replaces `sample["image"]`. The planner may call `_pixels` in place of `__call__`."""

    _channels_first = False
    _moves = True

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        image = self._image(sample)
        if self._moves and getattr(ctx, "_targets", None) is None:
            refuse_targets(self, sample, lambda: size_of(image.shape))
        sample["image"] = self._pixels(image, ctx)
        return sample

    def _pixels(self, image: Array, ctx: Context) -> Array:
        """A new array, or a view of `image`, which is never written to."""
        raise NotImplementedError

    def _image(self, sample: Sample) -> Array:
        image = sample.get("image")
        if type(image) is not np.ndarray:
            if image is None:
                raise SampleError(
                    f'{self!r} needs an "image", but the sample has {list(sample)}. '
                    "Put ops.Decode() first."
                )
            image = np.asarray(image)
        shape = image.shape
        if len(shape) not in (2, 3) or not image.size or image.dtype.kind not in "uif":
            raise SampleError(f"{self!r} needs an image, not {image.dtype} of shape {shape}.")
        if has_channels_first(shape) and not self._channels_first:
            raise SampleError(
                f"{self!r} needs (height, width, channels), not shape {shape}. "
                "Put it before ops.ToCHW()."
            )
        return image


class Stationary(ImageOperator):
    """Changes pixels' values but not their places, so boxes and masks stay right."""

    _moves = False


def check_growth(op: object, old: tuple[int, int], new: tuple[int, int], ctx: Context) -> None:
    """Before the memory is taken. An image that is past the limit already may stay so."""
    limit = getattr(ctx, "_max_pixels", None) or MAX_PIXELS
    if new[0] * new[1] > limit and new[0] * new[1] > old[0] * old[1]:
        raise too_large("{!r} would turn {} × {} pixels into {} × {}".format(op, *old, *new), limit)


def has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] <= MAX_CHANNELS < shape[2]


def size_of(shape: tuple[int, ...]) -> tuple[int, int]:
    """An image's height and width, in either layout."""
    return (shape[1], shape[2]) if has_channels_first(shape) else (shape[0], shape[1])


def require_rgb(image: Array, op: object) -> None:
    if image.dtype != np.uint8 or image.shape[2:] != (3,):
        raise SampleError(
            f"{op!r} needs uint8 RGB, not {image.dtype} of shape {image.shape}. "
            "Put it before ops.Normalize()."
        )


def below(rng: np.random.Generator, count: int) -> int:
    """Uniform in [0, count), several times faster than `rng.integers`."""
    return int(rng.random() * count)


def between(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    low, high = bounds
    return low + (high - low) * rng.random()


def channel_values(values: tuple[float, ...], channels: int, op: object) -> tuple[float, ...]:
    if len(values) not in (1, channels):
        raise SampleError(
            f"{op!r} has values for {len(values)} channels, but the image has {channels}."
        )
    return values * (channels // len(values))


def fill_values(values: Any, dtype: np.dtype[Any]) -> Array:
    """Rounded and clipped for an integer image, so that no fill wraps around."""
    if dtype.kind == "f":
        return np.asarray(values, dtype)
    limits = np.iinfo(dtype)
    return np.asarray(np.clip(np.rint(values), limits.min, limits.max), dtype)
