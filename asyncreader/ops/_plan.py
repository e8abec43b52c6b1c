"""Rewrites a list of transforms: what to fuse, what to cache, and what to leave to a device."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ..base.arrays import Array
from ..codecs.image.limits import MAX_PIXELS
from ..data.context import Context, Sample, Transform
from ..native import PLANAR_BYTES, Format, library
from .base.builtin import BuiltIn
from .base.compose import unwrapped
from .base.operator import is_deterministic
from .image.decode import Decode
from .image.fused import Fused, runs_of, stock
from .image.render import render
from .image.tensor import Normalize, ToCHW, planes_of
from .targets.joint import Joint, widen_joints


def fuse(transforms: Sequence[Transform]) -> list[Transform]:
    """The same transforms, with each run of built-in image operators as one step."""
    library()  # Says if the kernel is missing. Chains are fused in the host, so it is said once.
    return [Fused(run) if len(run) > 1 else run[0] for run in runs_of(widen_joints(transforms))]


def split_head(transforms: Sequence[Transform]) -> tuple[list[Transform], list[Transform]]:
    """The deterministic start that is worth caching, and the rest. Takes an unfused list.

    The head stops before Normalize and ToCHW: floats take four times the room, and those two cost
    little more than the copy out of the cache.
    """
    count = 0
    for op in transforms:
        if not is_deterministic(op) or isinstance(op, Normalize | ToCHW):
            break
        count += 1
    head, rest = list(transforms[:count]), list(transforms[count:])
    limits = [op.max_pixels for op in unwrapped(head, Joint) if isinstance(op, Decode)]
    if rest and limits and limits[-1] != MAX_PIXELS:
        rest.insert(0, _PixelLimit(limits[-1]))
    return head, rest


class _PixelLimit(BuiltIn):
    """Sets the limit of a `Decode` that does not run, since its result is cached."""

    def __init__(self, max_pixels: int) -> None:
        self._max_pixels = max_pixels

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        ctx._max_pixels = self._max_pixels
        return sample


@dataclass(frozen=True)
class Tail:
    """A trailing Normalize, ToCHW or both, as they act on uint8 (height, width, channels)."""

    field: ClassVar[str] = "image"
    operators: tuple[Transform, ...]
    normalize: Normalize | None
    layout: str
    """Of the output: "chw" or "hwc"."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8) if self.normalize is None else self.normalize.dtype

    @property
    def format(self) -> Format | None:
        return self.normalize._format(self.layout == "chw") if self.normalize else PLANAR_BYTES

    def takes(self, shape: tuple[int, ...], dtype: Any) -> bool:
        return len(shape) == 3 and dtype == np.uint8

    def table(self, channels: int = 3) -> Array:
        """`table[c, v]` is the output for value v in channel c. An added channel is a zero row."""
        if self.normalize is None:
            return np.tile(np.arange(256, dtype=np.uint8), (channels, 1))
        return np.pad(self.normalize._table(channels), ((0, int(self._adds_channel)), (0, 0)))

    def shape(self, image_shape: tuple[int, ...]) -> tuple[int, int, int]:
        """The output's shape for an input's."""
        height, width, channels = image_shape
        channels += self._adds_channel
        return (channels, height, width) if self.layout == "chw" else (height, width, channels)

    def write(self, image: Array, out: Array) -> None:
        """Puts the result for one image in `out`, a C-ordered array of `shape` and `dtype`."""
        if render(image, None, self.format, out=out) is not None:
            return
        if self.normalize is None:
            out[...] = image.transpose(2, 0, 1)
        elif self.layout == "chw":
            self.normalize._write_planes(planes_of(image), out)
        else:
            self.normalize._write_packed(image, out)

    @property
    def _adds_channel(self) -> bool:
        return self.normalize is not None and self.normalize.zero_channel


def split_tail(transforms: Sequence[Transform]) -> tuple[list[Transform], Tail | None]:
    """Splits off what another machine or a GPU can finish. Takes an unfused list.

    Only a sample can tell whether the head gives uint8. If it does not, run `tail.operators`.
    """
    for count in (2, 1):
        ending: list[Any] = list(transforms[-count:])
        if (
            len(ending) == count
            and all(stock(op, (Normalize, ToCHW)) for op in ending)
            and not ending[0]._channels_first
            and len(runs_of(ending)) == 1
        ):
            normalize = next((op for op in ending if isinstance(op, Normalize)), None)
            layout = "chw" if any(isinstance(op, ToCHW) for op in ending) else "hwc"
            return list(transforms[:-count]), Tail(tuple(ending), normalize, layout)
    return list(transforms), None
