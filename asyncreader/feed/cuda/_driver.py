"""Checked calls into the CUDA driver, in the primary context that torch and others share."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterator
from typing import Any

from ...base.errors import ReaderError

INSTALL = 'Install the "cuda" extra: pip install ".[cuda]"'
_OLDEST_DRIVER = 12_050  # The first with cuCtxRecordEvent.


class CudaError(ReaderError):
    def __init__(self, message: str, status: str | None = None) -> None:
        super().__init__(message)
        self.status = status


def load_bindings() -> Any:
    return importlib.import_module("cuda.bindings.driver")


class Driver:
    """Holds the device's primary context until `release`."""

    def __init__(self, index: int) -> None:
        self.index = index
        try:
            self.cu = load_bindings()
        except ImportError as error:
            raise CudaError(f"cuda-bindings cannot be imported ({error}). {INSTALL}") from error
        try:
            self.call("cuInit", 0)
            count = self.call("cuDeviceGetCount")
        except RuntimeError as error:  # This is how the bindings say that the library is absent.
            raise CudaError("no NVIDIA driver is installed, or it cannot be loaded.") from error
        except CudaError as error:
            if error.status != "CUDA_ERROR_NO_DEVICE":
                raise
            count = 0
        if index >= count:
            raise CudaError(
                f"there is no such device: the driver sees {count}. Check CUDA_VISIBLE_DEVICES."
            )
        version = self.call("cuDriverGetVersion")
        needed = max(_OLDEST_DRIVER, self.cu.CUDA_VERSION // 1000 * 1000)
        if version < needed:
            has, needs = (f"{number // 1000}.{number % 1000 // 10}" for number in (version, needed))
            raise CudaError(f"the driver is for CUDA {has}, but this install needs {needs}.")
        self._device = self.call("cuDeviceGet", index)
        major, minor = (self._capability(part) for part in ("MAJOR", "MINOR"))
        self.architecture = 10 * major + minor
        self._context = self.call("cuDevicePrimaryCtxRetain", self._device)

    def call(self, name: str, *arguments: Any) -> Any:
        """The bindings return a status before their result, and do not raise."""
        status, *results = getattr(self.cu, name)(*arguments)
        if status:
            raise CudaError(f"{name} failed on cuda:{self.index}: {status.name}.", status.name)
        return results[0] if results else None

    def tidy(self, name: str, *arguments: Any) -> None:
        """For clean-up, which has to go on: after a kernel's fault every call fails."""
        with contextlib.suppress(CudaError):
            self.call(name, *arguments)

    def adopt_thread(self) -> None:
        """Only for a thread of our own."""
        self.call("cuCtxSetCurrent", self._context)
        self._relax()

    @contextlib.contextmanager
    def borrow_thread(self) -> Iterator[None]:
        self.call("cuCtxPushCurrent", self._context)
        with contextlib.ExitStack() as undo:
            undo.callback(self.tidy, "cuCtxPopCurrent")
            undo.callback(self.tidy, "cuThreadExchangeStreamCaptureMode", self._relax())
            yield

    def new_stream(self) -> int:
        """One that does not take turns with the default stream, where torch works."""
        return int(self.call("cuStreamCreate", int(self.cu.CUstream_flags.CU_STREAM_NON_BLOCKING)))

    def new_event(self) -> int:
        flags = self.cu.CUevent_flags  # Without the first, a wait would spin on a core.
        quiet = int(flags.CU_EVENT_BLOCKING_SYNC) | int(flags.CU_EVENT_DISABLE_TIMING)
        return int(self.call("cuEventCreate", quiet))

    def record_context(self, event: int) -> None:
        """The event follows all work on every stream. Never while a graph is being captured."""
        self.call("cuCtxRecordEvent", self._context, event)

    def has_happened(self, event: int) -> bool:
        try:
            self.call("cuEventQuery", event)
        except CudaError as error:
            if error.status != "CUDA_ERROR_NOT_READY":
                raise
            return False
        return True

    def drain(self, stream: int, event: int) -> None:
        """Sleeps until the stream has done all that it has been given."""
        try:
            self.call("cuEventRecord", event, stream)
        except CudaError:  # Callers free memory next, so wait even without the event.
            self.call("cuStreamSynchronize", stream)
        else:
            self.call("cuEventSynchronize", event)

    def release(self) -> None:
        self.tidy("cuDevicePrimaryCtxRelease", self._device)

    def _relax(self) -> Any:
        """Or our calls would spoil a graph that the consumer is capturing. Returns the old mode."""
        relaxed = self.cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        return self.call("cuThreadExchangeStreamCaptureMode", relaxed)

    def _capability(self, part: str) -> int:
        name = f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}"
        attribute = getattr(self.cu.CUdevice_attribute, name)
        return int(self.call("cuDeviceGetAttribute", attribute, self._device))
