"""A collate function for images of differing sizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...base.arrays import Array
from ...base.errors import SampleError
from ...codecs.image.limits import MAX_PIXELS
from ...data.context import Sample
from ...data.ragged import Rows
from ...data.stack import RowError, field_names, stack_column
from ..base import arguments as check
from ..base.builtin import BuiltIn, channel_values, fill_values, has_channels_first, size_of
from ..base.left_behind import MASKS
from .targets import EncodedMasks, map_fill


class PadBatch(BuiltIn):
    """Pads a batch's images at the bottom and right, to the least size that `stride` divides.

    Masks are padded too: those for a whole image with `mask_fill`, and objects' with zeros. The
    field "image_size" gives each image's height and width before the padding. With it, an image
    may have `max_pixels`.
    """

    def __init__(
        self,
        stride: int = 32,
        *,
        fill: float | Sequence[float] = 0,
        mask_fill: float | None = None,
        max_pixels: int = MAX_PIXELS,
    ) -> None:
        self.stride = check.whole("stride", stride)
        self.fill = check.per_channel("fill", fill)
        self.mask_fill = None if mask_fill is None else check.number("mask_fill", mask_fill)
        self.max_pixels = check.whole("max_pixels", max_pixels)

    def __call__(self, samples: Sequence[Sample]) -> dict[str, Any]:
        columns = {name: [sample[name] for sample in samples] for name in field_names(samples)}
        if "image_size" in columns:
            raise SampleError(f'{self!r} writes "image_size", which the samples have already.')
        for row, image in enumerate(columns.get("image", [None])):
            if not isinstance(image, np.ndarray) or image.ndim not in (2, 3):
                raise RowError(f'{self!r} needs an array of pixels in "image"', [row])
        sizes = [size_of(image.shape) for image in columns["image"]]
        height, width = (
            -(-max(side) // self.stride) * self.stride for side in zip(*sizes, strict=True)
        )
        if height * width > self.max_pixels:  # A tall image and a wide one make a huge square.
            raise RowError(
                f"{self!r} would pad each image to {height} × {width} pixels, and the limit is "
                f"{self.max_pixels:,}. PadBatch(max_pixels=) raises it",
                sorted(set(np.argmax(sizes, 0).tolist())),
            )
        batch: dict[str, Any] = {}
        for name, values in columns.items():
            if name == "image":
                batch[name] = self._images(values, height, width)
                continue
            shapes = [tuple(getattr(value, "shape", ())) for value in values]
            if [shape[-2:] for shape in shapes] == sizes:
                values = [self._mask(name, value, height, width) for value in values]
            elif [shape[:-1] for shape in shapes] == sizes:
                planes = (np.moveaxis(np.asarray(value), 2, 0) for value in values)
                values = [np.moveaxis(self._mask(name, v, height, width), 0, 2) for v in planes]
            batch[name] = stack_column(name, values)
        return batch | {"image_size": np.array(sizes, np.int64)}

    def _images(self, images: list[Array], height: int, width: int) -> Array:
        first = images[0]
        planar = has_channels_first(first.shape)
        shape = (len(first), height, width) if planar else (height, width, *first.shape[2:])
        batch = np.empty((len(images), *shape), first.dtype)
        channels = len(first) if planar else math.prod(first.shape[2:])
        fill = fill_values(channel_values(self.fill, channels, self), first.dtype)
        for row, (canvas, image) in enumerate(zip(batch, images, strict=True)):
            found = (image.ndim, image.shape[:1] if planar else image.shape[2:], image.dtype)
            if found != (first.ndim, shape[:1] if planar else shape[2:], first.dtype):
                raise RowError(
                    f"{self!r} cannot join an image of {first.dtype} {first.shape} with one of "
                    f"{image.dtype} {image.shape}",
                    (0, row),
                )
            if planar:
                canvas, image = canvas.transpose(1, 2, 0), image.transpose(1, 2, 0)
            rows, columns = image.shape[:2]
            canvas[:rows, :columns] = image
            canvas[rows:] = canvas[:rows, columns:] = fill
        return batch

    def _mask(self, name: str, given: Any, height: int, width: int) -> Array:
        mask = np.asarray(given)
        ragged = isinstance(given, Rows | EncodedMasks)
        padded = np.zeros((*mask.shape[:-2], height, width), mask.dtype)
        of_objects = ragged or (name == "masks" and mask.ndim == 3)
        measures = mask.dtype.kind == "f" and name not in MASKS  # Such as depths, with no classes.
        if not of_objects and not (measures and self.mask_fill is None):
            padded[...] = map_fill("PadBatch", self.mask_fill, name, mask.dtype)
        padded[..., : mask.shape[-2], : mask.shape[-1]] = mask
        return padded.view(Rows) if ragged else padded
