"""Shards, local or remote, as blocking files whose next piece is read while one is being used."""

from __future__ import annotations

import asyncio
import io
import os
import stat
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import aiofiles
import numpy as np

from ..aio.threads import OwnThread
from ..aio.waiting import LoopThread
from ..base.errors import SampleError
from .options import Storage
from .remote_file import RemoteFile
from .urls import is_url

if TYPE_CHECKING:
    from .remote import Remote

# Each piece of a local file costs four wake-ups of threads, so they are as large as memory allows.
_PIECE_BYTES, _LEAST_PIECE_BYTES, _ALL_PIECES_BYTES = 4 << 20, 1 << 20, 16 << 20
_BUFFER_BYTES = 1 << 16
_HEAD_BYTES = 512
_FOLLOW_SECONDS = 0.02

_Piece: TypeAlias = tuple[int, bytes | memoryview]
"""Where it starts, and its bytes. It has none at the end of the file."""


class ShardFiles:
    """The connections and the event loop of one pass. `known` is as for `Remote`."""

    def __init__(
        self, storage: Storage | None, known: set[str] | None = None, open_at_once: int = 1
    ) -> None:
        self._storage, self._known = storage, known
        share = _ALL_PIECES_BYTES // open_at_once
        self._piece_bytes = max(_LEAST_PIECE_BYTES, min(_PIECE_BYTES, share))
        self._loop = LoopThread()
        self._remote: Remote | None = None

    def open(self, path: str, *, follow: bool = False) -> io.BufferedReader[ShardFile]:
        """With `follow`, a local file has no end: a read waits for more to be written."""
        pieces: _Pieces
        if is_url(path):
            pieces = _Downloaded(self._connect().open(path))
        else:
            pieces = _Local(path, follow, self._piece_bytes)
        raw = ShardFile(self._loop, pieces, 0 if follow else _HEAD_BYTES)
        return io.BufferedReader(raw, _BUFFER_BYTES)

    def close(self) -> None:
        if self._remote is not None:
            self._remote.close()
        self._loop.close()

    def _connect(self) -> Remote:
        from .remote import Remote  # Local shards need no HTTP machinery.

        self._remote = self._remote or Remote(self._storage, self._known)
        return self._remote


class _Pieces(Protocol):
    @property
    def size(self) -> int | None:
        """Of the file, if the first read has shown it."""

    async def read(self, offset: int) -> _Piece:
        """From `offset`, or from before it. The last piece stays intact, but no earlier one."""

    async def close(self) -> None: ...


class ShardFile(io.RawIOBase):
    """Its first read gives `head_bytes` if there are that many, to show the kind of compression."""

    def __init__(self, loop: LoopThread, pieces: _Pieces, head_bytes: int) -> None:
        self._loop, self._pieces, self._head_bytes = loop, pieces, head_bytes
        self._position = self._start = 0
        self._piece = memoryview(b"")
        self._ahead: Future[_Piece] | None = None
        self._end: int | None = None

    @property
    def size(self) -> int | None:
        return self._pieces.size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            while self.size is None and self._end is None:
                self._position = self._start + len(self._piece)
                self._advance()
            self._position = self.size or self._end or 0
        self._position = offset + (0 if whence == io.SEEK_SET else self._position)
        return self._position

    def readinto(self, buffer: Any) -> int:
        least = min(len(buffer), max(1, self._head_bytes - self._position))
        done = 0
        while done < least and (self._end is None or self._position < self._end):
            if 0 <= (at := self._position - self._start) < len(self._piece):
                part = self._piece[at : at + len(buffer) - done]
                buffer[done : (done := done + len(part))] = part
                self._position += len(part)
            else:
                self._advance()
        return done

    def close(self) -> None:
        if not self.closed:
            super().close()
            if self._ahead is not None:
                self._loop.cancel(self._ahead)
            self._loop.clean_up(self._pieces.close())

    def _advance(self) -> None:
        loop, ahead, self._ahead = self._loop, self._ahead, None
        self._start, piece = loop.result(ahead or loop.start(self._pieces.read(self._position)))
        self._piece, end = memoryview(piece), self._start + len(piece)
        if not piece:
            self._end = end
        elif self._start <= self._position < end:
            self._ahead = loop.start(self._pieces.read(end))


class _Local:
    """Refuses to be read on once the file has been written to, unless that is expected."""

    def __init__(self, path: str, follow: bool, piece_bytes: int) -> None:
        self._path, self._follow, self._piece_bytes = path, follow, piece_bytes
        self.size: int | None = None
        self._file: Any = None
        self._thread: Any = None
        self._offset = 0

    async def read(self, offset: int) -> _Piece:
        try:
            if self._file is None:
                await self._open()
            if offset != self._offset and self._is_regular:
                self._offset = await self._file.seek(offset)
            self._buffers.reverse()
            while not (count := await self._file.readinto(self._buffers[0])) and self._follow:
                self._check_followed()
                await asyncio.sleep(_FOLLOW_SECONDS)
            if self.size is not None and _version(os.fstat(self._file.fileno())) != self._version:
                raise SampleError("it changed on disk while it was being read", stage="read")
        except OSError as error:
            raise SampleError(f"cannot be read: {error.strerror}", stage="read") from error
        self._offset += count
        return self._offset - count, self._buffers[0][:count]

    async def close(self) -> None:
        try:
            if self._file is not None:
                await self._file.close()
        finally:
            if self._thread is not None:
                self._thread.stop()

    async def _open(self) -> None:
        # asyncio's own threads are joined at exit, even if a read is stuck.
        self._thread = self._thread or OwnThread("shard")
        self._file = await aiofiles.open(self._path, "rb", buffering=0, executor=self._thread)
        status = os.fstat(self._file.fileno())
        self._is_regular, self._version = stat.S_ISREG(status.st_mode), _version(status)
        self.size = status.st_size if self._is_regular and not self._follow else None
        room = min(self._piece_bytes, self.size or _LEAST_PIECE_BYTES)
        self._buffers = [np.empty(room, np.uint8).data for _ in range(2)]

    def _check_followed(self) -> None:
        status = os.fstat(self._file.fileno())
        if self._is_regular and status.st_size < self._offset:
            raise SampleError("it was cut short while it was being followed", stage="read")
        if status.st_size <= self._offset and not os.path.samestat(status, os.stat(self._path)):
            raise SampleError("it was replaced while it was being followed", stage="read")


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


class _Downloaded:
    def __init__(self, file: RemoteFile) -> None:
        self._file = file

    @property
    def size(self) -> int | None:
        return self._file.size

    async def read(self, offset: int) -> _Piece:
        return offset, await self._file.read(offset)

    async def close(self) -> None:
        await self._file.close()
