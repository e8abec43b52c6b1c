"""Some records of one shard, and how shards are cut into parts and dealt out again. Pure.

Each record of a shard has a *key*, which follows from its number alone, and a slice holds those
whose keys lie in a range. So ranks can share a shard without knowing its length, and a share can be
divided again any number of times. Saved states depend on the keys.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Numbers: TypeAlias = NDArray[np.int64]

_UNIT = 1 << 32
_GOLDEN = 0x9E3779B9  # Its multiples spread evenly over the unit, however few they are.
_MOST_COUNTED = 1 << 22  # Longer shards are dealt out as if they had this many records.


class RecordPlace(NamedTuple):
    """Where a record starts, with all that reading from there needs."""

    number: int = 0
    offset: int = 0
    note: Any = None  # The source's own.
    size: int | None = None  # Of the file, so that a change shows.


class KeyRange(NamedTuple):
    """A key's whole units are the record's number times `multiplier`, modulo `modulus`."""

    low: int = 0
    high: int = _UNIT
    multiplier: int = 1
    modulus: int = 1

    @classmethod
    def of_units(cls, low: int, high: int, multiplier: int, modulus: int) -> KeyRange:
        if high - low == modulus:
            return cls()
        return cls(low * _UNIT, high * _UNIT, multiplier, modulus)

    @property
    def is_whole(self) -> bool:
        return self.high - self.low == self.modulus * _UNIT

    def keys(self, numbers: _Numbers) -> _Numbers:
        units = numbers % self.modulus * self.multiplier % self.modulus
        return units * _UNIT + (numbers // self.modulus * _GOLDEN & _UNIT - 1)

    def select(self, numbers: _Numbers) -> _Numbers:
        keys = self.keys(numbers)
        return numbers[(self.low <= keys) & (keys < self.high)]


class ShardSlice(NamedTuple):
    """The records of a shard from number `first` on whose keys are in range."""

    shard: int
    first: int = 0
    place: RecordPlace = RecordPlace()  # Reading begins here, at `first` or before it.
    check: tuple[int, int] | None = None  # A record's number and checksum; with `only`, of all.
    only: tuple[int, ...] | None = None  # No others than these, which ascend.
    keys: KeyRange = KeyRange()
    stop: int | None = None

    @property
    def end(self) -> int | None:
        """The number at which it ends, unless that is the shard's end."""
        return self.stop if self.only is None else self.only[-1] + 1

    def numbers(self, start: int, stop: int) -> Sequence[int]:
        """Its records among those."""
        start, stop = max(start, self.first), stop if self.end is None else min(stop, self.end)
        if self.only is None and self.keys.is_whole:
            return range(start, stop)
        chosen: list[int] = self._among(start, stop).tolist()
        return chosen

    def _among(self, start: int, stop: int) -> _Numbers:
        if self.only is None:
            return self.keys.select(np.arange(start, stop, dtype=np.int64))
        only = np.array(self.only, np.int64)
        return self.keys.select(only[(start <= only) & (only < stop)])


def part_of(shards: Sequence[int], part: int, parts: int) -> list[ShardSlice]:
    """One of `parts` parts of the shards. It shares at most two of them with other parts.

    If the shards are equally long, it has as many records as it would get if all were dealt out
    one by one, from part 0 on. That is just how many a rank takes of an epoch.
    """
    groups = math.gcd(len(shards), parts)
    count, sharers = len(shards) // groups, parts // groups
    # Stepping by `count` keeps all runs within one record of each other at any length, and in this
    # order of the runs the longer ones come first.
    run = ((part // groups + 1) * pow(count, -1, sharers) - 1) % sharers
    first = part % groups * count
    return run_of(shards[first : first + count], run, sharers, count % sharers)


def run_of(shards: Sequence[int], run: int, runs: int, multiplier: int) -> list[ShardSlice]:
    """Each shard has `runs` units of keys. This is one of as many equal runs of all the units."""
    low, high = run * len(shards), (run + 1) * len(shards)
    return [
        ShardSlice(
            shards[n],
            keys=KeyRange.of_units(
                max(0, low - n * runs), min(runs, high - n * runs), multiplier, runs
            ),
        )
        for n in range(low // runs, -(-high // runs))
    ]


def deal(
    slices: Sequence[ShardSlice], length: int, before: int, part: int, parts: int
) -> tuple[list[ShardSlice], int]:
    """One part's run of the slices, and how many records all of them are reckoned to have.

    Each record is in one part, whatever the shards' lengths. If they have `length` records each,
    the parts are as long as if `before` other records and then these were dealt out one by one.
    """
    furthest = max((each.first for each in slices if each.end is None), default=0)
    length = length if 0 < length >= furthest else 2 * furthest + parts
    spans = [_reckoned(each, length) for each in slices]
    counts = [len(each.numbers(*span)) for each, span in zip(slices, spans, strict=True)]
    total = sum(counts)
    shares = [len(range((each - before) % parts, total, parts)) for each in range(parts)]
    low, own = sum(shares[:part]), []
    for number, (each, span, count) in enumerate(zip(slices, spans, counts, strict=True)):
        start, stop = max(0, low), min(count, low + shares[part])
        if stop - start == count > 0 or (not count and number % parts == part):
            own.append(each)
        elif start < stop:
            keys = np.sort(each.keys.keys(each._among(*span)))
            narrowed = each.keys._replace(
                low=int(keys[start]) if start else each.keys.low,
                high=int(keys[stop]) if stop < count else each.keys.high,
            )
            own.append(each._replace(keys=narrowed))
        low -= count
    return own, total


def _reckoned(each: ShardSlice, length: int) -> tuple[int, int]:
    """The numbers among which its records are counted."""
    if each.end is not None:
        return each.first, each.end
    return each.first, each.first + (length - each.first) * min(length, _MOST_COUNTED) // length
