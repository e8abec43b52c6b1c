"""A stream over many files: their order in each round, each part's share, and their identity."""

from __future__ import annotations

import abc
import contextlib
import functools
import io
import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from ...base.checks import whole
from ...base.errors import ConfigError, SampleError
from ...data.context import Context, digest
from ...data.field_types import FieldTypes
from ...order import permute
from ...storage.options import Storage
from ...storage.patterns import find_shards, needs_listing
from ...storage.root import Root
from ...storage.urls import is_url, redact
from .._fingerprint import base_name
from ..streams.access import StreamAccess
from ..streams.iteration import BuiltInStream
from ..streams.members import Leaf, PartRequest, RecordBlocks
from ..streams.positions import DataChanged, check_identity
from ..streams.records import RecordBlock
from ..streams.slices import RecordPlace, ShardSlice, part_of, run_of
from .columns import TableColumns
from .files import FollowedFile, LocalShardFile, RemoteShardFile, ShardFile

Patterns: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
File: TypeAlias = "io.BufferedReader[ShardFile]"

BLOCK_BYTES = 1 << 18
"""About how much of a shard makes a block of records."""

_MOST_INTERLEAVE = 128
_BUFFER_BYTES = 1 << 18
_MOST_LEARNT = 8  # Shards that are looked at to find a value of each of a table's fields.
_SIZE_GROUPS = 64  # A state has a checksum of the sizes for each, so it stays small.


class ShardFormat(abc.ABC):
    """A kind of file, with the options that it is read by."""

    kind: str
    follows = False
    columns: TableColumns | None = None  # Of a format that holds a table.

    def first_types(self, file: File, path: str) -> FieldTypes:
        """Of a table's fields at the start of a shard. Damage is left for `blocks` to report."""
        return {}

    def record_types(self) -> FieldTypes:
        """Of the fields that its records are known to have."""
        return {} if self.columns is None else self.columns.record_types()

    @abc.abstractmethod
    def blocks(
        self, file: File, path: str, start: RecordPlace, access: StreamAccess
    ) -> Iterator[RecordBlock]:
        """From `start` on, whose size every place repeats. Damage past mending raises."""

    @abc.abstractmethod
    def identity(self) -> dict[str, Any]:
        """The options that decide what the records are."""


class Shards(BuiltInStream):
    _member: ShardLeaf
    _suffixes: tuple[str, ...]  # Of the files that a folder stands for.

    def __init__(
        self,
        format_: ShardFormat,
        patterns: Patterns,
        shuffle: bool,
        interleave: int,
        storage: Storage | None,
    ) -> None:
        interleave = whole("interleave", interleave, 1)
        if interleave > _MOST_INTERLEAVE:
            raise ConfigError(f"interleave must be at most {_MOST_INTERLEAVE}, not {interleave}.")
        listed = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
        if not (names := [os.fspath(each) for each in listed]):
            raise ConfigError(f"{format_.kind} needs a file, and was given none.")
        self._member = ShardLeaf(format_, names, self._suffixes, bool(shuffle), interleave, storage)


