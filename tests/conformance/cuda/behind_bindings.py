"""Runs checks through the real bindings, with the double in place of the driver's library.

So the bindings' own conversions are tried, both ways. It needs a process of its own, since they
load their library once.
"""

import ctypes
import gc
import re
import sys
import threading
from pathlib import Path

import asyncreader.feed.cuda
from asyncreader.memory import _arena
from tests.gpu.checks import TAIL, Checks
from tests.gpu.inputs import arrays, reader

from .consumer import Consumer
from .cpu import Kernels, build
from .double import Double

# The C prototypes. i: 32 bits; p: 64 bits; s: a string; e: an ELF image. Capitals are results,
# and M is a mode that is exchanged.
PROTOTYPES = {
    "cuInit": "i",
    "cuDriverGetVersion": "I",
    "cuDeviceGetCount": "I",
    "cuDeviceGet": "Ii",
    "cuDeviceGetAttribute": "Iii",
    "cuDevicePrimaryCtxRetain": "Pi",
    "cuDevicePrimaryCtxRelease": "i",
    "cuCtxSetCurrent": "p",
    "cuCtxPushCurrent": "p",
    "cuCtxPopCurrent": "P",
    "cuCtxRecordEvent": "pp",
    "cuThreadExchangeStreamCaptureMode": "M",
    "cuStreamCreate": "Pi",
    "cuStreamDestroy": "p",
    "cuStreamIsCapturing": "pI",
    "cuStreamSynchronize": "p",
    "cuStreamWaitEvent": "ppi",
    "cuEventCreate": "Pi",
    "cuEventRecord": "pp",
    "cuEventQuery": "p",
    "cuEventSynchronize": "p",
    "cuEventDestroy": "p",
    "cuMemAlloc": "Pp",
    "cuMemFree": "p",
    "cuMemHostAlloc": "Ppi",
    "cuMemFreeHost": "p",
    "cuMemHostRegister": "ppi",
    "cuMemHostUnregister": "p",
    "cuMemcpyHtoDAsync": "pppp",
    "cuMemcpyDtoHAsync": "pppp",
    "cuMemcpyDtoDAsync": "pppp",
    "cuModuleLoadData": "Pe",
    "cuModuleUnload": "p",
    "cuModuleGetFunction": "Pps",
    "cuLaunchKernel": "piiiiiiippp",
}
_INPUTS = {"i": ctypes.c_uint32, "s": ctypes.c_char_p}


def entry_point(double, name, letters):
    def call(*arguments):
        inputs = [
            ctypes.string_at(value, len(cubin())) if letter == "e" else value
            for letter, value in zip(letters, arguments, strict=True)
            if letter not in "IP"
        ]
        if letters == "M":
            inputs = [ctypes.c_uint32.from_address(arguments[0]).value]
        status, result = double.call(name, *inputs)
        if result is not None:
            place = next(n for n, letter in enumerate(letters) if letter.isupper())
            kind = ctypes.c_uint64 if letters[place] == "P" else ctypes.c_uint32
            kind.from_address(arguments[place]).value = int(result)
        return int(status)

    kinds = [_INPUTS.get(letter, ctypes.c_uint64) for letter in letters]
    return ctypes.CFUNCTYPE(ctypes.c_int, *kinds)(call)


def cubin():
    return asyncreader.feed.cuda._kernels.compile_for(90)


def exercise(double, folder):
    checks, gpu = Checks(), Consumer(double)
    checks.test_mix_matches(gpu, "choice", "chw")
    checks.test_memory_waits_for_queued_reads(gpu, "JAX")
    checks.test_copy_is_a_copy_even_after_the_block(gpu)
    checks.test_decoded_overflow_goes_back_to_a_worker(gpu, folder, None)
    _arena._IDLE_SECONDS = 0
    with reader(arrays(20), TAIL, device="cuda") as batches:
        double.refuse["cuEventRecord"] = "UNKNOWN"
        for batch in batches:
            gpu.tensor(batch["image"])
        batches._inside.engine.resources.arena.trim()


def main(folder):
    double = Double(Kernels(folder))
    entries = {name: entry_point(double, name, letters) for name, letters in PROTOTYPES.items()}

    @ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
    def lookup(name):
        return ctypes.cast(entries.get(name.decode()), ctypes.c_void_p).value

    path = build("libcuda.cpp", folder / "libcuda.so.1", "-Wl,-soname,libcuda.so.1")
    library = ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    ctypes.c_void_p.in_dll(library, "lookup").value = ctypes.cast(lookup, ctypes.c_void_p).value
    exercise(double, folder)
    gc.collect()
    for thread in threading.enumerate():
        if "cuda" in thread.name:
            thread.join()
    assert (double.faults, double.leaks) == ([], [])
    sources = Path(asyncreader.feed.cuda.__file__).parent.glob("*.py")
    used = {name for file in sources for name in re.findall(r'"(cu[A-Z]\w+)"', file.read_text())}
    assert used == set(double.calls) == set(PROTOTYPES), used ^ set(double.calls)
    print(len(used), "calls")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
