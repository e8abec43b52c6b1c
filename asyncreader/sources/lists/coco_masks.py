"""COCO's segmentations: checked and packed when the file is read, and drawn in a worker."""

from __future__ import annotations

import contextlib
import math
import struct
from array import array
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

import msgspec
import numpy as np
from numpy.typing import NDArray

from ...base.errors import SampleError
from ...base.text import excerpt
from ...ops.internal import EncodedMasks

# A packed mask is a letter and its numbers. Run lengths come after the size that they are for.
_POLYGONS, _RUNS, _COMPRESSED_RUNS = b"p", b"r", b"c"
_HEAD = struct.Struct("<c2I")
_BETWEEN_POLYGONS = array("d", [math.inf]).tobytes()
_Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0, lt=1 << 32)]
_MOST_IMAGES_AWAY = 10  # Drawing walks the whole outline, also where it is outside the image.


class _RunLengths(msgspec.Struct):
    size: tuple[_Count, _Count]
    counts: list[_Count] | Annotated[str, msgspec.Meta(pattern="^[ -~]*$")]


class _Segmentation(msgspec.Struct, array_like=True):
    """Only for a struct does msgspec keep what it has made of the type."""

    shapes: list[list[float] | float] | _RunLengths | None


def pack(segmentation: Any) -> bytes:
    """Empty if there is none. Raises a ValueError that says what is wrong."""
    with contextlib.suppress(msgspec.ValidationError):
        shapes = msgspec.convert([segmentation or None], _Segmentation, strict=False).shapes
        if isinstance(shapes, _RunLengths):
            return _pack_runs(shapes.counts, *shapes.size)
        found: Any = shapes
        if not found or found == [[]]:
            return b""
        if list not in (kinds := set(map(type, found))):
            found = [found]
        elif float not in kinds and len(found) > 2 and set(map(len, found)) == {2}:
            found = [[number for corner in found for number in corner]]
        even = all(type(part) is list and not len(part) % 2 for part in found)
        if even and math.isfinite(sum(map(sum, found))):
            # Four numbers in all are a rectangle as LabelMe keeps it, or a copy of the box.
            return b"" if sum(map(len, found)) == 4 else pack_polygons(found)
    raise ValueError(
        'its "segmentation" must be [[x, y, x, y, ...], ...] or {"size": [height, width], '
        f'"counts": ...}}, not {excerpt(segmentation)}'
    )


def pack_polygons(polygons: list[list[float]]) -> bytes:
    """Fewer than three corners enclose nothing, and pycocotools would take two for a box."""
    return _POLYGONS + _BETWEEN_POLYGONS.join(array("d", p) for p in polygons if len(p) >= 6)


def extent_of(packed: bytes) -> tuple[float, float, float, float] | None:
    """Left, top, right and bottom. None if it covers nothing."""
    if not packed:
        return None
    if packed.startswith(_POLYGONS):
        numbers = np.frombuffer(packed[1:])
        corners = numbers[numbers != math.inf].reshape(-1, 2).clip(-1e9, 1e9)
        starts, ends = corners, corners
    else:
        _, height, width = _HEAD.unpack_from(packed)
        runs = _runs(packed, height, width)
        stops = runs.cumsum(dtype=np.int64)[1::2][runs[1::2] > 0]
        left, top = np.divmod(stops - runs[1::2][runs[1::2] > 0], height or 1)
        right, bottom = np.divmod(stops - 1, height or 1)
        # Runs go down the columns, so one that goes on in the next touches both edges.
        starts = np.stack([left, np.where(left < right, 0, top)], 1)
        ends = np.stack([right + 1, np.where(left < right, height, bottom + 1)], 1)
    return (*starts.min(0).tolist(), *ends.max(0).tolist()) if len(starts) else None


def _pack_runs(counts: Any, height: Any, width: Any) -> bytes:
    if isinstance(counts, str):
        return _HEAD.pack(_COMPRESSED_RUNS, height, width) + counts.encode("ascii")
    return _HEAD.pack(_RUNS, height, width) + array("I", counts).tobytes()


class CocoMasks(EncodedMasks):
    def __init__(
        self, packed: Sequence[bytes], names: Sequence[str], size: tuple[int, int]
    ) -> None:
        self._packed, self._names, self.shape = packed, names, (len(packed), *size)

    def __repr__(self) -> str:
        return "<{} masks of {} × {}, not yet drawn>".format(*self.shape)

    def for_size(self, size: tuple[int, int]) -> CocoMasks:
        return CocoMasks(self._packed, self._names, size)

    def __getitem__(self, number: int) -> NDArray[np.uint8]:
        packed, (_, height, width) = self._packed[number], self.shape
        try:
            if not height:
                raise ValueError("the file gives no size for its image, so decode that first")
            draw = _draw_polygons if packed.startswith(_POLYGONS) else _draw_runs
            return draw(packed, height, width)
        except ValueError as error:
            raise SampleError(f"{self._names[number]}: {error}") from None


def _draw_polygons(packed: bytes, height: int, width: int) -> NDArray[np.uint8]:
    from pycocotools import mask

    numbers = np.frombuffer(packed[1:])
    if not len(numbers):
        return np.zeros((height, width), np.uint8)
    ends = np.flatnonzero(numbers == math.inf).tolist()
    if np.abs(np.delete(numbers, ends)).max() > _MOST_IMAGES_AWAY * max(height, width):
        raise ValueError(f"its polygon reaches far outside the image of {height} × {width}")
    spans = zip([-1, *ends], [*ends, len(numbers)], strict=True)
    polygons = [numbers[before + 1 : end].tolist() for before, end in spans]
    merged = mask.merge(mask.frPyObjects(polygons, height, width))
    return _draw_runs(_pack_runs(merged["counts"].decode(), height, width), height, width)


def _draw_runs(packed: bytes, height: int, width: int) -> NDArray[np.uint8]:
    """Not by pycocotools, which leaves memory unwritten where the runs end early."""
    runs = _runs(packed, height, width)
    values = (np.arange(len(runs)) & 1).astype(np.uint8)
    return values.repeat(runs).reshape(width, height).T


def _runs(packed: bytes, height: int, width: int) -> NDArray[Any]:
    kind, *size = _HEAD.unpack_from(packed)
    if size != [height, width]:
        sizes = (*size, height, width)
        raise ValueError(
            "its run lengths are for {} × {}, but the image has {} × {}".format(*sizes)
        )
    body = packed[_HEAD.size :]
    runs = np.frombuffer(body, np.uintc) if kind == _RUNS else _decompressed(body)
    if runs.sum() != height * width or runs.min(initial=0) < 0:
        raise ValueError(f"its run lengths do not add up to {height} × {width} pixels")
    return runs


def _decompressed(text: bytes) -> NDArray[np.int64]:
    """A character less 48 holds five bits of a signed number, lowest first, and 32 if more follow.

    From the fourth on, a number is the difference from the run that came two before.
    """
    codes = np.frombuffer(text, np.uint8).astype(np.int64) - 48
    lasts = np.flatnonzero(codes < 32)
    lengths = np.diff(lasts, prepend=-1)
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] > 31 or lengths.max() > 7:
        raise ValueError('its "counts" are not compressed run lengths')
    firsts = lasts - lengths + 1
    places = np.arange(len(codes)) - firsts.repeat(lengths)
    runs: NDArray[np.int64] = np.add.reduceat((codes & 31) << 5 * places, firsts)
    runs -= (codes[lasts] >> 4) << 5 * lengths
    runs[1::2], runs[2::2] = runs[1::2].cumsum(), runs[2::2].cumsum()
    return runs
