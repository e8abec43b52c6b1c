"""Reads one slice: passes over the records that are not in it, and notices a change."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Iterator

import numpy as np

from .access import Drained, StreamAccess
from .members import Leaf
from .positions import DataChanged
from .records import (
    NO_RECORDS,
    Record,
    RecordBlock,
    RecordOrigin,
    Records,
    check_of,
    joined,
    place_of,
    records_from,
)
from .slices import RecordPlace, ShardSlice

MOST_DEMAND = 1024  # A resume reads a user's stream again from the start of a block.


class SliceReader:
    """It reads nothing before the first `load`."""

    def __init__(
        self,
        number: int,
        leaf: Leaf,
        wanted: ShardSlice,
        access: StreamAccess,
        most_demand: int = MOST_DEMAND,
    ) -> None:
        self._number, self._leaf, self._wanted = number, leaf, wanted
        self._blocks = leaf.blocks(wanted, access, lambda: min(self._demand, most_demand))
        self._access, self._demand = access, 1
        self._reached = wanted.place.number
        self._check = wanted.check if wanted.only is None else None  # Until it has been compared.
        self._records = NO_RECORDS
        self._after: RecordPlace | None = None  # Of the block that those are from.
        self._last: tuple[Record, RecordPlace | None] | None = None
        self._error: Exception | None = None
        self._has_ended = False
        self.ready = 0
        self.rest: RecordPlace | None = None

    def load(self, most: int) -> int:
        """How many records are ready. None are only at its end."""
        if self._error is not None:
            raise self._error
        if self._wanted.only is not None and not self._has_ended:
            self._load_listed(self._wanted.only)
        while not (self.ready or self._has_ended):
            self._demand = max(0, self._wanted.first - self._reached)
            self._demand += most * self._wanted.keys.modulus
            if (block := self._next_block()) is not None:
                self._records, self._after = self._chosen(block), block.after
                self.ready = len(self._records)
        return self.ready

    def give(self, count: int) -> Records:
        start = len(self._records) - self.ready
        given = self._records[start : start + count]
        self.ready -= count
        self._last = tuple(given[-1]), None if self.ready else self._after
        if not self.ready and given[-1, 0].place.size is not None:
            # If the file ends here, a position need not name it, nor a resume open it.
            try:
                self.load(1)
            except DataChanged:
                raise
            except Exception as error:
                self._error = error  # What came before it is delivered first.
        return given

    def position(self) -> ShardSlice | None:
        """What is left of the slice."""
        if self._has_ended and not self.ready:
            return None
        if self._last is None:
            return self._wanted
        record, after = self._last
        left = self._wanted._replace(first=record[1] + 1)
        if left.only is not None:
            return left
        if after is not None and after.number == left.first:
            return left._replace(place=after)
        return left._replace(place=place_of(record), check=check_of([record]))

    def close(self) -> None:
        self._blocks.close()

    def _next_block(self) -> RecordBlock | None:
        wanted, block = self._wanted, None
        if self._access.is_draining and not self._leaf.drains_itself:
            raise Drained
        if wanted.end is None or self._reached < wanted.end:
            try:
                block = next(self._blocks)
            except StopIteration as ended:
                self.rest = ended.value
        if block is not None and block.contents:
            self._reached = block.place.number + len(block.contents)
            return block
        # A followed file gives an empty block before it waits for more.
        is_short = self._reached < (wanted.end or wanted.first) and self._leaf.length is None
        if is_short or self._check is not None:
            raise self._leaf.changed(wanted.shard)
        if block is None:
            self._has_ended = True
            self.close()
        return None

    def _origin(self, block: RecordBlock) -> RecordOrigin:
        return RecordOrigin(
            block.format, self._number, self._wanted.shard, block.place, block.times
        )

    def _chosen(self, block: RecordBlock) -> Records:
        first, contents = block.place.number, block.contents
        origin = self._origin(block)
        if self._check is not None and (number := self._check[0]) < self._reached:
            if check_of([(origin, number, contents[number - first])]) != self._check:
                raise self._leaf.changed(self._wanted.shard)
            self._check = None
        numbers = self._wanted.numbers(first, self._reached)
        if not numbers:
            return NO_RECORDS
        if len(numbers) < len(contents):
            contents = [contents[number - first] for number in numbers]
        return records_from(origin, numbers, contents)

    def _load_listed(self, only: tuple[int, ...]) -> None:
        """All at once, since their checksum is of them all."""
        listed = joined(list(self._listed(only)))
        if check_of(listed.tolist()) != self._wanted.check:
            raise self._leaf.changed(self._wanted.shard)
        self._records = listed[np.isin(only, self._wanted.numbers(0, only[-1] + 1))]
        self.ready = len(self._records)

    def _listed(self, only: tuple[int, ...]) -> Iterator[Records]:
        while not self._has_ended:
            self._demand = only[-1] + 1 - self._reached
            if (block := self._next_block()) is not None:
                first = block.place.number
                origin = self._origin(block)
                start, stop = (bisect.bisect_left(only, n) for n in (first, self._reached))
                contents = (block.contents[number - first] for number in only[start:stop])
                yield records_from(origin, only[start:stop], contents)


def read_all(number: int, leaf: Leaf, wanted: ShardSlice, access: StreamAccess) -> Records:
    """Of a slice that lists its records."""
    with contextlib.closing(SliceReader(number, leaf, wanted, access)) as reader:
        return reader.give(reader.load(1))
