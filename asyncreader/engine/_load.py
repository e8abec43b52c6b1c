"""Blocking work of the read stage: from an index or a record to what a worker is sent."""

from __future__ import annotations

import errno
import io
import os
import stat
import threading
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from .._errors import SampleError, explain
from ..memory import Lease, OutOfMemory, Packer
from ..sources import Read
from ..sources._urls import is_url, redact
from ._messages import Failure, Fields, Stored
from ._source import Source
from ._values import PLAIN, Frozen

_INLINE_BYTES = 4096  # Smaller values are cheaper to pickle than to find room for.
_BACK_OFF_SECONDS = (0.02, 0.1, 0.3, 0.8)
_TRANSIENT = {errno.EIO, errno.EAGAIN, errno.EBUSY, errno.EINTR, errno.ESTALE}
_TRANSIENT |= {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS}
_TRANSIENT |= {errno.EHOSTUNREACH, errno.ENETUNREACH, errno.ENETDOWN, errno.ENOTCONN}
# Without O_NONBLOCK, opening a pipe would wait for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class Loaded(NamedTuple):
    path: str | None  # For messages.
    wire: Fields | Failure
    keep: list[Lease]
    url: str | None = None  # Still to be fetched.


class Attempt:
    """One load, which other threads can name while it is stuck."""

    __slots__ = ("key", "path")

    def __init__(self, key: Any) -> None:
        self.key = key
        self.path: str | None = None


def path_of(record: Any) -> str | None:
    path = record.get("path") if isinstance(record, Mapping) else None
    return redact(os.fsdecode(path)) if isinstance(path, str | bytes | os.PathLike) else None


class Loader:
    """With no packer, values travel inside the job: the workers are on other machines."""

    def __init__(
        self, source: Source, packer: Packer | None, max_bytes: int, pickles: bool
    ) -> None:
        self.max_bytes = max_bytes
        self.closed = threading.Event()
        self._source, self._packer, self._pickles = source, packer, pickles

    def load(self, attempt: Attempt) -> Loaded:
        """Raises only for what no sample is to blame for."""
        retries = 0
        while True:
            try:
                return self._load(attempt)
            except OutOfMemory:
                raise
            except Exception as error:
                again = _is_transient(error) and retries < len(_BACK_OFF_SECONDS)
                if not again or self.closed.wait(_BACK_OFF_SECONDS[retries]):
                    return Loaded(attempt.path, _failure(error, retries), [])
                retries += 1

    def pack(self, value: Any, keep: list[Lease]) -> Any:
        if isinstance(value, bytes | bytearray | memoryview):
            view = memoryview(value)
            if self._packer is None or view.nbytes <= _INLINE_BYTES or not view.c_contiguous:
                return bytes(value)
            offset, buffer = self._take(view.nbytes, keep)
            np.asarray(buffer)[:] = np.frombuffer(view, np.uint8)  # NumPy lets go of the GIL.
            return offset, view.nbytes
        if type(value) in PLAIN:
            return value
        is_array = type(value) is np.ndarray and not value.dtype.hasobject
        if is_array and self._packer is not None and value.nbytes > _INLINE_BYTES:
            offset, buffer = self._take(value.nbytes, keep)
            np.ndarray(value.shape, value.dtype, buffer)[...] = value
            return Stored(offset, value.shape, value.dtype)
        return Frozen(cloudpickle.dumps(value) if self._pickles else value, self._pickles)

    def _load(self, attempt: Attempt) -> Loaded:
        key = attempt.key
        record = self._source.record(key) if type(key) is int else key
        if type(record) is not dict and not isinstance(record, Mapping):
            raise SampleError(
                f"a record must be a dict, not {type(record).__name__}. "
                "sources.Dataset wraps a data set that gives tuples."
            )
        path = record.get("path")
        attempt.path = path if type(path) is str and "://" not in path else path_of(record)
        keep: list[Lease] = []
        wire = {}
        for name, value in record.items():
            if type(value) not in (int, str):
                value = self._field(name, value, keep)
            wire[name] = value
        if path is not None and "data" not in wire:
            if type(path) is str and is_url(path):
                wire["path"] = attempt.path  # Batches are logged, and URLs may hold keys.
                return Loaded(attempt.path, wire, keep, path)
            wire["data"] = self._read_file(os.fspath(path), keep)
        return Loaded(attempt.path, wire, keep)

    def _field(self, name: str, value: Any, keep: list[Lease]) -> Any:
        if isinstance(value, Read):
            value = value.read()
        if name == "data" and isinstance(value, bytes | bytearray | memoryview):
            self._check_size(len(value))
        try:
            return self.pack(value, keep)
        except OutOfMemory:
            raise
        except Exception as error:
            reason = f"its field {name!r} cannot be sent to a worker: {explain(error)}"
            raise SampleError(reason) from error

    def _read_file(self, path: str | bytes, keep: list[Lease]) -> Any:
        fd = os.open(path, _OPEN_FLAGS)
        try:
            status = os.fstat(fd)
            if not stat.S_ISREG(status.st_mode):
                raise SampleError(f"it is {_kind(status.st_mode)}, not a file")
            size = status.st_size
            self._check_size(size)
            if self._packer is None or size <= _INLINE_BYTES:
                data = os.read(fd, size)
                while len(data) < size and (more := os.read(fd, size - len(data))):
                    data += more
                return data
            offset, buffer = self._take(size, keep)
            filled = 0
            while filled < size and (count := _read_into(fd, buffer[filled:])):
                filled += count
            return offset, filled
        finally:
            os.close(fd)

    def _take(self, nbytes: int, keep: list[Lease]) -> tuple[int, memoryview]:
        assert self._packer is not None
        lease, offset, buffer = self._packer.take(nbytes)
        keep.append(lease)
        return offset, buffer

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise SampleError(f"it has {size:,} bytes, over max_file_bytes={self.max_bytes:,}")


def _read_into(fd: int, buffer: memoryview) -> int:
    if hasattr(os, "readv"):
        return os.readv(fd, [buffer])
    return io.FileIO(fd, closefd=False).readinto(buffer) or 0


def _kind(mode: int) -> str:
    return "a folder" if stat.S_ISDIR(mode) else "a pipe" if stat.S_ISFIFO(mode) else "a device"


def _is_transient(error: Exception) -> bool:
    if isinstance(error, ConnectionError | TimeoutError):
        return True
    return isinstance(error, OSError) and error.errno in _TRANSIENT


def _failure(error: Exception, retries: int) -> Failure:
    if not isinstance(error, OSError):
        return Failure.of(error, "read")
    tries = f" (tried {retries + 1} times)" if retries else ""
    return Failure(f"cannot be read: {error.strerror or explain(error)}{tries}", "read")
