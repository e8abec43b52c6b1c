import gc
import shutil
import threading

import pytest

from asyncreader.feed.cuda import _driver


def need(*modules):
    for module in modules:
        pytest.importorskip(module)


@pytest.fixture(scope="session")
def kernels(tmp_path_factory):
    if shutil.which("g++") is None:
        pytest.skip("g++ is not installed")
    from .cpu import Kernels

    return Kernels(tmp_path_factory.mktemp("kernels"))


@pytest.fixture
def double(kernels, monkeypatch):
    """Fails any test in which the driver is misused, or after which something is left."""
    need("cuda.bindings.driver")
    from .double import Double

    double = Double(kernels)
    monkeypatch.setattr(_driver, "load_bindings", lambda: double)
    yield double
    double.gate.set()
    for thread in threading.enumerate():
        if thread.name.startswith("asyncreader-cuda"):
            thread.join(0.05)
            if thread.is_alive():
                gc.collect()  # A traceback may hold a batch.
                thread.join(10)
            assert not thread.is_alive()
    assert double.faults == []
    assert double.leaks == []


@pytest.fixture
def gpu(double):
    need("torch")
    from .consumer import Consumer

    return Consumer(double)
