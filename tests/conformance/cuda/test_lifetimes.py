"""Pinning, reuse, cancellation, failures and teardown, as only the double can show them."""

import copy
import ctypes
import gc
import itertools
import threading
import time

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import feed, ops
from asyncreader.memory import _arena
from tests.gpu.checks import TAIL, compare, host
from tests.gpu.inputs import arrays, jpegs, on_disk, read, reader


def until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


def test_pixels_cross_as_bytes_from_memory_that_is_pinned_once(double):
    with reader(arrays(500), TAIL, device="cuda", mix=ops.Mixup()) as batches:
        assert sum(1 for _ in batches) == 100
    assert [size for kind, size in double.copied if kind == "pinned"] == [5 * 21 * 30 * 3] * 100
    assert max(size for kind, size in double.copied if kind == "staged") < 100
    assert double.calls["cuLaunchKernel"] == 100
    assert double.calls["cuMemHostRegister"] < 25
    assert double.calls["cuMemAlloc"] < 50


def test_staging_where_pinning_is_refused(gpu, double, caplog):
    double.refuse["cuMemHostRegister"] = "NOT_SUPPORTED"
    compare(gpu, arrays(200), TAIL)
    assert double.calls["cuMemHostRegister"] < 25
    assert caplog.text.count("CUDA_ERROR_NOT_SUPPORTED. Batches are staged instead") == 1


def test_idle_pages_are_unpinned_before_they_go_and_pinned_again(gpu, double, monkeypatch):
    monkeypatch.setattr(_arena, "_IDLE_SECONDS", 0)
    unpin, last_rows = double._cuMemHostUnregister, []

    def look(address):
        last_rows.append(ctypes.string_at(address, 100))
        unpin(address)

    double._cuMemHostUnregister = look
    source = arrays(20)
    with reader(source, TAIL, device="cuda") as batches:
        list(batches)
        arena = batches._inside.engine.resources.arena
        until(lambda: arena.trim() or (last_rows and not double.pinned))
        again = list(batches)
    assert all(any(row) for row in last_rows)  # Discarded pages read as zeros.
    assert [kind for kind, size in double.copied if size > 1000] == ["pinned"] * 8
    for ours, theirs in zip(again, read(source, TAIL), strict=True):
        np.testing.assert_array_equal(host(gpu, ours["image"]), theirs["image"])


def test_copies_run_ahead_of_the_consumer(double):
    with reader(arrays(50), TAIL, device="cuda", prefetch=3) as batches:
        next(iter(batches))
        until(lambda: double.calls["cuLaunchKernel"] >= 3)


def test_abandoned_batch_keeps_its_memory_until_its_copy_ends(gpu, double):
    source = arrays(100)
    with reader(source, TAIL, device="cuda", shuffle=True) as batches:
        list(batches.epoch(0))
        double.gate.clear()
        for epoch in range(1, 5):  # That these go on also shows that the loop is not blocked.
            done = batches.stats().stages["batch"].samples
            last = batches.epoch(epoch)
            double.at_gate.wait()
            until(lambda done=done: batches.stats().stages["batch"].samples >= done + 10)
        gc.collect()  # The cancelled tasks may still hold what they were given.
        free = list(
            iter(lambda: batches._inside.engine.resources.arena.reuse(5 * 21 * 30 * 3), None)
        )
        for lease in free:  # As the next batches would.
            np.asarray(lease)[:] = 0
        double.gate.set()
        for batch in last:
            expected = read([source[index] for index in batch.indices], TAIL)[0]["image"]
            np.testing.assert_array_equal(host(gpu, batch["image"]), expected)


def test_leaving_waits_for_a_running_copy(double):
    batches = reader(arrays(100), TAIL, device="cuda")
    batches.__enter__()
    double.gate.clear()
    batches.epoch(0)
    double.at_gate.wait()
    leaving = threading.Thread(target=batches.__exit__, args=(None, None, None))
    leaving.start()
    leaving.join(0.3)
    assert double.pinned and double.device and not double.calls["cuMemFree"]
    double.gate.set()
    leaving.join()
    until(lambda: not double.leaks)


def test_only_what_is_kept_outlives_the_block(gpu, double):
    with reader(arrays(30), TAIL, device="cuda") as batches:
        labels = [gpu.tensor(batch["label"]) for batch in batches]
    until(lambda: len(double.device) == 6)
    assert not double.pinned and not double.host
    assert np.concatenate(labels).tolist() == list(range(10)) * 3
    del labels
    until(lambda: not double.leaks)


