"""The read stage's blocking work: a chunk's records, or its files, row by row on a thread.

The loop may look at a read while it runs, stop it, and take the rows that are done.
"""

from __future__ import annotations

import abc
import enum
import os
import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import native
from ...base.errors import SampleError
from ...core.chunk import Chunk
from ...core.chunk_state import ChunkState
from ...core.failure import Failure
from ...core.sizing import ReadSizer
from ...memory import Lease, OutOfMemory, Packer
from ...sources.internal import parsed
from ...storage.urls import is_url, redact
from ...worker import RecordPacker, is_plain, too_large
from .._resources import Resources

LONG_FILE_BYTES = 16 << 20
_QUICK_ROWS, _QUICK_BYTES = 64, 1 << 20


class ReadNeed(enum.IntEnum):
    """What is left to do for a row."""

    NOTHING = 0
    FILE = 1
    DOWNLOAD = 2  # A URL, or a long file.
    RETRY = 3  # It has failed.


class ThreadRead(abc.ABC):
    def __init__(
        self, chunk: Chunk, resources: Resources, packer: Packer, sizer: ReadSizer
    ) -> None:
        self.chunk, self.sizer = chunk, sizer
        self._resources, self._packer = resources, packer
        self.progress = native.ReadProgress(begun=-1)
        self.leases: list[Lease] | None = []  # None once the loop has left it.
        self.done = 0  # Rows.
        self.waits_for_turn = False
        self.cpu_seconds: float | None = None  # Once it has returned.

    def run(self) -> None:
        started = time.thread_time()
        nbytes = self._read_rows()
        self.sizer.learn(max(1, self.done), self.progress.nanoseconds / 1e9, nbytes)
        self.cpu_seconds = time.thread_time() - started

    def is_quick(self) -> bool:
        """Whether running it on the loop is safe, and cheaper than the hop to a thread."""
        return False

    @abc.abstractmethod
    def _read_rows(self) -> int | None:
        """Begins no row after `progress.stop` is set. Returns the bytes of files that it read."""

    @abc.abstractmethod
    def _needs(self, rows: slice) -> list[int]: ...

    @abc.abstractmethod
    def _failure(self, place: int) -> Failure: ...

    def results(self, start: int, stop: int) -> list[tuple[ReadNeed, Chunk]]:
        """Those rows, which are done, in a chunk for each need."""
        needs, results = self._needs(slice(start, stop)), []
        for need in sorted(kinds := set(needs)):
            places = (
                [start + n for n, its in enumerate(needs) if its == need]
                if len(kinds) > 1
                else None
            )
            results.append((ReadNeed(need), part := self.chunk.take(places or slice(start, stop))))
            part.hold(self.leases or ())
            if need == ReadNeed.RETRY:
                failures = list(map(self._failure, places or range(start, stop)))
                part.become(ChunkState.FAILED, failures=failures)
        return results

    def _room(self, nbytes: int) -> tuple[int, NDArray[np.uint8]]:
        """Its offset, and bytes that keep their lease for as long as the thread uses them."""
        lease, offset, room = self._packer.take(nbytes)
        if (leases := self.leases) is not None and lease not in leases[-1:]:
            leases.append(lease)
        return offset, room


