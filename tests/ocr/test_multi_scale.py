import collections

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asyncreader as ar
from asyncreader.config import Section
from asyncreader_paddle.ocr._samplers import MultiScaleSampler, Selection
from tests.ocr.inputs import DECODE, batches, config, keep, words

STOCK = {"scales": [[320, 32], [320, 48], [320, 64]], "first_bs": 192, "fix_bs": False}


def steps(size, epoch=0, rank=0, world_size=1, ratios=None, **changes):
    selection = Selection([size], [size], redrawn=True)
    sampler = MultiScaleSampler(Section({**STOCK, **changes}), selection, ratios)
    planned = sampler.steps(size, epoch, 0, rank, world_size)
    assert len(planned) == len(list(planned))
    return list(planned)


def shapes(steps):
    return [(len(step.indices), *step.settings["size"]) for step in steps]


def test_the_stock_scales_cover_each_sample_once():
    assert collections.Counter(shapes(steps(1000))) == {
        (192, 32, 320): 2,
        (128, 48, 320): 2,
        (96, 64, 320): 2,
        (168, 32, 320): 1,
    }


def test_batches_are_regrouped_and_reordered_each_epoch():
    first, second = steps(1000, 0), steps(1000, 1)
    assert shapes(first) != shapes(second)
    assert not {frozenset(s.indices) for s in first} & {frozenset(s.indices) for s in second}


@given(st.integers(1, 200), st.integers(1, 5), st.integers(1, 20), st.booleans())
def test_ranks_keep_step_and_share_the_samples(size, world_size, first_bs, by_width):
    ratios = np.linspace(9, 1, size) if by_width else None
    ranks = [steps(size, 3, r, world_size, ratios, first_bs=first_bs) for r in range(world_size)]
    assert len({tuple(shape[:2] for shape in shapes(rank)) for rank in ranks}) == 1
    every = [step for rank in ranks for step in rank]
    assert sorted(np.concatenate([s.indices[~s.padding] for s in every])) == list(range(size))
    assert sum(step.padding.sum() for step in every) == -size % world_size


def test_scales_are_rounded_down_for_training_only():
    scales = {"scales": [[100, 40], 50], "first_bs": 10}
    assert sorted(shapes(steps(30, **scales))) == [(13, 32, 96), (17, 48, 48)]
    assert sorted(shapes(steps(20, **scales, fix_bs=True))) == [(10, 32, 96), (10, 48, 48)]
    plain = steps(12, **scales, is_training=False)
    assert shapes(plain) == [(10, 40, 100), (2, 40, 100)]
    assert np.concatenate([step.indices for step in plain]).tolist() == list(range(12))


def by_width(folder, *sides):
    lines = [f"0.png\t{n}\t{width}\t{height}\n" for n, (width, height) in enumerate(sides)]
    words(folder, 1).write_text("".join(lines))
    chain = [DECODE, keep("image", "label", "valid_ratio")]
    sampler = {"scales": [[320, 32]], "first_bs": 2, "max_w": 160}
    return config(folder, chain, name="MSTextRecDataset", ds_width=True, sampler=sampler)


def test_ds_width_batches_like_shapes_and_caps_the_width(tmp_path):
    values = by_width(tmp_path, (90, 10), (1, 10), (30, 10), (80, 10), (2, 10), (32, 10))
    found = {tuple(b["label"]): (b["image"].shape[3], b["valid_ratio"][0]) for b in batches(values)}
    assert found == {("1", "4"): (32, 1), ("2", "5"): (96, 64 / 96), ("3", "0"): (160, 0.4)}


@pytest.mark.parametrize(("sides", "cause"), [((9, 0), "positive"), ((9, "a"), "whole number")])
def test_ds_width_names_a_bad_line(tmp_path, sides, cause):
    with pytest.raises(ar.ConfigError, match=rf"labels.txt:2: .*{cause}"):
        batches(by_width(tmp_path, (9, 9), sides))