def test_nothing_is_left_on_leaving(double):
    with reader(arrays(30), TAIL, device="cuda") as batches:
        assert sum(1 for _ in batches) == 6
    assert double.leaks == []
    assert not [thread for thread in threading.enumerate() if "cuda" in thread.name]


def test_dropped_batches_are_freed_while_reading_goes_on(double):
    with reader(arrays(400), TAIL, device="cuda") as batches:
        kept = list(batches)
        assert len(double.device) >= 160
        del kept
        assert sum(1 for _ in batches) == 80
        assert len(double.device) < 40


def test_slow_consumer_does_not_grow_the_pool(gpu, double):
    with reader(arrays(200, 140, 140), TAIL, device="cuda") as batches:
        addresses = {gpu.read_later(batch["image"], "own")[0] for batch in batches}
    assert len(addresses) < 12
    assert double.calls["cuStreamWaitEvent"] > 20
    assert double.frees_that_waited <= 2  # Only the last batches have no fence.


def test_export_dropped_during_an_exception(gpu):
    def fail():
        return [gpu.tensor(read(arrays(2), device="cuda")[0]["image"]), {}["absent"]]

    with pytest.raises(KeyError):
        fail()


def test_device_array_refuses_what_it_cannot_do(double):
    array = read(arrays(2), device="cuda")[0]["image"]
    assert (repr(array), len(array)) == ("<DeviceArray on cuda:0: uint8[2, 21, 30, 3]>", 2)
    for misuse in (np.asarray, copy.copy):
        with pytest.raises(TypeError, match="from_dlpack"):
            misuse(array)
    for options in ({"dl_device": (1, 0)}, {"dl_device": (2, 1)}):
        with pytest.raises(BufferError):
            array.__dlpack__(**options)


def test_full_device(double):
    double.room = 400_000
    with reader(arrays(100), TAIL, device="cuda", on_error="skip") as batches:
        with pytest.raises(ar.ReaderError, match=r"MB more on cuda:0.*Keep fewer batches"):
            list(batches)
        gc.collect()
        assert sum(1 for _ in batches) == 20


@pytest.mark.parametrize("call", ["cuLaunchKernel", "cuEventRecord", "cuMemcpyHtoDAsync"])
def test_failed_call_leaves_no_work_behind(double, call):
    with reader(arrays(100), TAIL, device="cuda", on_error="skip") as batches:
        epoch = iter(batches)
        next(epoch)
        double.refuse[call] = "UNKNOWN"
        if call == "cuEventRecord":  # It can wait without an event.
            assert sum(1 for _ in epoch) == 19
            return
        with pytest.raises(ar.ReaderError, match=f"{call} failed on cuda:0: CUDA_ERROR_UNKNOWN"):
            list(epoch)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"count": 0}, "no such device: the driver sees 0"),
        ({"version": 12040}, "driver is for CUDA 12.4, but this install needs"),
        *(
            ({"refuse": {call: "OUT_OF_MEMORY"}}, f"{call} failed on cuda:0")
            for call in ("cuDevicePrimaryCtxRetain", "cuModuleLoadData", "cuMemHostAlloc")
        ),
    ],
)
def test_failed_start(double, change, message):
    vars(double).update(change)
    with pytest.raises(ar.ConfigError, match=f"cuda:0 cannot be used: .*{message}"):
        reader(arrays(1), device="cuda").__enter__()
    assert double.leaks == []


def test_dtype_needs_an_image(double):
    with pytest.raises(ar.ConfigError, match=r"converts \"image\".*\['x'\]"):
        read([{"x": 1.0}], device=feed.Cuda(dtype="float16"))


def test_abandoned_passes_while_decoding(double, tmp_path):
    source, chain = on_disk(tmp_path, jpegs(40)), [ops.Decode(), ops.RandomResizedCrop(32)]
    with reader(source, chain, device=feed.Cuda(decode=True)) as batches:
        for epoch in range(6):
            assert len(list(itertools.islice(batches.epoch(epoch), 2))) == 2
    until(lambda: not double.leaks)


def test_cached_pixels_are_finished_on_the_device(gpu, double, tmp_path):
    source, chain = on_disk(tmp_path, jpegs(10)), [ops.Decode(), ops.Resize(32), *TAIL]
    with reader(source, chain, device="cuda", cache="8MB") as batches:
        list(batches)
        again = list(batches)
        assert batches.stats().cache_hits
    for ours, theirs in zip(again, read(source, chain), strict=True):
        np.testing.assert_array_equal(host(gpu, ours["image"]), theirs["image"])
