"""Tar shards, local or remote, as a stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...base.errors import ConfigError
from ...data.field_types import FieldTypes
from ...storage.options import Storage
from ...storage.urls import redact
from .._protocol import MAX_FILE_BYTES
from ..lists.images import EXTENSIONS
from ..streams.access import StreamAccess
from ..streams.records import RecordBlock
from ..streams.slices import RecordPlace
from .shards import File, Patterns, ShardFormat, Shards
from .tar import Archive
from .tar_records import TarLayout, read_blocks

_PREFERRED = ("jpg", "jpeg", "png", "webp", "bmp", "gif", "ppm", "pgm", "tif", "tiff")
_IMAGES = tuple(dict.fromkeys((*_PREFERRED, *EXTENSIONS)))


class TarShards(Shards):
    """The samples of tar archives in the WebDataset convention.

    `shards` is a path, a URL, a folder or a pattern (`train-{000..127}.tar`), or several.
    Neighbouring members with the same name up to its first dot make one record: "path" is
    `shard.tar/key`, "data" is the member whose extension comes first in `data`, "label" is the
    .cls member, "json" and "txt" are parsed, and other members are bytes under their extensions.

    A bad sample fails alone. So does one that lacks a member named
    in `required`; by default, its .cls in a shard with labels. A shard that is cut short or
    cannot be unpacked raises `SampleError`. A member named in `optional` is None where a sample
    lacks it, so every batch has its field.

    `shuffle` gives the shards a new order each round, and `interleave` of them are read at once, a
    record from each in turn.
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
        optional: str | Sequence[str] = (),
        storage: Storage | None = None,
        max_member_bytes: int = MAX_FILE_BYTES,
    ) -> None:
        if max_member_bytes < 1:
            raise ConfigError(f"max_member_bytes must be positive: {max_member_bytes}")
        needed = None if required is None else _extensions(required)
        layout = TarLayout(_extensions(data), needed, max_member_bytes, _extensions(optional))
        if both := set(layout.optional).intersection([*layout.data, *(needed or ())]):
            raise ConfigError(
                f"A .{min(both)} member cannot be optional, since data= or required= names it."
            )
        super().__init__(_TarFiles(layout), shards, shuffle, interleave, storage)


@dataclass
class _TarFiles(ShardFormat):
    layout: TarLayout

    kind = "TarShards"

    def identity(self) -> dict[str, Any]:
        # A later release may know more images.
        data = "images" if tuple(self.layout.data) == _IMAGES else self.layout.data
        return {"data": data, "required": self.layout.required}

    def record_types(self) -> FieldTypes:
        named = {*self.layout.optional, *(self.layout.required or ())} - {*self.layout.data}
        types: FieldTypes = dict.fromkeys(sorted(named - {"cls", "path", "data"}))
        return types | {"label": int} if "cls" in named else types

    def blocks(
        self, file: File, path: str, start: RecordPlace, access: StreamAccess
    ) -> Iterator[RecordBlock]:
        return read_blocks(Archive(file), redact(path), self.layout, start)


def _extensions(names: str | Sequence[str]) -> list[str]:
    return [name.lstrip(".").lower() for name in ([names] if isinstance(names, str) else names)]
