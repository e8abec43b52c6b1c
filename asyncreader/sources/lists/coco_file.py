"""A COCO instance file as columns. A broken entry is a fault of its own image."""

from __future__ import annotations

import hashlib
from array import array
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ...base.errors import ConfigError
from ...base.text import excerpt, warn
from .coco_entries import CocoAnnotation, CocoCategory, CocoImage, Id, as_number, read, shapes_of
from .coco_json import CocoJson
from .compact import Strings
from .images import check_class_names


class Blobs:
    """Byte strings, end to end."""

    def __init__(self) -> None:
        self._data, self._bounds = bytearray(), array("q", [0])

    def append(self, blob: bytes) -> None:
        self._data += blob
        self._bounds.append(len(self._data))

    def __getitem__(self, row: int) -> bytes:
        return bytes(self._data[self._bounds[row] : self._bounds[row + 1]])


class _IdPlaces(dict[Any, int]):
    """Where each id stands. 7 and "7" find each other, unless that could mean two entries."""

    def __init__(self, ids: Sequence[Id | None]) -> None:
        super().__init__((each, place) for place, each in enumerate(ids) if each is not None)
        counts = Counter(map(as_number, self))
        self._numbers = {
            n: place for each, place in self.items() if counts[n := as_number(each)] == 1
        }

    def __missing__(self, given: Id) -> int:
        return self._numbers.get(as_number(given), -1)


def categories_of(entries: Iterable[Any], path: str) -> dict[Id, str]:
    """Each id's name, in the order of the ids."""
    names: dict[Id, str] = {}
    for number, entry in enumerate(entries, 1):
        try:
            category = read(entry, CocoCategory)
        except ValueError as error:
            raise ConfigError(f"{path}: category {_label(entry, number)}: {error}.") from None
        name = str(category.name or category.id).strip()
        if names.setdefault(category.id, name) != name:
            raise ConfigError(f"{path}: more than one category has the id {excerpt(category.id)}.")
    order = sorted(names, key=lambda each: (isinstance(n := as_number(each), str), n))
    return {each: names[each] for each in order}


