"""A stand-in for `cuda.bindings.driver`, as unhelpful as CUDA is allowed to be.

Queued work runs only when something waits for it, and then no more of it than must. Memory starts
as garbage. Whatever CUDA leaves undefined is noted in `faults`.
"""

import collections
import contextlib
import ctypes
import functools
import inspect
import itertools
import threading

import numpy as np
from cuda.bindings import driver as real

from asyncreader.feed.cuda import _kernels

from .cpu import fenced

Result = real.CUresult
Mode = real.CUstreamCaptureMode
LEGACY, CONSUMERS_OWN, SIDE = 1, 0x77, 0x78
# During a capture, these are allowed only on a thread in relaxed mode.
_UNSAFE = ("cuMemAlloc", "cuMemFree", "cuMemHost", "cuEventQuery", "cuEventSynchronize")
CONTEXT = 0xC0
_WITHOUT_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuCtxSet", "cuCtxPush")
_checked = set()


class Refused(Exception):
    pass


@functools.cache
def _has_driver():
    try:
        real.cuDriverGetVersion()
    except RuntimeError:
        return False
    return True


def _check_signature(name, arguments):
    """Once for each list of types, since the bindings search for the driver at every call."""
    if (kinds := (name, *map(type, arguments))) in _checked:
        return
    function = getattr(real, name)
    inspect.signature(function).bind(*arguments)
    if not _has_driver():
        # The bindings convert every argument before they find that the driver is missing.
        with contextlib.suppress(RuntimeError):
            function(*arguments)
    _checked.add(kinds)


class Stream:
    def __init__(self):
        self.work = collections.deque()  # Of (function, the addresses that it touches).
        self.done = 0

    @property
    def queued(self):
        return self.done + len(self.work)

    def run_to(self, count):
        while self.done < count:
            self.work[0][0]()
            self.work.popleft()
            self.done += 1


