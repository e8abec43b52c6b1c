"""One device as a reader uses it: a thread, a stream, the kernels and memory.

Lifetimes rest on one rule: a `Transfer` ends only when the stream has done all that it queued,
and it holds every host array and block involved until then. Nothing can interrupt the thread,
so neither a cancellation nor an error frees memory under a copy or a kernel.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...aio.threads import OwnThread
from ...data.ragged import Ragged
from . import _kernels
from ._array import BlockClaim, DeviceArray, DeviceRagged, stand_in
from ._blocks import Block, Blocks
from ._driver import Driver
from ._fences import Fence, Fences
from ._upload import Uploader

_MOST_GRID_ROWS = 65535
_DLPACK_TYPES = "?bBhHiIlLqQefdFD"


class Device:
    """Its thread, and its hold on the context, last until the last array has been let go."""

    def __init__(self, index: int) -> None:
        self.driver = Driver(index)
        self.fences = Fences(self.driver)
        self.calls = OwnThread("cuda")
        self._blocks: Blocks | None = None
        self._closed = False
        self._undo_on_close, self._undo = contextlib.ExitStack(), contextlib.ExitStack()
        try:
            self.calls.submit(self._open).result()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if self.calls.submit(self._close).result():
            self.calls.thread.join()

    @contextlib.contextmanager
    def transfer(self) -> Iterator[Transfer]:
        """Only in `calls`."""
        assert self._blocks is not None
        self._blocks.count_batch()
        transfer = Transfer(self, self._blocks)
        try:
            yield transfer
        finally:
            try:
                self.uploader.wait()
            finally:
                transfer.end()

    def launch(self, kernel: str, job: NDArray[Any], items: int, threads: int = 256) -> None:
        """With at least `items` threads for each row. The driver copies `job` at once."""
        pointers = np.array([job.ctypes.data], np.uintp)
        grid = (-(-items // threads), min(int(job["rows"][0]), _MOST_GRID_ROWS), 1)
        shape = (*grid, threads, 1, 1)
        function = self._functions[kernel]
        self.driver.call(
            "cuLaunchKernel", function, *shape, 0, self._stream, pointers.ctypes.data, 0
        )

    def release(self, block: Block, was_exported: bool) -> None:
        """From any thread, and from finalizers."""
        self.calls.post(self._take_back, block, self.fences.next() if was_exported else None)

    def duplicate(self, array: DeviceArray, address: int) -> DeviceArray:
        """A complete copy of the array at `address`. From a consumer's thread."""

        def copy() -> DeviceArray:
            with self.transfer() as transfer:
                result, target = transfer.result(array.shape, array.dtype)
                if nbytes := _size(array.shape, array.dtype):
                    self.driver.call("cuMemcpyDtoDAsync", target, address, nbytes, self._stream)
                return result

        return self.calls.submit(copy).result()

    def _open(self) -> None:
        driver, undo = self.driver, self._undo
        driver.adopt_thread()
        module = driver.call("cuModuleLoadData", _kernels.compile_for(driver.architecture))
        undo.callback(driver.tidy, "cuModuleUnload", module)
        self._functions = {
            name: driver.call("cuModuleGetFunction", module, name.encode())
            for name in _kernels.NAMES
        }
        self._stream = driver.new_stream()
        undo.callback(driver.tidy, "cuStreamDestroy", self._stream)
        self._done = driver.new_event()
        undo.callback(driver.tidy, "cuEventDestroy", self._done)
        undo.callback(self.fences.close)
        self._blocks = Blocks(driver, self._stream, self.fences)
        self.uploader = Uploader(driver, self._stream, self._done)
        self._undo_on_close.callback(self.uploader.close)

    def _take_back(self, block: Block, fence: Fence | None) -> None:
        assert self._blocks is not None
        self._blocks.give_back(block, fence)
        if self._closed:
            self._wind_down()

    def _close(self) -> bool:
        self._closed = True
        self._undo_on_close.close()
        return self._wind_down()

    def _wind_down(self) -> bool:
        if self._blocks is not None:
            self._blocks.free_unused()
            if self._blocks.lent:
                return False
        self._undo.close()
        self.driver.release()
        self.calls.stop()
        return True


class Transfer:
    """The work for one batch."""

    def __init__(self, device: Device, blocks: Blocks) -> None:
        self.launch, self.fetch = device.launch, device.uploader.fetch
        self._device, self._blocks = device, blocks
        self._held: list[object] = []
        self._scratch: list[Block] = []

    def scratch(self, nbytes: int) -> int:
        """The address of memory for this batch's kernels alone."""
        self._scratch.append(block := self._blocks.take(nbytes))
        return block.address

    def send(self, array: NDArray[Any]) -> int:
        """The address of a copy in scratch memory."""
        return self.copy(array, self.scratch(array.nbytes))

    def copy(self, array: NDArray[Any], address: int) -> int:
        """Queues a copy to `address`, and returns that."""
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        self._held.append(array := np.asarray(array, native, order="C"))
        self._device.uploader.copy(array, address)
        return address

    def result(self, shape: tuple[int, ...], dtype: str) -> tuple[DeviceArray, int]:
        """An array to fill, and its address."""
        block = self._blocks.take(_size(shape, dtype))
        self._held.append(claim := BlockClaim(block, self._device))
        return DeviceArray(claim, self._device.driver.index, shape, dtype), block.address

    def field(self, value: Any) -> Any:
        """Arrays of numbers go to the device. Anything else stays as it is."""
        if isinstance(value, Ragged) and _is_numeric(value.values):
            levels = (tuple(map(self.field, arrays)) for arrays in (value.lengths, value.offsets))
            return DeviceRagged(self.field(value.values), *levels)
        if not _is_numeric(value):
            return value
        array, address = self.result(value.shape, value.dtype.name)
        self.copy(value, address)
        return array

    def end(self) -> None:
        self._held.clear()
        while self._scratch:
            self._blocks.give_back(self._scratch.pop(), None)


def _size(shape: tuple[int, ...], dtype: str) -> int:
    return math.prod(shape) * stand_in(dtype).itemsize


def _is_numeric(value: Any) -> bool:
    return type(value) is np.ndarray and value.dtype.char in _DLPACK_TYPES
