"""What a reader delivers when nothing goes wrong."""

import gc
import itertools
import random
import threading

import numpy as np
import pytest
from PIL import Image

import asyncreader as ar
from asyncreader import ops, sources

from .support import (
    epoch_of,
    give_turns,
    indices_of,
    paint,
    records,
    shared_bytes,
    snapshot,
    wait_for,
)

RECIPE = [ops.Decode(), ops.RandomResizedCrop(32), ops.RandomFlip(), ops.Normalize(), ops.ToCHW()]


@pytest.mark.anyio
async def test_the_recipe_gives_training_batches(photos):
    reader = ar.Reader(sources.ImageList(photos), RECIPE, batch_size=10, shuffle=True, workers=1)
    async with reader:
        first = [batch async for batch in reader]
        second = [batch async for batch in reader]
    assert len(reader) == 3
    assert [batch["image"].shape for batch in first] == [(n, 3, 32, 32) for n in (10, 10, 4)]
    assert sorted(indices_of(first)) == sorted(indices_of(second)) == list(range(24))
    assert indices_of(first) != indices_of(second)
    for batch in first:
        assert set(batch) == {"path", "label", "image"}
        assert (batch["image"].dtype, batch["label"].dtype) == (np.float32, np.int64)
        assert batch["label"].tolist() == (batch.indices % 5).tolist()
        assert batch["path"] == [str(photos.parent / f"{n}.jpg") for n in batch.indices]
        assert batch["image"].flags.writeable


def test_rows_hold_what_the_operators_give(photos, pool):
    chain = [ops.Decode(), ops.Resize(short=40), ops.CenterCrop(32), ops.Normalize(), ops.ToCHW()]
    for batch in epoch_of(ar.Reader(sources.ImageList(photos), chain, batch_size=3, pool=pool)):
        for path, image in zip(batch["path"], batch["image"], strict=True):
            with open(path, "rb") as file:
                sample = {"data": file.read()}
            for op in chain:
                sample = op(sample, ar.Context())
            np.testing.assert_array_equal(image, sample["image"])


@pytest.mark.parametrize("mix", [ops.Mixup(0.4), ops.Cutmix(1.0, num_classes=5)])
def test_batches_do_not_depend_on_workers_fusion_or_cache(photos, pool, mix):
    def run(**options):
        chain = [*RECIPE[:3], ops.ColorJitter(brightness=0.3), *RECIPE[3:]]
        reader = ar.Reader(
            sources.ImageList(photos), chain, batch_size=5, shuffle=True, mix=[mix], **options
        )
        with reader:
            return [snapshot(batch) for epoch in (0, 1) for batch in reader.epoch(epoch)]

    expected = run(workers=0)
    assert run(workers=1) == expected
    assert run(workers=3) == expected
    assert run(pool=pool, fuse=False) == expected
    assert run(pool=pool, cache="100MB") == expected
    assert run(pool=pool, seed=1) != expected


def test_global_generators_are_reproducible_in_workers_and_untouched_here(pool):
    def noisy(sample, ctx):
        return {"a": random.random(), "b": np.random.rand()}

    def run(**options):
        return [
            snapshot(b) for b in epoch_of(ar.Reader(records(40), noisy, batch_size=8, **options))
        ]

    before = random.getstate(), np.random.get_state()[1].tolist()
    assert run(workers=1) == run(pool=pool)
    assert len({batch[0]["a"] for batch in run(pool=pool)}) == 5
    epoch_of(ar.Reader(records(4), lambda sample, ctx: sample, batch_size=2, workers=0))
    assert (random.getstate(), np.random.get_state()[1].tolist()) == before


@pytest.mark.parametrize("workers", [0, 1])
def test_kept_batches_stay_intact_after_the_block(workers):
    batches = epoch_of(ar.Reader(records(600), paint, batch_size=4, workers=workers))
    slices = [batch["image"][:, 0] for batch in batches]
    del batches
    gc.collect()
    assert np.concatenate(slices)[:, 5, 5].tolist() == list(range(600))


def test_memory_is_reused_and_labels_do_not_hold_pixels(pool):
    def large(sample, ctx):
        return {"image": np.zeros(1 << 16, np.uint8), "label": np.full(512, sample["n"])}

    with ar.Reader(records(800), large, batch_size=4, pool=pool) as reader:
        labels = [batch["label"] for batch in reader]
        committed = shared_bytes()
    assert np.concatenate(labels)[:, 0].tolist() == list(range(800))
    assert 0 < committed < 800 * (1 << 16) / 4


