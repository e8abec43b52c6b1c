"""What the operators that overwrite some of an image's pixels have in common."""

from ...base.arrays import Array
from ...data.context import Context
from . import arguments as check
from .builtin import Stationary


class Eraser(Stationary):
    """With probability `p`, overwrites some pixels. Fused, it does so in the batch's row."""

    def __init__(self, p: float, layout: str) -> None:
        self.p = check.number("p", p, 0, 1)
        self._channels_first = check.one_of("layout", layout, ("hwc", "chw")) == "chw"

    def _chance(self, ctx: Context) -> float:
        return self.p

    def _overwrite(self, planes: Array, ctx: Context) -> None:
        """`planes` is a (channels, height, width) view."""
        raise NotImplementedError

    def _pixels(self, image: Array, ctx: Context) -> Array:
        if ctx.rng.random() >= self._chance(ctx):
            return image
        erased = image.copy()
        self._overwrite(_planes(erased, self._channels_first), ctx)
        return erased

    def _in_place(self, image: Array, channels_first: bool, ctx: Context) -> None:
        if ctx.rng.random() < self._chance(ctx):
            self._overwrite(_planes(image, channels_first), ctx)


def _planes(image: Array, channels_first: bool) -> Array:
    if image.ndim == 2:
        return image[None]
    return image if channels_first else image.transpose(2, 0, 1)
