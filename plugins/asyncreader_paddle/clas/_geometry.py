"""Where PaddleClas draws or rounds otherwise than the core operators. These all stay fused."""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from asyncreader import Context, ops

Box: TypeAlias = tuple[int, int, int, int]


def _now(size: Any, ctx: Context) -> Any:
    return size.get(ctx) if isinstance(size, ops.Setting) else size


class ResizeShort(ops.Resize):
    deterministic = True
    uses_globals = False

    def output_size(self, height: int, width: int, ctx: Context) -> tuple[int, int]:
        factor = _now(self.short, ctx) / min(height, width)
        return round(height * factor), round(width * factor)


class CropImage(ops.CenterCrop):
    deterministic = True
    uses_globals = False

    def box(self, height: int, width: int, ctx: Context) -> Box:
        rows, columns = _now(self.size, ctx)
        return (height - rows) // 2, (width - columns) // 2, rows, columns


class CropAtRatio(ops.CenterCrop):
    deterministic = True
    uses_globals = False

    def __init__(self, size: int, pad: float) -> None:
        super().__init__(size)
        self._share = size / (size + pad)

    def box(self, height: int, width: int, ctx: Context) -> Box:
        side = max(1, int(self._share * min(height, width)))
        return (height - side) // 2, (width - side) // 2, side, side


class RandCropImage(ops.RandomResizedCrop):
    """One draw and no retries: the area is limited to what fits at the drawn ratio."""

    uses_globals = False

    def __init__(self, size: Any, *, log_ratio: bool, **options: Any) -> None:
        super().__init__(size, **options)
        self._logarithmic = log_ratio

    def box(self, height: int, width: int, ctx: Context) -> Box:
        shape, extent, down, across = ctx.rng.random(4).tolist()
        low, high = self.ratio
        ratio = low * (high / low) ** shape if self._logarithmic else low + (high - low) * shape
        room = min(width / (height * ratio), height * ratio / width)
        least, most = min(self.scale[0], room), min(self.scale[1], room)
        area = height * width * (least + (most - least) * extent)
        rows = min(height, int(math.sqrt(area / ratio))) or 1
        columns = min(width, int(math.sqrt(area * ratio))) or 1
        return int(down * (height - rows + 1)), int(across * (width - columns + 1)), rows, columns


class EitherLayout(ops.Operator):
    """For a list that does not tell which axis holds the channels: the image's shape does."""

    uses_globals = False

    def __init__(self, hwc: Any, chw: Any) -> None:
        self._hwc, self._chw = hwc, chw

    def __call__(self, sample: dict[str, Any], ctx: Context) -> Any:
        shape = np.shape(sample.get("image", ()))
        planar = len(shape) == 3 and shape[0] <= 4 < shape[2]
        return (self._chw if planar else self._hwc)(sample, ctx)
