"""Boxes, masks and points: how `preview` draws them, and what `check` doubts in them."""

from __future__ import annotations

import colorsys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from ..base.errors import SampleError, name_sample
from ..ops.internal import Array, EncodedMasks
from ..sources import Coco
from ..sources.internal import path_of
from ._target import class_name

_OVERHANG = 1  # Pixels by which annotation tools' rounding may pass an edge.
_GOLDEN_TURN = 0.618  # Steps of it keep any few hues apart.
_CROWD = (160, 160, 160)


def draw_objects(pixels: Array, objects: Mapping[str, Any], names: Sequence[str]) -> None:
    """`objects` may have "masks", "boxes", "points", and "labels" and "crowd" for the boxes."""
    thickness = max(pixels.shape) // 320 + 1
    labels, crowd = _class_numbers(objects), objects.get("crowd", ())

    def colour(number: int) -> tuple[int, ...]:
        if number < len(crowd) and crowd[number]:
            return _CROWD
        hue = (labels[number] if number < len(labels) else number) * _GOLDEN_TURN % 1
        return tuple(round(255 * level) for level in colorsys.hsv_to_rgb(hue, 0.85, 1))

    for number, mask in enumerate(objects.get("masks", ())):
        if mask.shape == pixels.shape[:2]:
            pixels[mask != 0] = (pixels[mask != 0] + np.array(colour(number))) // 2
    for number, box in enumerate(objects.get("boxes", ())):
        left, top, right, bottom = (round(float(edge)) for edge in box)
        cv2.rectangle(pixels, (left, top), (right - 1, bottom - 1), colour(number), thickness)
        if number < len(labels):
            name = class_name(labels[number], names)
            text = name if name.isascii() and name.isprintable() else str(labels[number])
            at, font = (left + 2 * thickness, top + 9 * thickness), cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(pixels, text, at, font, 0.3 * thickness, colour(number), 1, cv2.LINE_AA)
    points = np.asarray(objects.get("points", ()))
    for x, y, visible in points.reshape(-1, 3) if points.shape[-1] == 3 else ():
        if visible:
            cv2.circle(pixels, (int(x), int(y)), 2 * thickness, (255, 255, 255), cv2.FILLED)


def objects_caption(objects: Mapping[str, Any], names: Sequence[str]) -> str:
    counts = Counter(class_name(label, names) for label in _class_numbers(objects)).most_common()
    return ", ".join(name + f" × {count}" * (count > 1) for name, count in counts) or "no objects"


def _class_numbers(objects: Mapping[str, Any]) -> list[int]:
    labels = np.asarray(objects.get("labels", ()))
    return list(labels.tolist()) if labels.ndim == 1 and labels.dtype.kind in "iu" else []


def draw_every_mask(masks: EncodedMasks) -> None:
    """That finds their faults. All are told at once."""
    faults = []
    for number in range(len(masks)):
        try:
            masks[number]
        except SampleError as error:
            faults.append(error.reason)
    if faults:
        raise SampleError("; ".join(faults))


def odd_boxes(source: Coco) -> Iterator[str]:
    largest, count = 0.0, 0
    yield from (f"{fault}, so it is left out." for fault in source._strays())
    for index in range(len(source)):
        try:
            record = source[index]
        except SampleError:
            continue  # It is among the bad samples.
        boxes, (height, width) = np.asarray(record["boxes"]), record["original"].size
        starts, ends, corner = (
            boxes[:, :2],
            boxes[:, 2:],
            np.array([width or np.inf, height or np.inf]),
        )
        largest, count = max(largest, (ends - starts).max(initial=0)), count + len(boxes)
        empty = np.asarray((ends <= starts).any(1))
        outside = np.asarray(((ends <= 0) | (starts >= corner)).any(1))
        beyond = ((starts < -_OVERHANG) | (ends > corner + _OVERHANG)).any(1)
        for row in np.flatnonzero(empty | outside | beyond):
            fault = "lies outside" if outside[row] else "reaches outside"
            fault = "is empty" if empty[row] else f"{fault} the image of {height} × {width}"
            box = ", ".join(map("{:g}".format, [*starts[row], *(ends - starts)[row]]))
            sample = name_sample(path_of(record), index, source.locate(index))
            yield f"{sample}: the box of {source._object_names(index)[row]}, [{box}], {fault}."
    if count and largest <= 1:
        yield "No box is larger than a pixel. Are they shares of the image? They must be pixels."