class ShardLeaf(Leaf):
    def __init__(
        self,
        format_: ShardFormat,
        patterns: list[str],
        suffixes: tuple[str, ...],
        shuffle: bool,
        interleave: int,
        storage: Storage | None,
    ) -> None:
        self.format, self._patterns, self._shuffle = format_, patterns, shuffle
        self.interleave, self._storage, self._suffixes = interleave, storage, suffixes
        self.may_keep_waiting = format_.follows
        self.paths: list[str] = []
        # Listing a bucket has to wait for the reader's storage.
        if storage or not any(needs_listing(each, suffixes) for each in patterns):
            self.prepare(None)

    def prepare(self, storage: Storage | None) -> None:
        if not self.paths:
            self.paths = find_shards(self._patterns, self._storage or storage, self._suffixes)
            self.shard_count = len(self.paths)

    def slices(self, request: PartRequest) -> list[ShardSlice]:
        round_, setup, part, _ = request
        if setup.as_version_2:
            return self._version_2_slices(request)
        count, parts = len(self.paths), setup.parts
        order = np.arange(count, dtype=np.int64)
        if self._shuffle and parts > 1:  # Without the seed, in which ranks may differ.
            order = permute(order, count, "shards of parts", round_.number)
        elif parts > 1:  # About a part further in each round, by a step that reaches every shard.
            step = next(
                n for n in itertools.count(max(1, count // parts)) if math.gcd(n, count) == 1
            )
            order = (order + round_.number * step % count) % count
        own = part_of(order.tolist(), part, parts)
        if self._shuffle:
            places = np.arange(len(own), dtype=np.int64)
            own = [own[n] for n in permute(places, len(own), *setup.key(round_, "shards")).tolist()]
        return own

    def _version_2_slices(self, request: PartRequest) -> list[ShardSlice]:
        (_, epoch, seed), setup, part, _ = request
        order = list(range(len(self.paths)))
        if self._shuffle and setup.parts > 1:
            Context("shards of ranks", epoch).rng.shuffle(order)
        own = run_of(order, part, setup.parts, 1)
        if self._shuffle:
            own = [own[n] for n in Context("shards", seed, epoch, part).rng.permutation(len(own))]
        return own

    def blocks(
        self, wanted: ShardSlice, access: StreamAccess, demand: Callable[[], int]
    ) -> RecordBlocks:
        path, start = self.paths[wanted.shard], wanted.place
        with self._open(path, access) as file:
            if None not in (start.size, file.raw.size) and start.size != file.raw.size:
                raise self.changed(wanted.shard)
            self._learn({path: file}, access)
            yield from self.format.blocks(file, path, start._replace(size=file.raw.size), access)
        return None

    def field_types(self, access: StreamAccess) -> FieldTypes:
        with contextlib.suppress(SampleError):  # It is reported when the shard's turn comes.
            self._learn({}, access)
        return self.format.record_types()

    @contextlib.contextmanager
    def _open(self, path: str, access: StreamAccess) -> Iterator[File]:
        if is_url(path):
            raw: ShardFile = RemoteShardFile(path, self._storage or access.storage, access)
        else:
            raw = (FollowedFile if self.format.follows else LocalShardFile)(path, access)
        try:
            with io.BufferedReader(raw, _BUFFER_BYTES) as file:
                file.peek(1)
                yield file
        except SampleError as error:
            error.path = error.path or redact(path)
            raise

    def _learn(self, opened: dict[str, File], access: StreamAccess) -> None:
        """A table's fields are those of its first shard with records. Later ones type its nulls."""
        if (columns := self.format.columns) is None or columns.is_learnt:
            return
        types: FieldTypes = {}
        first = ""
        for path in self.paths[:_MOST_LEARNT]:
            if self.format.follows or not (is_url(path) or os.path.isfile(path)):
                break  # A pipe can be read only once, and a log's start may be yet to come.
            if not types:
                types, first = self._first_types(path, opened.get(path), access), redact(path)
            elif columns.has_only_nulls(types):
                with contextlib.suppress(SampleError):
                    later = self._first_types(path, opened.get(path), access)
                    types = {name: kind or later.get(name) for name, kind in types.items()}
        columns.learn(self.paths, types, first)

    def _first_types(self, path: str, opened: File | None, access: StreamAccess) -> FieldTypes:
        with contextlib.nullcontext(opened) if opened else self._open(path, access) as file:
            found = self.format.first_types(file, path)
            file.seek(0)
        return found

    def check_shard(self, shard: int) -> None:
        if shard >= len(self.paths):
            raise IndexError(shard)

    def changed(self, shard: int) -> DataChanged:
        return DataChanged(f"{redact(self.paths[shard])} has changed since the state was saved.")

    def identity(self) -> dict[str, Any]:
        return {
            "kind": self.format.kind,
            "shuffle": self._shuffle,
            "interleave": self.interleave,
            "list of files": self._listing,
            **self.format.identity(),
            "sizes": self._size_checks,
        }

    def check(self, saved: Mapping[str, Any]) -> None:
        ours = self.identity()
        now, then = ours.pop("sizes"), saved.get("sizes")
        check_identity(saved, ours)
        if now is None or then is None:
            return
        if not isinstance(then, str):  # Version 2 had two sums over all the files.
            groups = [self.paths] if then[0] != self._version_2_sum() else []
        else:
            pairs = zip(self._groups, now.split(), then.split(), strict=True)
            groups = [group for group, one, other in pairs if one != other]
        if groups and len(groups[0]) == 1:
            raise self.changed(self.paths.index(groups[0][0]))
        if groups:
            raise DataChanged(f"One of {_span(groups[0])} has changed since the state was saved.")

    @functools.cached_property
    def _listing(self) -> str:
        names = [ascii(base_name(redact(path))) for path in self.paths]
        return f"{_span(self.paths)} ({digest(*names)[:6].hex()})"

    @property
    def _groups(self) -> list[list[str]]:
        each = -(-len(self.paths) // _SIZE_GROUPS)
        return [self.paths[first : first + each] for first in range(0, len(self.paths), each)]

    @functools.cached_property
    def _size_checks(self) -> str | None:
        if self.format.follows or any(map(is_url, self.paths)):
            return None
        return " ".join(digest(*map(_size, group))[:3].hex() for group in self._groups)

    def _version_2_sum(self) -> int:
        terms = (digest(number, _size(path))[:4] for number, path in enumerate(self.paths))
        return sum(map(int.from_bytes, terms)) % ((1 << 31) - 1)


def _size(path: str) -> int:
    return os.path.getsize(path) if os.path.isfile(path) else -1


def _span(paths: list[str]) -> str:
    first, last = (base_name(redact(paths[end])) for end in (0, -1))
    return first if len(paths) == 1 else f"{len(paths)} files, {first} to {last}"


def root_beside(path: str) -> Root:
    """The folder of a shard, from which the names in it start."""
    if not is_url(path):
        return Root(os.path.dirname(path))
    address, mark, query = (
        path.partition("?") if path.lower().startswith("http") else (path, "", "")
    )
    return Root(address.rpartition("/")[0] + mark + query)


def check_open_paths(value: object) -> bool | None:
    if value is not None and not isinstance(value, bool):  # The text "false" must not allow it.
        raise ConfigError(f"open_paths must be True or False, not {value!r}.")
    return value
