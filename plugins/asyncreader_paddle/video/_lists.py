"""PaddleVideo's list files as sources."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from asyncreader import ConfigError
from asyncreader.config import Section
from asyncreader.sources import Lines
from asyncreader.sources.listing import Layout, ListFile, as_path

from .._shared.read import path_in
from ._frames import FRAME_PATTERN


class VideoList:
    """Each line starts with a path, and ends with `numbers` whole numbers, the last a label."""

    def __init__(self, config: Section, numbers: int = 1, suffix: str | None = None) -> None:
        self._prefix, path = config.string("data_prefix", ""), config.string("file_path")
        self._suffix = config.string("suffix", "") if suffix is None else suffix
        exists = None if "://" in self._prefix else lambda name: os.path.exists(self._path(name))
        with config.blame("file_path"):
            self._file = as_path(path, "A list")
            self._fingerprint = Lines(self._file).fingerprint()
            listed = ListFile(self._file, Layout(None, numbers, exists=exists))
            if not listed.names:
                raise ConfigError(f"{path} lists nothing.")
        self._names, self._lines = listed.names, listed.numbers
        self._numbers = [column.finish()[0] for column in listed.values]

    def __len__(self) -> int:
        return len(self._names)

    def locate(self, index: int) -> str:
        return f"{self._file}:{self._lines.get(index)}"

    def fingerprint(self) -> str:
        return self._fingerprint

    def __getitem__(self, line: int) -> dict[str, Any]:
        name = self._names.get(range(len(self._names))[line])
        return {"path": self._path(name), "label": self._numbers[-1][line]}

    def _path(self, name: str) -> str:
        return path_in(self._prefix, name + self._suffix)


class FrameList(VideoList):
    def __init__(self, config: Section) -> None:
        self._pattern = config.string("suffix", FRAME_PATTERN)
        try:
            numbered = self._pattern.format(1) != self._pattern.format(2)
        except (ValueError, LookupError, AttributeError, TypeError):
            numbered = False
        if not numbered:
            raise config.error(f"must number the frames, as {FRAME_PATTERN} does.", "suffix")
        super().__init__(config, 2, suffix="")

    def __getitem__(self, index: int) -> dict[str, Any]:
        record, count = super().__getitem__(index), self._numbers[0][index]
        return {**record, "data": None, "frames_len": count, "suffix": self._pattern}


class ViewList(VideoList):
    """An entry for each temporal view and spatial crop of each line."""

    def __init__(self, config: Section, *, numbered: bool) -> None:
        self._views = config.integer("num_ensemble_views", 1, minimum=1)
        self._crops = config.integer("num_spatial_crops", 1, minimum=1)
        self._numbered = numbered
        super().__init__(config)
        total = len(self._names) * self._views * self._crops
        self._entries: Any = range(total)
        if wanted := config.integer("num_samples_precise_bn", None, minimum=1):
            # A fixed seed, since all ranks must share out the same entries.
            self._entries = np.random.RandomState(0).permutation(total)[:wanted].copy()

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> dict[str, Any]:
        entry = int(self._entries[index])
        line, rest = divmod(entry, self._views * self._crops)
        record = super().__getitem__(line) | {
            "temporal_sample_index": rest // self._crops,
            "temporal_num_clips": self._views,
            "spatial_sample_index": rest % self._crops,
            "spatial_num_clips": self._crops,
        }
        return record | {"index": entry} if self._numbered else record

    def locate(self, index: int) -> str:
        return super().locate(int(self._entries[index]) // (self._views * self._crops))
