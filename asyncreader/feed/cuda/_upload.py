"""Copies to the device: from the arena's own pages, pinned, or else through a pinned buffer."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import logging
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...memory import Lease, aligned
from ._driver import CudaError, Driver

logger = logging.getLogger("asyncreader")

_STAGING_BYTES = 16 << 20


class Uploader:
    """Used on the device's thread, except that the arena unpins from any."""

    def __init__(self, driver: Driver, stream: int, event: int) -> None:
        self._driver, self._stream, self._event = driver, stream, event
        self._lock = threading.Lock()
        self._pinned: set[int] = set()
        self._warned = False
        self._staging = int(driver.call("cuMemHostAlloc", _STAGING_BYTES, 0))
        self._staged = 0

    def copy(self, array: NDArray[Any], address: int) -> None:
        """Queues the copy of a C-ordered array, which must stay as it is until `wait` returns."""
        if not array.nbytes:
            return
        start = array.ctypes.data
        if (lease := Lease.behind(array)) is not None:
            lease.pin(self._pin)
            if lease.__array_interface__["data"][0] in self._pinned:
                self._driver.call("cuMemcpyHtoDAsync", address, start, array.nbytes, self._stream)
                return
        for offset in range(0, array.nbytes, _STAGING_BYTES):
            count = min(_STAGING_BYTES, array.nbytes - offset)
            if self._staged + count > _STAGING_BYTES:
                self.wait()
            staged = self._staging + self._staged
            self._staged += aligned(count)
            ctypes.memmove(staged, start + offset, count)
            self._driver.call("cuMemcpyHtoDAsync", address + offset, staged, count, self._stream)

    def fetch(self, address: int, nbytes: int) -> NDArray[np.uint8]:
        """Those bytes of the device, once all that has been queued is done."""
        result = np.empty(nbytes, np.uint8)
        for offset in range(0, nbytes, _STAGING_BYTES):
            count = min(_STAGING_BYTES, nbytes - offset)
            # The stream has copied what was staged by the time that this overwrites it.
            self._driver.call(
                "cuMemcpyDtoHAsync", self._staging, address + offset, count, self._stream
            )
            self.wait()
            ctypes.memmove(result.ctypes.data + offset, self._staging, count)
        return result

    def wait(self) -> None:
        self._driver.drain(self._stream, self._event)
        self._staged = 0

    def close(self) -> None:
        """No copy may be under way."""
        with self._lock:
            while self._pinned:
                self._driver.tidy("cuMemHostUnregister", self._pinned.pop())
        self._driver.tidy("cuMemFreeHost", self._staging)

    def _pin(self, address: int, nbytes: int) -> Callable[[], None]:
        """A refusal lasts as long as the pages do, so they are not offered again and again."""
        try:
            with self._lock:
                self._driver.call("cuMemHostRegister", address, nbytes, 0)
                self._pinned.add(address)
        except CudaError as error:
            if not self._warned:
                # As text, since a handler that kept the exception would keep the batch.
                logger.warning("%s Batches are staged instead, which costs a copy.", str(error))
            self._warned = True
        return functools.partial(self._unpin, address)

    def _unpin(self, address: int) -> None:
        # After `close` the arena may call from a finalizer, where no lock is safe to take.
        if address not in self._pinned:
            return
        with self._lock, contextlib.suppress(CudaError):
            if address in self._pinned:
                self._pinned.remove(address)
                with self._driver.borrow_thread():
                    self._driver.call("cuMemHostUnregister", address)
