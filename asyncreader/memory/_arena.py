"""An allocator over one unnamed shared file.

A lease lasts exactly as long as something refers to it: a batch's array, a job that a worker
has not answered, a thread in the middle of a read. So memory is never reused under its user.
"""

from __future__ import annotations

import contextlib
import mmap
import os
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..base import host
from ..base.errors import ReaderError
from ._descriptors import duplicate, open_file
from ._mapping import Memory, interface, libc, segment_of

_IDLE_SECONDS = 5.0
_HEADROOM_BYTES = 64 << 20
_PAGE_BYTES = 2 << 20
_SLACK = 1.25  # The arena may be this much larger than the most that was in use at once.
# Pinning is slow and may wait for a whole GPU, so pinned pages are kept and lent more freely.
_PINNED_SLACK, _PINNED_ROOM = 3, 8


class OutOfMemory(ReaderError):
    """No sample is to blame, so no error policy skips it."""


def aligned(nbytes: int) -> int:
    """Rounded up to a cache line, which is also what JAX needs to adopt an array."""
    return -(-nbytes // 64) * 64


def size_class(nbytes: int) -> int:
    step = max(mmap.PAGESIZE, 1 << max(0, nbytes.bit_length() - 4))
    return max(step, -(-nbytes // step) * step)


@dataclass(slots=True, eq=False)
class _Extent:
    offset: int
    bytes: NDArray[np.uint8]
    address: int
    exported: bool = False
    released_at: float = 0.0
    unpin: Callable[[], None] | None = None


class Lease:
    """A range of an arena."""

    def __init__(self, arena: Arena, extent: _Extent) -> None:
        self._arena = arena
        self._extent = extent
        self.offset = extent.offset
        self.nbytes = extent.bytes.size
        self.buffer = extent.bytes.data
        self.__array_interface__ = interface(extent.address, self.nbytes)

    def export(self, offset: int, shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
        """An array, at an offset of the arena, that keeps the lease and outlives the arena."""
        self._extent.exported = True
        return np.ndarray(shape, dtype, np.asarray(self), offset - self.offset)

    @staticmethod
    def behind(array: NDArray[Any]) -> Lease | None:
        """The lease that an exported array, or a view of one, keeps."""
        owner: Any = array
        while isinstance(owner, np.ndarray):
            owner = owner.base
        return owner if isinstance(owner, Lease) else None

    def pin(self, pin: Callable[[int, int], Callable[[], None]]) -> None:
        """Calls `pin(address, nbytes)`, once for all the leases that ever have these pages.

        What it returns is called, on any thread, before the pages are given back.
        """
        if self._extent.unpin is None:
            self._extent.unpin = pin(self._extent.address, self.nbytes)

    def __del__(self) -> None:
        self._arena.release(self._extent)


class Arena:
    """Safe to use from any thread."""

    def __init__(self, *, shared: bool) -> None:
        self.memory = Memory(open_file() if shared else None)
        self._can_discard = shared and host.LINUX
        # Writing to such a file cannot fail, so whoever writes first may as well find the pages.
        self._lazy = self.memory.fd is not None and host.never_refuses_pages(self.memory.fd)
        self._unchecked_bytes = _HEADROOM_BYTES
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._end = self._peak_bytes = 0
        self._closed = False
        self._committed: set[_Extent] = set()
        # Leases end wherever the collector runs, even under our lock, so they only queue here.
        self._released: deque[_Extent] = deque()
        self._warm: defaultdict[int, list[_Extent]] = defaultdict(list)
        self._cold: defaultdict[int, list[_Extent]] = defaultdict(list)

    @property
    def committed_bytes(self) -> int:
        with self._lock:
            return sum(extent.bytes.size for extent in self._committed)

    def reuse(self, nbytes: int, exactly: bool = False) -> Lease | None:
        """Memory that is ready at once, if there is any. It may be somewhat larger."""
        with self._lock:
            self._collect()
            size = size_class(nbytes)
            if not (exactly or self._warm.get(size)):
                roomy = (s for s, warm in self._warm.items() if warm and _serves(warm[-1], size))
                size = min(roomy, default=size)
            warm = self._warm.get(size)
            return Lease(self, warm.pop()) if warm else None

    def take(self, nbytes: int, exactly: bool = False) -> Lease:
        """May have to find pages, which is slow: not for an event loop."""
        if lease := self.reuse(nbytes, exactly):
            return lease
        size = size_class(nbytes)
        for extent in self._surplus(size):
            self._retire(extent)
        try:
            self._check_headroom(size)
            with self._lock:
                if self._closed:
                    raise ReaderError("The reader has been closed.")
                cold = self._cold[size]
                extent = cold.pop() if cold else self._extend(size)
                # A descriptor of our own, since the arena may close while we wait for pages.
                fd = None if self.memory.fd is None or self._lazy else duplicate(self.memory.fd)
                self._committed.add(extent)
            if fd is not None:
                self._commit(fd, extent)
        except (OSError, MemoryError) as error:
            raise OutOfMemory(
                f"Cannot get {size / 1e6:.1f} MB more of shared memory, beside the "
                f"{self.committed_bytes / 1e6:.0f} MB in use: {error}. Keep fewer batches, or "
                "lower batch_size, prefetch or cache."
            ) from error
        return Lease(self, extent)

    def release(self, extent: _Extent) -> None:
        extent.released_at = time.monotonic()
        self._released.append(extent)
        if self._closed:
            self._discard_released()

    def has_idle(self) -> bool:
        with self._lock:
            self._collect()
            return any(warm and _is_idle(warm[0]) for warm in self._warm.values())

    def trim(self) -> None:
        """Give back pages that have lain unused, as after a consumer drops a list of batches."""
        with self._lock:
            self._collect()
            idle = [extent for warm in self._warm.values() for extent in warm if _is_idle(extent)]
            for warm in self._warm.values():
                warm[:] = set(warm).difference(idle)
                warm.sort(key=lambda extent: extent.released_at)
        for extent in idle:
            self._retire(extent)

    def close(self) -> None:
        """Free all but what batches refer to; that goes as they do."""
        with self._lock:
            self._collect()
            self._closed = True
            unused = [extent for extent in self._committed if not extent.exported]
            self._committed.clear()
            self._warm.clear()
            self._cold.clear()
            self.memory.close()
        for extent in unused:
            self._discard(extent)
        self._discard_released()

    def _surplus(self, size: int) -> list[_Extent]:
        """Unused memory to give back before growing, or sizes that vary would each keep some."""
        with self._lock:
            unused = [extent for warm in self._warm.values() for extent in warm]
            unused.sort(key=lambda extent: -extent.released_at)
            spare = sum(extent.bytes.size for extent in unused)
            needed = sum(extent.bytes.size for extent in self._committed) - spare + size
            self._peak_bytes = max(self._peak_bytes, needed)
            slack = _PINNED_SLACK if any(extent.unpin for extent in self._committed) else _SLACK
            surplus = []
            while unused and needed + spare > slack * self._peak_bytes + _PAGE_BYTES:
                surplus.append(extent := unused.pop())
                self._warm[extent.bytes.size].remove(extent)
                spare -= extent.bytes.size
            return surplus

    def _check_headroom(self, size: int) -> None:
        """Asking takes 2 ms, so small requests are checked several at a time."""
        self._unchecked_bytes += size
        if self._unchecked_bytes < _HEADROOM_BYTES // 2:
            return
        promised = self.committed_bytes
        with self._lock:
            fd = self.memory.fd
            untouched = 0 if fd is None else max(0, promised - 512 * os.fstat(fd).st_blocks)
        if size + untouched + _HEADROOM_BYTES > host.available_memory():
            raise MemoryError("too little memory is left")
        self._unchecked_bytes = 0

    def _collect(self) -> None:
        while self._released and not self._closed:
            extent = self._released.popleft()
            extent.exported = False
            self._warm[extent.bytes.size].append(extent)

    def _extend(self, size: int) -> _Extent:
        offset = self._end
        while offset + size > (end := sum(segment_of(offset))):
            offset = end
        if self.memory.fd is not None:
            os.ftruncate(self.memory.fd, offset + size)
        view = self.memory.array(offset, (size,), np.uint8)
        self._end = offset + size
        return _Extent(offset, view, view.ctypes.data)

    def _commit(self, fd: int, extent: _Extent) -> None:
        """Take the pages now: a shortage found by writing to them would be a bus error."""
        try:
            if host.LINUX:
                os.posix_fallocate(fd, extent.offset, extent.bytes.size)
            else:
                zeros = memoryview(bytes(_PAGE_BYTES))
                offset, end = extent.offset, extent.offset + extent.bytes.size
                while offset < end:
                    offset += os.pwrite(fd, zeros[: end - offset], offset)
        except OSError:
            self._retire(extent)
            raise
        finally:
            os.close(fd)

    def _retire(self, extent: _Extent) -> None:
        self._discard(extent)
        with self._lock:
            if not self._closed:
                self._committed.discard(extent)
                self._cold[extent.bytes.size].append(extent)

    def _discard_released(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._discard(self._released.popleft())

    def _discard(self, extent: _Extent) -> None:
        # A forked child shares these pages with a parent that may still use them.
        if os.getpid() != self._pid:
            return
        unpin, extent.unpin = extent.unpin, None
        if unpin is not None:  # Or a device would go on reading the old pages at this address.
            unpin()
        if self._can_discard:
            libc().madvise(extent.address, extent.bytes.size, mmap.MADV_REMOVE)


def _serves(extent: _Extent, size: int) -> bool:
    return size < extent.bytes.size <= (_PINNED_ROOM if extent.unpin else 1.5) * size


def _is_idle(extent: _Extent) -> bool:
    return time.monotonic() - extent.released_at > _IDLE_SECONDS


class Packer:
    """Carves many small buffers out of a few leases. Safe to use from any thread."""

    def __init__(self, arena: Arena) -> None:
        self._arena = arena
        self._lock = threading.Lock()
        self._page: Lease | None = None
        self._used = 0

    def take(self, nbytes: int) -> tuple[Lease, int, NDArray[np.uint8]]:
        """The lease, the offset in the arena, and the bytes to fill, which keep the lease too."""
        if nbytes > _PAGE_BYTES // 2:
            # Powers of two, so that files of many sizes can reuse each other's memory.
            lease, start = self._arena.take(1 << (nbytes - 1).bit_length()), 0
        else:
            with self._lock:
                if self._page is None or self._used + nbytes > _PAGE_BYTES:
                    self._page, self._used = self._arena.take(_PAGE_BYTES), 0
                lease, start = self._page, self._used
                self._used += aligned(nbytes)
        return lease, lease.offset + start, np.asarray(lease)[start : start + nbytes]
