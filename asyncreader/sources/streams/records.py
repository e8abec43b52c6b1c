"""Records on their way from a leaf to a worker: cut apart, but not yet parsed."""

from __future__ import annotations

import abc
import operator
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ...data.context import Sample
from .positions import Kept
from .slices import RecordPlace, ShardSlice

_CHECKED_BYTES = 256


class RecordFormat(abc.ABC):
    """Makes records of the contents that were cut from a shard."""

    in_workers = False
    """The contents are small and name no file, so they go to a worker as they are, with this."""

    @abc.abstractmethod
    def name(self, number: int, content: Any) -> str:
        """For messages."""

    @abc.abstractmethod
    def parse(self, number: int, content: Any) -> Sample:
        """A new dict each time, or a `SampleError`."""

    @abc.abstractmethod
    def checksum(self, content: Any) -> int:
        """It does not depend on where the shard lies. Saved states depend on it."""


class RecordBlock(NamedTuple):
    """Neighbouring records. With no `format`, the contents are the records themselves."""

    place: RecordPlace  # Of the first.
    contents: Sequence[Any]
    format: RecordFormat | None = None
    after: RecordPlace | None = None  # Of the next, if reading could begin there.
    epoch: int = 0  # Of a user's stream, whose records are numbered on through all of them.


@dataclass(slots=True, eq=False)
class RecordOrigin:
    """What the records of a block have in common."""

    format: RecordFormat | None
    leaf: int = 0
    shard: int = 0
    place: RecordPlace = RecordPlace()  # noqa: RUF009
    epoch: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordOrigin, (self.format,)  # A worker needs no more.


Record: TypeAlias = tuple[RecordOrigin, int, Any]
"""Its origin, its number in its shard, and its content.

A bare tuple, so that a whole block of them is made, moved and pickled without any Python.
"""


def is_record(value: Any) -> bool:
    return type(value) is tuple and len(value) == 3 and type(value[0]) is RecordOrigin


def go_to_workers(records: Sequence[Any]) -> bool:
    """Whether they are a stream's records, and the host has nothing to do for any of them."""
    if not is_record(records[0]):
        return False
    origins = set(map(operator.itemgetter(0), records))
    return all(origin.format is not None and origin.format.in_workers for origin in origins)


def parsed(record: Record) -> Any:
    origin, number, content = record
    return content if origin.format is None else origin.format.parse(number, content)


def name_of(record: Record) -> str | None:
    origin, number, content = record
    return None if origin.format is None else origin.format.name(number, content)


def checksum(content: bytes, earlier: int = 0) -> int:
    """Of its length and its end only: all of an image would cost a tenth of decoding it."""
    return zlib.crc32(content[-_CHECKED_BYTES:], (earlier + len(content)) & 0xFFFFFFFF)


def check_of(records: Iterable[Record]) -> tuple[int, int] | None:
    """The last one's number, and a checksum of them all."""
    number = total = 0
    for origin, number, content in records:  # noqa: B007
        if origin.format is None:
            return None
        total = (origin.format.checksum(content) + 31 * total) & 0xFFFFFFFF
    return number, total


def kept(records: Sequence[Record]) -> tuple[tuple[Kept, ...], list[int]]:
    """The slices that have those records, and each record's place among all of theirs."""
    groups: dict[tuple[int, ...], dict[int, int]] = {}
    for place, (origin, number, _) in enumerate(records):
        copy = 0  # A source that restarts may have given it before.
        key = origin.leaf, origin.shard, origin.epoch
        while number in (group := groups.setdefault((*key, copy), {})):
            copy += 1
        group[number] = place
    slices, places, count = [], [0] * len(records), 0
    for (leaf, shard, *_), group in sorted(groups.items()):
        only = tuple(sorted(group))
        its = [records[group[number]] for number in only]
        slices.append(Kept(leaf, ShardSlice(shard, 0, its[0][0].place, check_of(its), only)))
        for number in only:
            places[group[number]], count = count, count + 1
    return tuple(slices), places
