"""Parses a COCO instance file into columns.

The parser hands over each annotation as soon as it has read it, so they are never all objects at
once.
"""

from __future__ import annotations

import json
import math
from array import array
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from ...base.errors import ConfigError
from ...base.text import decode_pieces, excerpt, warn
from .coco_masks import pack
from .compact import Strings

_Entry: TypeAlias = dict[str, Any]
Id: TypeAlias = int | str

_LARGEST = 1e9  # Of a coordinate or a side.


class Blobs:
    """Byte strings, end to end."""

    def __init__(self) -> None:
        self._data, self._bounds = bytearray(), array("q", [0])

    def append(self, blob: bytes) -> None:
        self._data += blob
        self._bounds.append(len(self._data))

    def __getitem__(self, row: int) -> bytes:
        return bytes(self._data[self._bounds[row] : self._bounds[row + 1]])


class _Row(int):
    """Stands in the parsed file for an annotation that has gone into the columns."""

    __slots__ = ()


class Annotations:
    """In the order in which the parser met them. Ids are numbered in that order too."""

    def __init__(self, masks: bool) -> None:
        self.boxes, self.crowd, self.ids = array("f"), array("b"), Blobs()
        self.masks = Blobs() if masks else None
        self.images, self.categories = array("i"), array("i")
        self.image_ids: dict[Id, int] = {}
        self.category_ids: dict[Id, int] = {}

    def add(self, entry: _Entry) -> _Row:
        """Raises a ValueError that says what is wrong, and then adds nothing."""
        image, category = _id(entry, "image_id"), _id(entry, "category_id")
        box, crowd = _box(_field(entry, "bbox")), entry.get("iscrowd") or 0
        if crowd not in (0, 1):
            raise ValueError(f'its "iscrowd" must be 0 or 1, not {excerpt(crowd)}')
        if self.masks is not None:
            self.masks.append(pack(entry.get("segmentation")))
        self.boxes.extend(box)
        self.crowd.append(int(crowd))
        self.ids.append(excerpt(entry["id"]).encode() if "id" in entry else b"")
        self.images.append(self.image_ids.setdefault(image, len(self.image_ids)))
        self.categories.append(self.category_ids.setdefault(category, len(self.category_ids)))
        return _Row(len(self.crowd) - 1)


def annotation_name(ids: Blobs, row: int) -> str:
    return f"annotation {text.decode()}" if (text := ids[row]) else f"annotation number {row + 1}"


