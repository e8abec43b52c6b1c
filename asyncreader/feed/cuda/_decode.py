"""Decoding regions of JPEG files with nvImageCodec, and resampling them into a batch."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import simplejpeg

from ..._errors import explain
from ..._threads import OwnThread
from .._stage import Files, NotTaken
from ._device import Transfer
from ._driver import CudaError, Driver
from ._finish import Pixels
from ._kernels import RESAMPLE, SOURCE, pack
from ._locate import Decoded, Located

# Chroma as libjpeg makes it. Older nvJPEG would otherwise refuse regions, for the sake of an
# edge that our margin throws away.
_OPTIONS = ":fancy_upsampling=1 :enable_roi_fancy_upsampling=1"


class Region(NamedTuple):
    """Decoded RGB pixels on the device."""

    address: int
    row_bytes: int


def load_codec() -> Any:
    return importlib.import_module("nvidia.nvimgcodec")


class Decoder:
    """Has a thread and a stream of its own, and its images never leave that thread.

    nvImageCodec frees an image on the stream that decoded it, and in the current context of
    whichever thread drops it.
    """

    def __init__(self, driver: Driver, threads: int) -> None:
        self.calls = OwnThread("cuda-decode")
        self.waiting = 0
        self._driver = driver
        self._stream: int | None = None
        self._decoder: Any = None
        self._images: list[Any] = []
        try:
            self.calls.submit(self._open, threads).result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.calls.post(self._close)
        self.calls.stop()
        self.calls.thread.join()

    def decode(self, images: Sequence[Located | Decoded], files: Files) -> dict[int, Region]:
        """The located rows' regions: complete, and intact until the next call. Only in `calls`."""
        assert self._stream is not None
        wanted = {row: image for row, image in enumerate(images) if isinstance(image, Located)}
        wholes, parts = [], {}
        for row, image in wanted.items():
            # Its parser is stricter than libjpeg's.
            with contextlib.suppress(RuntimeError, ValueError):
                if (data := files.data[row]) is not None:
                    wholes.append(self._codec.CodeStream(data))  # A part does not keep its whole.
                    region = self._codec.Region(*image.region)
                    parts[row] = wholes[-1].get_sub_code_stream(region=region)
        # Only now, so that the allocator has no pause in which to give their memory up.
        self._images.clear()
        try:
            if parts:
                self._images = self._decoder.decode(
                    list(parts.values()), params=self._params, cuda_stream=self._stream
                )
        except (RuntimeError, ValueError) as error:
            raise CudaError(f"nvImageCodec failed: {explain(error)}") from error
        finally:
            self._driver.call("cuStreamSynchronize", self._stream)
        regions = {
            row: found
            for row, image in zip(parts, self._images, strict=True)
            if (found := _region(image, wanted[row])) is not None
        }
        if refused := [row for row in wanted if row not in regions]:
            raise NotTaken(refused)
        return regions

    def _open(self, threads: int) -> None:
        self._driver.adopt_thread()
        try:
            self._codec = codec = load_codec()
        except ImportError as error:
            raise CudaError(
                f"decode=True needs nvImageCodec, which cannot be imported ({error}). "
                'Install the "cuda-decode" extra: pip install ".[cuda-decode]"'
            ) from error
        self._stream = self._driver.new_stream()
        kinds = codec.BackendKind  # Not CPU_ONLY: the workers do that, as they always do.
        backends = (kinds.HW_GPU_ONLY, kinds.GPU_ONLY, kinds.HYBRID_CPU_GPU)
        self._params = codec.DecodeParams(
            apply_exif_orientation=False, color_spec=codec.ColorSpec.SRGB
        )
        try:
            self._decoder = codec.Decoder(
                device_id=self._driver.index,
                max_num_cpu_threads=threads,
                backends=[codec.Backend(kind) for kind in backends],
                options=_OPTIONS,
            )
        except RuntimeError as error:
            raise CudaError(f"nvImageCodec cannot make a decoder: {error}") from error
        self._try_out()

    def _try_out(self) -> None:
        """Without nvJPEG it refuses every file, and all would fall back to the workers."""
        data = simplejpeg.encode_jpeg(np.zeros((64, 64, 3), np.uint8), colorsubsampling="420")
        taps = (0, 1, 1, 0, 31)
        try:
            self.decode([Located((32, 32, 3), (16, 16, 48, 48), taps, taps, False)], Files([data]))
        except NotTaken:
            raise CudaError(
                "nvImageCodec cannot decode a plain JPEG file on it. Is nvidia-nvjpeg installed?"
            ) from None

    def _close(self) -> None:
        self._images.clear()
        self._decoder = None
        if self._stream is not None:
            self._driver.tidy("cuStreamSynchronize", self._stream)
            self._driver.tidy("cuStreamDestroy", self._stream)


def _region(image: Any, wanted: Located) -> Region | None:
    """None unless it is just what the kernel expects: a stray read would end the whole process."""
    if image is None:
        return None
    top, left, bottom, right = wanted.region
    found = image.__cuda_array_interface__
    strides = tuple(found.get("strides") or (3 * (right - left), 3, 1))
    form = (tuple(found["shape"]), np.dtype(found["typestr"]), strides[1:])
    if form != ((bottom - top, right - left, 3), np.uint8, (3, 1)):
        return None
    return Region(found["data"][0], strides[0])


def resample(
    transfer: Transfer, images: Sequence[Located | Decoded], regions: dict[int, Region], bgr: bool
) -> Pixels:
    """The images, which have one shape, as a uint8 batch."""
    rows, (height, width, _) = len(images), images[0].shape
    sources = []
    for row, image in enumerate(images):
        if isinstance(image, Located):
            address, row_bytes = regions[row]
            down, across = (3, row_bytes) if image.transposed else (row_bytes, 3)
            sources.append((address, (*image.down, down), (*image.across, across), bgr))
        else:
            unchanged = (0, 1, 1, 0, height - 1, 3 * width), (0, 1, 1, 0, width - 1, 3)
            sources.append((transfer.send(image.pixels), *unchanged, False))
    out = transfer.scratch(rows * height * width * 3)
    table = transfer.send(np.array(sources, SOURCE))
    job = pack(RESAMPLE, sources=table, out=out, rows=rows, height=height, width=width)
    transfer.launch("resample", job)
    return Pixels(out, (rows, height, width, 3), "uint8")
