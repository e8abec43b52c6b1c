"""Tar shards, local or remote, as a stream."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import io
import os
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

from .._context import Context, Sample
from .._errors import ConfigError, SampleError
from ._protocol import MAX_FILE_BYTES
from ._storage import Storage
from ._tar import read_records
from ._urls import is_url, redact

_IMAGES = ("jpg", "jpeg", "png", "webp", "bmp", "gif", "ppm", "pgm", "tif", "tiff")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_WILDCARD = re.compile(r"[*?\[]")
_BUFFER_BYTES = 1 << 18


class TarShards:
    """The samples of tar archives in the WebDataset convention, one shard after another.

    `shards` is a path, a URL or a pattern (`train-{000..127}.tar`, `s3://bucket/*.tar.gz`), or
    several. Neighbouring members with the same name up to its first dot make one record: "path"
    is `shard.tar/key`, "data" is the member whose extension comes first in `data`, "label" is the
    .cls member, "json" and "txt" are parsed, and other members are bytes under their extensions.

    A bad sample fails alone, when a reader reads its "data". A damaged shard raises `SampleError`.
    `shuffle` gives the shards a new order each epoch. `rank` and `world_size` keep every
    `world_size`-th shard; the ranks' step counts may then differ.
    """

    def __init__(
        self,
        shards: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        shuffle: bool = False,
        data: str | Sequence[str] = _IMAGES,
        storage: Storage | None = None,
        rank: int = 0,
        world_size: int = 1,
        max_member_bytes: int = MAX_FILE_BYTES,
    ) -> None:
        if not 0 <= rank < world_size:
            raise ConfigError(f"rank={rank} must be at least 0 and under world_size={world_size}.")
        if max_member_bytes < 1:
            raise ConfigError(f"max_member_bytes must be positive: {max_member_bytes}")
        patterns = [shards] if isinstance(shards, str | os.PathLike) else shards
        found = [shard for pattern in patterns for shard in _find(os.fspath(pattern), storage)]
        if len(found) < world_size:
            raise ConfigError(f"TarShards needs a shard for each rank, and has {len(found)}.")
        self._shards = found[rank::world_size]
        self._shuffle = shuffle
        extensions = [data] if isinstance(data, str) else data
        self._data = [extension.lstrip(".").lower() for extension in extensions]
        self._storage = storage
        self._rank = rank
        self._max_member_bytes = max_member_bytes

    def __iter__(self) -> Iterator[Sample]:
        return self.at_epoch(0, 0)

    def at_epoch(self, epoch: int, seed: int) -> Generator[Sample, None, None]:
        """One pass, which blocks on its reads and holds one shard open at a time."""
        shards = list(self._shards)
        if self._shuffle:
            Context("shards", seed, epoch, self._rank).rng.shuffle(shards)
        with contextlib.ExitStack() as stack:
            remote = None
            if any(map(is_url, shards)):
                remote = stack.enter_context(_connect(self._storage))
            for shard in shards:
                name = redact(shard)
                try:
                    raw = _Chunks(remote.stream(shard)) if remote and is_url(shard) else None
                    with io.BufferedReader(raw or io.FileIO(shard), _BUFFER_BYTES) as file:
                        yield from read_records(file, name, self._data, self._max_member_bytes)
                except OSError as error:
                    reason = f"cannot be read: {error.strerror}"
                    raise SampleError(reason, path=name, stage="read") from error
                except SampleError as error:
                    error.path = name
                    raise


class _Chunks(io.RawIOBase):
    """A download as a file."""

    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        self._chunks = chunks
        self._left = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(left))
        buffer[:size], self._left = left[:size], left[size:]
        return size

    def close(self) -> None:
        self._chunks.close()
        super().close()


def _connect(storage: Storage | None) -> contextlib.closing[Any]:
    from ._remote import Remote  # Local shards need no HTTP machinery.

    return contextlib.closing(Remote(storage))


def _find(pattern: str, storage: Storage | None) -> Iterator[str]:
    """The shards that a pattern names, in the same order on every machine."""
    if not is_url(pattern):
        pattern = os.path.expanduser(pattern)
    for name in [pattern] if os.path.isfile(pattern) else _expand_braces(pattern):
        matches = _match_remote(name, storage) if is_url(name) else _match_local(name)
        if not matches:
            raise ConfigError(f"No shard is found at {redact(name)}")
        yield from sorted(matches)


def _expand_braces(pattern: str) -> Iterator[str]:
    if (braces := _BRACES.search(pattern)) is None:
        yield pattern
        return
    first, last, listed = braces.groups()
    if listed is not None:
        choices = listed.split(",")
    elif int(first) <= int(last):
        width = len(first) if first.startswith("0") else 0
        choices = [str(number).zfill(width) for number in range(int(first), int(last) + 1)]
    else:
        raise ConfigError(f"The range {braces[0]} in {redact(pattern)} runs backwards.")
    for choice in choices:
        yield from _expand_braces(pattern[: braces.start()] + choice + pattern[braces.end() :])


def _match_local(pattern: str) -> list[str]:
    if os.path.isdir(pattern):
        example = os.path.join(pattern, "*.tar")
        raise ConfigError(f"{pattern} is a folder. Name the shards in it, as in {example}")
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern)
    return [os.path.abspath(match) for match in matches]


def _match_remote(pattern: str, storage: Storage | None) -> list[str]:
    if pattern.lower().startswith("http"):
        if "*" in pattern.partition("?")[0]:
            raise ConfigError(
                f"{redact(pattern)}: an HTTP server cannot be listed. Use a range, as in {{0..9}}."
            )
        return [pattern]
    if (wildcard := _WILDCARD.search(pattern)) is None:
        return [pattern]
    try:
        with _connect(storage) as remote:
            urls = remote.list(pattern[: pattern.rfind("/", 0, wildcard.start())])
    except SampleError as error:
        raise ConfigError(f"{redact(pattern)}: its folder {error.reason}") from None
    # With as many slashes on both sides, no wildcard can have matched one.
    depth = pattern.count("/")
    return [url for url in urls if url.count("/") == depth and fnmatch.fnmatchcase(url, pattern)]
