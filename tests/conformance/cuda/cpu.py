"""The kernels' source, built for the CPU."""

import ctypes
import mmap
import os
import subprocess
import threading
from pathlib import Path

import numpy as np

import asyncreader.feed.cuda
from asyncreader import native
from asyncreader.memory._mapping import libc


def build(source, target, *options):
    compiler = os.environ.get("CXX", "g++")
    command = [compiler, "-O1", "-Wall", "-Werror", "-shared", "-fPIC", *options, "-o", target]
    subprocess.run([*command, Path(__file__).with_name(source)], check=True)
    return target


class Kernels:
    _lock = threading.Lock()  # The grid's position is global.

    def __init__(self, folder):
        kernels = Path(asyncreader.feed.cuda.__file__).parent
        # Signed sums wrap, as on a device. Only stale weights make them.
        flags = ["-ffp-contract=off", "-fwrapv", "-fno-strict-aliasing", "-Wno-unknown-pragmas"]
        flags += [f"-I{kernels}", f"-I{native.C_FOLDER}", *os.environ.get("CXXFLAGS", "").split()]
        path = build("on_cpu.cpp", folder / "kernels.so", *flags)
        self._library = ctypes.CDLL(path)

    def size_of(self, name):
        return getattr(self._library, f"size_of_{name}")()

    def run(self, name, grid, threads, job):
        assert len(job) == self.size_of(name)
        with self._lock:
            getattr(self._library, f"run_{name}")(*grid, threads, job)


def fenced(nbytes):
    """Bytes that end where an unreadable page begins, so that an overrun crashes the test."""
    size = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(pages.ctypes.data + size)
    assert libc().mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    return pages[size - nbytes : size]