class CocoFile:
    """Image i's annotations are those in `rows[starts[i] : starts[i + 1]]`."""

    def __init__(self, path: str, encoding: str | None, masks: bool) -> None:
        self._path, found = path, Annotations(masks)
        self._document = self._parse(encoding, found)
        categories = sorted(self._checked("categories", "category", _category), key=_by_id)
        self.category_ids = [each[0] for each in categories]
        self.classes = [each[1] for each in categories]
        images = list(self._checked("images", "image", _image))
        if not images:
            raise ConfigError(f"{path} lists no images.")
        self.names = Strings()
        self.names.extend([each[1] for each in images])
        self.sizes = np.array([each[2:] for each in images], np.int64)
        image_ids = [each[0] for each in images]
        if "annotations" not in self._document:
            warn(f'{path} has no "annotations", so none of its images has an object.')
            self._document["annotations"] = []

        def row_of(entry: Any) -> int:  # `add` has refused any other, and now says why.
            return entry if type(entry) is _Row else found.add(entry)

        rows = np.fromiter(self._checked("annotations", "annotation", row_of), np.int64)
        self.ids, self.masks = found.ids, found.masks
        owners = self._places(rows, found.images, found.image_ids, image_ids, "image")
        labels = self._places(
            rows, found.categories, found.category_ids, self.category_ids, "category"
        )
        order = owners.argsort(kind="stable")
        self.rows, self.labels = rows[order], labels[order]
        self.starts = owners[order].searchsorted(np.arange(len(images) + 1))
        self.boxes = np.frombuffer(found.boxes, np.float32).reshape(-1, 4)[self.rows]
        self.crowd = np.frombuffer(found.crowd, bool)[self.rows]
        whole = all(type(each) is int and abs(each) < 1 << 63 for each in image_ids)
        self.image_ids = np.array(image_ids, np.int64 if whole else object)
        del self._document

    def _parse(self, encoding: str | None, found: Annotations) -> _Entry:
        def on_object(pairs: list[tuple[str, Any]]) -> Any:
            if len(entry := dict(pairs)) < len(pairs):
                [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
                where = f" with the id {excerpt(entry['id'])}" if "id" in entry else ""
                raise ConfigError(f"{self._path}: an object{where} has {excerpt(key)} twice.")
            if "category_id" in entry and "file_name" not in entry:
                try:
                    return found.add(entry)
                except ValueError:
                    pass  # Only its place in the file tells whether it is an annotation.
            return entry

        try:
            text = "".join(decode_pieces(self._path, encoding))
            document = json.loads(text, object_pairs_hook=on_object)
        except json.JSONDecodeError as error:
            place = f"{self._path}:{error.lineno}: not valid JSON at column {error.colno}"
            there = error.doc[error.pos : error.pos + 20]
            met = f"it has {excerpt(there)}" if there else "the file ends"
            raise ConfigError(f"{place}, where {met}: {error.msg.removesuffix(' at')}.") from None
        except ConfigError:
            raise
        except (RecursionError, ValueError) as error:
            raise ConfigError(f"{self._path}: not valid JSON: {error}.") from None
        if not isinstance(document, dict):
            raise ConfigError(
                f'{self._path} must hold one object with "images", "annotations" and '
                '"categories". A list of results is not an instance file.'
            )
        return document

    def _checked(self, key: str, kind: str, read: Callable[[Any], Any]) -> Iterator[Any]:
        if not isinstance(entries := self._document.get(key), list):
            keys = excerpt(list(self._document))
            raise ConfigError(f'{self._path} needs a list of "{key}". Its keys are {keys}.')
        faults = []
        for number, entry in enumerate(entries, 1):
            try:
                if not isinstance(entry, dict) and not (
                    type(entry) is _Row and kind == "annotation"
                ):
                    raise ValueError(f"it is no object with the fields of one of the {key}")
                yield read(entry)
            except ValueError as error:
                has_id = isinstance(entry, dict) and "id" in entry
                name = excerpt(entry["id"]) if has_id else f"number {number}"
                faults.append(f"{kind} {name}: {error}")
        if faults:
            others = f" {len(faults) - 1:,} more of the {key} are malformed." * (len(faults) > 1)
            raise ConfigError(f"{self._path}: {faults[0]}.{others}")

    def _places(
        self, rows: Any, numbers: array[int], met: dict[Id, int], listed: list[Id], kind: str
    ) -> Any:
        """For each annotation, where its image or category stands among those `listed`."""
        places = {each: place for place, each in enumerate(listed)}
        if len(places) < len(listed):
            twice = excerpt(Counter(listed).most_common(1)[0][0])
            raise ConfigError(f"{self._path}: more than one {kind} has the id {twice}.")
        named = np.frombuffer(numbers, np.intc)[rows]
        found = np.array([places.get(each, -1) for each in met], np.int64)[named]
        if len(unknown := np.flatnonzero(found < 0)):
            given = list(met)[named[unknown[0]]]
            alike = next((each for each in listed if str(each) == str(given)), None)
            raise ConfigError(
                f"{self._path}: {annotation_name(self.ids, rows[unknown[0]])}: no {kind} has the "
                f"id {excerpt(given)}" + ("." if alike is None else f", but one has {alike!r}.")
            )
        return found


def _by_id(category: tuple[Id, str]) -> tuple[bool, Id]:
    return isinstance(category[0], str), category[0]


def _field(entry: _Entry, key: str) -> Any:
    if key not in entry:
        raise ValueError(f'it has no "{key}"')
    return entry[key]


def _id(entry: _Entry, key: str) -> Id:
    value = _field(entry, key)
    if type(value) is float and value.is_integer() and abs(value) < 1 << 53:
        return int(value)  # A data frame turns whole numbers into these.
    if type(value) is int or type(value) is str:
        return value
    raise ValueError(f'its "{key}" must be a whole number or text, not {excerpt(value)}')


def _box(value: Any) -> tuple[float, float, float, float]:
    if type(value) is list and len(value) == 4 and {int, float}.issuperset(map(type, value)):
        x, y, width, height = value
        if width < 0 or height < 0:
            raise ValueError(f'its "bbox", {excerpt(value)}, has a negative width or height')
        if max(abs(x), abs(y), width, height) < _LARGEST and not math.isnan(sum(value)):
            return x, y, x + width, y + height
    raise ValueError(f'its "bbox" must be the numbers [x, y, width, height], not {excerpt(value)}')


def _category(entry: _Entry) -> tuple[Id, str]:
    given = _id(entry, "id")
    return given, str(entry.get("name") or given).strip()


def _image(entry: _Entry) -> tuple[Id, str, int, int]:
    name = _field(entry, "file_name")
    if type(name) is not str or not name or "\0" in name:
        raise ValueError(f'its "file_name" must be a file\'s name, not {excerpt(name)}')
    return _id(entry, "id"), name.replace("\\", "/"), _side(entry, "height"), _side(entry, "width")


def _side(entry: _Entry, key: str) -> int:
    value = _field(entry, key)
    if type(value) not in (int, float) or not 0 < value < _LARGEST or value % 1:
        raise ValueError(f'its "{key}" must be a whole number of pixels, not {excerpt(value)}')
    return int(value)
