"""The data sets, as sequences of {"path", "label"}."""

from __future__ import annotations

import hashlib
import os
import re
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from asyncreader import ConfigError
from asyncreader.config import Section
from asyncreader.sources import ImageList, Lines
from asyncreader.sources.listing import (
    JOINED,
    Columns,
    Layout,
    ListFile,
    PassedOver,
    Root,
    choose_root,
    is_media,
    whole_number,
)

from .._shared.operators import Array
from .._shared.read import path_in
from ._errors import SampleNumException

_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|BM.{4}\0{4}|II\*\0|MM\0\*|\x01\xda", re.S
)


def image_list(section: Section, list_key: str, root_key: str, *, ignore_extra: bool) -> ImageList:
    path, root = section.string(list_key), section.string(root_key)
    delimiter = section.string("delimiter", None)
    with section.blame(list_key):
        images = ImageList(path, root, delimiter=delimiter, ignore_extra=ignore_extra)
        # Names would be numbered list by list, so training and evaluation could disagree.
        if images.labels is None or images.classes is not None:
            between = "a space" if delimiter is None else repr(delimiter)
            raise ConfigError(f"{images.locate(0)}: expected a path, {between} and an integer.")
    return images


class _Records(Sequence[dict[str, Any]]):
    labels: Array

    def _record(self, index: int) -> dict[str, Any]:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Any) -> Any:
        found = range(len(self))[index]
        return list(map(self._record, found)) if isinstance(found, range) else self._record(found)


class Relabelled(_Records):
    """The list with its distinct labels numbered from 0, in ascending order."""

    def __init__(self, images: ImageList) -> None:
        self._images = images
        self.labels = np.unique(np.asarray(images.labels), return_inverse=True)[1]
        self.locate, self.fingerprint = images.locate, images.fingerprint

    def _record(self, index: int) -> dict[str, Any]:
        return {**self._images[index], "label": int(self.labels[index])}

    def gather_columns(self, indices: Array) -> Columns | None:
        found = self._images.gather_columns(indices)
        return found and (found[0], {"label": self.labels[indices].astype(np.int64, copy=False)})


class _Vectors:
    """A list's column of comma-separated integers, of which each line has `width`."""

    def __init__(self, path: str) -> None:
        self._path, self.values, self.width, self._first = path, array("f"), 0, 0

    def extend(self, texts: list[str], numbers: Sequence[int]) -> None:
        if not self.width:
            self.width, self._first = texts[0].count(",") + 1, numbers[0]
        cells = ",".join(texts).split(",")
        known: dict[str, Any] = {cell: whole_number(cell) for cell in set(cells)}
        wrong = {cell for cell in known if known[cell] is None}
        for text, number in zip(texts, numbers, strict=True):
            if wrong and wrong.intersection(text.split(",")):
                problem = JOINED if is_media(text) else "the labels must be integers, as in 1,0,1."
            elif (width := text.count(",") + 1) != self.width:
                problem = f"{width} labels, but line {self._first} has {self.width}."
            else:
                continue
            raise ConfigError(f"{self._path}:{number}: {problem}")
        self.values.fromlist(list(map(known.__getitem__, cells)))


class MultiLabelList(_Records):
    """Lines of a path, a tab, and a comma-separated integer for each class."""

    def __init__(self, path: str, root: str, *, with_ratio: bool) -> None:
        lines, folder = Lines(path), Root(root)
        exists = None if folder.remote else lambda name: os.path.isfile(folder.join(name))
        listed = ListFile(lines.path, Layout("\t", ignore_extra=True, exists=exists), _Vectors)
        if not listed.names or not listed.values:
            raise ConfigError(f"{path} lists no images with labels.")
        [column] = listed.values
        for index, line in enumerate(lines if column.width == 1 else ()):
            if re.search(r"(\t *[01] *){2}\s*$", line):
                raise lines.error(index, "the labels are separated by tabs. Use commas: 1,0,1.")
        self._root = root if folder.remote else folder.name
        self._names, self._fingerprint = listed.names, lines.fingerprint()
        self.locate: Callable[[int], str] = lambda index: f"{path}:{listed.numbers.get(index)}"
        choose_root([folder], listed.names, path, self.locate(0), check=True)
        self.labels = np.frombuffer(column.values, np.float32).reshape(-1, column.width)
        self._ratio = self.labels.mean(0, np.float64).astype(np.float32) if with_ratio else None

    def fingerprint(self) -> str:
        return self._fingerprint

    def _record(self, index: int) -> dict[str, Any]:
        name, row = self._names.get(index), self.labels[index]
        label = row.copy() if self._ratio is None else np.stack([row, self._ratio])
        return {"path": path_in(self._root, name), "label": label}


class LooseImages(_Records):
    """One file, or the images directly in a folder, sorted. Their content decides. Labels are 0."""

    def __init__(self, path: str) -> None:
        self._paths = [path := os.path.join(os.getcwd(), path)]
        if not os.path.isfile(path):
            try:
                with os.scandir(path) as entries:
                    files = [entry.path for entry in entries if os.path.isfile(entry)]
            except OSError as error:
                raise ConfigError(f"{path} cannot be listed: {error.strerror}.") from None
            self._paths = sorted(filter(_may_be_image, files))
            passed_over = PassedOver()
            for file in set(files).difference(self._paths):
                passed_over.add(file)
            passed_over.warn(path, "As in PaddleClas, only JPEG, PNG, BMP, TIFF and SGI are taken.")
        if not self._paths:
            raise SampleNumException(f"{path} holds no images, outside its subfolders.")
        self.labels = np.zeros(len(self._paths), np.int64)

    def _record(self, index: int) -> dict[str, Any]:
        return {"path": self._paths[index], "label": 0}

    def gather_columns(self, indices: Array) -> Columns:
        paths = "\0".join([*map(self._paths.__getitem__, indices.tolist()), ""])
        return os.fsencode(paths).split(b"\0")[:-1], {"label": self.labels[indices]}

    def fingerprint(self) -> str:
        names = b"\0".join(os.fsencode(os.path.basename(path)) for path in self._paths)
        return hashlib.blake2b(names, digest_size=8).hexdigest()


def _may_be_image(path: str) -> bool:
    try:
        with open(path, "rb") as file:
            return _IMAGE_START.match(file.read(16)) is not None
    except OSError:  # It stays, so that it is reported as a failed sample.
        return True
