"""The two device stages, and which part of the work each takes from the workers."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ... import _host
from ..._context import Context, Mix, Sample, Transform
from ..._errors import ConfigError, SampleError
from ..._stack import check_shapes
from ...ops.internal import split_tail
from .._cuda_options import Cuda, as_cuda
from .._stage import DeviceStage, Files
from ._decode import Decoder, Region, resample
from ._device import Device, Transfer
from ._driver import CudaError
from ._finish import Ending, HandOver, Pixels, can_mix, statistics
from ._locate import Decoded, DecodeHere, Locate, refuse_decoding

logger = logging.getLogger("asyncreader")

Fields: TypeAlias = dict[str, Any]
Collate: TypeAlias = Callable[[list[Sample]], Mapping[str, Any]]

_DECODERS = 2  # One prepares a batch on the host while the other's is on the device.


def open_stage(
    device: object,
    transforms: Sequence[Transform],
    collate: Collate | None,
    mix: Sequence[Mix],
    arena: object,
    fuse: bool,
) -> DeviceStage:
    """The arena's pages are found through the arrays that are delivered."""
    options = as_cuda(device)
    try:
        if options.decode:
            return Decoding(options, transforms, collate, mix, fuse)
        return Copying(options, transforms, collate, mix)
    except CudaError as error:
        raise ConfigError(f"cuda:{options.index} cannot be used: {error}") from error


class Copying:
    """Workers make the pixels. If the chain's tail can move, those cross the bus as they are."""

    reads_files = False

    def __init__(
        self,
        options: Cuda,
        transforms: Sequence[Transform],
        collate: Collate | None,
        mix: Sequence[Mix],
    ) -> None:
        self.transforms, self.collate, self.mix = transforms, collate, mix
        self.fallback: Sequence[Transform] = ()
        self._dtype, self._ending = options.dtype, None
        head, tail = split_tail(transforms)
        # Collating and mixing follow the tail, so it stays wherever one of them does.
        if tail is not None and tail.normalize is not None and collate is None and can_mix(mix):
            self.transforms, self.mix = [*head, HandOver(tail)], ()
            self._ending = Ending.of(tail, mix, options.dtype)
        self._device = Device(options.index)

    async def deliver(
        self, fields: Fields, valid: NDArray[np.bool_], ctx: Context, files: Files | None = None
    ) -> Fields:
        return await asyncio.wrap_future(self._device.calls.submit(self._send, fields, valid, ctx))

    def close(self) -> None:
        self._device.close()

    def _send(self, fields: Fields, valid: NDArray[np.bool_], ctx: Context) -> Fields:
        with self._device.transfer() as transfer:
            if self._ending is not None:
                image = fields["image"]
                pixels = Pixels(transfer.send(image), image.shape, image.dtype.name)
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
    pixels = Pixels(transfer.send(image), flat, image.dtype.name)
    converted = Ending(dtype).run(transfer, pixels, {}, np.ones(flat[0], bool), ctx)["image"]
    converted.shape = image.shape
    return converted


def _upload(transfer: Transfer, fields: Fields) -> Fields:
    return {name: transfer.field(value) for name, value in fields.items()}


class Decoding:
    """Workers check each file and draw its crop. The device does the rest."""

    reads_files = True

    def __init__(
        self,
        options: Cuda,
        transforms: Sequence[Transform],
        collate: Collate | None,
        mix: Sequence[Mix],
        fuse: bool,
    ) -> None:
        if collate is not None:
            raise refuse_decoding("workers have no images to give to collate= or slots=")
        if not can_mix(mix):
            raise refuse_decoding("mix must be one Mixup or Cutmix, or a OneOf of them")
        head, tail = split_tail(transforms)
        here = DecodeHere(head, fuse)
        locate = Locate(head, here)
        self.transforms: Sequence[Transform] = [locate]
        self.fallback: Sequence[Transform] = [here]
        self.collate: Collate | None = None
        self.mix: Sequence[Mix] = ()
        self._bgr = locate.decode.order == "bgr"
        self._ending = Ending.of(tail, mix, options.dtype)
        try:
            statistics(self._ending.normalize, 3)
        except SampleError as error:
            raise ConfigError(error.reason) from None
        self._images = self._fell_back = 0
        threads = max(1, _host.default_workers() // _DECODERS)
        with contextlib.ExitStack() as stack:
            self._device = stack.enter_context(contextlib.closing(Device(options.index)))
            self._decoders = [
                stack.enter_context(contextlib.closing(Decoder(self._device.driver, threads)))
                for _ in range(_DECODERS)
            ]
            self._undo = stack.pop_all()

    async def deliver(
        self, fields: Fields, valid: NDArray[np.bool_], ctx: Context, files: Files | None = None
    ) -> Fields:
        assert files is not None
        check_shapes("image", [image.shape for image in fields["image"]])
        decoder = min(self._decoders, key=lambda decoder: decoder.waiting)
        decoder.waiting += 1
        try:
            work = decoder.calls.submit(self._decode, decoder, files, fields, valid, ctx)
            delivered = await asyncio.wrap_future(work)
        finally:
            decoder.waiting -= 1
        self._count(fields["image"])
        return delivered

    def close(self) -> None:
        self._undo.close()

    def _decode(self, decoder: Decoder, files: Files, fields: Fields, *rest: Any) -> Fields:
        regions = decoder.decode(fields["image"], files)
        # Waiting here keeps the decoder from its next batch while a kernel reads this one.
        return self._device.calls.submit(self._send, regions, fields, *rest).result()

    def _send(
        self, regions: dict[int, Region], fields: Fields, valid: NDArray[np.bool_], ctx: Context
    ) -> Fields:
        with self._device.transfer() as transfer:
            pixels = resample(transfer, fields["image"], regions, self._bgr)
            return _upload(transfer, self._ending.run(transfer, pixels, fields, valid, ctx))

    def _count(self, images: list[Any]) -> None:
        """Says so at the first file that falls back, and whenever their number has doubled."""
        before = self._fell_back
        self._images += len(images)
        self._fell_back += sum(isinstance(image, Decoded) for image in images)
        if self._fell_back.bit_length() > before.bit_length():
            logger.warning(
                "The workers have decoded %d of %d images, which the GPU could not take.",
                self._fell_back,
                self._images,
            )