class CocoFile:
    """Image i's annotations are those in `rows[starts[i] : starts[i + 1]]`.

    `faults[i]` lists what is wrong with it, and `strays` the annotations that belong to no image.
    """

    def __init__(
        self, path: str, encoding: str | None, masks: bool, classes: Sequence[str] | None
    ) -> None:
        self._path, document = path, CocoJson(path, encoding)
        self.faults: dict[int, list[str]] = defaultdict(list)
        self.strays: list[str] = []
        self.object_names, self.masks = Blobs(), Blobs() if masks else None
        categories = categories_of(document.entries("categories"), path)
        images = self._read_images(document)
        owners, kinds, written, boxes, crowd = self._read_annotations(
            document, images, _IdPlaces(list(categories))
        )
        self.rows = owners.argsort(kind="stable")
        self.starts = owners[self.rows].searchsorted(np.arange(len(self.names) + 1))
        self.boxes, self.crowd = boxes[self.rows], crowd[self.rows]
        self.labels = self._number_classes(categories, classes, kinds[self.rows])
        digest = hashlib.blake2b(digest_size=16)  # Stored states hold it, so it stays as it is.
        for column in (self.names.blob, self.starts, written[self.rows], self.labels, self.crowd):
            digest.update(bytes(column))
        self.fingerprint = digest.hexdigest()
        if self.strays and not (len(owners) or self.faults):
            raise ConfigError(f"{path}: no annotation is for a listed image. {self.strays[0]}.")
        if self.strays:
            warn(
                f"{path}: annotations that are for no listed image are left out: "
                f"{len(self.strays):,}, such as {self.strays[0]}."
            )

    def drop_crowds(self) -> None:
        kept = ~self.crowd
        self.starts = np.concatenate([[0], kept.cumsum()])[self.starts]
        self.rows, self.boxes = self.rows[kept], self.boxes[kept]
        self.labels, self.crowd = self.labels[kept], self.crowd[kept]

    def _read_images(self, document: CocoJson) -> _IdPlaces:
        ids: list[Id | None] = []
        names, sizes = [], array("q")
        for index, entry in enumerate(document.entries("images")):
            try:
                image = read(entry, CocoImage)
                ids.append(image.id)
            except ValueError as error:
                self.faults[index].append(f"image {_label(entry, index + 1)}: {error}")
                ids.append(_id_in(entry, "id"))
                name = entry.get("file_name") if isinstance(entry, dict) else None
                image = CocoImage(
                    0, name if isinstance(name, str) and name and "\0" not in name else "?"
                )
            names.append(image.file_name.replace("\\", "/"))
            sizes.extend((image.height, image.width) if image.height and image.width else (0, 0))
        if not ids:
            raise ConfigError(f"{self._path} lists no images.")
        counts = Counter(ids)
        for index, each in enumerate(ids):
            if counts[each] > 1 and each is not None:
                self.faults[index].append(f"more than one image has the id {excerpt(each)}")
        self.names = Strings()
        self.names.extend(names)
        self.sizes = np.frombuffer(sizes, np.int64).reshape(-1, 2)
        whole = all(type(each) is int and abs(each) < 1 << 63 for each in ids)
        self.image_ids = np.array(ids, np.int64 if whole else object)
        return _IdPlaces(ids)

    def _read_annotations(
        self, document: CocoJson, images: _IdPlaces, categories: _IdPlaces
    ) -> list[Any]:
        """The sound ones' images, categories, written and true boxes, and crowd flags."""
        if "annotations" not in document:
            warn(f'{self._path} has no "annotations", so none of its images has an object.')
        owners, kinds, crowd = array("q"), array("q"), array("b")
        written, boxes, masks, outlined = array("f"), array("f"), self.masks, False
        entries = document.entries("annotations") if "annotations" in document else ()
        for number, entry in enumerate(entries, 1):
            try:
                annotation = read(entry, CocoAnnotation)
                if (owner := images[annotation.image_id]) < 0:
                    raise ValueError(f"no image has the id {excerpt(annotation.image_id)}")
                if (kind := categories[annotation.category_id]) < 0:
                    raise ValueError(f"no category has the id {excerpt(annotation.category_id)}")
                as_written, box, mask = shapes_of(annotation, masks is not None)
            except ValueError as error:
                owner = -1 if (named := _id_in(entry, "image_id")) is None else images[named]
                found = self.strays if owner < 0 else self.faults[owner]
                found.append(f"annotation {_label(entry, number)}: {error}")
                continue
            owners.append(owner)
            kinds.append(kind)
            crowd.append(annotation.iscrowd or 0)
            written.extend(as_written)
            boxes.extend(box)
            self.object_names.append(_label(entry, number).encode())
            if masks is not None:
                masks.append(mask)
                outlined = outlined or bool(annotation.segmentation)
        if masks is not None and owners and not (outlined or self.faults):
            raise ConfigError(f'{self._path} has no "segmentation", which masks=True needs.')
        corners = [np.array(each, np.float32).reshape(-1, 4) for each in (written, boxes)]
        return [
            np.array(owners, np.int64),
            np.array(kinds, np.int64),
            *corners,
            np.array(crowd, bool),
        ]

    def _number_classes(
        self, categories: dict[Id, str], classes: Sequence[str] | None, kinds: Any
    ) -> Any:
        """Sets `classes` and `category_ids`, and gives the labels for those `kinds`."""
        names = list(categories.values())
        self.classes = names if classes is None else list(check_class_names(classes))
        # Tools do give two categories one name. The second goes with the second, if there is one.
        places = {name: label for label, name in enumerate(_counted(self.classes))}
        found = [places.get(name, places.get((name[0], 0), -1)) for name in _counted(names)]
        labels = np.array(found, np.int64)
        if len(unknown := kinds[labels[kinds] < 0]):
            name = excerpt(names[unknown[0]])
            raise ConfigError(f"{self._path}: the category {name} is not in `classes`.")
        ids = dict(zip(labels.tolist(), categories, strict=True))
        self.category_ids = [ids.get(label) for label in range(len(self.classes))]
        return labels[kinds]


def _counted(names: Sequence[str]) -> list[tuple[str, int]]:
    seen: Counter[str] = Counter()
    counted = []
    for name in names:
        counted.append((name, seen[name]))
        seen[name] += 1
    return counted


def _label(entry: Any, number: int) -> str:
    """How messages tell an entry from the others of its list."""
    return excerpt(entry["id"]) if type(entry) is dict and "id" in entry else f"number {number}"


def _id_in(entry: Any, key: str) -> Id | None:
    """Of a broken entry."""
    try:
        return read({"id": entry[key]}, CocoCategory).id
    except (LookupError, TypeError, ValueError):
        return None
