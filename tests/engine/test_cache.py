import os
import shutil

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops, sources

from .support import first_time, snapshot

TRAIN = [ops.Decode(), ops.RandomResizedCrop(32), ops.RandomFlip(), ops.Normalize(), ops.ToCHW()]
EVALUATE = [ops.Decode(), ops.Resize(short=40), ops.CenterCrop(32), ops.Normalize(), ops.ToCHW()]


def epochs(reader, count=3):
    with reader:
        return [snapshot(batch) for epoch in range(count) for batch in reader.epoch(epoch)]


@pytest.mark.parametrize("chain", [TRAIN, EVALUATE])
def test_a_cached_sample_is_not_read_again(photos, pool, tmp_path, chain):
    source = sources.ImageList(shutil.copytree(photos.parent, tmp_path / "copy") / "list.txt")
    options = {"batch_size": 5, "shuffle": True, "pool": pool}
    expected = epochs(ar.Reader(source, chain, **options), 2)
    with ar.Reader(source, chain, cache="20MB", **options) as reader:
        first = list(map(snapshot, reader))
        shutil.rmtree(tmp_path / "copy")
        assert first + list(map(snapshot, reader)) == expected
    assert reader.stats().cache_hits == 24


def test_a_small_budget_gains_in_proportion_and_repeats_gain_nothing(photos, pool):
    source = [{"path": photos.parent / "0.jpg"}] * 200
    each = 70 * 140 * 3
    reader = ar.Reader(source, TRAIN, batch_size=10, cache=100 * each, pool=pool)
    assert epochs(reader, 2) == epochs(ar.Reader(source, TRAIN, batch_size=10, pool=pool), 2)
    assert 75 <= reader.stats().cache_hits <= 100


def test_a_worker_killed_after_writing_entries_leaves_no_bad_one(photos, pool, tmp_path):
    def run(folder, **options):
        def scribble_and_die(sample, ctx):
            if folder and ctx.index % 9 == 8 and first_time(folder / str(ctx.index)):
                os._exit(1)
            sample["image"] //= 2  # In place: it must not reach the cache.
            return sample

        chain = [ops.Decode(), scribble_and_die, ops.Resize(16)]
        return epochs(
            ar.Reader(sources.ImageList(photos), chain, batch_size=12, pool=pool, **options)
        )

    assert run(tmp_path, cache="20MB") == run(None)


def test_a_users_operator_is_never_assumed_deterministic(photos, pool):
    class Noisy(ops.Resize):
        def __call__(self, sample, ctx):
            return {**super().__call__(sample, ctx), "noise": np.random.rand()}

    chain = [ops.Decode(), Noisy(8)]
    reader = ar.Reader(sources.ImageList(photos), chain, batch_size=24, cache="20MB", pool=pool)
    assert len({fields["noise"] for fields, _, _ in epochs(reader)}) == 3


def test_a_cached_sample_that_fails_later_is_still_named(photos, pool):
    chain = [ops.Decode(), lambda sample, ctx: {"x": 1 / (1 - ctx.epoch)}]
    reader = ar.Reader(sources.ImageList(photos), chain, batch_size=24, cache="20MB", pool=pool)
    with pytest.raises(ar.SampleError, match=r"0\.jpg.*list\.txt:1"):
        epochs(reader)
