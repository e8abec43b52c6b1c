"""Tar shards, local or remote, as a stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...base.errors import ConfigError
from ...storage.options import Storage
from ...storage.urls import redact
from .._protocol import MAX_FILE_BYTES
from ..lists.images import EXTENSIONS
from .open_shard import Entry, Place
from .shards import File, Patterns, Shards
from .tar import Archive
from .tar_records import Layout, read_records

_PREFERRED = ("jpg", "jpeg", "png", "webp", "bmp", "gif", "ppm", "pgm", "tif", "tiff")
_IMAGES = tuple(dict.fromkeys((*_PREFERRED, *EXTENSIONS)))


class TarShards(Shards):
    """The samples of tar archives in the WebDataset convention.

    `shards` is a path, a URL or a pattern (`train-{000..127}.tar`, `s3://bucket/*.tar.gz`), or
    several. Neighbouring members with the same name up to its first dot make one record: "path"
    is `shard.tar/key`, "data" is the member whose extension comes first in `data`, "label" is the
    .cls member, "json" and "txt" are parsed, and other members are bytes under their extensions.

    A bad sample fails alone, when a reader reads its "data". So does one that lacks a member named
    in `required`; by default, its .cls in a shard with labels. A shard that is cut short or
    cannot be unpacked raises `SampleError`.

    `shuffle` gives the shards a new order each epoch, and `interleave` of them are read at once, a
    record from each in turn. `rank` and `world_size` keep every `world_size`-th shard; the ranks'
    step counts may then differ, which they do not if the reader has the rank and an `epoch_size`.
    """

    _suffixes = (".tar", ".tgz", ".tbz2", ".txz", ".tzst")

    def __init__(
        self,
        shards: Patterns,
        *,
        shuffle: bool = False,
        interleave: int = 1,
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
        super().__init__(shards, shuffle, interleave, storage)
        if len(self._paths) < world_size:
            raise ConfigError(f"TarShards needs a shard for each rank, and has {len(self._paths)}.")
        self._paths, self._own_rank = self._paths[rank::world_size], int(rank)
        needed = None if required is None else _extensions(required)
        self._layout = Layout(_extensions(data), needed, max_member_bytes)

    def _entries(self, file: File, path: str, start: Place) -> Iterator[Entry]:
        return read_records(Archive(file), redact(path), self._layout, start)


def _extensions(names: str | Sequence[str]) -> list[str]:
    return [name.lstrip(".").lower() for name in ([names] if isinstance(names, str) else names)]
