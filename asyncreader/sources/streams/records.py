"""Records on their way from a leaf to a worker: cut apart, but not yet parsed."""

from __future__ import annotations

import abc
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ...data.context import Sample
from .positions import Kept
from .slices import RecordPlace, ShardSlice

_CHECKED_BYTES = 256


class RecordFormat(abc.ABC):
    """Makes records of the contents that were cut from a shard."""

    in_workers = False
    """The contents are small and name no file, so they go to a worker as they are, with this."""

    record_bytes = 0
    """Of a usual content, if they do."""

    @abc.abstractmethod
    def name(self, number: int, content: Any) -> str:
        """For messages."""

    @abc.abstractmethod
    def parse(self, number: int, content: Any) -> Sample:
        """A new dict each time, or a `SampleError`."""

    @abc.abstractmethod
    def checksum(self, content: Any) -> int:
        """It does not depend on where the shard lies. Saved states depend on it."""

    def place(self, of_block: RecordPlace, number: int, content: Any) -> RecordPlace:
        """The nearest from which reading can begin again."""
        return of_block


class RecordBlock(NamedTuple):
    """Neighbouring records. With no `format`, the contents are the records themselves."""

    place: RecordPlace  # Of the first.
    contents: Sequence[Any]
    format: RecordFormat | None = None
    after: RecordPlace | None = None  # Of the next, if reading could begin there.
    times: int = 0  # That a user's stream has been through. No kept slice spans two.


@dataclass(slots=True, eq=False)
class RecordOrigin:
    """What the records of a block have in common."""

    format: RecordFormat | None
    leaf: int = 0
    shard: int = 0
    place: RecordPlace = RecordPlace()  # noqa: RUF009
    times: int = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordOrigin, (self.format,)  # A worker needs no more.


Record: TypeAlias = Any
"""Its origin, its number in its shard, and its content: a row of `Records`, or a tuple."""

Records: TypeAlias = NDArray[np.object_]
"""A row for each. They are moved and pickled without Python, and the collector never sees them."""

NO_RECORDS: Records = np.empty((0, 3), object)


def records_from(origin: RecordOrigin, numbers: Sequence[int], contents: Iterable[Any]) -> Records:
    records = np.empty((count := len(numbers), 3), object)
    records[:, 0] = origin
    records[:, 1] = np.arange(numbers.start, numbers.stop) if type(numbers) is range else numbers
    records[:, 2] = np.fromiter(contents, object, count)
    return records


def joined(parts: Sequence[Records]) -> Records:
    return parts[0] if len(parts) == 1 else np.concatenate([NO_RECORDS, *parts])


def worker_bytes(records: Records) -> int | None:
    """About how large one is, if the host has nothing to do for any of them."""
    formats = [origin.format for origin in set(records[:, 0].tolist())]
    if all(each is not None and each.in_workers for each in formats):
        return max((each.record_bytes for each in formats), default=0)
    return None


def parsed(record: Record) -> Any:
    origin, number, content = record
    return content if origin.format is None else origin.format.parse(number, content)


def name_of(record: Record) -> str | None:
    origin, number, content = record
    return None if origin.format is None else str(origin.format.name(number, content))


def place_of(record: Record) -> RecordPlace:
    origin, number, content = record
    place: RecordPlace = origin.place
    return place if origin.format is None else origin.format.place(place, number, content)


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


def kept(records: list[Record]) -> tuple[tuple[Kept, ...], list[int]]:
    """The slices that have those records, and each record's place among all of theirs."""
    groups: dict[tuple[int, ...], dict[int, int]] = {}
    for place, (origin, number, _) in enumerate(records):
        copy = 0  # A source that restarts may have given it before.
        key = origin.leaf, origin.shard, origin.times
        while number in (group := groups.setdefault((*key, copy), {})):
            copy += 1
        group[number] = place
    slices, places, count = [], [0] * len(records), 0
    for (leaf, shard, *_), group in sorted(groups.items()):
        only = tuple(sorted(group))
        its = [records[group[number]] for number in only]
        slices.append(Kept(leaf, ShardSlice(shard, 0, place_of(its[0]), check_of(its), only)))
        for number in only:
            places[group[number]], count = count, count + 1
    return tuple(slices), places
