"""What the core lacks, or draws or rounds otherwise. The crops and resizes stay fused."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from asyncreader import Context, SampleError, ops

from .._shared.operators import Box, CropImage, Op, Sample

_AXES = np.array(
    [[-0.5675, 0.7192, 0.4009], [-0.5808, -0.0045, -0.814], [-0.5836, -0.6948, 0.4203]]
)
_STRENGTHS = np.array([0.2175, 0.0188, 0.0045])


class ResizeShort(ops.Resize):
    deterministic = True
    uses_globals = False

    def output_size(self, height: int, width: int, ctx: Context) -> tuple[int, int]:
        factor = min(super().output_size(height, width, ctx)) / min(height, width)
        return round(height * factor), round(width * factor)


class CropAtRatio(CropImage):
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


class EitherLayout(Op):
    """For a list that does not tell which axis holds the channels: the image's shape does."""

    def __init__(self, hwc: Any, chw: Any) -> None:
        self._hwc, self._chw = hwc, chw

    def __call__(self, sample: Sample, ctx: Context) -> Any:
        shape = np.shape(sample.get("image", ()))
        planar = len(shape) == 3 and shape[0] <= 4 < shape[2]
        return (self._chw if planar else self._hwc)(sample, ctx)


class PCALighting(Op):
    """AlexNet's colour noise, along the principal axes of ImageNet's colours."""

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        shape = np.shape(sample.get("image", ()))
        if shape[2:] != (3,):
            raise SampleError(f"PCALighting needs a decoded (height, width, 3) image, not {shape}.")
        offsets = _AXES @ (ctx.rng.normal(0, 0.1, 3) * _STRENGTHS)
        image = np.array(sample["image"], np.float32, order="C")
        # Whole rows at a time: NumPy is slow to broadcast over three channels.
        image.reshape(shape[0], -1)[...] += np.tile(offsets.astype(np.float32), shape[1])
        sample["image"] = image
        return sample
