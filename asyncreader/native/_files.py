"""Reads a run of files in one call without the GIL, or in Python where there is no library."""

from __future__ import annotations

import ctypes
import functools
import io
import os
import stat
import time
from typing import Any

import numpy as np

from ..base.errors import SampleError
from ._library import load

NOT_A_FILE, TOO_LARGE, NO_ROOM = -1, -2, -3
# Without O_NONBLOCK, opening a pipe would wait for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


@functools.cache
def _read_files() -> Any:
    function = getattr(load()[0], "read_files", None)
    if function is not None:
        number, pointer = ctypes.c_int64, ctypes.c_void_p
        function.restype = number
        function.argtypes = [
            ctypes.c_char_p,
            number,
            number,
            pointer,
            *[number] * 3,
            *[pointer] * 2,
        ]
    return function


class ReadProgress(ctypes.Structure):
    """Shared by the thread that reads and one that watches it."""

    begun: int  # The number of the file being read.
    stop: int  # Once it is set, no other file is begun.
    nanoseconds: int
    _fields_ = [(name, ctypes.c_int64) for name in ("begun", "stop", "nanoseconds")]


class FileRun:
    """`status` is 0, an errno or one of the constants above. `spans` has offsets and sizes.

    No path may hold a NUL.
    """

    def __init__(self, paths: list[str], largest: int, progress: ReadProgress) -> None:
        self._paths, self._largest, self._progress = paths, largest, progress
        self._files = (ctypes.c_int64 * (3 * len(paths)))()
        files = np.frombuffer(memoryview(self._files), np.int64).reshape(-1, 3)
        self.status, self.spans = files[:, 0], files[:, 1:]

    def error(self, number: int) -> Exception:
        status, mode = int(self.status[number]), int(self.spans[number, 1])
        if status != NOT_A_FILE:
            return OSError(status, os.strerror(status))
        kind = "folder" if stat.S_ISDIR(mode) else "pipe" if stat.S_ISFIFO(mode) else "device"
        return SampleError(f"it is a {kind}, not a file", stage="read")

    def read(self, first: int, buffer: memoryview, base: int) -> int:
        """Reads from file `first` on into `buffer`, whose first byte has the offset `base`.

        Returns the number of the first file that is left: for NO_ROOM, or because of `stop`.
        """
        if (function := _read_files()) is None:
            return self._read_in_python(first, buffer, base)
        paths = os.fsencode("\0".join(self._paths))
        address = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        arguments = address, base, len(buffer), self._largest, self._files
        return int(
            function(paths, first, len(self._paths), *arguments, ctypes.byref(self._progress))
        )

    def _read_in_python(self, first: int, buffer: memoryview, base: int) -> int:
        used = 0
        for number in range(first, len(self._paths)):
            self._progress.begun, started = number, time.monotonic_ns()
            if self._progress.stop:
                return number
            try:
                status, size = self._read_one(self._paths[number], buffer[used:])
            except OSError as error:
                status, size = error.errno or 0, 0
            self.status[number], self.spans[number] = status, (base + used, size)
            self._progress.nanoseconds += time.monotonic_ns() - started
            if status == NO_ROOM:
                return number
            used += 0 if status else size
        return len(self._paths)

    def _read_one(self, path: str, into: memoryview) -> tuple[int, int]:
        fd = os.open(path, _OPEN_FLAGS)
        try:
            facts = os.fstat(fd)
            if not stat.S_ISREG(facts.st_mode):
                return NOT_A_FILE, facts.st_mode
            if (size := facts.st_size) > min(self._largest, len(into)):
                return TOO_LARGE if size > self._largest else NO_ROOM, size
            file, filled = io.FileIO(fd, closefd=False), 0
            while filled < size and (count := file.readinto(into[filled:size])):
                filled += count
            return 0, filled
        finally:
            os.close(fd)
