"""What lists and folders of images have in common."""

from __future__ import annotations

import os
from array import array
from collections.abc import Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray

from ...base.errors import ConfigError
from ...data.context import Sample
from ...storage.root import Root
from .compact import Strings, fingerprint

EXTENSIONS = (
    *("jpg", "jpeg", "jpe", "jfif", "png", "bmp", "gif", "tif", "tiff", "webp", "avif"),
    *("ppm", "pgm", "pbm", "pnm", "jp2"),
)

Columns: TypeAlias = tuple[list[bytes], dict[str, NDArray[Any] | list[Any]]]


def check_class_names(classes: Sequence[str]) -> Sequence[str]:
    if isinstance(classes, str) or not all(isinstance(name, str) for name in classes):
        raise ConfigError("`classes` must be a list of class names.")
    return classes


def class_numbers(classes: Sequence[str]) -> dict[str, int]:
    numbers = {name: number for number, name in enumerate(check_class_names(classes))}
    if len(numbers) != len(classes):
        twice = next(name for number, name in enumerate(classes) if numbers[name] != number)
        raise ConfigError(f"`classes` names {twice!r} twice.")
    return numbers


class Images(Sequence[Sample]):
    """A compact sequence of `{"path", "label"}`, or of `{"path"}` where there are no labels."""

    def __init__(
        self,
        root: Root,
        names: Strings,
        labels: array[int] | None,
        classes: list[str] | None,
        *,
        all_relative: bool,
    ) -> None:
        self.root = root.name
        self.classes = classes
        self._names = names
        self._labels = labels
        self._root, self._all_relative = root, all_relative
        self._join = root.prefix.__add__ if all_relative and not root.remote else root.join
        self._fingerprint: str | None = None

    @property
    def labels(self) -> NDArray[np.int64] | None:
        """Every label, as a read-only array, or None where there are none."""
        if self._labels is None:
            return None
        return np.frombuffer(memoryview(self._labels).toreadonly(), np.int64)

    def __len__(self) -> int:
        return len(self._names)

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: Any) -> Sample | list[Sample]:
        if type(index) is not int or index < 0:
            index = range(len(self))[index]
            if isinstance(index, range):
                return [self[each] for each in index]
        path = self._join(self._names.get(index))
        if self._labels is None:
            return {"path": path}
        return {"path": path, "label": self._labels[index]}

    def gather_columns(self, indices: NDArray[np.int64]) -> Columns | None:
        """Many records at once: their encoded paths, and their other fields by column.

        None where only indexing gives the right records.
        """
        if self._root.remote or type(self).__getitem__ is not Images.__getitem__:
            return None
        try:
            prefix, names = os.fsencode(self._root.prefix), os.fsencode(self._names.joined(indices))
        except UnicodeEncodeError:
            return None
        if self._all_relative:
            paths = (prefix + names.replace(b"\0", b"\0" + prefix)).split(b"\0")[:-1]
        elif b"://" in names or os.name != "posix":
            return None
        else:
            paths = [
                name if name[:1] == b"/" else prefix + name for name in names.split(b"\0")[:-1]
            ]
        labels = self.labels
        return paths, {} if labels is None else {"label": labels[indices]}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self):,} images>"

    def fingerprint(self) -> str:
        """Follows from the names and the labels, and not from the root."""
        if self._fingerprint is None:
            self._fingerprint = fingerprint(self._names.blob, self._labels or bytearray())
        return self._fingerprint
