"""Images with their objects, from a COCO instance file."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Sequence
from typing import Any, overload

from ...base.errors import ConfigError, SampleError
from ...base.text import AnyPath, as_path, excerpt
from ...data.context import Sample
from ...data.ragged import Rows
from ...ops.internal import Original
from ...storage.root import Root
from ...storage.urls import is_url, redact
from .coco_file import CocoFile, categories_of
from .coco_json import find_categories
from .coco_masks import CocoMasks
from .roots import choose_root
from .splits import check_numbering


class Coco(Sequence[Sample]):
    """A record for each image: "path", "image_id", "boxes", "labels", "crowd" and "original".

    With `masks=True` there are "masks" too. A label is a place in `classes` and `category_ids`,
    which are in the order of the ids unless `classes` is given. Names start from `root`, a folder
    or a URL: by default the file's folder, or the working directory if the images are there.
    `upright=True` says that the images were annotated as viewers show them, with their EXIF
    orientation applied. `crowds=False` leaves out what is marked `iscrowd`. Indexing an image that
    has a broken entry raises a `SampleError`.
    """

    def __init__(
        self,
        path: AnyPath,
        root: AnyPath | None = None,
        *,
        classes: Sequence[str] | None = None,
        masks: bool = False,
        crowds: bool = True,
        upright: bool = False,
        encoding: str | None = None,
        check_root: bool = True,
    ) -> None:
        self.path = as_path(path, "An annotation file")
        if is_url(self.path):
            raise ConfigError("The annotations must be a local file; only `root` may be a URL.")
        if masks and importlib.util.find_spec("pycocotools") is None:
            raise ConfigError("masks=True needs pycocotools: install asyncreader's `coco` extra.")
        self._upright = bool(upright)
        self._file = file = CocoFile(self.path, encoding, bool(masks), classes)
        if not crowds:
            file.drop_crowds()
        self.classes, self.category_ids = file.classes, file.category_ids

        def classes_of(other: str) -> list[str]:
            return list(categories_of(find_categories(other, encoding), other).values())

        if classes is None:
            check_numbering(self.path, self.classes, classes_of)
        folders = [os.path.dirname(self.path), ""] if root is None else [as_path(root, "`root`")]
        roots = list(map(Root, folders))
        self._root = choose_root(roots, file.names, self.path, self.locate(0), check=check_root)
        self.root = self._root.name

    def __len__(self) -> int:
        return len(self._file.names)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: Any) -> Sample | list[Sample]:
        if isinstance(index := range(len(self))[index], range):
            return [self[each] for each in index]
        file = self._file
        path = self._root.join(file.names.get(index))
        if index in file.faults:
            raise SampleError("; ".join(file.faults[index]), path=redact(path))
        objects, size = slice(*file.starts[index : index + 2]), tuple(file.sizes[index].tolist())
        record = {
            "path": path,
            "image_id": file.image_ids.item(index),
            "boxes": file.boxes[objects].copy().view(Rows),
            "labels": file.labels[objects].copy().view(Rows),
            "crowd": file.crowd[objects].copy().view(Rows),
            "original": Original(size, None, self._upright, ("labels", "crowd"), ("masks",)),
        }
        if file.masks is not None:
            packed = [file.masks[row] for row in file.rows[objects].tolist()]
            record["masks"] = CocoMasks(packed, self._object_names(index), size)
        return record

    def _object_names(self, index: int) -> list[str]:
        """How messages refer to each of an image's annotations."""
        file = self._file
        rows = file.rows[file.starts[index] : file.starts[index + 1]]
        return [f"annotation {file.object_names[row].decode()}" for row in rows.tolist()]

    def _strays(self) -> list[str]:
        """What is wrong with each annotation that is for no image."""
        return self._file.strays

    def __repr__(self) -> str:
        return f"<Coco of {len(self):,} images and {len(self._file.rows):,} objects>"

    def locate(self, index: int) -> str:
        """The file, and the image's id in it."""
        return f"{self.path}, image {excerpt(self._file.image_ids.item(index))}"

    def fingerprint(self) -> str:
        """Follows from the names and the objects, and not from the root, `masks` or `crowds`."""
        return self._file.fingerprint
