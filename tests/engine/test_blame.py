"""One sample's trouble is its own: no other is blamed, and nothing hangs."""

import asyncio
import ctypes
import os
import resource
import signal
import threading
import time

import pytest

import asyncreader as ar
from asyncreader import sources
from asyncreader.pool._slot import WorkerSlot

from .support import (
    epoch_of,
    first_time,
    indices_of,
    paint,
    records,
    wait_for,
    wait_until_all_work,
    workers,
)


class Rows:
    """Raises if two calls overlap, unless one is the stuck one."""

    def __init__(self, size, odd):
        self.size, self.odd, self.busy = size, odd, threading.Lock()

    def __len__(self):
        return self.size

    def __getitem__(self, n):
        if n == 5:
            self.odd()
        assert self.busy.acquire(blocking=False)
        time.sleep(0.0001)
        self.busy.release()
        return {"n": n}


def test_one_stuck_getitem_fails_alone(pool):
    release = threading.Event()
    options = {"batch_size": 4, "on_error": "skip", "sample_timeout": 0.5, "pool": pool}
    reader = ar.Reader(Rows(80, lambda: release.wait(60)), **options)
    assert indices_of(epoch_of(reader)) == [n for n in range(80) if n != 5]
    release.set()
    assert [(failure.index, "stuck" in failure.reason) for failure in reader.failures] == [
        (5, True)
    ]


def test_a_consumer_that_holds_the_gil_makes_no_read_time_out(pool, tmp_path):
    class Slow(sources.Read):
        def read(self):
            for _ in range(3):  # Each needs the GIL again.
                time.sleep(0.001)
            return b""

    options = {"on_error": "skip", "sample_timeout": 0.4, "pool": pool}
    with ar.Reader([{"data": Slow()}] * 64, batch_size=8, read_concurrency=1, **options) as reader:
        batches = iter(reader)
        for _ in range(3):
            time.sleep(0.002)
            ctypes.PyDLL(None).usleep(600_000)
        assert indices_of(batches) == list(range(64))


def test_a_worker_that_is_suspended_in_a_sample_does_not_fail_it(pool, tmp_path):
    def suspended_once(sample, ctx):
        if sample["n"] == 3 and first_time(tmp_path / "once"):
            os.kill(os.getpid(), signal.SIGSTOP)
        return sample

    reader = ar.Reader(records(8), suspended_once, batch_size=4, sample_timeout=0.5, pool=pool)
    assert indices_of(epoch_of(reader)) == list(range(8))
    assert reader.stats().workers_lost == 1


class BadText(Exception):
    def __str__(self):
        return self.missing


class TwoArguments(Exception):
    """Pickles, but does not unpickle."""

    def __init__(self, code, text):
        super().__init__(text)


def throw(error):
    raise error


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (lambda: throw(BadText()), "BadText"),
        (lambda: TwoArguments(1, "x"), "'note' cannot leave the worker"),
        (lambda: throw(ar.SampleError(threading.Lock())), "lock"),
        (lambda: throw(KeyboardInterrupt()), "KeyboardInterrupt"),
    ],
)
def test_what_cannot_be_printed_or_carried_fails_one_sample(pool, odd, words):
    def transform(sample, ctx):
        return {**sample, "note": odd() if sample["n"] == 5 else None}

    reader = ar.Reader(records(16), transform, batch_size=8, on_error="skip", pool=pool)
    assert len(indices_of(epoch_of(reader))) == 15
    [failure] = reader.failures
    assert failure.index == 5 and words in str(failure)


@pytest.mark.parametrize(
    "kind", [SystemExit, KeyboardInterrupt, asyncio.CancelledError, GeneratorExit]
)
@pytest.mark.parametrize(
    "where", ["sequence", "read", "stream", "async", "buffer", "sampler", "pickle", "collate"]
)
def test_any_exception_of_user_code_reaches_the_consumer(pool, where, kind):
    def fail(*_):
        raise kind

    class Odd(sources.Read):
        read = steps = __reduce__ = __call__ = fail

    async def awaited():
        yield {}
        fail()

    options = {
        "sequence": lambda: {"source": Rows(8, fail)},
        "read": lambda: {"source": [{"data": Odd()}]},
        "stream": lambda: {"source": map(fail, [0])},
        "async": lambda: {"source": awaited()},
        "buffer": lambda: {"source": sources.ShuffleBuffer(map(fail, [0]), 2)},
        "sampler": lambda: {"sampler": Odd()},
        "pickle": lambda: {"transforms": Odd()},
        "collate": lambda: {"collate": fail},
    }[where]()
    reader = ar.Reader(**{"source": records(4), "batch_size": 2, "pool": pool, **options})
    with pytest.raises(ar.ReaderError, match=kind.__name__), reader:
        indices_of(reader)


