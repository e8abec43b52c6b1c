"""One sample's boxes, masks and points, on their way through a Joint."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...base.arrays import Array
from ...base.errors import SampleError
from ...data.context import Sample
from ...data.ragged import Rows
from ...data.values import as_array
from ..image.original import Original
from ..image.placement import Placement

USUAL_FIELDS = frozenset({"boxes", "mask", "masks", "labels"})
"""Joint's defaults, which a sample may lack."""


class EncodedMasks(abc.ABC):
    """A mask for each object, not yet drawn. `np.asarray` gives uint8 (n, height, width)."""

    shape: tuple[int, int, int]
    dtype = np.dtype(np.uint8)

    @abc.abstractmethod
    def __getitem__(self, number: int) -> Array: ...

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
    per_box: tuple[str, ...]
    min_size: float
    min_visible: float
    mask_fill: float


class Follower:
    """Gathers the moves of a sample's pixels into one placement, then moves its targets once."""

    def __init__(self, fields: Fields, sample: Sample) -> None:
        self._fields = fields
        for name in (fields.boxes, fields.points, *fields.masks, *fields.per_box):
            if name is not None and name not in sample and name not in USUAL_FIELDS:
                raise SampleError(f"Joint follows {name!r}, but the sample has {list(sample)}.")
        self._original: Original | None = sample.get("original")
        if "original" in sample and type(self._original) is not Original:
            raise SampleError('Joint writes the field "original", which the sample has already.')
        self.placement: Placement | None = None
        self._boxes = _boxes(fields.boxes, sample[fields.boxes]) if fields.boxes in sample else None
        self.kept = np.ones(0 if self._boxes is None else len(self._boxes), bool)

    def follow(self, move: Placement) -> None:
        if self.placement is not None:
            self.placement = self.placement.then(move)
            return
        if (
            self._original is not None
            and (size := self._original._way_there.size) != move.source_size
        ):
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

    def finish(self, sample: Sample) -> None:
        fields, placement = self._fields, self.placement
        assert placement is not None
        original = self._original or Original(placement.source_size)
        masks = dict.fromkeys(name for name in (*fields.masks, *original._masks) if name in sample)
        per_box = [name for name in (*fields.per_box, *original._per_box) if name in sample]
        if self._boxes is not None and fields.boxes is not None:
            sample[fields.boxes] = self._moved_boxes(self._boxes, placement).view(Rows)
            for name in set(per_box) - {fields.boxes, fields.points, *masks}:
                sample[name] = self._kept_rows(name, _array(name, sample[name])).view(Rows)
        for name in masks:
            sample[name] = self._moved_masks(name, sample[name], placement)
        if fields.points is not None and fields.points in sample:
            points = _moved_points(fields.points, sample[fields.points], placement)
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

    def _moved_masks(self, name: str, given: Any, placement: Placement) -> Array:
        masks = given if isinstance(given, EncodedMasks) else _array(name, given)
        size = placement.source_size
        if isinstance(masks, np.ndarray):
            if masks.shape == size:
                return placement.mask(masks, fitting(self._fields.mask_fill, masks.dtype, name))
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


def fitting(fill: float, dtype: np.dtype[Any], name: str) -> float:
    """A fill that wrapped around would pass for a class."""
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
