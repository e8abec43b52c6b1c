"""Shards, local or remote, as blocking files for the thread that takes a stream's records."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import stat
import sys
from collections import deque
from dataclasses import dataclass, field
from typing import Any

import anyio

from ...aio.threads import Notifier
from ...base.errors import SampleError
from ...storage.options import Storage
from ...storage.urls import redact
from ..streams.access import StreamAccess

_HEAD_BYTES = 512
_TAIL_BYTES = 256
_MOST_AHEAD_BYTES = 2 << 20


class ShardFile(io.RawIOBase):
    """Its first read gives a whole head if there is one, to show the kind of compression."""

    size: int | None = None  # If the first read has shown it.
    _head_bytes = _HEAD_BYTES

    def __init__(self, path: str, access: StreamAccess) -> None:
        self._path, self._name, self._access = path, redact(path), access
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            while self.size is None and self.read(1 << 20):
                pass
            self._position = self.size or self._position
        self._position = offset + (0 if whence == io.SEEK_SET else self._position)
        return self._position

    def readinto(self, buffer: Any) -> int:
        access, view, done = self._access, memoryview(buffer).cast("B"), 0
        least = min(len(view), max(1, self._head_bytes - self._position))
        try:
            while done < least:
                access.raise_if_abandoned()
                access.reading, access.reads = self._name, access.reads + 1
                if not (count := self._read_into(view[done:])):
                    break
                done, self._position = done + count, self._position + count
        finally:
            access.reading = None
        return done

    def _read_into(self, view: memoryview) -> int:
        raise NotImplementedError


class LocalShardFile(ShardFile):
    """Refuses to be read on once the file has been written to."""

    _file: io.FileIO | None = None
    _opened: os.stat_result | None = None

    def close(self) -> None:
        super().close()
        self._drop()

    def _read_into(self, view: memoryview) -> int:
        for tries in itertools.count(1):
            try:
                return self._read_once(self._file or self._open(), view)
            except OSError as error:
                if (pause := self._access.pause_after(error, tries)) is None:
                    tried = f" (tried {tries} times)" if tries > 1 else ""
                    reason = f"cannot be read: {error.strerror}{tried}"
                    raise SampleError(reason, stage="read") from error
            self._drop()  # A handle that has gone stale stays so.
            self._access.wait(bool, pause)
        raise AssertionError

    def _open(self) -> io.FileIO:
        file = self._file = io.FileIO(self._path)
        if self._opened is None:
            self._opened = os.fstat(file.fileno())
            self.size = self._opened.st_size if stat.S_ISREG(self._opened.st_mode) else None
        self._offset = 0
        return file

    def _drop(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _read_once(self, file: io.FileIO, view: memoryview) -> int:
        count = self._read_at(file, view)
        now, then = os.fstat(file.fileno()), self._opened
        is_same = then and (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns)
        if self.size is not None and not is_same:
            raise SampleError("it changed on disk while it was being read", stage="read")
        return count

    def _read_at(self, file: io.FileIO, view: memoryview) -> int:
        if self._offset != self._position:
            file.seek(self._position)
        count = file.readinto(view) or 0
        self._offset = self._position + count
        return count


class FollowedFile(LocalShardFile):
    """It may grow, so no bytes mean none yet. What has been read of it must stay as it was."""

    _head_bytes = 0
    _tail = 0, b""  # The last bytes that were read, and where they begin.

    def _read_once(self, file: io.FileIO, view: memoryview) -> int:
        self.size = self._access.reading = None  # A quiet pipe is not stuck.
        count = self._read_at(file, view)
        if file.seekable():
            # Its length alone would not show that it has been emptied and has grown again.
            start, tail = self._tail
            self._offset = -1
            file.seek(start)
            if file.read(len(tail)) != tail:
                raise SampleError("it was cut short while it was being followed", stage="read")
        if count:
            tail = bytes(view[max(0, count - _TAIL_BYTES) : count])
            self._tail = self._position + count - len(tail), tail
            return count
        is_replaced = self._opened and not os.path.samestat(self._opened, os.stat(self._path))
        if is_replaced and os.fstat(file.fileno()).st_size <= self._position:
            raise SampleError("it was replaced while it was being followed", stage="read")
        return count


@dataclass(slots=True)
class _ReadAhead:
    """The pieces from `start` on. The task alone moves `fetched`, and the thread `used`."""

    start: int
    fetched: int
    used: int
    pieces: deque[memoryview] = field(default_factory=deque)
    has_ended: bool = False

    def has_room(self) -> bool:
        """It runs no further ahead than has been read in a row, since a jump may follow."""
        most = min(_MOST_AHEAD_BYTES, self.used - self.start)
        return not self.has_ended and self.fetched - self.used <= most


class RemoteShardFile(ShardFile):
    """A task on the connections' loop fetches its next pieces while one is being used."""

    def __init__(self, url: str, storage: Storage | None, access: StreamAccess) -> None:
        super().__init__(url, access)
        self._storage, self._ahead, self._moved = storage, _ReadAhead(0, 0, 0), Notifier()
        self._task: Any = None

    def close(self) -> None:
        super().close()
        task, self._task = self._task, None
        # A forked child has none of our threads, and at exit they have stopped.
        if task is not None and os.getpid() == self._access.pid and not sys.is_finalizing():
            with contextlib.suppress(RuntimeError):  # Its loop has closed.
                task.cancel()

    def _read_into(self, view: memoryview) -> int:
        access, ahead = self._access, self._ahead
        if self._task is None:
            self._task = access.connections.start(self._fetch)
            self._task.add_done_callback(lambda _: access.changed.notify())
        if not ahead.used <= self._position <= ahead.fetched:
            ahead = self._ahead = _ReadAhead(self._position, self._position, self._position)
        while True:
            self._moved.notify()
            access.wait(lambda: ahead.pieces or ahead.has_ended or self._task.done())
            if not ahead.pieces:
                return 0 if ahead.has_ended else self._raise_failure()
            piece, skip = ahead.pieces[0], self._position - ahead.used
            part = piece[skip : skip + len(view)]
            view[: len(part)] = part
            if skip + len(part) >= len(piece):
                ahead.used += len(ahead.pieces.popleft())
                self._moved.notify()
            if part:
                return len(part)

    def _raise_failure(self) -> int:
        if self._task.cancelled():
            raise SampleError("cannot be read: its reader has been closed", stage="read")
        raise self._task.exception()

    async def _fetch(self) -> None:
        file = (await self._access.connections.connect(self._storage)).open(self._path)
        try:
            while True:
                await self._moved.until(lambda: self._ahead.has_room())
                piece = await file.read((ahead := self._ahead).fetched)
                self.size = file.size
                if piece:
                    ahead.pieces.append(memoryview(piece))
                ahead.fetched, ahead.has_ended = ahead.fetched + len(piece), not piece
                self._access.changed.notify()
        finally:
            with anyio.CancelScope(shield=True):
                await file.close()
