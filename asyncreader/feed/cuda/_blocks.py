"""Device memory, and when it may be written again.

A consumer that lets go of an array may still have kernels queued that read it. So its block comes
back with a fence, and is not written before that has passed. All of this runs on the device's
thread.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from ...memory import size_class
from ._driver import CudaError, Driver
from ._fences import Fence, Fences

# While blocks of a size wait for the consumer we get more, up to both of these. Then we wait too.
_MOST_BUSY, _MOST_BUSY_BYTES = 3, 1 << 20
_IDLE_BATCHES = 64
_SPARE_BLOCKS = 4  # Of about one size. So many are kept however long they lie unused.
_OUT_OF_MEMORY = "CUDA_ERROR_OUT_OF_MEMORY"


@dataclass(eq=False)
class Block:
    address: int
    nbytes: int
    fence: Fence | None = None
    returned_at: int = 0

    @property
    def event(self) -> int | None:
        return None if self.fence is None else self.fence.event


class Blocks:
    def __init__(self, driver: Driver, stream: int, fences: Fences) -> None:
        self._driver, self._stream, self._fences = driver, stream, fences
        self._free: list[Block] = []  # In the order of their return.
        self._batches = self._nbytes = 0
        self.lent = 0

    def take(self, nbytes: int) -> Block:
        """Memory that work queued on our stream from now on may write."""
        size = size_class(nbytes)
        fitting = [block for block in self._free if size <= block.nbytes <= 2 * size]
        block = next(filter(self._is_idle, reversed(fitting)), None)
        if block is None and len(fitting) >= max(_MOST_BUSY, _MOST_BUSY_BYTES // size):
            if (event := fitting[0].event) is not None:
                block = fitting[0]
                self._driver.call("cuStreamWaitEvent", self._stream, event, 0)
            elif self._fences.are_overdue:  # Or they would pile up.
                self._destroy(fitting[0])
        if block is None:
            # A near miss shows that sizes vary, and a power of two will serve more of them.
            varies = any(size // 2 < other.nbytes < size for other in self._free)
            block = self._allocate(1 << (size - 1).bit_length() if varies else size)
        else:
            self._free.remove(block)
            block.fence = None
        self.lent += 1
        return block

    def give_back(self, block: Block, fence: Fence | None) -> None:
        self.lent -= 1
        block.fence, block.returned_at = fence, self._batches
        self._free.append(block)

    def count_batch(self) -> None:
        """Frees a surplus, as after a consumer drops a list of batches."""
        self._batches += 1
        idle: Counter[int] = Counter()
        for block in [one for one in self._free if self._batches - one.returned_at > _IDLE_BATCHES]:
            idle[octave := (block.nbytes - 1).bit_length()] += 1
            if idle[octave] > _SPARE_BLOCKS:
                self._destroy(block)

    def free_unused(self) -> None:
        while self._free:
            self._destroy(self._free[0])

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
        if (event := block.event) is not None and self._driver.has_happened(event):
            block.fence = None
        return block.fence is None

    def _destroy(self, block: Block) -> None:
        """With no event, this rests on cuMemFree's own wait for the device, as torch does."""
        if block.event is not None:
            self._driver.tidy("cuEventSynchronize", block.event)
        self._driver.tidy("cuMemFree", block.address)
        self._free.remove(block)
        self._nbytes -= block.nbytes
