"""What `decode=True` costs the host, as only the double can show it."""

import random

import numpy as np
import pytest

from asyncreader import SampleError, feed, native, ops
from asyncreader.feed.cuda import _decode
from asyncreader.memory import Arena
from tests.gpu.checks import GEOMETRY, TAIL, compare_decoded
from tests.gpu.inputs import encode, jpegs, on_disk, picture, reader

CHAIN = [ops.Decode(), *GEOMETRY["train"], *TAIL]


def test_warm_batches_cross_compressed_from_pinned_memory_in_few_calls(gpu, double, tmp_path):
    file = encode(picture(0, 240, 320))
    source = on_disk(tmp_path, [file]) * 800
    with reader(source, CHAIN, device=feed.Cuda(decode=True), batch_size=40) as batches:
        for _ in range(2):
            warm, double.copied = double.calls.copy(), []
            for batch in batches:
                gpu.tensor(batch["image"])
        calls = double.calls - warm
    pinned, staged = (
        sum(n for k, n in double.copied if k == kind) for kind in ("pinned", "staged")
    )
    assert 0.3 * len(file) < pinned / 800 < len(file) + 8000 and staged < pinned / 20
    assert calls["cuLaunchKernel"] == 3 * 20 and calls["cuMemAlloc"] < 10, calls
    assert calls.total() < 30 * 20, calls  # Fewer than a batch has rows.


def test_cache_keeps_files_and_later_epochs_skip_nothing(gpu, tmp_path, monkeypatch):
    files, known, pack = jpegs(20), [], native.Kernel.pack
    source, size = on_disk(tmp_path, files), sum(map(len, files))
    monkeypatch.setattr(native.Kernel, "pack", lambda *a: known.append(a[5]) or pack(*a))
    with reader(source, CHAIN, device=feed.Cuda(decode=True), cache="4MB") as batches:
        list(batches)
        assert size < batches._inside.engine.resources.cache._lengths.sum() < 1.15 * size
        for path in tmp_path.iterdir():
            path.unlink()
        assert sum(len(batch.indices) for batch in batches) == batches.stats().cache_hits == 20
    assert len(known) >= 40 and all(known)


def test_images_take_turns_in_scratch_memory(gpu, double, tmp_path, monkeypatch):
    monkeypatch.setattr(_decode, "_SCRATCH_BYTES", 30_000)
    chain = [ops.Decode(), *GEOMETRY["bicubic"]]
    compare_decoded(gpu, on_disk(tmp_path, jpegs(12)), chain, batch_size=12)
    assert double.calls["cuLaunchKernel"] > 10


def test_without_the_native_kernel_workers_decode(gpu, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(native, "kernel", lambda: None)
    compare_decoded(gpu, on_disk(tmp_path, jpegs(5)), CHAIN)
    assert "decoded 5 of 5 images" in caplog.text


def test_image_too_large_for_the_device_is_left_to_a_worker():
    data = encode(np.zeros((8, 4000, 3), np.uint8))
    geometry = native.Geometry.whole(8, 4000, (30_000, 3999), ("bicubic", True))
    kernel = native.Kernel(native.library(), avx2=False)
    kernel._orders[geometry.filter] = lambda *sizes: True  # Down first: 120 million pixels.
    assert kernel.pack(data, (False,) * 3, False, geometry, b"", memoryview(b"")) == "too large"


@pytest.mark.parametrize(
    ("fields", "limit", "message"),
    [({"boxes": np.ones((1, 4))}, 10**6, "but not 'boxes'"), ({}, 1000, "limit is 1,000")],
)
def test_the_device_refuses_what_the_workers_refuse(gpu, fields, limit, message):
    source = [{"data": encode(picture(0, 24, 32)), **fields}]
    chain = [ops.Decode(max_pixels=limit), ops.Resize(40)]
    opened = reader(source, chain, device=feed.Cuda(decode=True))
    with opened, pytest.raises(SampleError, match=message):
        list(opened)


def test_leases_whose_sizes_vary_stop_pinning_once_warm():
    arena, pins, held, pick = Arena(shared=True), [], [], random.Random(0)
    for step in range(1000):
        if step == 300:
            pins.clear()
        held = [*held[-5:], arena.take(1 << pick.randint(20, 24))]
        held[-1].pin(lambda address, nbytes: pins.append(nbytes) or (lambda: None))
    assert len(pins) <= 3
    assert arena.committed_bytes <= 3 * 7 << 24
    arena.close()
