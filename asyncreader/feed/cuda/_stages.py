"""The two device stages, and which part of the work each takes from the workers."""

from __future__ import annotations

import asyncio
import logging
import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...base.errors import ConfigError, SampleError
from ...data.context import Collate, Context, Mix, Transform
from ...memory import Lease
from ...ops.internal import split_tail
from .._cuda_options import Cuda, as_cuda
from .._stage import DeviceStage, Packing
from ._decode import PackedBatch
from ._device import Device, Transfer
from ._driver import CudaError
from ._finish import DeviceEnding, DevicePixels, TailCheck, can_mix, statistics
from ._pack import SPILLED, FindEntryPoints, PlanImage, pack, refuse_decoding

logger = logging.getLogger("asyncreader")

Fields: TypeAlias = dict[str, Any]


def open_stage(
    device: object, transforms: Sequence[Transform], collate: Collate | None, mix: Sequence[Mix]
) -> DeviceStage:
    options = as_cuda(device)
    try:
        return (Decoding if options.decode else Copying)(options, transforms, collate, mix)
    except CudaError as error:
        raise ConfigError(f"cuda:{options.index} cannot be used: {error}") from error


class Copying:
    """Workers make the pixels. If the chain's tail can move, those cross the bus as they are."""

    packing: Packing | None = None

    def __init__(
        self,
        options: Cuda,
        transforms: Sequence[Transform],
        collate: Collate | None,
        mix: Sequence[Mix],
    ) -> None:
        self.transforms, self.collate, self.mix = transforms, collate, mix
        self._dtype, self._ending = options.dtype, None
        head, tail = split_tail(transforms)
        # Collating and mixing follow the tail, so it stays wherever one of them does.
        if tail is not None and tail.normalize is not None and collate is None and can_mix(mix):
            self.transforms, self.mix = [*head, TailCheck(tail)], ()
            self._ending = DeviceEnding.of(tail, mix, options.dtype)
        self._device = Device(options.index)

    async def deliver(
        self, fields: Fields, valid: NDArray[np.bool_], ctx: Context, leases: Sequence[Lease]
    ) -> Fields:
        return await asyncio.wrap_future(self._device.calls.submit(self._send, fields, valid, ctx))

    def close(self) -> None:
        self._device.close()

    def _send(self, fields: Fields, valid: NDArray[np.bool_], ctx: Context) -> Fields:
        with self._device.transfer() as transfer:
            if self._ending is not None:
                image = fields["image"]
                pixels = DevicePixels(transfer.send(image), image.shape, image.dtype.name)
                fields = self._ending.run(transfer, pixels, fields, valid, ctx)
            elif self._dtype is not None:
                fields = fields | {"image": _convert(transfer, fields, self._dtype, ctx)}
            return _upload(transfer, fields)


def _convert(transfer: Transfer, fields: Fields, dtype: str, ctx: Context) -> Any:
    image = fields.get("image")
    if not isinstance(image, np.ndarray) or image.dtype.kind not in "buif" or not image.size:
        raise ConfigError(
            f'Cuda(dtype={dtype!r}) converts "image", but the batch has no such array of '
            f"numbers. Its fields are {list(fields)}."
        )
    if image.dtype.name == dtype:
        return image
    if image.dtype != np.uint8:
        image = image.astype(np.float32, copy=False)
    flat = (*(image.shape[:1] or (1,)), 1, math.prod(image.shape[1:]))
    pixels = DevicePixels(transfer.send(image), flat, image.dtype.name)
    converted = DeviceEnding(dtype).run(transfer, pixels, {}, np.ones(flat[0], bool), ctx)["image"]
    converted.shape = image.shape
    return converted


def _upload(transfer: Transfer, fields: Fields) -> Fields:
    return {name: transfer.field(value) for name, value in fields.items()}


class Decoding:
    """Workers draw each crop and pack its part of the file. The device does the rest."""

    def __init__(
        self,
        options: Cuda,
        transforms: Sequence[Transform],
        collate: Collate | None,
        mix: Sequence[Mix],
    ) -> None:
        if collate is not None:
            raise refuse_decoding("workers have no images to give to collate= or slots=")
        if not can_mix(mix):
            raise refuse_decoding("mix must be one Mixup or Cutmix, or a OneOf of them")
        head, tail = split_tail(transforms)
        self.transforms: Sequence[Transform] = [PlanImage(head)]
        self.collate: Collate | None = None
        self.mix: Sequence[Mix] = ()
        self.packing: Packing | None = Packing([FindEntryPoints()], head, pack, "image")
        self._ending = DeviceEnding.of(tail, mix, options.dtype)
        try:
            statistics(self._ending.normalize, 3)
        except SampleError as error:
            raise ConfigError(error.reason) from None
        self._images = self._fell_back = 0
        self._device = Device(options.index)

    async def deliver(
        self, fields: Fields, valid: NDArray[np.bool_], ctx: Context, leases: Sequence[Lease]
    ) -> Fields:
        work = self._device.calls.submit(self._send, fields, valid, ctx, leases)
        return await asyncio.wrap_future(work)

    def close(self) -> None:
        self._device.close()

    def _send(
        self, fields: Fields, valid: NDArray[np.bool_], ctx: Context, leases: Sequence[Lease]
    ) -> Fields:
        fields = dict(fields)
        batch = PackedBatch(fields["image"], fields.pop(SPILLED), leases)
        with self._device.transfer() as transfer:
            fields = self._ending.run(transfer, batch.decode(transfer), fields, valid, ctx)
            fields = _upload(transfer, fields)
            batch.check(transfer)
        self._count(len(valid), batch.decoded_by_workers)
        return fields

    def _count(self, images: int, fell_back: int) -> None:
        """Says so at the first file that falls back, and whenever their number has doubled."""
        before = self._fell_back
        self._images += images
        self._fell_back += fell_back
        if self._fell_back.bit_length() > before.bit_length():
            logger.warning(
                "The workers have decoded %d of %d images, which the GPU could not take.",
                self._fell_back,
                self._images,
            )
