"""One shard's part in a pass: reads it, passes over what is not wanted, and notices a change."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from ...base.errors import SampleError
from ...data.context import Sample
from ...storage.urls import redact
from ..streams.positions import DataChanged

_CHECKED_BYTES = 256


class Place(NamedTuple):
    """Where a record starts, with all that reading from there needs. It is plain JSON."""

    number: int = 0
    offset: int = 0
    note: Any = None  # The format's own.


Entry: TypeAlias = tuple[Place, int, Sample]
"""A record with its place, and a checksum that does not depend on where the shard lies."""


def checksum(content: bytes, earlier: int = 0) -> int:
    """Of its length and its end only: all of an image would cost a tenth of decoding it."""
    return zlib.crc32(content[-_CHECKED_BYTES:], (earlier + len(content)) & 0xFFFFFFFF)


class Share(NamedTuple):
    """A rank's records of a shard: those whose number, modulo `of`, is from `low` up to `high`."""

    path: str
    low: int = 0
    high: int = 1
    of: int = 1

    def first_from(self, number: int) -> int:
        rest = number % self.of
        return number if self.low <= rest < self.high else number + (self.low - rest) % self.of


@dataclass(slots=True)
class Known:
    """What reading has shown of a shard, before a resume or since."""

    size: int | None = None
    count: int = 0  # Records.
    total: int = 0  # Of their checksums.
    ended: bool = False


class OpenShard:
    """`read` gives the entries from a place on, and notes the file's size in its second argument.

    With `looks_ahead` it reads a record more than it has given, so that it knows when it is
    finished, and a resume has no need to open it.
    """

    def __init__(
        self,
        share: Share,
        known: Known,
        read: Callable[[Place, Known], Generator[Entry, None, None]],
        position: Any,
        *,
        looks_ahead: bool,
    ) -> None:
        self._share, self._known, self._read, self._looks_ahead = share, known, read, looks_ahead
        number, last = position or (share.first_from(0), None)
        self._number: int = number  # Of the next record to give.
        # The last record that was read: its place, its checksum, and the total up to it.
        self._last: tuple[Place, int, int] | None = last and (Place(*last[0]), *last[1:])
        self._entries: Generator[Entry, None, None] | None = None
        self._count = 0  # Of the records up to `_record`, once it is open.
        self._record: Sample = {}
        self._error: Exception | None = None

    @property
    def is_finished(self) -> bool:
        return self._known.ended and self._number >= self._known.count

    def position(self) -> list[Any]:
        return [self._number, self._last and [list(self._last[0]), *self._last[1:]]]

    def take(self, wanted: bool) -> Sample | None:
        """None at its end."""
        number, record = self._number, {}
        if self._error is not None:
            raise self._error
        reads = not self.is_finished and (wanted or number >= self._known.count)
        if reads:
            self._read_to(number)
            record = self._record
        if self.is_finished:
            if self._entries is not None:  # Only its end shows whether it is as it was.
                self._read_to(number)
            return None
        self._number = self._share.first_from(number + 1)
        if reads and self._looks_ahead:
            try:
                self._read_to(self._number)
            except SampleError as error:
                self._error = error  # What came before it is delivered first.
        return record

    def close(self) -> None:
        if self._entries is not None:
            self._entries.close()

    def _read_to(self, number: int) -> None:
        known = self._known
        if self._entries is None:
            self._entries = self._read(self._last[0] if self._last else Place(), known)
            if self._last is not None:
                place, check, self._record = next(self._entries, (Place(), -1, {}))
                if (place, check) != self._last[:2]:
                    raise changed(self._share.path)
                self._count = place.number + 1
        while self._count <= number:
            if (entry := next(self._entries, None)) is None:
                if self._count < known.count:
                    raise changed(self._share.path)
                known.ended = True
                return
            place, check, self._record = entry
            total = (check + 31 * (self._last[2] if self._last else 0)) & 0xFFFFFFFF
            self._count, self._last = self._count + 1, (place, check, total)
            if self._count > known.count and not known.ended:
                known.count, known.total = self._count, total
            elif self._count >= known.count and (self._count, total) != (known.count, known.total):
                raise changed(self._share.path)


def changed(shard: str) -> DataChanged:
    return DataChanged(f"{redact(shard)} has changed since the state was saved.")
