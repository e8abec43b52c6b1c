"""BMN's samples, which its own reader and PaddleVideo share.

Annotations are ActivityNet's, and a worker is sent one video's segments at a time. Features are
plain `.npy` arrays of floats: nothing in them is ever unpickled.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import hashlib
import io
import os
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from asyncreader import ConfigError, Context, SampleError, config

from ._operators import Array, DeterministicOp, Sample

LABELS = ("iou_map", "start", "end")
_PROBES = 9


class Annotations:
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


def feature_path(folder: str, video: str) -> str:
    return os.path.join(folder, f"{video}.npy")


def _read_header(file: BinaryIO) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    npy: Any = np.lib.format
    try:
        major, _ = npy.read_magic(file)
        shape, by_columns, dtype = (
            npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        )(file)
    except Exception as error:  # The header is parsed as Python, which fails in many ways.
        raise SampleError(f"not a .npy file: {error}") from None
    return shape, by_columns, dtype


def usual_channels(paths: Iterable[str], declared: int | None) -> int | None:
    """The width that these files agree on, so that an odd file can fail alone.

    `declared` is the model's, and wins if any of them has it.
    """
    widths: collections.Counter[int] = collections.Counter()
    for path in filter(os.path.isfile, paths):
        with contextlib.suppress(OSError, SampleError), open(path, "rb") as file:
            widths.update(_read_header(file)[0][1:2])
    return declared if declared in widths else max(widths, key=widths.__getitem__, default=None)


class DecodeFeature(DeterministicOp):
    """Turns a file of [time, channels] in "data" into "feat": float32, [channels, time]."""

    def __init__(self, tscale: int | None = None, channels: int | None = None) -> None:
        self.tscale, self.channels = tscale, channels

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        values = self._parse(sample.pop("data")).T
        sample["feat"] = ctx.empty("feat", values.shape, np.float32)
        sample["feat"][...] = values
        return sample

    def _parse(self, data: bytes) -> Array:
        file = io.BytesIO(data)
        shape, by_columns, dtype = _read_header(file)
        if dtype.kind != "f":
            raise SampleError(f"the features must be floats, not {dtype}")
        wanted = self.tscale, self.channels
        if len(shape) != 2 or any(
            side < 1 or side != (size or side) for side, size in zip(shape, wanted, strict=True)
        ):
            raise SampleError(
                f"the features have shape {list(shape)}, but [time, channels] must be "
                f"[{self.tscale or 'any'}, {self.channels or 'any'}]"
            )
        count = shape[0] * shape[1]
        if len(data) - file.tell() < count * dtype.itemsize:
            raise SampleError("the feature file is truncated")
        values = np.frombuffer(data, dtype, count, file.tell())
        return values.reshape(shape, order="F" if by_columns else "C")


@functools.lru_cache(4)
def _candidates(tscale: int, dscale: int) -> tuple[Array, Array, Array]:
    """The edges of the time cells, then each candidate's end and length, by [duration, start]."""
    edges = (1 / tscale) * np.arange(max(tscale, dscale) + 1)
    ends = edges[:tscale] + edges[1 : dscale + 1, None]
    return edges[: tscale + 1], ends, ends - edges[:tscale]


def proposal_labels(segments: Array, tscale: int, dscale: int) -> tuple[Array, Array, Array]:
    """float64 `LABELS` for [segments, 2] shares of the video's duration."""
    edges, ends, lengths = _candidates(tscale, dscale)
    iou_map = np.zeros((dscale, tscale))
    for start, end in segments.tolist():
        # Later candidates miss the segment.
        columns = int(np.searchsorted(edges, end))
        overlap = np.minimum(ends[:, :columns], end)
        overlap -= np.maximum(edges[:columns], start)
        # Where they do not meet this is negative, and the map keeps what it has.
        overlap /= lengths[:, :columns] + (end - start) - overlap
        np.maximum(iou_map[:, :columns], overlap, out=iou_map[:, :columns])
    cell = 1 / tscale
    moments = segments.T[:, :, None]
    near = np.minimum(edges[1:], moments + 1.5 * cell)
    near -= np.maximum(edges[:-1], moments - 1.5 * cell)
    starts, stops = near.max(axis=1, initial=0) / cell
    return iou_map, starts, stops


class ProposalLabels(DeterministicOp):
    """Replaces "segments" with "iou_map", "start" and "end"."""

    def __init__(self, tscale: int, dscale: int, dtype: DTypeLike = "float64") -> None:
        self.tscale, self.dscale, self.dtype = tscale, dscale, np.dtype(dtype)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        labels = proposal_labels(sample.pop("segments"), self.tscale, self.dscale)
        for name, values in zip(LABELS, labels, strict=True):
            sample[name] = values.astype(self.dtype, copy=False)
        return sample