def test_a_stalled_consumer_stops_the_reads(pool):
    class Counted:
        reads = 0

        def __len__(self):
            return 100_000

        def __getitem__(self, n):
            self.reads += 1
            return {"n": n}

    source = Counted()
    with ar.Reader(source, paint, batch_size=8, pool=pool, read_concurrency=16) as reader:
        batches = iter(reader)
        for delivered in (8, 16, 24):
            next(batches)
            wait_for(lambda: source.reads >= delivered + 2 * 8)  # noqa: B023
            give_turns(pool, 50)
            # Prefetched, two chunks a worker, read ahead, and the step that crosses it.
            assert source.reads <= delivered + 2 * 8 + 4 * 8 + 16 + 8
        assert len(indices_of(itertools.islice(batches, 20))) == 160


@pytest.mark.anyio
async def test_loading_goes_on_while_the_consumer_blocks_its_loop(pool):
    async with ar.Reader(records(64), paint, batch_size=4, pool=pool, prefetch=3) as reader:
        await anext(aiter(reader))
        wait_for(lambda: reader.stats().stages["batch"].samples >= 4 * 4)


def test_field_types(pool):
    def fields(sample, ctx):
        n = sample["n"]
        return {
            "flag": n > 0,
            "real": n / 2,
            "half": np.float16(n),
            "text": f"#{n}",
            "raw": b"x" * n,
            "objects": [n],
            "small": np.arange(3) + n,
            "picture": Image.new("RGB", (30, 20), (n, 0, 0)),
        }

    [batch] = epoch_of(ar.Reader(records(2), fields, batch_size=2, pool=pool))
    assert [batch[name].dtype for name in ("flag", "real", "half")] == [bool, "f8", "f2"]
    assert (batch["text"], batch["raw"], batch["objects"]) == (
        ["#0", "#1"],
        [b"", b"x"],
        [[0], [1]],
    )
    assert batch["small"].tolist() == [[0, 1, 2], [1, 2, 3]]
    assert batch["picture"].shape == (2, 20, 30, 3)
    assert batch["picture"][:, 0, 0, 0].tolist() == [0, 1]
    with pytest.raises(TypeError):
        batch["flag"] = None


def test_arrays_arrive_in_native_byte_order(pool):
    source = [{"x": np.arange(3000, dtype=">f4")}] * 40
    for batch in epoch_of(ar.Reader(source, batch_size=2, pool=pool)):
        assert batch["x"].dtype == np.float32 and batch["x"][1, 7] == 7


def test_undecoded_bytes_are_delivered(photos, pool):
    [batch] = epoch_of(ar.Reader(sources.ImageList(photos), batch_size=24, pool=pool))
    assert batch["data"] == [(photos.parent / f"{n}.jpg").read_bytes() for n in range(24)]


@pytest.mark.parametrize("workers", [0, 1])
def test_transforms_cannot_change_the_source_or_each_others_results(workers):
    source = [{"big": np.zeros(5000), "small": np.zeros(2), "list": []} for _ in range(40)]
    buffer = np.zeros(500)

    def scribble(sample, ctx):
        sample["big"] += 1
        sample["small"] += 1
        sample["list"].append(1)
        buffer[:] = ctx.index
        return {**sample, "reused": buffer, "tiny": buffer[:2]}

    with ar.Reader(source, scribble, batch_size=8, workers=workers) as reader:
        for batch in [*reader, *reader]:
            assert (batch["big"] == 1).all() and (batch["small"] == 1).all()
            assert batch["list"] == [[1]] * 8
            assert (batch.indices == batch["reused"].T).all()
            assert (batch.indices == batch["tiny"].T).all()


