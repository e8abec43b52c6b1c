"""Ways to run operators with each of the kernel's paths, or without it."""

import functools
from unittest import mock

import pytest

from asyncreader import native


@functools.cache
def kernel_for(path):
    if path == "libraries":
        return None
    assert native.kernel() is not None, "The kernel is not built: run `make native`."
    return native.Kernel(native.library(), avx2=path == "avx2" and native.kernel().avx2)


def using(path):
    """`path` is "libraries", "portable", or "avx2" where the processor has it."""
    kernel = kernel_for(path)
    return mock.patch.object(native, "kernel", lambda: kernel)


each_kernel = pytest.mark.parametrize("path", ["portable", "avx2"])
