"""Cutout, HideAndSeek, GridMask and FMix."""

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops
from asyncreader.ops._plan import fuse

ERASERS = [
    lambda **options: ops.Cutout(10, holes=2, fill=(1, 2, 3), **options),
    lambda **options: ops.Cutout(10, fill="random", **options),
    lambda **options: ops.HideAndSeek([8], **options),
    lambda **options: ops.GridMask((8, 12), max_angle=40, **options),
]


def run(chain, image, key=0, **context):
    sample, ctx = {"image": image}, ar.Context(key, **context)
    for op in chain:
        sample = op(sample, ctx)
    return sample["image"]


@pytest.mark.parametrize("make", ERASERS)
def test_layout_and_fusion_change_nothing(make):
    image = np.random.default_rng(0).integers(0, 256, (30, 41, 3), np.uint8)
    image.flags.writeable = False
    before = [ops.Normalize(), make(), ops.ToCHW()]
    after = [ops.Normalize(), ops.ToCHW(), make(layout="chw")]
    assert len(fuse(before)) == len(fuse(after)) == 1
    for key in range(10):
        expected = run(before, image, key)
        assert (expected != run(after[:2], image)).any()
        for chain in (after, fuse(before), fuse(after)):
            np.testing.assert_array_equal(run(chain, image, key), expected)
    assert run([make()], image).dtype == np.uint8


def test_cutout_fills_each_channel():
    result = run([ops.Cutout(100, fill=(1, 2, 3))], np.zeros((9, 9, 3), np.uint8))
    assert (result == (1, 2, 3)).all()


def test_hide_and_seek_hides_whole_cells():
    result = run([ops.HideAndSeek([8])], np.ones((30, 41), np.uint8))
    cells = result[::8, ::8]
    assert 0 < cells.mean() < 1
    np.testing.assert_array_equal(result, np.kron(cells, np.ones((8, 8)))[:30, :41])


def test_grid_mask_keeps_squares_or_their_complement():
    ones = np.ones((40, 40), np.float32)
    kept = run([ops.GridMask((10, 10), ratio=0.3)], ones)
    assert kept.sum() == 16 * 7 * 7
    inverted = run([ops.GridMask((10, 10), ratio=0.3, invert=True)], ones)
    np.testing.assert_array_equal(inverted, 1 - kept)
    turned = [run([ops.GridMask((10, 10), max_angle=45)], ones, key) for key in range(5)]
    assert any(np.linalg.matrix_rank(mask) > 1 for mask in turned)


def test_grid_mask_ramps_with_the_epoch():
    op, ones = ops.GridMask((4, 4), ramp_epochs=10), np.ones((8, 8))
    shares = [
        np.mean([run([op], ones, key, epoch=epoch).min() == 0 for key in range(300)])
        for epoch in (0, 5, 99)
    ]
    assert shares == [0, pytest.approx(0.5, abs=0.1), 1]


@pytest.mark.parametrize("channels_last", [False, True])
def test_fmix_pastes_smooth_blobs_of_the_labelled_share(channels_last):
    labels, edges = np.arange(6), []
    shape = (6, 33, 40, 3) if channels_last else (6, 3, 33, 40)
    for key in range(20):
        images = np.ones(shape, np.float32) * np.float32(labels).reshape(-1, 1, 1, 1)
        batch = ops.FMix()({"image": images, "label": labels}, ar.Context(key))
        for image, own, other, lam in zip(*batch.values(), strict=True):
            plane = image[..., 0] if channels_last else image[0]
            assert set(np.unique(image)) <= {own, other}
            assert (plane == own).mean() == pytest.approx(1 if own == other else lam)
            edges.append((np.diff(plane) != 0).mean())
    assert 0 < np.mean(edges) < 0.06


def test_fmix_reformulated_favours_the_own_image():
    op = ops.FMix(reformulate=True)
    weights = [op.draw(2, 8, 8, ar.Context(key)).weight for key in range(500)]
    assert np.mean(weights) == pytest.approx(2 / 3, abs=0.04)
