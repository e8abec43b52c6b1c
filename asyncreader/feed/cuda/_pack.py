"""A worker's part in decoding on the device: it draws the geometry, and packs the file.

The draws are the operators' own. Whatever the native kernel does not pack goes through the ordinary
transforms instead, so pixels and errors are always those of the CPU.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ... import native
from ...base.errors import ConfigError
from ...data.context import Context, Sample
from ...native import DeviceNeeds, Geometry, Turn
from ...ops import Decode, Operator, Resize
from ...ops.internal import TURNS, Encoded, group_geometry, stock, targets_in, uses_globals
from .._stage import NotTaken

# Fields that no sample has.
ENTRY_POINTS, SPILLED = "\0entry points", "\0spilled"
COLUMNS = ("offset", *DeviceNeeds._fields, "height", "width")
"""The numbers that stand for a packed image. At an offset of -1, it is in the field `SPILLED`."""


class PlannedImage(NamedTuple):
    """The arguments of `Kernel.pack`."""

    data: bytes
    turn: Turn
    bgr: bool
    geometry: Geometry
    known: bytes


class FindEntryPoints(Operator):
    """For the cache, which keeps them beside the file."""

    uses_globals = False

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if (kernel := native.kernel()) is not None and type(sample.get("data")) is bytes:
            sample[ENTRY_POINTS] = kernel.entry_points(sample["data"])
        return sample


class PlanImage(Operator):
    """Stands in for `Decode` and the geometry after it."""

    def __init__(self, head: Sequence[Any]) -> None:
        _check(head)
        self._decode: Decode = head[0]
        self._runs = group_geometry(head[1:])
        self.uses_globals = any(map(uses_globals, head))

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        kernel, decode, data = native.kernel(), self._decode, sample.get("data")
        if kernel is None or type(data) is not bytes:
            raise NotTaken
        header = kernel.read_header(data, for_device=True)
        if isinstance(header, str) or header[0] * header[1] > decode.max_pixels:
            raise NotTaken
        height, width, has_metadata = header
        orientation = 1
        if has_metadata or "original" in sample:
            orientation = Encoded(decode, sample).orientation
        if self._runs and targets_in(sample, lambda: Encoded(decode, sample).size):
            raise NotTaken
        ctx._max_pixels = decode.max_pixels
        turn, geometry = self._draw(TURNS[orientation], height, width, ctx)
        if not kernel.can_do(geometry):
            raise NotTaken
        known = sample.get(ENTRY_POINTS, b"")
        sample["image"] = PlannedImage(
            sample.pop("data"), turn, decode.order == "bgr", geometry, known
        )
        ctx._declined = ""
        return sample

    def _draw(self, turn: Turn, height: int, width: int, ctx: Context) -> tuple[Turn, Geometry]:
        """Flips before the resize become part of the turn, and crops before them move its box."""
        sides = (width, height) if turn[2] else (height, width)
        if len(self._runs) < 2:
            return turn, self._runs[0].draw(*sides, ctx) if self._runs else Geometry.whole(*sides)
        reversed_, corner, size = list(turn[:2]), [0, 0], sides
        for run in self._runs[:-1]:
            drawn = run.draw(*size, ctx)
            size = drawn.window[2:]
            for axis, flips in enumerate((drawn.flip_rows, drawn.flip_columns)):
                corner[axis] += drawn.window[axis]
                if flips:
                    corner[axis] = sides[axis] - corner[axis] - size[axis]
                    reversed_[axis ^ turn[2]] ^= True
        last = self._runs[-1].draw(*size, ctx)
        box = (corner[0] + last.box[0], corner[1] + last.box[1], *last.box[2:])
        return (reversed_[0], reversed_[1], turn[2]), last._replace(box=box)


def pack(sample: Sample, room: memoryview, offset: int) -> int:
    """Moves "image" to `room`, at `offset` of the arena, if it fits. Returns its size."""
    image, spilled = sample["image"], None
    if type(image) is PlannedImage:
        size, needs = image.geometry.window[2:], _pack_file(image, room)
        if needs.nbytes > len(room):
            spare = np.empty(needs.nbytes, np.uint8).data
            needs = _pack_file(image, spare)
            spilled = bytes(spare[: needs.nbytes])
    else:
        size, needs = image.shape[:2], DeviceNeeds(image.nbytes, 0, 0, 0)
        if needs.nbytes > len(room):
            spilled = image.tobytes()
        else:
            np.ndarray(image.shape, np.uint8, room)[...] = image
    sample.pop(ENTRY_POINTS, None)
    sample["image"] = np.array((offset if spilled is None else -1, *needs, *size), np.int64)
    sample[SPILLED] = spilled
    return needs.nbytes


def _pack_file(image: PlannedImage, room: memoryview) -> DeviceNeeds:
    kernel = native.kernel()
    assert kernel is not None
    if isinstance(needs := kernel.pack(*image, room), str):
        raise NotTaken
    return needs


def _check(head: Sequence[Any]) -> None:
    if not head or not stock(head[0], Decode):
        raise refuse_decoding("the transforms must begin with ops.Decode()")
    if head[0].strict:
        raise refuse_decoding("the device's decoder cannot be strict")
    for op in head[1:]:
        if not stock(op) or group_geometry([op]) == [op]:
            raise refuse_decoding(
                f"{op!r} cannot run on the device. Decode may be followed by crops, flips, one "
                "resize and one padding, and then by Normalize and ToCHW"
            )
        resize = op if isinstance(op, Resize) else getattr(op, "_resize", None)
        if resize is not None and not set(resize._resampler.filters) <= set(native.DEVICE_FILTERS):
            raise refuse_decoding("the filter must be bilinear, or bicubic with antialiasing")
    runs = group_geometry(head[1:])
    if any(run.resizes or run._pad is not None for run in runs[:-1]):
        raise refuse_decoding("the device resizes once, and pads once, after that")
    if runs and runs[-1]._pad is not None and runs[-1]._pad._byte_fill is None:
        raise refuse_decoding("the device pads only with three bytes, so with no dtype=")


def refuse_decoding(why: str) -> ConfigError:
    return ConfigError(f"With Cuda(decode=True), {why}. Change that, or leave out decode=True.")