def test_a_failing_locate_costs_only_the_line(pool):
    source = Rows(8, lambda: 1 / 0)
    source.locate = lambda _: throw(SystemExit())
    with pytest.raises(ar.SampleError, match="sample 5: ZeroDivisionError"):
        epoch_of(ar.Reader(source, batch_size=2, pool=pool))


@pytest.mark.parametrize("wrap", [list, iter])
def test_a_passing_shortage_of_threads_is_waited_out(monkeypatch, wrap):
    start, refusals = threading.Thread.start, []

    def refuse_twice(thread):
        if thread.name != "asyncreader-engine" and refusals.count(thread.name) < 2:
            refusals.append(thread.name)
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse_twice)
    assert indices_of(epoch_of(ar.Reader(wrap(records(64)), batch_size=8, workers=0))) == list(
        range(64)
    )
    assert len(set(refusals)) == (2 if wrap is list else 3)


@pytest.mark.anyio
async def test_a_pool_outlives_a_shortage_of_descriptors(monkeypatch):
    monkeypatch.setattr("asyncreader.pool._supervisor.SHORTAGE_SECONDS", 0.2)
    others, limits = set(workers()), resource.getrlimit(resource.RLIMIT_NOFILE)
    async with ar.Batcher(lambda batch: batch["n"], workers=1) as batcher:
        [worker] = set(workers()) - others
        resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        try:
            os.kill(worker.pid, signal.SIGKILL)
            with pytest.raises(ar.ReaderError, match="cannot start"):
                await batcher.submit({"n": 1})
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        assert await batcher.submit({"n": 2}) == 2


@pytest.mark.parametrize("options", [{"ordered": False}, {"ordered": False, "max_wait": 60}])
def test_rows_in_a_job_with_a_slow_one_pass_it_too(pool, tmp_path, options):
    def one_slow(sample, ctx):
        if sample["n"] == 700:
            wait_for((tmp_path / "go").exists)
        return paint(sample, ctx)

    with ar.Reader(records(1001), one_slow, batch_size=100, pool=pool, **options) as reader:
        batches = iter(reader)
        passed = [next(batches) for _ in range(10)]
        (tmp_path / "go").touch()
        passed += batches
    assert sorted(indices_of(passed[:10])) == [n for n in range(1001) if n != 700]
    assert indices_of(passed[10:]) == [700]
    assert all(b["image"][:, 0, 0, 0].tolist() == b.indices.tolist() for b in passed)


def test_a_pass_may_be_abandoned_just_as_one_of_its_rows_turns_slow(pool, tmp_path):
    def one_slow(sample, ctx):
        if (sample["n"], ctx.epoch) == (700, 0):
            (tmp_path / "begun").touch()
            time.sleep(0.5)
        return sample

    with ar.Reader(records(1000), one_slow, batch_size=500, ordered=False, pool=pool) as reader:
        reader.epoch(0)
        wait_for((tmp_path / "begun").exists)
        assert sorted(indices_of(reader.epoch(1))) == list(range(1000))
        wait_until_all_work(pool)
        assert sorted(indices_of(reader.epoch(2))) == list(range(1000))


@pytest.mark.parametrize("wrap", [list, iter])
def test_unordered_work_travels_in_chunks(pool, monkeypatch, wrap):
    send, jobs = WorkerSlot.send, []
    monkeypatch.setattr(WorkerSlot, "send", lambda slot, job: jobs.append(0) or send(slot, job))
    batches = epoch_of(ar.Reader(wrap(records(5000)), batch_size=100, ordered=False, pool=pool))
    assert sorted(indices_of(batches)) == list(range(5000))
    assert len(jobs) < 1000
