"""A sequence as a leaf: one shard, whose length is known."""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...data.context import Context
from ...data.field_types import FIRST_RECORDS, MOST_FIELDS, FieldTypes, joined_types, types_in
from ...data.values import PLAIN
from ...order import draw, permute
from .._fingerprint import fingerprint_of
from .access import StreamAccess
from .hugging_face import as_records, types_of_features
from .members import Leaf, PartRequest, RecordBlocks
from .pulling import taken_over
from .records import RecordBlock
from .slices import KeyRange, RecordPlace, ShardSlice

_KNOWN = PLAIN | {list, dict, np.uint64}
_BY_NUMPY = "numpy"  # Marks the key of an order that version 2 of the state drew.


class SequenceLeaf(Leaf):
    """With `shuffle_key`, each round has another order. A place's note is that order's key."""

    length: int

    def __init__(self, source: Any, shuffle_key: Sequence[int | str] | None) -> None:
        self._source, self._shuffle_key = source, shuffle_key

    def prepare(self, storage: object) -> None:
        self.length = len(self._source)

    def identity(self) -> dict[str, Any]:
        return {"kind": "sequence", "size": self.length, "data": self._fingerprint}

    @functools.cached_property
    def _fingerprint(self) -> str:
        return fingerprint_of(self._source, self.length)

    def field_types(self, access: StreamAccess) -> FieldTypes:
        if type(self._source) not in (list, tuple):  # Indexing any other may be costly.
            return types_of_features(self._source)
        first = [types_in(each) for each in self._source[:FIRST_RECORDS] if type(each) is dict]
        # A value of another type may be an array, whose shape a blank would need.
        others = {name for each in first for name, kind in each.items() if kind not in _KNOWN}
        types = {name: kind for name, kind in joined_types(first).items() if name not in others}
        return types if len(types) <= MOST_FIELDS else {}

    def slices(self, request: PartRequest) -> list[ShardSlice]:
        round_, setup, part, _ = request
        keys = KeyRange.of_units(part, part + 1, 1, setup.parts)
        if self._shuffle_key is None:
            return [ShardSlice(0, keys=keys)]
        if setup.as_version_2:
            key = [_BY_NUMPY, *self._shuffle_key, round_.epoch, round_.seed]
        else:  # Ranks that share an order may differ in their seeds.
            key = [*self._shuffle_key, round_.number, round_.seed if setup.parts == 1 else ""]
        return [ShardSlice(draw(1 << 48, *key), place=RecordPlace(note=key), keys=keys)]

    def blocks(
        self, wanted: ShardSlice, access: StreamAccess, demand: Callable[[], int]
    ) -> RecordBlocks:
        source, key = as_records(self._source, access.wants_files), wanted.place.note
        indices_at = self._order(key)
        start = wanted.first if wanted.only is None else wanted.only[0]
        while start < self.length:
            stop = min(self.length, start + demand())
            numbers = wanted.numbers(start, stop)
            if only := wanted.only:
                numbers = only[bisect.bisect_left(only, start) : bisect.bisect_left(only, stop)]
            contents: list[Any] = [None] * (stop - start)  # Others' records are not indexed.
            place = RecordPlace(start, note=key)
            for number, index in zip(numbers, indices_at(numbers), strict=True):
                try:
                    access.raise_if_abandoned()
                    contents[number - start] = taken_over(source[index])
                except Exception:
                    if number > start:
                        yield RecordBlock(place, contents[: number - start])
                    raise
            yield RecordBlock(place, contents)
            start = stop
        return None

    def _order(self, key: Sequence[Any] | None) -> Callable[[Sequence[int]], Sequence[int]]:
        if key is None:
            return lambda numbers: numbers
        if key[0] == _BY_NUMPY:
            order = Context(*key[1:]).rng.permutation(self.length)
            return lambda numbers: order[list(numbers)].tolist()
        at = functools.lru_cache(1)(functools.partial(_shuffled_run, self.length, tuple(key)))
        return lambda numbers: [at(number >> 12)[number & 4095] for number in numbers]


def _shuffled_run(length: int, key: tuple[Any, ...], run: int) -> list[int]:
    """4,096 places of the order at once, since one alone costs as much."""
    places = np.arange(run << 12, min(length, run + 1 << 12), dtype=np.int64)
    indices: list[int] = permute(places, length, *key).tolist()
    return indices
