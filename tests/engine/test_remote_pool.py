"""The engine with workers that share no memory with it, written to the documented protocol."""

import asyncio
import pickle

import cloudpickle
import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops, sources
from asyncreader.pool import IDLE, Memory, Progress, Runtime, Worker
from tests.engine.support import epoch_of, indices_of, paint, records, snapshot

CROP = [ops.Decode(), ops.RandomResizedCrop(48), ops.RandomFlip()]
TAIL = [ops.Normalize(), ops.ToCHW()]


class FarWorker(Worker):
    """Pickles all that it is given and gives back, and never tells which item it is on."""

    def __init__(self, listener, pool):
        self.listener, self.pool = listener, pool
        self.loop = asyncio.get_running_loop()
        self.runtime = Runtime(lambda item: None, own_process=False)
        self.job, self.over = 0, False
        self.loop.call_soon(listener.ready)

    def install(self, key, program, memory):
        self.runtime.install(key, pickle.loads(program), Memory(None))

    def forget(self, key):
        self.loop.call_soon(self.runtime.forget, key)

    def submit(self, key, number, job):
        self.loop.call_soon(self.run, key, number, cloudpickle.dumps(job))

    def run(self, key, number, job):
        if self.over:
            return
        self.job = number
        answer = cloudpickle.dumps(self.runtime.run(key, pickle.loads(job)))
        if self.pool.fatal(job):
            self.kill()
            return
        self.pool.received_bytes += len(answer)
        self.listener.answered(pickle.loads(answer))

    def withdraw(self, number):
        pass

    def progress(self):
        return Progress(self.job, IDLE)

    async def stack(self):
        return ""

    def kill(self):
        if not self.over:
            self.over = True
            self.loop.call_soon(self.listener.lost, "went away")

    def ended(self):
        return self.over


class FarPool(ar.Pool):
    shares_memory = False

    def __init__(self, fatal=lambda job: False):
        super().__init__(2)
        self.fatal, self.received_bytes = fatal, 0

    def start_worker(self, listener):
        return FarWorker(listener, self)


def reject_some(sample, ctx):
    return None if ctx.index % 7 == 3 else sample


def to_float(sample, ctx):
    return {**sample, "image": sample["image"].astype("f4")} if ctx.index % 2 else sample


def add_a_neighbour(sample, ctx):
    (other,) = ctx.fetch([(ctx.index + 1) % 24])
    return {**sample, "neighbour": len(other["data"])}


def brightest(samples):
    return {"image": np.max([sample["image"] for sample in samples], axis=0)}


CASES = {
    "bytes": (CROP, {}),
    "recipe": (CROP + TAIL, {}),
    "unfused": (CROP + TAIL, {"fuse": False}),
    "layout alone": ([*CROP, ops.ToCHW()], {}),
    "normalise alone": ([*CROP, ops.Normalize()], {}),
    "tiny": ([ops.Decode(), ops.Resize((4, 4)), *TAIL], {}),
    "mixed": (CROP + TAIL, {"mix": ops.Mixup(alpha=1.0)}),
    "padded and mixed": (CROP + TAIL, {"mix": ops.Cutmix(alpha=1.0), "rank": 4, "world_size": 5}),
    "rejections": ([reject_some, *CROP, *TAIL], {}),
    "replacements": ([reject_some, *CROP, *TAIL], {"on_error": "replace"}),
    "some not bytes": ([*CROP, to_float, *TAIL], {}),
    "late reads": ([add_a_neighbour, *CROP, *TAIL], {}),
    "collated": (CROP + TAIL, {"collate": brightest}),
}


def read(photos, pool, transforms, **options):
    images = sources.ImageList(photos, root=photos.parent)
    reader = ar.Reader(images, transforms, batch_size=5, shuffle=True, pool=pool, **options)
    return [snapshot(batch) for batch in epoch_of(reader)]


@pytest.mark.parametrize("case", CASES)
def test_batches_equal_those_of_local_workers(photos, pool, case):
    transforms, options = CASES[case]
    with FarPool() as far:
        got = read(photos, far, transforms, **options)
    assert got
    assert got == read(photos, pool, transforms, **options)


def test_pixels_travel_as_bytes(photos):
    with FarPool() as far:
        batches = read(photos, far, CROP + TAIL)
    assert batches[0][0]["image"][:2] == ("<f4", (5, 3, 48, 48))
    assert 1 < far.received_bytes / (24 * 48 * 48 * 3) < 1.2


def test_a_lost_job_runs_again(photos, pool):
    fates = iter([False, True, False, True])
    with FarPool(lambda job: next(fates, False)) as far:
        assert read(photos, far, CROP + TAIL) == read(photos, pool, CROP + TAIL)
    assert next(fates, None) is None


def test_a_killer_is_found_with_no_report_of_the_item():
    source = records(200)
    source[150]["note"] = "deadly"
    with FarPool(lambda job: b"deadly" in job) as far:
        reader = ar.Reader(source, [paint], batch_size=20, pool=far, on_error="skip")
        batches = epoch_of(reader)
    assert indices_of(batches) == [n for n in range(200) if n != 150]
    (failure,) = [failure for batch in batches for failure in batch.failures]
    assert failure.index == 150
    assert "went away" in str(failure)


def test_wrong_channels_fail_one_sample():
    source = [{"image": np.zeros((32, 32, 2 if n == 4 else 3), np.uint8)} for n in range(8)]
    with FarPool() as far:
        batches = epoch_of(ar.Reader(source, TAIL, batch_size=4, pool=far, on_error="skip"))
    assert indices_of(batches) == [0, 1, 2, 3, 5, 6, 7]


def test_unordered_batches_hold_every_sample_once():
    with FarPool() as far:
        batches = epoch_of(ar.Reader(records(50), [paint], batch_size=8, pool=far, ordered=False))
    assert sorted(indices_of(batches)) == list(range(50))
    assert all((batch["image"][:, 0, 0, 0] == batch.indices).all() for batch in batches)


def test_a_cache_is_refused():
    with pytest.raises(ar.ConfigError, match="cache needs workers on this machine"):
        ar.Reader(records(4), [ops.Decode()], batch_size=2, pool=FarPool(), cache="1MB")
