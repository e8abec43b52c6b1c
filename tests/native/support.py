"""Ways to run operators with each of the kernel's paths, or without it."""

import functools
from unittest import mock

import pytest

from asyncreader import native

PATHS = ("portable", "avx2", "avx512")
_best_kernel = native.kernel  # Before any test has replaced it.


@functools.cache
def kernel_for(path):
    if path == "libraries":
        return None
    best = _best_kernel()
    assert best is not None, "The kernel is not built: run `make native`."
    return native.Kernel(
        native.library(), best.avx2 and path != "portable", best.avx512 and path == "avx512"
    )


def using(path):
    """`path` is "libraries", "portable", or "avx2" or "avx512" where the processor has it."""
    kernel = kernel_for(path)
    return mock.patch.object(native, "kernel", lambda: kernel)


each_kernel = pytest.mark.parametrize("path", PATHS)
