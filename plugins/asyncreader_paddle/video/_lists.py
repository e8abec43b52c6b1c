"""PaddleVideo's list files as sources."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from asyncreader import ConfigError, sources
from asyncreader.config import Section

from ._frames import FRAME_PATTERN


class _List:
    """Each line starts with a path, and ends with `numbers` whole numbers, the last a label."""

    def __init__(self, config: Section, numbers: int) -> None:
        self._prefix, path = config.string("data_prefix", ""), config.string("file_path")
        with config.blame("file_path"):
            self._lines = sources.Lines(path)
            self._numbers = self._lines.integers(*range(1, numbers + 1), fields=numbers + 1)
            if not self._lines:
                raise ConfigError(f"{path} lists nothing.")

    def __len__(self) -> int:
        return len(self._lines)

    def locate(self, index: int) -> str:
        return self._lines.locate(index)

    def fingerprint(self) -> str:
        return self._lines.fingerprint()

    def _record(self, line: int, suffix: str = "") -> dict[str, Any]:
        name = self._lines[line].split()[0].replace("\\", "/") + suffix
        path = name if "://" in name else os.path.join(self._prefix, name)
        if "://" in self._prefix and "://" not in name:
            folder, mark, query = self._prefix.partition("?")
            path = f"{folder.rstrip('/')}/{name.lstrip('/')}{mark}{query}"
        return {"path": path, "label": int(self._numbers[line, -1])}


class FrameList(_List):
    def __init__(self, config: Section) -> None:
        self._pattern = config.string("suffix", FRAME_PATTERN)
        try:
            numbered = self._pattern.format(1) != self._pattern.format(2)
        except (ValueError, LookupError, AttributeError, TypeError):
            numbered = False
        if not numbered:
            raise config.error(f"must number the frames, as {FRAME_PATTERN} does.", "suffix")
        super().__init__(config, 2)

    def __getitem__(self, index: int) -> dict[str, Any]:
        count = int(self._numbers[index, 0])
        return {**self._record(index), "data": None, "frames_len": count, "suffix": self._pattern}


class VideoList(_List):
    def __init__(self, config: Section) -> None:
        self._suffix = config.string("suffix", "")
        super().__init__(config, 1)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._record(index, self._suffix)


class ViewList(_List):
    """An entry for each temporal view and spatial crop of each line."""

    def __init__(self, config: Section, *, numbered: bool) -> None:
        self._views = config.integer("num_ensemble_views", 1, minimum=1)
        self._crops = config.integer("num_spatial_crops", 1, minimum=1)
        self._numbered = numbered
        super().__init__(config, 1)
        total = len(self._lines) * self._views * self._crops
        self._entries: Any = range(total)
        if wanted := config.integer("num_samples_precise_bn", None, minimum=1):
            # A fixed seed, since all ranks must share out the same entries.
            self._entries = np.random.RandomState(0).permutation(total)[:wanted].copy()

    def __len__(self) -> int:
        return len(self._entries)

    def __getitem__(self, index: int) -> dict[str, Any]:
        entry = int(self._entries[index])
        line, rest = divmod(entry, self._views * self._crops)
        record = self._record(line) | {
            "temporal_sample_index": rest // self._crops,
            "temporal_num_clips": self._views,
            "spatial_sample_index": rest % self._crops,
            "spatial_num_clips": self._crops,
        }
        return record | {"index": entry} if self._numbered else record

    def locate(self, index: int) -> str:
        return super().locate(int(self._entries[index]) // (self._views * self._crops))
