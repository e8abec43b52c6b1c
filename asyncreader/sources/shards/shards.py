"""A stream over many files: their order, each rank's share of them, and the position among them."""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import functools
import io
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from ...base.checks import whole
from ...base.errors import ConfigError, SampleError
from ...data.context import Context, Sample, digest
from ...storage.options import Storage
from ...storage.patterns import find_shards
from ...storage.root import Root
from ...storage.shard_files import ShardFile, ShardFiles
from ...storage.urls import is_url, redact
from .._fingerprint import base_name
from ..streams.positions import DataChanged, Progress, Reading, Resumable, check_identity
from .open_shard import Entry, Known, OpenShard, Place, Share, changed

Patterns: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]
File: TypeAlias = "io.BufferedReader[ShardFile]"

_MOST_INTERLEAVE = 128
_MOST_KNOWN = 256  # Shards of which a position tells what is known. This keeps a state small.
_PRIME = (1 << 31) - 1


class Shards(Resumable):
    _suffixes: tuple[str, ...] = ()  # Of the files that a folder stands for.
    _follow = False
    _own_rank = 0

    def __init__(
        self, patterns: Patterns, shuffle: bool, interleave: int, storage: Storage | None
    ) -> None:
        self._interleave = whole("interleave", interleave, 1)
        if self._interleave > _MOST_INTERLEAVE:
            raise ConfigError(f"interleave must be at most {_MOST_INTERLEAVE}, not {interleave}.")
        listed = [patterns] if isinstance(patterns, str | os.PathLike) else patterns
        self._paths = find_shards([os.fspath(each) for each in listed], storage, self._suffixes)
        if not self._paths:
            raise ConfigError(f"{type(self).__name__} needs a file, and was given none.")
        self._shuffle, self._storage = bool(shuffle), storage
        self._known_servers: set[str] = set()

    def __iter__(self) -> Iterator[Sample]:
        return self.at_epoch(0, 0)

    def at_epoch(self, epoch: int, seed: int) -> Generator[Sample, None, None]:
        """One pass, which blocks on its reads."""
        return self._open(Reading(epoch, seed), None)[0]

    @abc.abstractmethod
    def _entries(self, file: File, path: str, start: Place) -> Iterator[Entry]:
        """A shard's records from `start` on. Damage past mending raises `SampleError`."""

    @property
    def _shard_count(self) -> int:  # type: ignore[override]
        return len(self._paths)

    def _open(self, reading: Reading, position: Any) -> tuple[Generator[Sample, None, None], Any]:
        progress = _Interleaving(self, reading, position)
        return progress.records(), progress

    def _shares(self, reading: Reading) -> list[Share]:
        """This rank's shards, in the order in which it opens them.

        Each shard counts as `world_size` parts, and each rank takes an equal run of all parts. So
        ranks share a shard only where the shards do not divide evenly.
        """
        paths, ranks = list(self._paths), reading.world_size
        if self._shuffle and ranks > 1:  # Without the seed, in which ranks may differ.
            Context("shards of ranks", reading.epoch).rng.shuffle(paths)
        low, high = reading.rank * len(paths), (reading.rank + 1) * len(paths)
        shares = [
            Share(paths[n], max(0, low - n * ranks), min(ranks, high - n * ranks), ranks)
            for n in range(low // ranks, -(-high // ranks))
        ]
        if self._shuffle:
            rng = Context("shards", reading.seed, reading.epoch, self._own_rank + reading.rank).rng
            shares = [shares[number] for number in rng.permutation(len(shares))]
        return shares

    def _read(
        self, files: ShardFiles, path: str, start: Place, known: Known
    ) -> Generator[Entry, None, None]:
        may_be_shorter = self._follow and known.count and os.path.isfile(path)
        if may_be_shorter and os.path.getsize(path) <= start.offset:
            raise changed(path)  # Reading would wait for it to grow.
        try:
            with files.open(path, follow=self._follow) as file:
                file.peek(1)
                if (size := file.raw.size) is not None:
                    if known.size not in (None, size):
                        raise changed(path)
                    known.size = size
                yield from self._entries(file, path, start)
        except SampleError as error:
            error.path = redact(path)
            raise

    def _identity(self) -> dict[str, Any]:
        return {
            "kind": type(self).__name__,
            "shuffle": self._shuffle,
            "interleave": self._interleave,
            "list of files": self._listing,
            "sizes": self._size_sums,
        }

    def _check(self, saved: Mapping[str, Any]) -> None:
        ours = self._identity()
        sums, saved_sums = ours.pop("sizes"), saved.get("sizes")
        check_identity(saved, ours)
        if sums is None or saved_sums is None or sums == saved_sums:
            return
        plain, weighted = (now - then for now, then in zip(sums, saved_sums, strict=True))
        number = weighted * pow(plain, _PRIME - 2, _PRIME) % _PRIME
        if 0 < number <= len(self._paths):
            raise changed(self._paths[number - 1])
        raise DataChanged(f"Several of {self._span} have changed since the state was saved.")

    @property
    def _span(self) -> str:
        first, last = (base_name(redact(self._paths[end])) for end in (0, -1))
        return first if len(self._paths) == 1 else f"{len(self._paths)} files, {first} to {last}"

    @functools.cached_property
    def _listing(self) -> str:
        names = [ascii(base_name(redact(path))) for path in self._paths]
        return f"{self._span} ({digest(*names)[:6].hex()})"

    @functools.cached_property
    def _size_sums(self) -> list[int] | None:
        """Of local files' hashed sizes, plain and weighted by number.

        If one file changes, the quotient of the changes in the two is its number.
        """
        if self._follow or any(map(is_url, self._paths)):
            return None
        terms = []
        for number, path in enumerate(self._paths):
            size = os.path.getsize(path) if os.path.isfile(path) else -1
            terms.append(int.from_bytes(digest(number, size)[:4]))
        return [sum(terms) % _PRIME, sum(n * term for n, term in enumerate(terms, 1)) % _PRIME]


def root_beside(path: str) -> Root:
    """The folder of a shard, from which the names in it start."""
    if not is_url(path):
        return Root(os.path.dirname(path))
    address, mark, query = (
        path.partition("?") if path.lower().startswith("http") else (path, "", "")
    )
    return Root(address.rpartition("/")[0] + mark + query)


class _Interleaving(Progress):
    """Takes a record from each open shard in turn. One that ends gives its seat to the next.

    A shard's *turn* is its number in this pass's order. The position has the next turn, the next
    seat, each seat's turn and place, and what is known of the shards that are still needed.
    """

    def __init__(self, shards: Shards, reading: Reading, position: Any) -> None:
        self._shards, self._reading = shards, reading
        self._next, seat, self._saved, known = position or self._start()
        self._seat: int = seat
        self._known = {turn: Known(*facts) for turn, *facts in known}
        self._seats: list[tuple[int, OpenShard] | None] = []

    def position(self) -> Any:
        seats: list[Any] = [
            None if seat is None or seat[1].is_finished else [seat[0], seat[1].position()]
            for seat in self._seats
        ]
        return [self._next, self._seat, seats, self._facts(seat[0] for seat in seats if seat)]

    def replay_from(self, earlier: Any) -> Any:
        following, seat, seats, _ = earlier or self._start()
        since = range(following, min(self._next, following + _MOST_KNOWN))
        return [following, seat, seats, self._facts([*(s[0] for s in seats if s), *since])]

    def records(self) -> Generator[Sample, None, None]:
        shards, seats = self._shards, self._seats
        self._shares = shards._shares(self._reading)
        self._files = ShardFiles(shards._storage, shards._known_servers, shards._interleave)
        with contextlib.closing(self._files):
            try:
                seats += [saved and self._open(*saved) for saved in self._saved]
                while seats:
                    if (record := self._take()) is not None:
                        yield record
            finally:
                for _, shard in filter(None, seats):
                    shard.close()

    def _take(self) -> Sample | None:
        seats = self._seats
        number = self._seat = self._seat % len(seats)
        if seats[number] is None and self._next < len(self._shares):
            seats[number] = self._open(self._next, None)
            self._next += 1
        if (seat := seats[number]) is None:
            del seats[number]
            return None
        if (record := seat[1].take(self.wanted)) is None:
            seat[1].close()
            seats[number] = None
        else:
            self._seat += 1
        return record

    def _open(self, turn: int, position: Any) -> tuple[int, OpenShard]:
        share, known = self._shares[turn], self._known.setdefault(turn, Known())
        read = functools.partial(self._shards._read, self._files, share.path)
        return turn, OpenShard(share, known, read, position, looks_ahead=not self._shards._follow)

    def _start(self) -> list[Any]:
        return [0, 0, [None] * self._shards._interleave, []]

    def _facts(self, turns: Iterable[int]) -> list[list[Any]]:
        return [[turn, *dataclasses.astuple(self._known[turn])] for turn in turns]