class RecordRead(ThreadRead):
    """Indexes the source, unless the step brought its records, and packs them for a worker."""

    def __init__(self, chunk: Chunk, *args: Any, packing: RecordPacker) -> None:
        self._records: list[Any] = [{}] * len(chunk)
        self._paths: list[str | None] = [None] * len(chunk)
        super().__init__(chunk.take(slice(None), records=self._records, paths=self._paths), *args)
        self._packing = packing
        self._outcomes: list[ReadNeed | Failure] = []

    def is_quick(self) -> bool:
        records, keys = self.chunk.step.records, self.chunk.rows
        if records is None:
            records, keys = self._resources.source.given, self.chunk.indices
        if len(keys) > _QUICK_ROWS:
            return False
        if isinstance(records, np.ndarray) and self.chunk.step.is_of_stream:
            chosen = [None if origin.format else one for origin, _, one in records[keys].tolist()]
        elif type(records) in (list, tuple) and keys.max() < len(records):
            chosen = [records[key] for key in keys.tolist()]
        else:
            return False
        return all(is_plain(each, _QUICK_BYTES // len(keys)) for each in chosen)

    def _read_rows(self) -> None:
        chunk, progress, started = self.chunk, self.progress, time.perf_counter_ns()
        for place, key in enumerate(
            (chunk.indices if chunk.step.records is None else chunk.rows).tolist()
        ):
            progress.begun = place
            if progress.stop:
                break
            try:
                self._outcomes.append(self._read_row(place, key))
            except OutOfMemory:
                raise
            except BaseException as error:
                self._outcomes.append(Failure.of(error, "read"))
            self.done = place + 1
        progress.nanoseconds += time.perf_counter_ns() - started

    def _read_row(self, place: int, key: int) -> ReadNeed:
        source, brought = self._resources.source, self.chunk.step.records
        if self.chunk.step.is_of_stream:
            cut = origin, _, _ = tuple(self.chunk.step.record(key))
            if origin.format is not None and origin.format.in_workers:
                self._records[place] = cut
                return ReadNeed.NOTHING
            record = self._pack(place, parsed(cut))
        elif brought is not None or source.thread_safe:
            record = self._pack(place, (source.given if brought is None else brought)[key])
        else:
            self.waits_for_turn, asked = True, time.perf_counter_ns()
            with source.turn(gives_up=lambda: self.leases is None):
                self.waits_for_turn = False
                self.progress.nanoseconds -= time.perf_counter_ns() - asked
                record = self._pack(place, source.given[key])  # Before it can be filled again.
        self._packing.read_values(record, self._room)
        if (path := self._paths[place]) is None or "data" in record:
            return ReadNeed.NOTHING
        if is_url(path):
            record["path"] = redact(path)  # Batches are logged, and URLs may hold keys.
            return ReadNeed.DOWNLOAD
        if b"\0" in os.fsencode(path):
            raise SampleError("its path holds a NUL character")
        return ReadNeed.FILE

    def _pack(self, place: int, record: Any) -> dict[str, Any]:
        self._paths[place] = self._packing.path_of(record)
        packed = self._records[place] = self._packing.pack(record, self._room)
        return packed

    def _needs(self, rows: slice) -> list[int]:
        return [
            one if isinstance(one, ReadNeed) else ReadNeed.RETRY for one in self._outcomes[rows]
        ]

    def _failure(self, place: int) -> Failure:
        failure = self._outcomes[place]
        assert isinstance(failure, Failure)
        return failure


class FileRead(ThreadRead):
    """Reads a chunk's files into the arena: in one native call, if the room was guessed well."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        paths: Any = self.chunk.paths
        self._limit = self._resources.options.max_file_bytes
        self._files = native.FileRun(paths, min(self._limit, LONG_FILE_BYTES), self.progress)
        self.chunk.spans = self._files.spans

    def _read_rows(self) -> int:
        count, nbytes, files = len(self.chunk), self.sizer.room(len(self.chunk)), self._files
        while True:
            offset, room = self._room(nbytes)
            self.done = files.read(self.done, room.data, offset)
            if self.done == count or self.progress.stop:
                return int(files.spans[files.status == 0, 1].sum())
            size = int(files.spans[self.done, 1])
            nbytes = max(size, min(LONG_FILE_BYTES, size * (count - self.done)))

    def _needs(self, rows: slice) -> list[int]:
        if not (status := self._files.status[rows]).any():
            return [ReadNeed.NOTHING] * len(status)
        long = (status == native.TOO_LARGE) & (self._files.spans[rows, 1] <= self._limit)
        needs: list[int] = np.select(
            [long, status != 0], [ReadNeed.DOWNLOAD, ReadNeed.RETRY]
        ).tolist()
        return needs

    def _failure(self, place: int) -> Failure:
        if self._files.status[place] == native.TOO_LARGE:
            return Failure(too_large(int(self._files.spans[place, 1]), self._limit), "read")
        return Failure.of(self._files.error(place), "read")
