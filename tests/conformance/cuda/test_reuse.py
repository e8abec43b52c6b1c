"""Device memory is reused only when no consumer's work can read it, and no capture is spoiled.

Consumers that read on a stream that they did not name are in `tests/gpu/checks.py`.
"""

import numpy as np
import pytest

import asyncreader as ar
from asyncreader.memory import _arena
from tests.engine.support import shared_bytes
from tests.gpu.checks import TAIL, host
from tests.gpu.inputs import arrays, read, reader

from .test_lifetimes import until

OWN = 0x77


@pytest.mark.parametrize("stream", [None, 0, 1, 2])
def test_default_streams_let_memory_be_reused(gpu, double, stream):
    with reader(arrays(200), TAIL, device="cuda") as batches:
        assert len({gpu.tensor(batch["image"], stream).data_ptr() for batch in batches}) < 15


def test_memory_does_not_pile_up_if_no_stream_is_named(gpu, double):
    with reader(arrays(200, 140, 140), TAIL, device="cuda") as batches:
        for batch in batches:
            gpu.read_later(batch["image"], "own", -1)
            assert sum(len(memory) > 1e6 for memory in list(double.device.values())) < 12
    assert not double.calls["cuCtxRecordEvent"]


def test_stream_may_be_destroyed_as_soon_as_the_array_is_taken(gpu, double):
    """As CuPy's are. The double notes any use of a dead handle as a fault."""
    with reader(arrays(100), TAIL, device="cuda") as batches:
        for handle, batch in enumerate(batches, 0x100):
            double.streams[handle] = type(double.streams[OWN])()
            tensor = gpu.tensor(batch["image"], handle)
            with double.lock:
                del double.streams[handle]
    del tensor
    assert double.calls["cuCtxRecordEvent"] > 10


def test_reading_taking_and_dropping_go_on_during_a_capture(gpu, double):
    source = arrays(150)
    expected = read(source, TAIL)
    with reader(source, TAIL, device="cuda") as batches:
        early = gpu.tensor(next(iter(batches.epoch(0)))["image"], OWN)
        for epoch in range(2):
            for number, batch in enumerate(batches.epoch(epoch)):
                with double.lock:
                    double.capturing = OWN if epoch == 0 and 5 <= number < 20 else None
                tensor = gpu.tensor(batch["image"], OWN)
                np.testing.assert_array_equal(tensor, expected[number]["image"])
    del batch, tensor
    double.capturing = OWN
    del early  # Even after the block.
    until(lambda: not double.leaks)


def test_unpinning_during_a_capture(gpu, double, monkeypatch):
    monkeypatch.setattr(_arena, "_IDLE_SECONDS", 0)
    with reader(arrays(20), TAIL, device="cuda") as batches:
        assert sum(1 for _ in batches) == 4
        double.capturing, mode = OWN, double._mode
        arena = batches._inside.engine.resources.arena
        until(lambda: arena.trim() or double.calls["cuMemHostUnregister"])
        assert double._mode == mode and not double.has_context  # Our thread is as it was.


def test_a_pause_unpins_nothing(gpu, double, monkeypatch):
    monkeypatch.setattr(_arena, "_IDLE_SECONDS", 0)
    monkeypatch.setattr("asyncreader.engine._engine._TRIM_SECONDS", 0.001)
    with reader(arrays(20), TAIL, device="cuda") as batches, reader(arrays(200), TAIL) as plain:
        assert sum(1 for _ in batches) == 4
        for _ in range(2):  # The pause is long enough for a reader without a device to trim twice.
            held = list(plain)
            size, most = sum(batch["image"].nbytes for batch in held), shared_bytes()
            del held
            until(lambda: shared_bytes() < most - size / 2)  # noqa: B023
        assert double.pinned and not double.calls["cuMemHostUnregister"]


class Varying:
    def steps(self, size, epoch, seed, rank, world_size):
        return [ar.Step(range(rows)) for rows in np.random.default_rng(0).integers(1, 30, 450)]


def test_varying_sizes_settle(gpu, double):
    with reader(arrays(30), TAIL, device="cuda", sampler=Varying()) as batches:
        for number, batch in enumerate(batches):
            host(gpu, batch["image"])
            if number == 150:
                warm = double.calls.copy()
        calls = double.calls - warm
    assert calls["cuMemFree"] <= 2 and calls["cuMemAlloc"] <= 12, calls
    assert calls["cuEventCreate"] <= 5
