"""Operators that blank parts of an image: holes, cells and stripes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from ...base.arrays import Array
from ...data.context import Context
from ..base import arguments as check
from ..base.builtin import below, channel_values, fill_values
from ..base.eraser import Eraser


class Cutout(Eraser):
    """Fills squares of side `length` around random centres, clipped to the image.

    `fill="random"` draws a colour of 0 to 255 for each hole, and takes one more row and column.
    """

    def __init__(
        self,
        length: int,
        *,
        holes: int = 1,
        fill: float | Sequence[float] | str = 0,
        p: float = 1,
        layout: str = "hwc",
    ) -> None:
        super().__init__(p, layout)
        self.length = check.whole("length", length, 0)
        self.holes = check.whole("holes", holes, 0)
        random = isinstance(fill, str) and fill == "random"
        self.fill = None if random else check.per_channel("fill", fill)

    def _overwrite(self, planes: Array, ctx: Context) -> None:
        channels, height, width = planes.shape
        rng, half = ctx.rng, self.length // 2
        far = half + (self.fill is None)
        for _ in range(self.holes):
            y, x = below(rng, height), below(rng, width)
            colour: Any
            if self.fill is None:
                colour = [below(rng, 256) for _ in range(channels)]
            else:
                colour = channel_values(self.fill, channels, self)
            for plane, value in zip(planes, fill_values(colour, planes.dtype), strict=True):
                plane[max(0, y - half) : y + far, max(0, x - half) : x + far] = value


class HideAndSeek(Eraser):
    """Lays a grid from the top left, and zeroes each cell with probability one half.

    The cells' side is drawn from `cells`, where 0 leaves the image alone.
    """

    def __init__(
        self, cells: Sequence[int] = (0, 16, 32, 44, 56), *, p: float = 1, layout: str = "hwc"
    ) -> None:
        super().__init__(p, layout)
        if not check.is_series(cells) or not len(cells):
            raise check.refuse("cells", "a list of one or more sides", cells)
        self.cells = tuple(check.whole("cells", side, 0) for side in cells)

    def _overwrite(self, planes: Array, ctx: Context) -> None:
        _, height, width = planes.shape
        if side := self.cells[below(ctx.rng, len(self.cells))]:
            hidden = ctx.rng.random((-(-height // side), -(-width // side))) < 0.5
            for top, left in (np.argwhere(hidden) * side).tolist():
                planes[:, top : top + side, left : left + side] = 0


class GridMask(Eraser):
    """Zeroes crossing stripes or, with `invert`, the squares between them.

    `period` is the range of the stripes' spacing, both ends included, and `ratio` their share of
    it. They are turned by 0 to `max_angle` whole degrees. The probability rises from 0 to `p`
    over the first `ramp_epochs`.
    """

    def __init__(
        self,
        period: Sequence[int] = (96, 223),
        *,
        ratio: float = 0.5,
        max_angle: int = 0,
        invert: bool = False,
        p: float = 1,
        ramp_epochs: int = 0,
        layout: str = "hwc",
    ) -> None:
        super().__init__(p, layout)
        check.span("period", period, 1)
        self.period = check.pair("period", period)
        self.ratio = check.number("ratio", ratio, 0, 1)
        self.max_angle = check.whole("max_angle", max_angle, 0)
        self.invert = bool(invert)
        self.ramp_epochs = check.whole("ramp_epochs", ramp_epochs, 0)

    def _chance(self, ctx: Context) -> float:
        return self.p * min(1, ctx.epoch / self.ramp_epochs) if self.ramp_epochs else self.p

    def _overwrite(self, planes: Array, ctx: Context) -> None:
        _, height, width = planes.shape
        rng, (least, most) = ctx.rng, self.period
        period = least + below(rng, most - least + 1)
        band = int(period * self.ratio + 0.5)
        # The canvas is larger than the image, so that turning it leaves the corners covered.
        rows, columns = (
            (np.arange(side * 3 // 2) - below(rng, period)) % period >= band
            for side in (height, width)
        )
        kept = rows[:, None] & columns
        if angle := below(rng, self.max_angle + 1):
            kept = np.asarray(Image.fromarray(kept.view(np.uint8)).rotate(angle)).view(bool)
        top, left = (len(rows) - height) // 2, (len(columns) - width) // 2
        kept = kept[top : top + height, left : left + width]
        np.copyto(planes, planes.dtype.type(0), where=kept if self.invert else ~kept)
