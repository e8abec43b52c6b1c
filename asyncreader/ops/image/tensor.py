"""From pixels to a model's input: normalising and layout.

Where the native kernel cannot take them, uint8 pixels go through a table of the 256 results for
each channel, which is exact by construction and several times faster than the arithmetic.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike

from ...base.arrays import Array
from ...base.errors import ConfigError
from ...data.context import Context
from ...native import PLANAR_BYTES, Format
from ..base import arguments as check
from ..base.builtin import MAX_CHANNELS, Stationary, channel_values
from .render import render

_UINT8 = np.dtype(np.uint8)


class Normalize(Stationary):
    """`(x * scale - mean) / std`, each step in float32. The defaults are ImageNet's.

    `layout` describes the input, "hwc" or "chw", and transposes nothing. `dtype` may be
    "float16". `zero_channel` appends a channel of zeros. With `divide`, x is divided by
    `1 / scale`, as in torchvision's `ToTensor`, which may round the last bit differently.
    """

    deterministic = True

    def __init__(
        self,
        mean: float | Sequence[float] = (0.485, 0.456, 0.406),
        std: float | Sequence[float] = (0.229, 0.224, 0.225),
        *,
        scale: float = 1 / 255,
        layout: str = "hwc",
        dtype: DTypeLike = "float32",
        zero_channel: bool = False,
        divide: bool = False,
    ) -> None:
        self.mean = check.per_channel("mean", mean)
        self.std = check.per_channel("std", std)
        if not np.array(self.std, np.float32).all():
            raise check.refuse("std", "other than 0", std)
        if len({len(self.mean), len(self.std)} - {1}) > 1:
            raise ConfigError(f"mean has {len(self.mean)} values, but std has {len(self.std)}.")
        self.scale = (check.positive if divide else check.number)("scale", scale)
        self._factor, self._divisor = (1.0, 1 / self.scale) if divide else (self.scale, 1.0)
        self.layout = check.one_of("layout", layout, ("hwc", "chw"))
        self.dtype = check.dtype(dtype, "float32", "float16")
        self.zero_channel = bool(zero_channel)
        self._channels_first = layout == "chw"
        self._tables: dict[int, list[Array]] = {}
        self._formats: dict[bool, Format] = {}

    def _pixels(self, image: Array, ctx: Context) -> Array:
        first = self._channels_first and image.ndim == 3
        return self._run(image, first, first, ctx)

    def _run(self, image: Array, from_chw: bool, to_chw: bool, ctx: Context) -> Array:
        if not from_chw and (out := render(image, None, self._format(to_chw), ctx)) is not None:
            return out
        if from_chw:
            channels, height, width = image.shape
        else:
            height, width, channels = image.shape if image.ndim == 3 else (*image.shape, 1)
        total = channels + self.zero_channel
        shape: tuple[int, ...] = (total, height, width) if to_chw else (height, width, total)
        if image.ndim == 2 and total == 1 and not to_chw:
            shape = (height, width)
        out = ctx.empty("image", shape, self.dtype)
        if to_chw:
            self._write_planes(image if from_chw else planes_of(image), out)
        else:
            self._write_packed(image.reshape(height, width, -1), out.reshape(height, width, -1))
        return out

    def _format(self, planar: bool) -> Format | None:
        """For the native kernel, unless the values are not for three channels."""
        if planar not in self._formats and {len(self.mean), len(self.std)} <= {1, 3}:
            mean, std = (channel_values(values, 3, self) for values in (self.mean, self.std))
            table = np.pad(self._table(3), ((0, int(self.zero_channel)), (0, 0)))
            scale = self._factor if self._divisor == 1 else 0  # The kernel then uses the table.
            self._formats[planar] = Format(
                planar=planar, table=table, scale=scale, mean=mean, std=std
            )
        return self._formats.get(planar)

    def _write_planes(self, planes: Any, out: Array) -> None:
        channels = len(planes)
        if self.zero_channel:
            out[channels] = 0
        if planes[0].dtype != _UINT8:
            for channel in range(channels):
                out[channel] = self._compute(planes[channel], channel, channels)
            return
        tables = self._tables.get(channels) or self._build_tables(channels)
        if self.dtype.itemsize == 2:
            out = out.view(np.uint16)
        for channel in range(channels):
            cv2.LUT(planes[channel], tables[channel], out[channel])

    def _write_packed(self, image: Array, out: Array) -> None:
        height, width, channels = image.shape
        if image.dtype == _UINT8 and not self.zero_channel and channels <= MAX_CHANNELS:
            table = (self._tables.get(channels) or self._build_tables(channels))[-1]
            cv2.LUT(image, table, out.view(table.dtype))
            return
        planes = np.empty((out.shape[2], height, width), out.dtype)
        self._write_planes(planes_of(image), planes)
        for channel, plane in enumerate(planes):
            out[..., channel] = plane

    def _compute(self, values: Array, channel: int, channels: int) -> Array:
        result = values.astype(np.float32)
        if self._divisor == 1:
            result *= np.float32(self._factor)
        else:
            result /= np.float32(self._divisor)
        result -= np.float32(channel_values(self.mean, channels, self)[channel])
        result /= np.float32(channel_values(self.std, channels, self)[channel])
        return result

    def _table(self, channels: int) -> Array:
        rows = [self._compute(np.arange(256), channel, channels) for channel in range(channels)]
        return np.stack(rows).astype(self.dtype)

    def _build_tables(self, channels: int) -> list[Array]:
        """One table for each plane, then one for packed pixels."""
        table = self._table(channels)
        if self.dtype.itemsize == 2:
            table = table.view(np.uint16)  # OpenCV 4 has no float16 tables.
        self._tables[channels] = [*table, np.ascontiguousarray(table.T[None])]
        return self._tables[channels]


class ToCHW(Stationary):
    """From (height, width, channels) to (channels, height, width)."""

    deterministic = True

    def __init__(self) -> None:
        pass

    def _pixels(self, image: Array, ctx: Context) -> Array:
        if (out := render(image, None, PLANAR_BYTES, ctx)) is not None:
            return out
        channels = image.shape[2] if image.ndim == 3 else 1
        out = ctx.empty("image", (channels, *image.shape[:2]), image.dtype)
        if _splits(image):
            cv2.split(image, list(out))
        else:
            out[...] = planes_of(image)
        return out


def _splits(image: Array) -> bool:
    return image.ndim == 3 and 1 < image.shape[2] <= MAX_CHANNELS and image.dtype.char in "Bf"


def planes_of(image: Array) -> Any:
    """The channels of an HWC image, each (height, width)."""
    if _splits(image):
        return cv2.split(image)
    return image[None] if image.ndim == 2 else image.transpose(2, 0, 1)
