"""Crops, resizes, flips and padding. Sizes are (height, width)."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import DTypeLike

from ...base.arrays import Array
from ...base.errors import ConfigError, SampleError
from ...codecs.image.limits import MAX_PIXELS
from ...data.context import Context
from ...native import Filter, Turn
from ..base import arguments as check
from ..base.arguments import Box, Setting, SizeLike, current
from ..base.builtin import ImageOperator, channel_values, check_growth, fill_values
from .resample import Resampler, resize


class Resize(ImageOperator):
    """Resizes to `size`, or so that the shorter side is `short` and the longer at most `long`.

    The filters are Pillow's, or OpenCV's with `antialias=False`. Given several, each sample
    draws one. A subclass may override `output_size`.
    """

    deterministic = True
    _long: int | None = None

    def __init__(
        self,
        size: SizeLike | None = None,
        *,
        short: int | Setting | None = None,
        long: int | None = None,
        interpolation: str | Sequence[str] = "bilinear",
        antialias: bool = True,
    ) -> None:
        if long is not None:
            self._long = check.whole("long", long)
            short = long if short is None else short
        if (size is None) == (short is None):
            raise ConfigError("Resize takes either a size, or short=, long= or both.")
        if short is not None:
            least = check.whole("short", short.default if isinstance(short, Setting) else short)
            check.whole("long", self._long or least, least)
        self.short = short
        self.size = check.size_or_setting("size", short if size is None else size)
        self._resampler = Resampler(interpolation, antialias)
        if isinstance(self.size, Setting) or len(self._resampler.filters) > 1:
            self.deterministic = False

    def output_size(self, height: int, width: int, ctx: Context) -> tuple[int, int]:
        """The result's size for an image of this size. The side that follows is rounded down."""
        size = current(self.size, ctx)
        if self.short is None:
            return size
        short = min(size)
        long = short * max(height, width) // min(height, width)
        if self._long is not None and long > self._long:
            short, long = max(1, self._long * short // long), self._long
        return (short, long) if height < width else (long, short)

    def _draw(self, height: int, width: int, ctx: Context) -> tuple[tuple[int, int], Filter]:
        rows, columns = self.output_size(height, width, ctx)
        if rows < 1 or columns < 1:
            raise SampleError(f"{self!r} would turn {height} × {width} into {rows} × {columns}.")
        size, filter = (int(rows), int(columns)), self._resampler.pick(ctx)
        check_growth(self, (height, width), size, ctx)
        if filter[1] and height * size[1] > MAX_PIXELS:  # Pillow may widen all the rows first.
            check_growth(self, (height, width), (height, size[1]), ctx)
        return size, filter

    def _pixels(self, image: Array, ctx: Context) -> Array:
        return resize(image, *self._draw(image.shape[0], image.shape[1], ctx))


class Crop(ImageOperator):
    """Cuts out the box that a subclass chooses from the image's size alone."""

    _reads_boxes = False

    def __init__(self, size: SizeLike) -> None:
        self.size = check.size_or_setting("size", size)
        if isinstance(self.size, Setting):
            self.deterministic = False

    def box(self, height: int, width: int, ctx: Context) -> Box:
        """The (top, left, height, width) to keep of an image of this size."""
        raise NotImplementedError

    def _draw(self, height: int, width: int, ctx: Context) -> Box:
        top, left, rows, columns = box = self.box(height, width, ctx)
        if rows > height or columns > width:
            raise SampleError(
                f"{self!r} cannot cut {rows} × {columns} from an image of {height} × {width}. "
                "Resize or pad it first."
            )
        if top < 0 or left < 0 or not (0 < rows <= height - top and 0 < columns <= width - left):
            raise SampleError(f"{self!r} chose the box {box} in an image of {height} × {width}.")
        return box

    def _pixels(self, image: Array, ctx: Context) -> Array:
        top, left, rows, columns = self._draw(image.shape[0], image.shape[1], ctx)
        return image[top : top + rows, left : left + columns]


class CenterCrop(Crop):
    """Keeps the middle. Half an odd margin is rounded to "even", as in torchvision, or "down"."""

    deterministic = True

    def __init__(self, size: SizeLike, *, rounding: str = "even") -> None:
        super().__init__(size)
        self.rounding = check.one_of("rounding", rounding, ("even", "down"))

    def box(self, height: int, width: int, ctx: Context) -> Box:
        rows, columns = current(self.size, ctx)
        if self.rounding == "down":
            return (height - rows) // 2, (width - columns) // 2, rows, columns
        return round((height - rows) / 2), round((width - columns) / 2), rows, columns


def anywhere(random: Callable[[], float], height: int, width: int, rows: int, columns: int) -> Box:
    return int(random() * (height - rows + 1)), int(random() * (width - columns + 1)), rows, columns


class RandomCrop(Crop):
    """Keeps a box of `size`, anywhere in the image."""

    def box(self, height: int, width: int, ctx: Context) -> Box:
        rows, columns = current(self.size, ctx)
        return anywhere(ctx.rng.random, height, width, rows, columns)


class RandomResizedCrop(Crop):
    """Cuts a box of random area and shape, with torchvision's distribution, and resizes it.

    `scale` is the box's share of the area, and `ratio` its width over its height.
    """

    def __init__(
        self,
        size: SizeLike,
        *,
        scale: Sequence[float] = (0.08, 1.0),
        ratio: Sequence[float] = (3 / 4, 4 / 3),
        interpolation: str | Sequence[str] = "bilinear",
        antialias: bool = True,
    ) -> None:
        super().__init__(size)
        self.scale = check.span("scale", scale)
        self.ratio = check.span("ratio", ratio)
        self._log_ratio = check.log_span("ratio", ratio)
        self._resize = Resize(size, interpolation=interpolation, antialias=antialias)

    def box(self, height: int, width: int, ctx: Context) -> Box:
        random, (least, most), (low, high) = ctx.rng.random, self.scale, self._log_ratio
        for _ in range(10):
            area = height * width * (least + (most - least) * random())
            ratio = math.exp(low + (high - low) * random())
            rows, columns = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
            if 0 < rows <= height and 0 < columns <= width:
                return anywhere(random, height, width, rows, columns)
        rows = max(1, min(height, round(width / self.ratio[0])))
        columns = max(1, min(width, round(height * self.ratio[1])))
        return (height - rows) // 2, (width - columns) // 2, rows, columns

    def _pixels(self, image: Array, ctx: Context) -> Array:
        return self._resize._pixels(super()._pixels(image, ctx), ctx)


# Whether each reverses the rows, and the columns.
_DIRECTIONS = {"horizontal": (False, True), "vertical": (True, False), "both": (True, True)}


class RandomFlip(ImageOperator):
    """With probability `p`, mirrors left to right, top to bottom, or both at once."""

    def __init__(self, p: float = 0.5, *, direction: str = "horizontal") -> None:
        self.p = check.number("p", p, 0, 1)
        self.direction = check.one_of("direction", direction, _DIRECTIONS)
        self._rows, self._columns = _DIRECTIONS[direction]

    def _pixels(self, image: Array, ctx: Context) -> Array:
        return flip(image, self._rows, self._columns) if ctx.rng.random() < self.p else image


def flip(image: Array, rows: bool, columns: bool) -> Array:
    if not (rows or columns):
        return image
    if image.dtype.char in "Bf" and image.shape[2:] == (3,):
        return cv2.flip(image, -1 if rows and columns else int(columns))
    return image[:: -1 if rows else 1, :: -1 if columns else 1].copy()


def turn(image: Array, how: Turn) -> Array:
    flip_rows, flip_columns, transpose = how
    image = flip(image, flip_rows, flip_columns)
    if not transpose:
        return image
    if image.dtype.char in "Bf" and image.shape[2:] == (3,):
        return cv2.transpose(image)
    return image.swapaxes(0, 1).copy()


_POSITIONS = {"top-left": 0, "center": 1, "bottom-right": 2}


class Pad(ImageOperator):
    """Puts the image on a canvas of `size`, or adds `margins` around it.

    `margins` is one number, (vertical, horizontal) or (top, bottom, left, right). `position` is
    "center", "top-left", "bottom-right" or (top, left). `dtype` defaults to the image's.
    """

    deterministic = True

    def __init__(
        self,
        size: SizeLike | None = None,
        *,
        margins: int | Sequence[int] | None = None,
        position: str | Sequence[int] = "center",
        fill: float | Sequence[float] = 0,
        dtype: DTypeLike | None = None,
    ) -> None:
        if (size is None) == (margins is None):
            raise ConfigError("Pad takes either a size or margins=.")
        self.size = None if size is None else check.size_or_setting("size", size)
        self.margins = _margins(0 if margins is None else margins)
        self.position = (
            check.one_of("position", position, _POSITIONS)
            if isinstance(position, str)
            else check.pair("position", position, 0)
        )
        self.fill = check.per_channel("fill", fill)
        self.dtype = None if dtype is None else check.dtype(dtype, "uint8", "float16", "float32")
        # What the native kernel fills with, if this padding is one that it can do.
        self._byte_fill: tuple[int, ...] | None = None
        if dtype is None and len(self.fill) in (1, 3):
            colour = fill_values(channel_values(self.fill, 3, self), np.dtype(np.uint8))
            self._byte_fill = tuple(colour.tolist())
        if isinstance(self.size, Setting):
            self.deterministic = False

    def _place(self, height: int, width: int, ctx: Context) -> Box:
        """The image's top and left, and the canvas's size."""
        if self.size is None:
            top, bottom, left, right = self.margins
            rows, columns = top + height + bottom, left + width + right
            check_growth(self, (height, width), (rows, columns), ctx)
            return top, left, rows, columns
        rows, columns = current(self.size, ctx)
        check_growth(self, (height, width), (rows, columns), ctx)
        if isinstance(self.position, str):
            halves = _POSITIONS[self.position]
            top, left = (rows - height) * halves // 2, (columns - width) * halves // 2
        else:
            top, left = self.position
        if not (0 <= top <= rows - height and 0 <= left <= columns - width):
            raise SampleError(f"{self!r} has no room for an image of {height} × {width}.")
        return top, left, rows, columns

    def _pixels(self, image: Array, ctx: Context) -> Array:
        return self._onto_canvas(image, self._place(image.shape[0], image.shape[1], ctx))

    def _onto_canvas(self, image: Array, place: Box) -> Array:
        height, width = image.shape[:2]
        top, left, rows, columns = place
        shape = (rows, columns, *image.shape[2:])
        dtype = image.dtype if self.dtype is None else self.dtype
        fill = self.fill != (0,) and channel_values(self.fill, math.prod(shape[2:]), self)
        if fill and any(fill):
            # Whole rows at a time: NumPy is slow to broadcast over three channels.
            canvas = np.empty(shape, dtype)
            canvas.reshape(rows, -1)[:] = np.tile(fill_values(fill, dtype), columns)
        else:
            canvas = np.zeros(shape, dtype)
        canvas[top : top + height, left : left + width] = image
        return canvas


class Padded(ImageOperator):
    """A resize or a crop to at most a size, and the padding that makes up the rest."""

    _parts: tuple[Resize | Crop, Pad]

    def _pixels(self, image: Array, ctx: Context) -> Array:
        first, pad = self._parts
        return pad._pixels(first._pixels(image, ctx), ctx)


def _margins(value: Any) -> tuple[int, ...]:
    if check.is_series(value) and len(value) != 2:
        if len(value) != 4:
            raise check.refuse("margins", "one, two or four whole numbers", value)
        return tuple(check.whole("margins", side, 0) for side in value)
    vertical, horizontal = check.pair("margins", value, 0)
    return vertical, vertical, horizontal, horizontal
