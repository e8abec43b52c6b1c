import tracemalloc

import numpy as np
import pytest

from asyncreader import ConfigError, ops
from asyncreader.data.context import Context

# Each shape with its height's axis. Images are 10 × 12.
LAYOUTS = {
    "nchw": ((9, 3, 10, 12), 2),
    "nhwc": ((9, 10, 12, 3), 1),
    "nhw": ((9, 10, 12), 1),
    "ntchw": ((9, 2, 3, 10, 12), 3),
    "nthwc": ((9, 2, 10, 12, 3), 2),
}


def batch_of(shape=(9, 3, 10, 12), dtype=np.float32):
    images = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    return {"image": images, "label": np.arange(shape[0])}


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_mixup(layout, dtype):
    for seed in range(5):
        batch = batch_of(LAYOUTS[layout][0], dtype)
        images, before = batch["image"], batch["image"].astype(float)
        mixed = ops.Mixup(2)(batch, Context(seed))
        assert mixed["image"] is images
        assert sorted(mixed["label_b"]) == sorted(mixed["label"]) == list(range(9))
        assert (mixed["lam"].dtype, mixed["lam"].shape) == (np.float32, (9,))
        weight = float(mixed["lam"][0])
        expected = weight * before[mixed["label"]] + (1 - weight) * before[mixed["label_b"]]
        limit = {np.uint8: 0.501, np.float16: 0.07, np.float32: 1e-4}[dtype]
        assert np.abs(images - expected).max() < limit


@pytest.mark.parametrize("layout", LAYOUTS)
def test_cutmix(layout):
    shape, axis = LAYOUTS[layout]
    for seed in range(20):
        batch, cutmix = batch_of(shape, np.uint8), ops.Cutmix(1)
        draw = cutmix.draw(9, 10, 12, Context(seed))
        top, left, height, width = draw.box
        box = (*[slice(None)] * axis, slice(top, top + height), slice(left, left + width))
        expected = batch["image"].copy()
        expected[box] = expected[list(draw.partners)][box]
        cutmix(batch, Context(seed))
        assert np.array_equal(batch["image"], expected)
        own = 1 - expected[box].size / expected.size
        shares = {tuple(range(9)): own, draw.partners: 1 - own}
        assert batch["lam"] == pytest.approx(shares[tuple(batch["label"])])
        assert {tuple(batch["label"]), tuple(batch["label_b"])} == set(shares)


def test_the_layout_can_be_told():
    told, inferred = batch_of((9, 10, 12, 6)), batch_of((9, 10, 12, 6))
    inferred["image"] = inferred["image"].transpose(0, 3, 1, 2)
    ops.Cutmix(5, channels_last=True)(told, Context(0))
    ops.Cutmix(5)(inferred, Context(0))
    assert told["lam"][0] < 1
    assert np.array_equal(told["image"], inferred["image"].transpose(0, 2, 3, 1))


@pytest.mark.parametrize("shape", [(9,), (9, 1)])
def test_soft_targets_follow_the_pixels_through_two_mixes(shape):
    batch = {"image": np.eye(9, 12, dtype="f")[:, None], "label": np.arange(9).reshape(shape)}
    for seed in range(2):
        ops.Mixup(2, num_classes=12)(batch, Context(seed))
    assert sorted(batch) == ["image", "label"]
    assert batch["label"].dtype == np.float32
    assert (batch["label"] > 0).sum(axis=1).max() > 2
    np.testing.assert_allclose(batch["label"], batch["image"][:, 0], atol=1e-6)


def test_weights_follow_beta():
    weights = [ops.Mixup(0.2).draw(2, 1, 1, Context(seed)).weight for seed in range(2000)]
    assert np.mean(weights) == pytest.approx(0.5, abs=0.03)
    assert np.var(weights) == pytest.approx(1 / (4 * 1.4), abs=0.01)


@pytest.mark.parametrize("kind", [ops.Mixup, ops.Cutmix])
def test_an_unmixed_batch_keeps_the_same_fields(kind):
    batch = kind(p=0)(batch_of(), Context(0))
    assert np.array_equal(batch["image"], batch_of()["image"])
    assert np.array_equal(batch["label_b"], batch["label"])
    assert (batch["lam"] == 1).all()
    assert kind()(batch_of((1, 3, 8, 8)), Context(0))["label_b"] == [0]


@pytest.mark.parametrize("kind", [ops.Mixup, ops.Cutmix])
def test_no_copy_of_the_batch_is_made(kind):
    batch = batch_of((32, 3, 64, 64))
    tracemalloc.start()
    try:
        kind(5)(batch, Context(0))
        assert tracemalloc.get_traced_memory()[1] < 2 * batch["image"][0].nbytes
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("mix", "changes", "message"),
    [
        (ops.Mixup(num_classes=8), {}, "label 8, outside 0 to 7"),
        (ops.Mixup(num_classes=9), {"label": -np.arange(9)}, "label -1"),
        (ops.Mixup(num_classes=9), {"label": np.ones((9, 2))}, r"shape \(9, 2\)"),
        (ops.Mixup(), {"label": ["cat"] * 9}, '"label".*list'),
        (ops.Cutmix(), {"label_b": np.arange(9)}, "already mixed"),
        (ops.Cutmix(), {"image": np.ones((9, 5))}, "batch of images"),
    ],
)
def test_batches_that_cannot_be_mixed(mix, changes, message):
    with pytest.raises(ConfigError, match=message):
        mix(batch_of() | changes, Context(0))
