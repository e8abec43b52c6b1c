"""One sample's boxes, masks and points, on their way through a Joint."""

from __future__ import annotations

import abc
import dataclasses
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array
from ...base.errors import SampleError
from ...data.context import Sample
from ...data.ragged import Rows
from ...data.values import as_array
from ..base.left_behind import BOXES, POINTS, targets_in
from ..image.original import Original, settle_size
from ..image.placement import Placement

USUAL_FIELDS = frozenset({"boxes", "mask", "masks", "labels"})
"""Joint's defaults, which a sample may lack."""


class EncodedMasks(abc.ABC):
    """A mask for each object, not yet drawn. `np.asarray` gives uint8 (n, height, width)."""

    shape: tuple[int, int, int]
    dtype = np.dtype(np.uint8)

    @abc.abstractmethod
    def __getitem__(self, number: int) -> Array: ...

    @abc.abstractmethod
    def for_size(self, size: tuple[int, int]) -> EncodedMasks:
        """The same, once the size of an image is known that the source did not know."""

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: object = None) -> Array:
        masks = np.empty(self.shape, dtype or self.dtype)
        for number in range(len(self)):
            masks[number] = self[number]
        return masks


class Fields(NamedTuple):
    """A Joint's arguments."""

    boxes: str | None
    masks: tuple[str, ...]
    points: str | None
    pairs: tuple[tuple[int, int], ...]
    per_box: tuple[str, ...]
    min_size: float
    min_visible: float
    mask_fill: float | None


class JointTargets:
    """Gathers the moves of a sample's pixels into one placement, then moves its targets once."""

    def __init__(self, fields: Fields, sample: Sample) -> None:
        self._fields, self._sample = fields, sample
        for name in (fields.boxes, fields.points, *fields.masks, *fields.per_box):
            if name is not None and name not in sample and name not in USUAL_FIELDS:
                raise SampleError(f"Joint follows {name!r}, but the sample has {list(sample)}.")
        if "original" in sample and type(sample["original"]) is not Original:
            raise SampleError('Joint writes the field "original", which the sample has already.')
        self.placement: Placement | None = None
        self._boxes = _boxes(fields.boxes, sample[fields.boxes]) if fields.boxes in sample else None
        self.kept = np.ones(0 if self._boxes is None else len(self._boxes), bool)

    def follow(self, move: Placement) -> None:
        if self.placement is not None:
            self.placement = self.placement.then(move)
            return
        original = settle_size(self._sample, move.source_size)
        if original is not None and (size := original._way_there.size) != move.source_size:
            raise SampleError(
                "its targets are for {} × {} pixels, but the image has {} × {}. Whatever crops, "
                "resizes or turns it must stand inside the Joint".format(*size, *move.source_size)
            )
        self.placement = move

    def boxes_now(self, size: tuple[int, int]) -> Array | None:
        """In the image as it is by now, which has that size. `kept` says which still count."""
        if self._boxes is None:
            return None
        return (self.placement or Placement.whole(size)).boxes(self._boxes)

    def _followed(self) -> tuple[Original, list[str], list[str]]:
        """With the names of the masks, and of the fields that have a row for each box."""
        fields, sample = self._fields, self._sample
        assert self.placement is not None
        original = sample.get("original") or Original(self.placement.source_size)
        masks = dict.fromkeys(name for name in (*fields.masks, *original._masks) if name in sample)
        per_box = [name for name in (*fields.per_box, *original._per_box) if name in sample]
        return original, list(masks), per_box

    def left_behind(self) -> list[str]:
        """The targets that the Joint knows nothing of. `boxes=None` and `masks=None` mean to."""
        fields, placement = self._fields, self.placement
        assert placement is not None
        known = {fields.boxes, fields.points, *self._followed()[1]}
        others = {name: value for name, value in self._sample.items() if name not in known}

        def counts(name: str) -> bool:
            if (last := str(name).rpartition(".")[2]) in BOXES:
                return fields.boxes is not None
            return last in POINTS or bool(fields.masks)

        return list(filter(counts, targets_in(others, lambda: placement.source_size)))

    def finish(self, may_pad: bool) -> None:
        fields, sample, placement = self._fields, self._sample, self.placement
        assert placement is not None
        original, masks, per_box = self._followed()
        if self._boxes is not None and fields.boxes is not None:
            sample[fields.boxes] = self._moved_boxes(self._boxes, placement).view(Rows)
            for name in set(per_box) - {fields.boxes, fields.points, *masks}:
                sample[name] = self._kept_rows(name, _array(name, sample[name])).view(Rows)
        for name in masks:
            if isinstance(given := sample[name], bytes | str | os.PathLike):
                what = "bytes" if isinstance(given, bytes) else "name"
                raise SampleError(
                    f"{name!r} is still a file's {what}, not pixels. Decode it in a transform "
                    "before the Joint."
                )
            values = given if isinstance(given, EncodedMasks) else _array(name, given)
            said = name in per_box or isinstance(given, Rows)
            axis = (
                None
                if said and len(values.shape) == 3
                else self._map_axis(name, values, len(masks))
            )
            if axis is None:
                sample[name] = self._moved_masks(name, values, placement)
            else:
                values = np.asarray(values)
                fill = fields.mask_fill if may_pad else fields.mask_fill or 0
                fill = map_fill("Joint", fill, name, values.dtype)
                sample[name] = _moved_map(values, axis, placement, fill)
        if fields.points is not None and fields.points in sample:
            points = _moved_points(fields.points, sample[fields.points], placement)
            points = _swapped(fields.points, points, fields.pairs, placement.mirrored)
            if points.ndim == 3 or fields.points in per_box:
                points = self._kept_rows(fields.points, points)
            sample[fields.points] = points.view(Rows)
        whole_way = original._placement.then(placement) if original._placement else placement
        sample["original"] = dataclasses.replace(original, _placement=whole_way)

    def _moved_boxes(self, boxes: Array, placement: Placement) -> Array:
        moved = placement.boxes(boxes).astype(np.float32)
        sides = moved[:, 2:] - moved[:, :2]
        self.kept &= ((sides >= self._fields.min_size) & (sides > 0)).all(1)
        if share := self._fields.min_visible:
            whole = (boxes[:, 2:] - boxes[:, :2]).prod(1)
            whole *= abs(placement.down.scale * placement.across.scale)
            self.kept &= sides.prod(1) >= (share - 1e-4) * whole  # The sides are float32.
        return np.asarray(moved[self.kept])

    def _kept_rows(self, name: str, values: Array) -> Array:
        if self._boxes is None:
            return values
        if values.shape[:1] != self.kept.shape:
            raise SampleError(
                f"{name!r} needs a row for each of the {len(self.kept)} boxes, "
                f"but has shape {values.shape}."
            )
        return np.asarray(values[self.kept])

    def _map_axis(self, name: str, values: Array | EncodedMasks, fields: int) -> int | None:
        """Where the height is, in a map of the whole image. None for anything else."""
        assert self.placement is not None
        size, boxes = self.placement.source_size, self._boxes
        if isinstance(values, EncodedMasks):
            return None
        if values.shape[1:] != size:
            return 0 if values.shape[:2] == size and values.ndim <= 3 else None
        count = len(values)
        if boxes is not None and (name == "masks" or count != 1):
            return None
        if boxes is not None and len(boxes) != 1:
            return 1
        if self._fields.mask_fill and fields == 1:
            return 1
        if boxes is None and name == "mask" and count == 1:
            return 1
        # Only the values are left to tell a class map from objects' masks.
        may_be_map = count == 1 or name == "mask"
        return 1 if may_be_map and not np.isin(values, (0, 1, 255)).all() else None

    def _moved_masks(self, name: str, masks: Array | EncodedMasks, placement: Placement) -> Array:
        size = placement.source_size
        if masks.shape == (0,):
            masks = np.zeros((0, *size), np.uint8)
        if masks.shape[1:] != size:
            raise SampleError(
                f"{name!r} has shape {masks.shape}, but a mask of this image has {size}, "
                f"and several have (n, {size[0]}, {size[1]})."
            )
        numbers = self._kept_rows(name, np.arange(len(masks))).tolist()
        each: Iterator[Array] = (masks[number] for number in numbers)
        return placement.masks(each, len(numbers), masks.dtype).view(Rows)


