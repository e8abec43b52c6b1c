"""Millions of strings and line numbers in a few buffers, with no object for each.

The buffers grow in place, so building them never needs a second copy.
"""

from __future__ import annotations

import bisect
import hashlib
from array import array
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

_RUN = 2048


class Strings:
    """Strings, each ended by a NUL. So one that holds NULs is added as its parts."""

    def __init__(self) -> None:
        self.blob = bytearray()
        self.bounds = array("I", [0])

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def extend(self, strings: Sequence[str]) -> None:
        if not strings:
            return
        data = "\0".join(strings).encode("utf-8", "surrogatepass") + b"\0"
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == 0) + (len(self.blob) + 1)
        self.blob += data
        if len(self.blob) >> 32 and self.bounds.typecode == "I":
            self.bounds = array("Q", self.bounds)
        self.bounds.frombytes(ends.astype(self.bounds.typecode).tobytes())

    def get(self, index: int) -> str:
        """`index` is not negative."""
        bounds = self.bounds
        return self.blob[bounds[index] : bounds[index + 1] - 1].decode("utf-8", "surrogatepass")

    def joined(self, indices: NDArray[np.int64]) -> str:
        """Those strings, each followed by a NUL."""
        bounds = np.frombuffer(self.bounds, self.bounds.typecode)
        starts = bounds[:-1][indices].astype(np.int64)
        sizes = bounds[1:][indices].astype(np.int64) - starts
        places = np.repeat(starts - (np.cumsum(sizes) - sizes), sizes)
        places += np.arange(len(places))
        data = np.frombuffer(self.blob, np.uint8).take(places).tobytes()
        return data.decode("utf-8", "surrogatepass")

    def runs(self) -> Iterator[tuple[int, str]]:
        """All strings, many at a time: the first one's index, and each followed by a NUL."""
        for start in range(0, len(self), _RUN):
            data = self.blob[self.bounds[start] : self.bounds[min(start + _RUN, len(self))]]
            yield start, data.decode("utf-8", "surrogatepass")


class LineNumbers:
    """The line of each entry, stored only where the step from line to line changes."""

    def __init__(self) -> None:
        self._indices = array("q")
        self._lines = array("q")
        self._steps = array("q")
        self._count = 0

    def extend(self, numbers: Sequence[int]) -> None:
        if not numbers:
            return
        if isinstance(numbers, range):
            self._indices.append(self._count)
            self._lines.append(numbers.start)
            self._steps.append(numbers.step)
        else:
            lines = np.array(numbers, np.int64)
            steps = np.diff(lines, append=0)
            changes = np.flatnonzero(np.diff(steps, prepend=0))
            self._indices.extend((changes + self._count).tolist())
            self._lines.extend(lines[changes].tolist())
            self._steps.extend(steps[changes].tolist())
        self._count += len(numbers)

    def get(self, index: int) -> int:
        index = range(self._count)[index]
        run = bisect.bisect_right(self._indices, index) - 1
        return self._lines[run] + (index - self._indices[run]) * self._steps[run]


def fingerprint(*buffers: bytearray | array[int]) -> str:
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()[:32]
