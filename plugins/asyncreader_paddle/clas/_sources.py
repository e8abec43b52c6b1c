"""The data sets, as sequences of {"path", "label"}."""

from __future__ import annotations

import functools
import hashlib
import os
import re
from array import array
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asyncreader import ConfigError
from asyncreader.config import Section
from asyncreader.sources import ImageList, Lines
from asyncreader.sources.listing import (
    JOINED,
    BadLine,
    Columns,
    PassedOver,
    is_media,
    split_fields,
    whole_number,
    wrong_name,
)

from ._errors import SampleNumException

_IMAGE_START = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n\x1a\n|BM.{4}\0{4}|II\*\0|MM\0\*|\x01\xda", re.S
)
_PROBES = 64
_whole_number = functools.lru_cache(whole_number)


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
    labels: NDArray[Any]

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

    def _columns(self, indices: NDArray[np.int64]) -> Columns | None:
        found = self._images._columns(indices)
        return found and (found[0], {"label": self.labels[indices].astype(np.int64, copy=False)})


class MultiLabelList(_Records):
    """Lines of a path, a tab, and a comma-separated integer for each class."""

    def __init__(self, path: str, root: str, *, with_ratio: bool) -> None:
        self._lines = lines = Lines(path)
        self._root = root if "://" in root else os.path.join(os.getcwd(), root)
        self.locate, self.fingerprint = lines.locate, lines.fingerprint
        if not lines:
            raise ConfigError(f"{path} lists no images.")
        values, classes = array("f"), 0
        for index, line in enumerate(lines):
            row = self._parse(index, line)
            classes = classes or len(row)
            if len(row) != classes:
                first = lines.line_number(0)
                raise lines.error(index, f"{len(row)} labels, but line {first} has {classes}.")
            values.fromlist(row)
        self.labels = np.frombuffer(values, np.float32).reshape(-1, classes)
        self._ratio = self.labels.mean(0, np.float64).astype(np.float32) if with_ratio else None
        probes = range(0, len(lines), -(-len(lines) // _PROBES))
        if "://" not in root and not any(os.path.exists(self._path(index)) for index in probes):
            if cause := wrong_name(self._root, self._name(0)):
                raise lines.error(0, cause)
            raise ConfigError(
                f"{root} is not the root of {path}: none of the {len(probes)} listed files that "
                f"were tried is there, such as {self._path(0)!r} ({lines.locate(0)})."
            )

    def _name(self, index: int) -> str:
        return split_fields(self._lines[index].strip(), "\t")[0].strip()

    def _parse(self, index: int, line: str) -> list[float]:
        try:
            fields = split_fields(line.strip(), "\t")
        except BadLine as error:
            raise self._lines.error(index, str(error)) from None
        if fields[2:] and is_media(fields[1]):
            raise self._lines.error(index, JOINED)
        if len(fields) < 2:
            raise self._lines.error(index, "expected a path, a tab and labels such as 1,0,1.")
        if fields[2:] and all(field.strip() in ("0", "1") for field in fields[1:]):
            raise self._lines.error(index, "the labels are separated by tabs. Use commas: 1,0,1.")
        row: list[Any] = list(map(_whole_number, fields[1].split(",")))
        if None in row:
            raise self._lines.error(index, "the labels must be integers, such as 1,0,1.")
        return row

    def _path(self, index: int) -> str:
        name = self._name(index)
        return name if "://" in name else os.path.join(self._root, name.replace("\\", "/"))

    def _record(self, index: int) -> dict[str, Any]:
        row = self.labels[index]
        label = row.copy() if self._ratio is None else np.stack([row, self._ratio])
        return {"path": self._path(index), "label": label}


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

    def _columns(self, indices: NDArray[np.int64]) -> Columns:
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
