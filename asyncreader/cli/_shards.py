"""Shards as a command's target: their format, and whether their records hold images."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
from typing import Any

from ..base.errors import ConfigError, SampleError
from ..data.context import Sample
from ..ops.internal import probe
from ..sources import JSONLines, Parquet, TarShards
from ..sources.internal import EXTENSIONS
from ..storage.compression import without_compression
from ..storage.folders import is_clutter
from ..storage.patterns import find_shards
from ..storage.urls import is_url, redact

# The first that is there wins: img2dataset leaves a table and a .json beside each archive.
_FORMATS: dict[Any, tuple[str, ...]] = {
    kind: kind._suffixes for kind in (TarShards, Parquet, JSONLines)
}
_IMAGE_SUFFIXES = tuple(f".{extension}" for extension in EXTENSIONS)
_PATTERN = re.compile(r"[*?\[{]")
_FIRST_SHARDS, _FIRST_RECORDS = 3, 16


def names_shards(target: str) -> bool:
    """A folder does if it has shards and no image."""
    if is_url(target):
        return True
    if not os.path.isdir(path := os.path.expanduser(target)):
        return _is_shard(path) or (bool(_PATTERN.search(path)) and not os.path.exists(path))
    found, seen = False, set[str]()
    for folder, folders, files in os.walk(path, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in seen  # A link may lead back up.
        seen.add(real)
        folders[:] = [name for name in folders if is_new and not is_clutter(f"{name}/")]
        for name in itertools.filterfalse(is_clutter, files):
            if name.lower().endswith(_IMAGE_SUFFIXES):
                return False
            found = found or _is_shard(name)
    return found


def _is_shard(path: str) -> bool:
    """A plain .json is a config or a COCO file, unless Spark has named it."""
    name = os.path.basename(path).lower()
    if name.endswith(".json"):
        return name.startswith("part-")
    return any(without_compression(name).endswith(suffixes) for suffixes in _FORMATS.values())


class ShardSet:
    """`root` and `data` are the sources' options."""

    def __init__(self, target: str, root: str | None, data: str | None) -> None:
        self.files = find_shards([target], None)
        for kind, suffixes in _FORMATS.items():
            if any(_name(file).endswith(suffixes) for file in self.files):
                self._kind = kind
                break
        else:
            raise ConfigError(
                f"{redact(self.files[0])} is not named like a shard: .tar, .parquet or .jsonl."
            )
        if len(self.files) > 1:  # A folder now stands for this format's files alone.
            self.files = find_shards([target], None, suffixes)
        options = {"root": root} if kind is JSONLines else {"data": data}
        if (data if kind is JSONLines else root) is not None:
            raise ConfigError("--root is for JSON Lines, and --data for tar shards and Parquet.")
        self._options: dict[str, Any] = {k: v for k, v in options.items() if v is not None}

    def source(self, files: list[str] | None = None, *, shuffle: bool = False) -> Any:
        lacks_data = self._kind is TarShards and not self._options and not self.has_images
        options = {"data": ()} if lacks_data else self._options
        return self._kind(files or self.files, shuffle=shuffle, **options)

    @functools.cached_property
    def has_images(self) -> bool:
        """Going by the first records."""
        records: list[Sample] = []
        for file in self.files[:_FIRST_SHARDS]:
            shard = iter(self._kind(file, **self._options))
            with contextlib.suppress(SampleError), contextlib.closing(shard):
                records.extend(itertools.islice(shard, _FIRST_RECORDS - len(records)))
        if self._kind is TarShards and not self._options:  # Its member was chosen as an image.
            return any(isinstance(record.get("data"), bytes) for record in records)
        return any(map(_has_image, records))


def is_image(data: Any) -> bool:
    try:
        return type(data) is bytes and bool(probe(data))
    except SampleError:
        return False


def _has_image(record: Sample) -> bool:
    if "data" in record:
        return is_image(record["data"])
    return isinstance(path := record.get("path"), str) and _name(path).endswith(_IMAGE_SUFFIXES)


def _name(path: str) -> str:
    return without_compression(redact(path))
