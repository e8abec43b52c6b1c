"""What a COCO file's categories, images and annotations may hold.

Each reader raises a ValueError that says what is wrong. Numbers may be written as text.
"""

from __future__ import annotations

import math
import re
from typing import Annotated, Any, TypeAlias, TypeVar

import msgspec
from msgspec import Meta

from ...base.text import excerpt
from .coco_masks import extent_of, pack, pack_polygons

T = TypeVar("T")
Id: TypeAlias = int | str
Corners: TypeAlias = tuple[float, float, float, float]
"""Left, top, right and bottom."""

_Coordinate: TypeAlias = Annotated[float, Meta(gt=-1e9, lt=1e9)]
_Side: TypeAlias = Annotated[int, Meta(ge=0, lt=10**9)]
_DIGITS = re.compile(r"\s*-?[0-9]{1,40}\s*")
_WANTED = {
    **dict.fromkeys(("id", "image_id", "category_id"), "a whole number or text"),
    **dict.fromkeys(("height", "width"), "a whole number of pixels"),
    "file_name": "a file's name",
    "bbox": "the numbers [x, y, width, height]",
    "iscrowd": "0 or 1",
    "rotation": "a number of degrees",
}


class CocoCategory(msgspec.Struct):
    id: Id
    name: Any = None


class CocoImage(msgspec.Struct):
    id: Id
    file_name: Annotated[str, Meta(pattern=r"^[^\x00]+$")]
    height: _Side | None = None
    width: _Side | None = None


class CocoAnnotation(msgspec.Struct):
    image_id: Id
    category_id: Id
    bbox: list[_Coordinate] | None = None
    iscrowd: Annotated[int, Meta(ge=0, le=1)] | bool | None = None
    segmentation: Any = None
    attributes: Any = None


class _Attributes(msgspec.Struct):
    rotation: _Coordinate | None = None


def read(entry: Any, kind: type[T]) -> T:
    try:
        return msgspec.convert(entry, kind, strict=False)
    except msgspec.ValidationError as error:
        if not isinstance(entry, dict):
            raise ValueError(f"it must be an object, not {excerpt(entry)}") from None
        named = re.search(r"`(?:\$\.)?(\w+)[^`]*`$", str(error))
        if named is None or (key := named[1]) not in _WANTED:
            raise
        raise (
            _wrong(key, entry[key]) if key in entry else ValueError(f'it has no "{key}"')
        ) from None


def _wrong(key: str, value: Any) -> ValueError:
    return ValueError(f'its "{key}" must be {_WANTED[key]}, not {excerpt(value)}')


def as_number(given: Id) -> Id:
    """Tools write the id 7 as "7" in one place and as 7 in another."""
    return int(given) if isinstance(given, str) and _DIGITS.fullmatch(given) else given


def shapes_of(annotation: CocoAnnotation, masks: bool) -> tuple[Corners, Corners, bytes]:
    """The box as it is written, the box around the object, and the packed mask if it is wanted."""
    bbox, segmentation = annotation.bbox or [0, 0, 0, 0], annotation.segmentation
    if len(bbox) != 4:
        raise _wrong("bbox", bbox)
    x, y, width, height = bbox
    box = written = x, y, x + width, y + height
    if not any(bbox) and (found := extent_of(pack(segmentation))):
        return written, found, pack(segmentation) if masks else b""
    if not annotation.bbox:
        raise ValueError('it has no "bbox", and no "segmentation" to take one from')
    mask = pack(segmentation) if masks else b""
    degrees = None
    # Run lengths show the object as it lies, and tools take the box from them.
    if isinstance(annotation.attributes, dict) and not isinstance(segmentation, dict):
        degrees = read(annotation.attributes, _Attributes).rotation
    if degrees or width < 0 or height < 0 or (masks and not mask):
        outline = _outline(written, degrees or 0)
        box = min(outline[::2]), min(outline[1::2]), max(outline[::2]), max(outline[1::2])
        mask = mask or (pack_polygons([outline]) if masks else b"")
    return written, box, mask


def _outline(box: Corners, degrees: float) -> list[float]:
    """The x and y of each corner, turned clockwise about the centre."""
    left, top, right, bottom = box
    x, y = (left + right) / 2, (top + bottom) / 2
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = (left, top), (right, top), (right, bottom), (left, bottom)
    return [
        turned
        for a, b in corners
        for turned in (x + (a - x) * cos - (b - y) * sin, y + (a - x) * sin + (b - y) * cos)
    ]
