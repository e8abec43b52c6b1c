"""Device memory, and when it may be written again.

A consumer that lets go of an array may still have kernels queued that read it. So a block comes
back with an event on each stream that it was exported to, recorded after the release, and is
neither written nor freed before those. All of this runs on the device's thread.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field

from ...memory import size_class
from ._driver import CudaError, Driver

# While blocks of a size wait for the consumer we get more, up to both of these. Then we wait too.
_MOST_BUSY, _MOST_BUSY_BYTES = 2, 1 << 20
_IDLE_BATCHES = 64
_OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"


@dataclass(eq=False)
class Block:
    address: int
    nbytes: int
    events: list[int] = field(default_factory=list)
    returned_at: int = 0


class Blocks:
    def __init__(self, driver: Driver, stream: int) -> None:
        self._driver, self._stream = driver, stream
        self._free: list[Block] = []  # In the order of their return.
        self._batches = self._nbytes = 0
        self.lent = 0

    def take(self, nbytes: int) -> Block:
        """Memory that work queued on our stream from now on may write."""
        size = size_class(nbytes)
        fitting = [block for block in self._free if size <= block.nbytes < 2 * size]
        block = next(filter(self._is_idle, reversed(fitting)), None)
        if block is None and len(fitting) >= max(_MOST_BUSY, _MOST_BUSY_BYTES // size):
            block = fitting[0]
            for event in block.events:
                self._driver.call("cuStreamWaitEvent", self._stream, event, 0)
        if block is None:
            block = self._allocate(size)
        else:
            self._free.remove(block)
            self._forget_events(block)
        self.lent += 1
        return block

    def give_back(self, block: Block, streams: set[int]) -> None:
        self.lent -= 1
        try:
            for stream in streams:
                block.events.append(self._driver.record(stream))
        except CudaError:  # There is no telling when that stream is done, except by waiting.
            self._driver.tidy("cuCtxSynchronize")
        block.returned_at = self._batches
        self._free.append(block)

    def count_batch(self) -> None:
        """Frees what has lain unused, as after a consumer drops a list of batches."""
        self._batches += 1
        while self._free and self._batches - self._free[0].returned_at > _IDLE_BATCHES:
            self._destroy(self._free.pop(0))

    def free_unused(self) -> None:
        while self._free:
            self._destroy(self._free.pop())

    def _allocate(self, size: int) -> Block:
        try:
            address = int(self._driver.call("cuMemAlloc", size))
        except CudaError as error:
            if error.status != _OUT_OF_MEMORY:
                raise
            if self._free:
                self.free_unused()
                return self._allocate(size)
            raise CudaError(
                f"Cannot get {size / 1e6:.1f} MB more on cuda:{self._driver.index}, beside the "
                f"reader's {self._nbytes / 1e6:.0f} MB. Keep fewer batches, lower batch_size or "
                "prefetch, or leave room outside the framework's own cache.",
                error.status,
            ) from None
        self._nbytes += size
        return Block(address, size)

    def _is_idle(self, block: Block) -> bool:
        return all(map(self._driver.has_happened, block.events))

    def _forget_events(self, block: Block) -> None:
        while block.events:  # A wait that has been queued outlives its event.
            self._driver.tidy("cuEventDestroy", block.events.pop())

    def _destroy(self, block: Block) -> None:
        with contextlib.suppress(CudaError):
            for event in block.events:
                self._driver.call("cuEventSynchronize", event)
        self._forget_events(block)
        self._driver.tidy("cuMemFree", block.address)
        self._nbytes -= block.nbytes
