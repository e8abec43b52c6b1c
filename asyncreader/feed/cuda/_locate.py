"""A worker's part in decoding on the device: it checks the file and draws the geometry.

Checks and draws are the operators' own, in their order, so errors and crops are as on the CPU.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._context import Context, Sample, Transform
from ..._errors import ConfigError
from ...native import Geometry
from ...ops import Decode, Operator, RandomFlip, Resize
from ...ops.internal import (
    TURNS,
    Crop,
    Encoded,
    JpegHeader,
    fuse,
    group_geometry,
    stock,
    uses_globals,
)

_BLOCK = 16  # Regions begin on whole blocks, as some decoders ask.
_MARGIN = 2  # Chroma is interpolated from its neighbours, but not across a region's edge.

Taps = tuple[float, float, float, int, int]
"""`Axis` of kernels.cu, less its stride."""


class Located(NamedTuple):
    """Stands for an image: what to decode of its file, and how to resample that."""

    shape: tuple[int, int, int]
    region: tuple[int, int, int, int]  # Top, left, bottom and right of the stored image.
    down: Taps
    across: Taps
    transposed: bool


class Decoded(NamedTuple):
    """Stands for an image that a worker has made. As an array it would be stacked."""

    pixels: NDArray[np.uint8]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.pixels.shape


@dataclass(slots=True)
class _Axis:
    """Pixel i of `count` is centred on the stored pixel `first + i * step`."""

    count: int
    high: int
    low: int = 0
    first: float = 0
    step: float = 1
    reach: float = 1

    def crop(self, start: int, count: int) -> None:
        self.first += start * self.step
        self.count = count

    def flip(self) -> None:
        self.first += (self.count - 1) * self.step
        self.step = -self.step

    def resize(self, count: int, antialias: bool) -> None:
        """Only once. The filter sees nothing of what has been cropped away by now."""
        self.low, self.high = map(round, self._ends())
        scale = self.count / count
        self.first += (scale - 1) / 2 * self.step
        self.step *= scale
        self.count, self.reach = count, max(1, scale) if antialias else 1

    def cut(self, side: int) -> tuple[int, int, Taps]:
        """The stretch to decode, and the taps within it."""
        lowest, highest = self._ends()
        low = max(self.low, math.floor(lowest - self.reach))
        high = min(self.high, math.ceil(highest + self.reach))
        start = max(0, low - _MARGIN) // _BLOCK * _BLOCK
        stop = min(side, (high + _MARGIN) // _BLOCK * _BLOCK + _BLOCK)
        return start, stop, (self.first - start, self.step, self.reach, low - start, high - start)

    def _ends(self) -> list[float]:
        return sorted((self.first, self.first + (self.count - 1) * self.step))


class DecodeHere(Operator):
    """For files that the device cannot take."""

    def __init__(self, head: Sequence[Transform], fused: bool) -> None:
        self._chain: list[Any] = fuse(head) if fused else list(head)
        self.uses_globals = any(map(uses_globals, head))

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        for op in self._chain:
            sample = op(sample, ctx)
        sample["image"] = Decoded(sample["image"])
        return sample


class Locate(Operator):
    def __init__(self, head: Sequence[Any], otherwise: DecodeHere) -> None:
        _check(head)
        self.decode: Decode = head[0]
        self._runs, self._otherwise = group_geometry(head[1:]), otherwise
        self.uses_globals = otherwise.uses_globals

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        file = Encoded(self.decode, sample)
        header = file.header
        # The device is given the file as it was read, so not one that needed mending.
        if not (isinstance(header, JpegHeader) and file.data is sample["data"]):
            return self._otherwise(sample, ctx)
        if not _is_plain(file.data, header):
            return self._otherwise(sample, ctx)
        rows, columns = (_Axis(side, side - 1) for side in (header.height, header.width))
        *flips, transposed = TURNS[file.orientation]
        _flip((rows, columns), flips)
        down, across = (columns, rows) if transposed else (rows, columns)
        for run in self._runs:
            _follow(run.draw(down.count, across.count, ctx), down, across)
        top, bottom, row_taps = rows.cut(header.height)
        left, right, column_taps = columns.cut(header.width)
        taps = (column_taps, row_taps) if transposed else (row_taps, column_taps)
        shape = (down.count, across.count, 3)
        sample["image"] = Located(shape, (top, left, bottom, right), *taps, transposed)
        del sample["data"]
        return sample


def _follow(geometry: Geometry, down: _Axis, across: _Axis) -> None:
    for i, axis in enumerate((down, across)):
        axis.crop(geometry.box[i], geometry.box[2 + i])
        if geometry.filter is not None:
            axis.resize(geometry.size[i], geometry.filter[1])
        axis.crop(geometry.window[i], geometry.window[2 + i])
    _flip((down, across), (geometry.flip_rows, geometry.flip_columns))


def _flip(axes: Sequence[_Axis], flips: Sequence[int]) -> None:
    for axis, flip in zip(axes, flips, strict=True):
        if flip:
            axis.flip()


def _resize_of(op: Any) -> Resize | None:
    return op if isinstance(op, Resize) else getattr(op, "_resize", None)


def _is_plain(data: bytes, header: JpegHeader) -> bool:
    """Grey or YCbCr, in 8 bits. Decoders differ on the colours of other files."""
    if header.precision != 8 or header.components not in (1, 3):
        return False
    adobe = data.find(b"\xff\xee\x00\x0eAdobe", 0, header.scan_at)
    untransformed = adobe >= 0 and data[adobe + 15 : adobe + 16] == b"\0"
    names = data[header.height_at + 5 : header.height_at + 12 : 3]
    return header.components == 1 or not (untransformed or names == b"RGB")


def _check(head: Sequence[Any]) -> None:
    if not head or not stock(head[0], Decode):
        raise refuse_decoding("the transforms must begin with ops.Decode()")
    if head[0].strict:
        raise refuse_decoding("the device's decoder cannot be strict")
    for op in head[1:]:
        if not stock(op, (Crop, Resize, RandomFlip)):
            raise refuse_decoding(
                f"{op!r} cannot run on the device. Decode may be followed by crops, one resize "
                "and flips, and then by Normalize and ToCHW"
            )
    resizes = [resize for op in head if (resize := _resize_of(op)) is not None]
    names = [name for resize in resizes for name, _ in resize._resampler.filters]
    if names not in ([], ["bilinear"]):
        raise refuse_decoding("the device resizes once, and with the bilinear filter only")


def refuse_decoding(why: str) -> ConfigError:
    return ConfigError(f"With Cuda(decode=True), {why}. Change that, or leave out decode=True.")
