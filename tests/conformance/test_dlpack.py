"""torch, JAX and Paddle take host batches through DLPack."""

import gc
from types import SimpleNamespace

import numpy as np
import pytest

import asyncreader as ar
from asyncreader.feed import Slot
from asyncreader_paddle.feeder import DataFeeder

SOURCE = [{"n": n} for n in range(128)]


@pytest.fixture(scope="module", params=["torch", "jax.dlpack", "paddle"])
def framework(request):
    module = pytest.importorskip(request.param)
    if request.param == "jax.dlpack":
        return SimpleNamespace(
            take=module.from_dlpack, address=lambda t: t.unsafe_buffer_pointer(), read=np.array
        )
    return SimpleNamespace(
        take=module.from_dlpack, address=lambda t: t.data_ptr(), read=lambda t: t.numpy().copy()
    )


@pytest.fixture
def paint():
    # Odd sizes, so that no field starts on a round address by luck.
    def paint(sample, ctx):
        return {
            "image": np.full((3, 61, 67), sample["n"], "float32"),
            "mask": np.full((61, 67), sample["n"], "uint8"),
        }

    return paint


def test_pixels_are_not_copied(framework, paint):
    with ar.Reader(SOURCE[:40], [paint], batch_size=3, workers=1) as reader:
        for batch in reader:
            for array in (batch["image"], batch["mask"]):
                tensor = framework.take(array)
                assert framework.address(tensor) == array.ctypes.data
                np.testing.assert_array_equal(framework.read(tensor), array, strict=True)


def test_a_tensor_alone_keeps_its_batch_intact(framework, paint):
    kept, addresses = {}, []
    with ar.Reader(SOURCE, [paint], batch_size=4, workers=1, prefetch=1) as reader:
        for step, batch in enumerate(reader):
            addresses.append(batch["image"].ctypes.data)
            if step % 8 == 3:
                kept[step] = framework.take(batch["image"])
    del batch, reader
    gc.collect()
    assert len(set(addresses)) < len(addresses), "no memory was reused, so nothing was at risk"
    for step, tensor in kept.items():
        assert framework.address(tensor) == addresses[step]
        assert (np.arange(4 * step, 4 * step + 4) == framework.read(tensor).T).all()


def test_slotted_and_ragged_fields(framework):
    slots = [Slot("words", [-1], "int32", level=1), Slot("label", [-1, 1], "float32")]
    source = [{"words": [1, 2], "label": 3, "n": 0}, {"words": [4], "label": 5, "n": 1}]
    with ar.Reader(source, batch_size=2, slots=slots, workers=1) as reader:
        (batch,) = reader
    words = batch["words"]
    for array in (batch["label"], batch["n"], words.values, *words.offsets, *words.padded()):
        assert framework.read(framework.take(array)).tolist() == array.tolist()


def test_the_data_feeders_tensor(framework):
    tensor = DataFeeder([Slot("x", [-1, 1], "float32")]).feed([(1,), (2,)])["x"]
    assert framework.read(framework.take(tensor)).tolist() == [[1], [2]]
