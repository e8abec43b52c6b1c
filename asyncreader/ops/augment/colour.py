"""Operators that change pixels where they are: colour, blur and erasing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from ...base.arrays import Array
from ...data.context import Context
from ..base import arguments as check
from ..base.arguments import Box
from ..base.builtin import Stationary, below, between, channel_values, fill_values, require_rgb
from ..base.eraser import Eraser
from .jitter import jitter
from .steps import TONES


class ColorJitter(Stationary):
    """With probability `p`, changes brightness, contrast, saturation and hue in a random order.

    A number v draws a factor from [max(0, 1 - v), 1 + v], or a turn of hue from [-v, v]. A pair
    is the range itself. The pixels are those of Pillow's `ImageEnhance` and HSV.
    """

    def __init__(
        self,
        *,
        brightness: float | Sequence[float] = 0,
        contrast: float | Sequence[float] = 0,
        saturation: float | Sequence[float] = 0,
        hue: float | Sequence[float] = 0,
        p: float = 1,
    ) -> None:
        self.p = check.number("p", p, 0, 1)
        self._steps: list[tuple[str, tuple[float, float]]] = []
        given = {"brightness": brightness, "contrast": contrast, "saturation": saturation}
        for name, value in (given | {"hue": hue}).items():
            neutral, low, high = (0, -0.5, 0.5) if name == "hue" else (1, 0, math.inf)
            if check.is_series(value):
                bounds = check.span(name, value, low, high)
            else:
                spread = check.number(name, value, 0, high)
                bounds = (max(low, neutral - spread), neutral + spread)
            if bounds != (neutral, neutral):
                self._steps.append((name, bounds))

    def _pixels(self, image: Array, ctx: Context) -> Array:
        require_rgb(image, self)
        rng = ctx.rng
        if not self._steps or rng.random() >= self.p:
            return image
        steps, drawn = list(self._steps), []
        while steps:
            name, bounds = steps.pop(below(rng, len(steps)))
            amount = between(rng, bounds)
            drawn.append((name, int(255 * amount) if name == "hue" else amount))
        return jitter(image, drawn)


class RandomGrayscale(Stationary):
    """With probability `p`, gives all three channels the pixel's luma."""

    def __init__(self, p: float = 0.1) -> None:
        self.p = check.number("p", p, 0, 1)

    def _pixels(self, image: Array, ctx: Context) -> Array:
        require_rgb(image, self)
        if ctx.rng.random() >= self.p:
            return image
        return cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)


class RandomSolarize(Stationary):
    """With probability `p`, inverts the values from `threshold` up."""

    def __init__(self, threshold: float = 128, *, p: float = 0.5) -> None:
        self.threshold = check.number("threshold", threshold, 0, 256)
        if 0 < threshold < 1:
            raise check.refuse("threshold", "a level of 255, such as 128", threshold)
        self.p = check.number("p", p, 0, 1)

    def _pixels(self, image: Array, ctx: Context) -> Array:
        require_rgb(image, self)
        return TONES["solarize"](image, self.threshold) if ctx.rng.random() < self.p else image


class GaussianBlur(Stationary):
    """With probability `p`, blurs with a standard deviation drawn from `sigma`, in pixels.

    The kernel's side is `kernel_size`, or by default reaches three deviations each way. The image
    is mirrored at its edges.
    """

    def __init__(
        self,
        *,
        sigma: float | Sequence[float] = (0.1, 2.0),
        kernel_size: int | None = None,
        p: float = 1,
    ) -> None:
        self.sigma = check.span(
            "sigma", sigma if check.is_series(sigma) else (sigma, sigma), 0, 1000
        )
        check.positive("sigma", self.sigma[0])
        if kernel_size is not None and not check.whole("kernel_size", kernel_size) % 2:
            raise check.refuse("kernel_size", "odd", kernel_size)
        self.kernel_size = kernel_size
        self.p = check.number("p", p, 0, 1)

    def _pixels(self, image: Array, ctx: Context) -> Array:
        require_rgb(image, self)
        if ctx.rng.random() >= self.p:
            return image
        sigma = between(ctx.rng, self.sigma)
        side = int(self.kernel_size or 2 * math.ceil(3 * sigma) + 1)
        weights = cv2.getGaussianKernel(side, sigma, cv2.CV_32F)
        # Twice as fast as cv2.GaussianBlur, which also rounds its weights to 8 bits.
        return cv2.sepFilter2D(image, -1, weights, weights, borderType=cv2.BORDER_REFLECT_101)


class RandomErasing(Eraser):
    """With probability `p`, overwrites one box. A subclass may override `box`.

    `scale` is the box's share of the area, and `ratio` its height over its width, log-uniform
    unless `log_ratio=False`. `mode` "const" writes `fill`, "rand" one standard normal draw for
    each channel, and "pixel" one for each element.
    """

    def __init__(
        self,
        p: float = 0.5,
        *,
        scale: Sequence[float] = (0.02, 0.33),
        ratio: Sequence[float] = (0.3, 3.3),
        log_ratio: bool = True,
        attempts: int = 10,
        mode: str = "const",
        fill: float | Sequence[float] = 0,
        layout: str = "hwc",
    ) -> None:
        super().__init__(p, layout)
        self.scale = check.span("scale", scale, 0, 1)
        self.ratio = check.span("ratio", ratio)
        self._log_ratio = check.log_span("ratio", ratio)
        self.log_ratio = log_ratio
        self.attempts = check.whole("attempts", attempts)
        self.mode = check.one_of("mode", mode, ("const", "rand", "pixel"))
        self.fill = check.per_channel("fill", fill)

    def box(self, height: int, width: int, ctx: Context) -> Box | None:
        """The (top, left, height, width) to erase, or None if no attempt fitted."""
        rng = ctx.rng
        for _ in range(self.attempts):
            area = height * width * between(rng, self.scale)
            if self.log_ratio:
                ratio = math.exp(between(rng, self._log_ratio))
            else:
                ratio = between(rng, self.ratio)
            rows, columns = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if rows < height and columns < width:
                return below(rng, height - rows + 1), below(rng, width - columns + 1), rows, columns
        return None

    def _overwrite(self, planes: Array, ctx: Context) -> None:
        channels, height, width = planes.shape
        if (box := self.box(height, width, ctx)) is None:
            return
        top, left, rows, columns = box
        region = planes[:, top : top + rows, left : left + columns]
        values: Any
        if self.mode == "const":
            values = np.reshape(channel_values(self.fill, channels, self), (-1, 1, 1))
        else:
            shape = region.shape if self.mode == "pixel" else (channels, 1, 1)
            values = ctx.rng.standard_normal(shape, np.float32)
        region[...] = fill_values(values, planes.dtype)