def _moved_map(values: Array, axis: int, placement: Placement, fill: float) -> Array:
    if values.ndim == 2:
        return placement.mask(values, fill)
    channels = 0 if axis else 2
    planes = [placement.mask(plane, fill) for plane in np.moveaxis(values, channels, 0)]
    return np.stack(planes, channels)


def map_fill(op: str, fill: float | None, name: str, dtype: np.dtype[Any]) -> float:
    """What pads a map of the whole image. A guess, or a fill that wrapped around, is a class."""
    if fill is None:
        if dtype.kind == "b":
            return 0
        raise SampleError(
            f"{op} may pad {name!r}, and does not know with what. Give it mask_fill=255, or "
            "whichever value your loss ignores, or mask_fill=0 if padding is class 0."
        )
    if dtype.kind in "biu":
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        if not low <= fill <= high or fill % 1:
            raise SampleError(f"mask_fill={fill:g} does not fit {name!r}, which is {dtype}.")
    return fill


def _array(name: str, value: Any, dtype: Any = None) -> Array:
    if dtype is None and isinstance(value, list | tuple) and not value:
        dtype = np.int64  # As labels are. NumPy would make floats.
    try:
        return np.asarray(as_array(value), dtype)
    except (TypeError, ValueError) as error:
        raise SampleError(f"{name!r} cannot be made an array: {error}") from None


def _boxes(name: Any, value: Any) -> Array:
    boxes = _array(name, value, np.float64)
    if boxes.shape == (0,):
        return boxes.reshape(0, 4)
    if boxes.shape[1:] != (4,):
        raise SampleError(f"{name!r} must have shape (n, 4), not {boxes.shape}.")
    sound = (boxes[:, :2] <= boxes[:, 2:]).all(1) & np.isfinite(boxes).all(1)
    if not sound.all():
        raise SampleError(
            f"{name!r} holds {boxes[sound.argmin()].tolist()}, which is not left, top, right "
            "and bottom. Are the last two a width and a height?"
        )
    return boxes


def _swapped(name: str, points: Array, pairs: tuple[tuple[int, int], ...], mirrored: bool) -> Array:
    if not pairs or not points.size:
        return points
    order = np.arange(points.shape[-2])
    if (last := max(map(max, pairs))) >= len(order):
        raise SampleError(f"Joint's pairs name the point {last}, but {name!r} has {len(order)}.")
    for left, right in pairs if mirrored else ():
        order[left], order[right] = right, left
    return points[..., order, :]


def _moved_points(name: str, value: Any, placement: Placement) -> Array:
    given = _array(name, value, np.float64)
    if given.shape == (0,):
        given = given.reshape(0, 2)
    if given.ndim not in (2, 3) or given.shape[-1] not in (2, 3):
        raise SampleError(
            f"{name!r} must have shape (n, 2) or (boxes, n, 2), or a third column for visibility, "
            f"not {given.shape}."
        )
    points = np.ones((*given.shape[:-1], 3), np.float32)
    points[..., : given.shape[-1]] = given
    points[..., :2] = moved = placement.points(given[..., :2])
    points[~placement.shows(moved), 2] = 0
    return points
