"""ActivityNet-style annotations as a source. A worker is sent one video's segments at a time."""

from __future__ import annotations

import hashlib
import sys
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from asyncreader import ConfigError, config

from ..operators import Array
from .features import feature_path

_PROBES = 9


class ProposalAnnotations:
    """The videos whose subset contains `subset`, by sorted name. With None: all, unlabelled."""

    def __init__(self, path: str, subset: str | None, features: str, *, numbered: bool) -> None:
        self._path, self._features, self._numbered = path, features, numbered
        videos = config.load_json(path)
        if not isinstance(videos, dict) or not videos:
            raise ConfigError(f"{path}: expected a JSON object with a key for each video.")
        self.names = sorted(videos) if subset is None else self._select(videos, subset)
        self._segments = None
        if subset is not None:
            each = [self._shares(name, videos[name]) for name in self.names]
            self._offsets = np.cumsum([0, *map(len, each)])
            self._segments = np.concatenate(each)

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self))[index]
        record: dict[str, Any] = {"path": feature_path(self._features, self.names[index])}
        if self._segments is not None:
            start, stop = self._offsets[index : index + 2]
            record["segments"] = self._segments[start:stop]
        if self._numbered:
            record["video_idx"] = index
        return record

    def locate(self, index: int) -> str:
        return f"{self.names[index]} in {self._path}"

    def fingerprint(self) -> str:
        return hashlib.blake2b(ascii(self.names).encode(), digest_size=8).hexdigest()

    def some_paths(self) -> list[str]:
        spread = self.names[:: -(-len(self) // _PROBES)]
        return [feature_path(self._features, name) for name in spread]

    def _error(self, name: str, reason: str) -> ConfigError:
        return ConfigError(f"{self._path}: the video {name!r} {reason}.")

    def _select(self, videos: dict[str, Any], subset: str) -> list[str]:
        if isinstance(videos.get("database"), dict) and "subset" not in videos["database"]:
            raise ConfigError(
                f'{self._path}: the videos are under "database", as ActivityNet publishes them. '
                'BMN needs them at the top, each with its "duration_second".'
            )
        for name, video in videos.items():
            if not isinstance(video, dict) or not isinstance(video.get("subset"), str):
                raise self._error(name, 'has no "subset"')
            own = video["subset"]
            if subset not in own and _folded(subset) in _folded(own):
                raise self._error(name, f"is in {own!r}, which {subset!r} misses only by spelling")
        names = sorted(name for name, video in videos.items() if subset in video["subset"])
        if not names:
            known = ", ".join(sorted({repr(video["subset"]) for video in videos.values()})[:10])
            raise ConfigError(
                f"{self._path}: no video is in the subset {subset!r}. It has {known}."
            )
        return names

    def _shares(self, name: str, video: dict[str, Any]) -> Array:
        try:
            return segment_shares(video)
        except ConfigError as error:
            raise self._error(name, str(error)) from None


def segment_shares(video: Mapping[str, Any]) -> Array:
    """A video's segments as [segments, 2] shares of its duration."""
    duration: Any = video.get("duration_second")
    entries = video.get("annotations")
    if not _is_number(duration) or duration <= 0:
        raise ConfigError(f'needs a "duration_second" above 0, not {duration!r}')
    if not isinstance(entries, list):
        raise ConfigError('needs a list of "annotations", which may be empty')
    shares = []
    for entry in entries:
        pair = entry.get("segment") if isinstance(entry, Mapping) else entry
        if not (isinstance(pair, list | tuple) and len(pair) == 2 and all(map(_is_number, pair))):
            raise ConfigError(f'needs a "segment" of two numbers, not {pair!r}')
        if pair[1] < pair[0]:
            raise ConfigError(f"has the segment {pair}, which ends before it starts")
        shares.append([min(max(time / duration, 0), 1) for time in pair])
    return np.array(shares, np.float64).reshape(-1, 2)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _is_number(value: Any) -> bool:
    real = isinstance(value, int | float) and not isinstance(value, bool)
    return real and abs(value) <= sys.float_info.max
