"""Tar shards, local or remote, as a stream."""

from __future__ import annotations

import contextlib
import io
import os
import stat
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .._context import Context, Sample
from .._errors import ConfigError, SampleError
from ._images import EXTENSIONS
from ._patterns import connect, find_shards
from ._protocol import MAX_FILE_BYTES
from ._storage import Storage
from ._tar import Archive
from ._tar_records import Layout, Place, read_records
from ._urls import is_url, redact

if TYPE_CHECKING:
    from ._remote import Remote

_PREFERRED = ("jpg", "jpeg", "png", "webp", "bmp", "gif", "ppm", "pgm", "tif", "tiff")
_IMAGES = tuple(dict.fromkeys((*_PREFERRED, *EXTENSIONS)))
_BUFFER_BYTES = 1 << 18
_HEAD_BYTES = 512


class TarShards:
    """The samples of tar archives in the WebDataset convention, one shard after another.

    `shards` is a path, a URL or a pattern (`train-{000..127}.tar`, `s3://bucket/*.tar.gz`), or
    several. Neighbouring members with the same name up to its first dot make one record: "path"
    is `shard.tar/key`, "data" is the member whose extension comes first in `data`, "label" is the
    .cls member, "json" and "txt" are parsed, and other members are bytes under their extensions.

    A bad sample fails alone, when a reader reads its "data". So does one that lacks a member named
    in `required`; by default, its .cls in a shard with labels. A shard that is cut short or
    cannot be unpacked raises `SampleError`.

    `shuffle` gives the shards a new order each epoch. `rank` and `world_size` keep every
    `world_size`-th shard; the ranks' step counts may then differ.
    """

    def __init__(
        self,
        shards: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
        *,
        shuffle: bool = False,
        data: str | Sequence[str] = _IMAGES,
        required: str | Sequence[str] | None = None,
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
        found = find_shards([os.fspath(pattern) for pattern in patterns], storage)
        if len(found) < world_size:
            raise ConfigError(f"TarShards needs a shard for each rank, and has {len(found)}.")
        self._shards = found[rank::world_size]
        self._shuffle = shuffle
        needed = None if required is None else _extensions(required)
        self._layout = Layout(_extensions(data), needed, max_member_bytes)
        self._storage = storage
        self._rank = rank
        self._known_servers: set[str] = set()

    def __iter__(self) -> Iterator[Sample]:
        return self.at_epoch(0, 0)

    def at_epoch(self, epoch: int, seed: int) -> Generator[Sample, None, None]:
        """One pass, which blocks on its reads and holds one shard open at a time."""
        with contextlib.ExitStack() as stack:
            remote = None
            if any(map(is_url, self._shards)):
                remote = stack.enter_context(connect(self._storage, self._known_servers))
            for shard in self._order(epoch, seed):
                with contextlib.closing(self._read(shard, Place(), remote)) as records:
                    for _, record in records:
                        yield record

    def _order(self, epoch: int, seed: int) -> list[str]:
        shards = list(self._shards)
        if self._shuffle:
            Context("shards", seed, epoch, self._rank).rng.shuffle(shards)
        return shards

    def _read(
        self, shard: str, start: Place, remote: Remote | None
    ) -> Generator[tuple[Place, Sample], None, None]:
        """One shard's records from `start` on, each with the place at which it starts."""
        name = redact(shard)
        try:
            raw = _Chunks(remote.stream(shard)) if remote and is_url(shard) else _Unchanged(shard)
            with io.BufferedReader(raw, _BUFFER_BYTES) as file:
                yield from read_records(Archive(file), name, self._layout, start)
        except OSError as error:
            reason = f"cannot be read: {error.strerror}"
            raise SampleError(reason, path=name, stage="read") from error
        except SampleError as error:
            error.path = name
            raise


def _extensions(names: str | Sequence[str]) -> list[str]:
    return [name.lstrip(".").lower() for name in ([names] if isinstance(names, str) else names)]


class _Unchanged(io.FileIO):
    """A local file that refuses to be read on once it has been written to."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._version = self._find_version()

    def readinto(self, buffer: Any) -> int | None:
        size = super().readinto(buffer)
        if self._find_version() != self._version:
            raise SampleError("it changed on disk while it was being read", stage="read")
        return size

    def _find_version(self) -> tuple[int, int] | None:
        status = os.fstat(self.fileno())
        return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else None


class _Chunks(io.RawIOBase):
    """A download as a file."""

    def __init__(self, chunks: Generator[bytes, None, None]) -> None:
        self._chunks = chunks
        self._left = memoryview(b"")
        self._begun = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        left = self._left or memoryview(next(self._chunks, b""))
        if not self._begun:  # The first read has to show the kind of compression.
            self._begun = True
            while len(left) < _HEAD_BYTES and (more := next(self._chunks, b"")):
                left = memoryview(bytes(left) + more)
        size = min(len(buffer), len(left))
        buffer[:size], self._left = left[:size], left[size:]
        return size

    def close(self) -> None:
        self._chunks.close()
        super().close()