def test_shapes_may_change_from_batch_to_batch(pool):
    def grow(sample, ctx):
        return {"image": np.full((1 + sample["n"] // 3 % 7, 400), sample["n"], "f4")}

    batches = epoch_of(ar.Reader(records(120), grow, batch_size=3, pool=pool))
    assert [batch["image"].shape[1] for batch in batches] == [1 + n % 7 for n in range(40)]
    assert all((batch.indices == batch["image"].T).all() for batch in batches)


@pytest.mark.parametrize("width", [3, 600])
def test_shapes_that_cannot_be_stacked_name_both_samples(pool, width):
    source = [{"path": f"{n}.png", "data": None, "x": np.zeros(width + (n == 6))} for n in range(8)]
    with ar.Reader(source, batch_size=4, pool=pool, on_error="skip") as reader:
        batches = iter(reader)
        next(batches)
        with pytest.raises(ar.SampleError) as caught:
            next(batches)
    for part in ("4.png", "6.png", f"({width},)", f"({width + 1},)", "'x'"):
        assert part in str(caught.value)
    assert caught.value.stage == "batch"


def test_a_missing_field_names_both_samples(pool):
    with pytest.raises(ar.SampleError, match=r"'b'.*sample 0 and sample 1"):
        epoch_of(ar.Reader([{"a": 1}, {"a": 1, "b": 2}], batch_size=2, pool=pool))


def test_collate_pads_in_a_worker(pool):
    def pad(samples):
        longest = max(len(sample["x"]) for sample in samples)
        padded = [np.pad(sample["x"], (0, longest - len(sample["x"]))) for sample in samples]
        return {"x": np.stack(padded), "thread": threading.current_thread().name}

    source = [{"x": np.ones(100 * n + 1)} for n in range(40)]
    for batch in epoch_of(ar.Reader(source, batch_size=4, collate=pad, pool=pool)):
        assert batch["x"].sum(axis=1).tolist() == (100 * batch.indices + 1).tolist()
        assert batch["thread"] == "MainThread"


def test_a_users_mix_may_return_views_and_new_fields(pool):
    def swap(batch, ctx):
        return {**batch, "image": batch["image"][::-1], "before": batch["image"][:, :1]}

    for batch in epoch_of(ar.Reader(records(40), paint, batch_size=4, mix=swap, pool=pool)):
        assert batch["image"][:, 0, 0, 0].tolist() == batch.indices[::-1].tolist()
        assert batch["before"][:, 0, 0, 0].tolist() == batch.indices.tolist()


def test_a_map_style_data_set_is_indexed_in_the_workers(pool):
    class Squares:
        def __len__(self):
            return 10

        def __getitem__(self, n):
            return Image.new("L", (40, 40), n), n * n

    [batch] = epoch_of(ar.Reader(sources.Dataset(Squares()), batch_size=10, pool=pool))
    assert batch["image"][:, 0, 0].tolist() == list(range(10))
    assert batch["label"].tolist() == [n * n for n in range(10)]
    with pytest.raises(ar.SampleError, match="gave 2 values"):
        epoch_of(ar.Reader(sources.Dataset(Squares(), ["image"]), batch_size=2, pool=pool))


def test_a_sampler_sets_indices_padding_and_crop_sizes(photos, pool):
    class Growing:
        def steps(self, size, epoch, seed, rank, world_size):
            yield ar.Step([3, 1, 2], settings={"side": 24})
            yield ar.Step([5, 0], padding=1, settings={"side": 48})
            yield [7]

    chain = [ops.Decode(), ops.RandomResizedCrop(ops.Setting("side", 32))]
    reader = ar.Reader(sources.ImageList(photos), chain, sampler=Growing(), pool=pool)
    batches = epoch_of(reader)
    assert len(reader) == 3
    assert [batch["image"].shape[:2] for batch in batches] == [(3, 24), (2, 48), (1, 32)]
    assert indices_of(batches) == [3, 1, 2, 5, 7]


@pytest.mark.parametrize("workers", [0, 1])
def test_late_reads_come_through_the_read_stage(photos, workers):
    def gather(sample, ctx):
        chosen = int(ctx.rng.integers(ctx.source_size))
        [other] = ctx.fetch([chosen])
        [frame] = ctx.read([photos.parent / f"{other['label']}.jpg"])
        return {"chosen": chosen, "other": other["data"], "frame": frame}

    source = sources.ImageList(photos)
    options = {"batch_size": 2, "prefetch": 1, "read_concurrency": 1, "workers": workers}
    batches = epoch_of(ar.Reader(source, gather, **options))
    assert len(batches) == 12
    for batch in batches:
        for chosen, other, frame in zip(*batch.values(), strict=True):
            assert other == (photos.parent / f"{chosen}.jpg").read_bytes()
            assert frame == (photos.parent / f"{chosen % 5}.jpg").read_bytes()


def test_reads_widen_to_read_concurrency_and_no_further(pool):
    meeting, inside, most = threading.Barrier(6, timeout=60), set(), []

    class Slow(sources.Read):
        def read(self):
            inside.add(self)
            most.append(len(inside))
            meeting.wait()
            inside.remove(self)
            return b"x"

    source = [{"data": Slow()} for _ in range(24)]
    batches = epoch_of(ar.Reader(source, batch_size=12, pool=pool, read_concurrency=6))
    assert indices_of(batches) == list(range(24))
    assert max(most) == 6


def test_an_empty_source_and_drop_last(pool):
    assert epoch_of(ar.Reader([], batch_size=4, pool=pool)) == []
    reader = ar.Reader(records(11), batch_size=4, drop_last=True, pool=pool)
    assert (len(reader), indices_of(epoch_of(reader))) == (2, list(range(8)))


def test_files_that_come_with_their_records_give_the_unfused_operators_batches(photos, pool):
    extras = [{}, {"note": "text"}, {"note": {"nested": 1}}]
    given = [{"data": path.read_bytes(), "label": 1} for path in photos.parent.glob("*.jpg")] * 8
    chain = [ops.Decode(), ops.RandomResizedCrop(32), ops.Normalize(), ops.ToCHW()]
    for extra in extras:
        source = [record | extra for record in given]
        fused, plain = (
            epoch_of(ar.Reader(source, chain, batch_size=16, fuse=fuse, pool=pool))
            for fuse in (True, False)
        )
        for ours, theirs in zip(fused, plain, strict=True):
            assert list(ours) == list(theirs) and (ours["image"] == theirs["image"]).all()