class Double:
    def __init__(self, kernels):
        self.faults, self.calls = [], collections.Counter()
        self.refuse = {}  # A call's name, and the status that it returns.
        self.room, self.version, self.count = float("inf"), real.CUDA_VERSION, 1
        self.gate = threading.Event()  # While it is shut, no work gets done.
        self.gate.set()
        self.at_gate = threading.Event()
        self.lock = threading.RLock()
        self.copied = []
        self.retained = self.frees_that_waited = 0
        self.device, self.pinned, self.host, self.events, self.modules = {}, {}, {}, {}, {}
        self.streams = {LEGACY: Stream(), CONSUMERS_OWN: Stream(), SIDE: Stream()}
        self.capturing = None  # The stream on which a graph is being captured, in global mode.
        self._kernels, self._freed, self._functions = kernels, [], {}
        self._handles = itertools.count(0x1000)
        self._thread = threading.local()

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)

        def binding(*arguments):
            _check_signature(name, arguments)
            status, result = self.call(name, *arguments)
            return (status,) if result is None else (status, result)

        return binding

    def call(self, name, *arguments):
        if name.endswith("Synchronize") and not self.gate.is_set():
            self.at_gate.set()
            self.gate.wait()
        with self.lock:
            self.calls[name] += 1
            try:
                assert self.has_context or name.startswith(_WITHOUT_CONTEXT), "no context"
                if self.capturing and name.startswith(_UNSAFE):
                    assert self._mode == Mode.CU_STREAM_CAPTURE_MODE_RELAXED, "spoils a capture"
                if name in self.refuse:
                    raise Refused(self.refuse[name])
                return Result.CUDA_SUCCESS, getattr(self, "_" + name)(*arguments)
            except Refused as refused:
                return getattr(Result, f"CUDA_ERROR_{refused}"), None
            except (AssertionError, KeyError) as error:
                self.faults.append(f"{name}: {error!r}")
                return Result.CUDA_ERROR_INVALID_VALUE, None

    @property
    def has_context(self):
        return self.retained > 0 and bool(self._contexts)

    @property
    def leaks(self):
        with self.lock:
            kinds = ("retained", "device", "pinned", "host", "events", "modules")
            found = {kind: getattr(self, kind) for kind in kinds if getattr(self, kind)}
            return sorted(found) + ["streams"] * (len(self.streams) > 3)

    @property
    def _contexts(self):
        return self._thread.__dict__.setdefault("contexts", [])

    @property
    def _mode(self):
        return getattr(self._thread, "mode", Mode.CU_STREAM_CAPTURE_MODE_GLOBAL)

    def enqueue(self, stream, function, *addresses):
        with self.lock:
            self.streams[stream].work.append((function, addresses))

    def allocate(self, nbytes):
        memory = fenced(nbytes)
        memory[:] = 0xAB
        self.device[memory.ctypes.data] = memory
        return memory.ctypes.data

    def free(self, address):
        memory = self.device.pop(address)
        for stream in self.streams.values():  # It waits, but only for work that reads the memory.
            uses = [any(0 <= a - address < memory.size for a in some) for _, some in stream.work]
            if any(uses):
                self.frees_that_waited += 1
                stream.run_to(stream.queued - uses[::-1].index(True))
        memory[:] = 0xCD
        self._freed.append(memory)  # No later allocation may have its address.

    def _assert_unused(self, start, nbytes):
        touched = [a for stream in self.streams.values() for _, some in stream.work for a in some]
        assert not any(start <= a < start + nbytes for a in touched), "queued work still uses it"

    @staticmethod
    def _within(ranges, address, nbytes=1):
        return any(
            start <= address and address + nbytes <= start + len(memory)
            for start, memory in ranges.items()
        )

    def _new(self, table, value):
        table[handle := next(self._handles)] = value
        return handle

    def _cuInit(self, flags):
        assert flags == 0
        if not self.count:
            raise Refused("NO_DEVICE")

    def _cuDriverGetVersion(self):
        return self.version

    def _cuDeviceGetCount(self):
        return self.count

    def _cuDeviceGet(self, index):
        assert index < self.count
        return real.CUdevice(index)

    def _cuDeviceGetAttribute(self, attribute, device):
        return {75: 9, 76: 0}[int(attribute)]

    def _cuDevicePrimaryCtxRetain(self, device):
        self.retained += 1
        return real.CUcontext(CONTEXT)

    def _cuDevicePrimaryCtxRelease(self, device):
        assert self.retained > 0
        self.retained -= 1
        assert self.retained or not self.device, "its memory goes with the context"

    def _cuCtxSetCurrent(self, context):
        assert threading.current_thread().name.startswith("asyncreader-cuda"), "not its thread"
        self._contexts.clear()
        self._cuCtxPushCurrent(context)

    def _cuCtxPushCurrent(self, context):
        assert int(context) == CONTEXT and self.retained
        self._contexts.append(context)

    def _cuCtxPopCurrent(self):
        return self._contexts.pop()

    def _cuCtxRecordEvent(self, context, event):
        assert not self.capturing, "spoils a capture"
        assert int(context) == CONTEXT and event in self.events
        self.events[event] = [(stream, stream.queued) for stream in self.streams.values()]

    def _cuThreadExchangeStreamCaptureMode(self, mode):
        old, self._thread.mode = self._mode, Mode(mode)
        return old

    def _cuStreamIsCapturing(self, stream):
        assert stream in self.streams or stream == 2
        return real.CUstreamCaptureStatus(int(stream == self.capturing))

    def _cuStreamCreate(self, flags):
        assert flags == real.CUstream_flags.CU_STREAM_NON_BLOCKING
        return real.CUstream(self._new(self.streams, Stream()))

    def _cuStreamDestroy(self, stream):
        assert not self.streams.pop(stream).work, "it still has work"

    def _cuStreamSynchronize(self, stream):
        self.streams[stream].run_to(self.streams[stream].queued)

    def _cuStreamWaitEvent(self, stream, event, flags):
        for other, count in self.events[event]:
            if other is not self.streams[stream]:
                self.enqueue(stream, functools.partial(other.run_to, count))

    def _cuEventCreate(self, flags):
        assert flags & real.CUevent_flags.CU_EVENT_BLOCKING_SYNC, "waiting would spin"
        return real.CUevent(self._new(self.events, None))

    def _cuEventRecord(self, event, stream):
        assert event in self.events and stream != self.capturing
        self.events[event] = [(self.streams[stream], self.streams[stream].queued)]

    def _cuEventQuery(self, event):
        if any(stream.done < count for stream, count in self.events[event]):
            raise Refused("NOT_READY")

    def _cuEventSynchronize(self, event):
        for stream, count in self.events[event]:
            stream.run_to(count)

    def _cuEventDestroy(self, event):
        del self.events[event]

    def _cuMemAlloc(self, nbytes):
        assert nbytes > 0
        if nbytes + sum(map(len, self.device.values())) > self.room:
            raise Refused("OUT_OF_MEMORY")
        return real.CUdeviceptr(self.allocate(nbytes))

    def _cuMemFree(self, address):
        self.free(address)

    def _cuMemHostAlloc(self, nbytes, flags):
        memory = fenced(nbytes)
        self.host[memory.ctypes.data] = memory
        return memory.ctypes.data

    def _cuMemFreeHost(self, address):
        self._assert_unused(address, len(self.host[address]))
        del self.host[address]

    def _cuMemHostRegister(self, address, nbytes, flags):
        assert nbytes > 0
        for start, other in self.pinned.items():
            assert address + nbytes <= start or start + len(other) <= address, "pinned already"
        self.pinned[address] = range(nbytes)

    def _cuMemHostUnregister(self, address):
        self._assert_unused(address, len(self.pinned.pop(address)))

    def _cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        assert self._within(self.device, target, nbytes), "outside the device's memory"
        assert self._within(self.pinned | self.host, source, nbytes), "not pinned"
        before = ctypes.string_at(source, nbytes)
        self.copied.append(("pinned" if self._within(self.pinned, source) else "staged", nbytes))

        def copy():
            if ctypes.string_at(source, nbytes) != before:
                self.faults.append("host memory changed under a copy")
            ctypes.memmove(target, source, nbytes)

        self.enqueue(stream, copy, source, target)

    def _cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        assert self._within(self.device, source, nbytes) and self._within(self.host, target, nbytes)
        self.enqueue(stream, lambda: ctypes.memmove(target, source, nbytes), source, target)

    def _cuMemcpyDtoDAsync(self, target, source, nbytes, stream):
        assert all(self._within(self.device, address, nbytes) for address in (target, source))
        self.enqueue(stream, lambda: ctypes.memmove(target, source, nbytes), source, target)

    def _cuModuleLoadData(self, image):
        assert image.startswith(b"\x7fELF")
        return real.CUmodule(self._new(self.modules, image))

    def _cuModuleUnload(self, module):
        del self.modules[int(module)]

    def _cuModuleGetFunction(self, module, name):
        assert b"\0.text." + name + b"\0" in self.modules[int(module)]
        return real.CUfunction(self._new(self._functions, (int(module), name.decode())))

    def _cuLaunchKernel(self, function, x, y, z, threads, ty, tz, shared, stream, params, extra):
        module, name = self._functions[int(function)]
        assert module in self.modules
        assert 0 < x < 2**31 and 0 < y < 2**16 and 0 < threads <= 1024
        assert (z, ty, tz, shared, extra) == (1, 1, 1, 0, 0)
        job = ctypes.string_at(
            ctypes.c_void_p.from_address(params).value, self._kernels.size_of(name)
        )
        (fields,) = np.frombuffer(job, _kernels.FINISH if name == "finish" else _kernels.IMAGES)
        addresses = [int(fields[n]) for n in fields.dtype.names if fields.dtype[n] == np.uint64]
        assert all(self._within(self.device, address) for address in addresses)

        def run():
            if name != "finish":
                table = ctypes.string_at(addresses[0], fields["rows"] * _kernels.SOURCE.itemsize)
                for image in np.frombuffer(table, _kernels.SOURCE)["image"].tolist():
                    assert image % 64 == 0 and self._within(self.device, image)
            self._kernels.run(name, (x, y), threads, job)

        self.enqueue(stream, run, *addresses)
