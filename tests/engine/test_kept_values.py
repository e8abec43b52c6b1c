"""Whatever user code can reach keeps its values for as long as that code refers to it."""

import asyncio
import copy

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops

from .support import epoch_of

RECORDS = [{"image": np.full((48, 48, 3), n, np.uint8), "label": n % 5} for n in range(120)]


class Keeper:
    """Keeps what it is given, as Mosaic does, and raises if any of it has changed."""

    def __init__(self):
        self.kept = []

    def keep(self, value):
        for kept, then in self.kept:
            np.testing.assert_equal(kept, then)
        self.kept = [*self.kept[-3:], (value, copy.deepcopy(value))]

    def __call__(self, fields, ctx):
        self.keep(fields)
        return fields


class DeclaredKeeper(Keeper, ops.Operator):
    """No trait is a promise to keep nothing."""

    uses_globals = False


class FillingKeeper(Keeper):
    def __call__(self, sample, ctx):
        image = ctx.empty("image", (32, 32, 3), np.uint8)
        image[:] = ctx.index
        return super().__call__({**sample, "image": image}, ctx)


class CollatingKeeper(Keeper):
    def __call__(self, samples):
        batch = {name: np.array([sample[name] for sample in samples]) for name in samples[0]}
        self.keep([samples, batch])
        return batch


SMALL, MIXUP = [ops.Resize(32), ops.RandomFlip()], ops.Mixup(1.0)
FLOATS = [*SMALL, ops.Normalize(), ops.ToCHW()]
# A later transform that gives other pixels has them copied over the row.
INVERT = ops.Apply(np.invert)
DOORS = {
    "last": lambda: {"transforms": [*SMALL, Keeper()]},
    "before another": lambda: {"transforms": [*SMALL, Keeper(), INVERT]},
    "before ours": lambda: {"transforms": [Keeper(), *FLOATS]},
    "declared": lambda: {"transforms": [*SMALL, DeclaredKeeper(), INVERT]},
    "one of": lambda: {"transforms": [*SMALL, ops.OneOf([DeclaredKeeper()]), INVERT]},
    "ctx.empty": lambda: {"transforms": [FillingKeeper(), INVERT]},
    "cache": lambda: {"transforms": [*SMALL, Keeper(), INVERT], "cache": "8MB"},
    "views": lambda: {"transforms": [ops.Views({"v": (2, [*SMALL, Keeper(), INVERT])})]},
    "collate": lambda: {"transforms": FLOATS, "collate": CollatingKeeper(), "mix": MIXUP},
    "mix": lambda: {"transforms": FLOATS, "mix": [Keeper(), MIXUP]},
    "last mix": lambda: {"transforms": FLOATS, "mix": [MIXUP, Keeper()]},
}


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("door", DOORS)
def test_in_a_reader(pool, door, threads):
    place = {"workers": 0} if threads else {"pool": pool}
    with ar.Reader(RECORDS[:24], batch_size=4, **DOORS[door](), **place) as reader:
        for _ in range(2):
            rows = 0
            for batch in reader:
                rows += len(batch.indices)
                for array in batch.values():
                    array[...] = 0
            assert rows == 24


def test_what_a_transform_took_from_the_cache_outlives_the_reader():
    keeper = DeclaredKeeper()
    with ar.Reader(RECORDS, [SMALL[0], keeper], batch_size=4, cache="8MB", workers=0) as reader:
        list(reader), list(reader)
        assert reader.stats().cache_hits == len(RECORDS)
    assert [np.unique(kept["image"]).tolist() for kept, _ in keeper.kept] == [
        [n] for n in range(116, 120)
    ]


def test_in_a_batcher(pool):
    batches = []

    def model(batch):
        batches.append(batch)
        return batch["label"]

    async def serve():
        async with ar.Batcher(model, [*SMALL, Keeper(), INVERT], pool=pool, max_wait=0) as batcher:
            for record in RECORDS[:30]:
                await batcher.submit(record)

    asyncio.run(serve())
    assert [np.unique(~batch["image"]).tolist() for batch in batches] == [[n] for n in range(30)]


@pytest.mark.parametrize("first", [[], [lambda sample, ctx: sample]])
def test_our_last_operator_still_writes_straight_into_the_batch(monkeypatch, first):
    made, fill = [], ops.ToCHW._pixels
    monkeypatch.setattr(ops.ToCHW, "_pixels", lambda *args: made.append(fill(*args)) or made[-1])
    reader = ar.Reader(RECORDS, [*first, ops.ToCHW()], batch_size=4, fuse=False, workers=0)
    last = epoch_of(reader)[-1]["image"]
    # By its pixels: the reads, and so the transforms, may finish in any order.
    [of_last_record] = [pixels for pixels in made if pixels.flat[0] == len(RECORDS) - 1]
    assert np.shares_memory(of_last_record, last)
