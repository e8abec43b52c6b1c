"""Iterables as sources, deadlines, completion order and shared pools."""

import asyncio
import itertools
import os
import threading
import time

import psutil
import pytest

import asyncreader as ar

from .support import (
    await_for,
    epoch_of,
    give_turns,
    hang_in,
    indices_of,
    paint,
    records,
    signed_in,
    snapshot,
    wait_for,
)


class Endless:
    def __init__(self):
        self.pulled, self.closed, self.places = 0, False, set()

    def blocking(self):
        try:
            for n in itertools.count():
                self.pulled += 1
                self.places.add(threading.current_thread().name)
                yield {"n": n}
        finally:
            self.closed = True

    async def awaited(self):
        try:
            for n in itertools.count():
                self.pulled += 1
                self.places.add(threading.current_thread().name)
                yield {"n": n}
        finally:
            await asyncio.sleep(0)
            self.closed = True


@pytest.mark.anyio
@pytest.mark.parametrize("options", [{}, {"max_wait": 60}, {"ordered": False}])
@pytest.mark.parametrize("kind", ["blocking", "awaited"])
async def test_an_endless_source_is_pulled_on_demand_and_closed(pool, kind, options):
    source = Endless()
    options = {**options, "batch_size": 4, "read_concurrency": 8, "pool": pool}
    async with ar.Reader(getattr(source, kind)(), paint, **options) as reader:
        batches = aiter(reader)
        for _ in range(10):
            batch = await anext(batches)
            assert batch["image"][:, 0, 0, 0].tolist() == batch.indices.tolist()
        await asyncio.to_thread(give_turns, pool, 100)
        assert source.pulled <= 40 + 2 * 4 + 4 * 4 + 8 + 4
    assert source.closed
    here = threading.current_thread().name
    assert source.places == {here if kind == "awaited" else "asyncreader-source"}
    assert not [task for task in asyncio.all_tasks() if "asyncreader" in task.get_name()]


def test_an_async_source_works_from_plain_code(pool):
    source = Endless()
    with ar.Reader(source.awaited(), batch_size=4, pool=pool) as reader:
        assert indices_of(itertools.islice(reader, 3)) == list(range(12))
    assert source.closed


def test_a_stream_gives_the_same_batches_as_a_list(pool):
    def run(source, **options):
        return list(
            map(snapshot, epoch_of(ar.Reader(source, paint, batch_size=4, pool=pool, **options)))
        )

    assert run(iter(records(22))) == run(records(22)) == run(iter(records(22)), max_wait=60)
    for options in ({}, {"max_wait": 60}):
        assert run(iter(records(22)), drop_last=True, **options) == run(records(22))[:-1]


@pytest.mark.anyio
@pytest.mark.parametrize("options", [{}, {"max_wait": 60}])
@pytest.mark.parametrize("awaited", [False, True])
async def test_a_sources_exception_comes_after_the_batches_before_it(pool, awaited, options):
    def blocking():
        yield from records(10)
        raise KeyError("the source's")

    async def wrapped():
        for record in blocking():
            yield record

    batches = []
    source = wrapped() if awaited else blocking()
    with pytest.raises(KeyError, match="the source's"):
        async with ar.Reader(source, batch_size=4, pool=pool, on_error="skip", **options) as reader:
            async for batch in reader:
                batches.append(batch)
    assert indices_of(batches) == list(range(10))


def test_a_used_up_iterator_is_no_silent_empty_epoch(pool):
    with ar.Reader(iter(records(3)), batch_size=4, pool=pool) as reader:
        assert len(list(reader)) == 1
        with pytest.raises(ar.ReaderError, match="used up"):
            list(reader)


def test_replace_fills_a_streams_batches_with_what_follows(pool):
    def odd_only(sample, ctx):
        return sample if sample["n"] % 2 else 1 / 0

    reader = ar.Reader(iter(records(400)), odd_only, batch_size=4, on_error="replace", pool=pool)
    batches = epoch_of(reader)
    assert (len(batches), indices_of(batches)) == (50, list(range(1, 400, 2)))
    assert reader.failures.count == 200


@pytest.mark.anyio
async def test_max_wait_closes_a_short_batch(pool):
    queue = asyncio.Queue()

    async def arrivals():
        while True:
            yield await queue.get()

    async with ar.Reader(arrivals(), paint, batch_size=64, max_wait=0.01, pool=pool) as reader:
        batches = aiter(reader)
        for n in range(3):
            queue.put_nowait({"n": n})
            assert (await anext(batches)).indices.tolist() == [n]


@pytest.mark.parametrize("wrap", [list, iter])
def test_unordered_lets_every_fast_sample_pass_a_slow_one(pool, tmp_path, wrap):
    def one_slow(sample, ctx):
        if sample["n"] == 2:
            wait_for((tmp_path / "go").exists)
        return paint(sample, ctx)

    with ar.Reader(wrap(records(101)), one_slow, batch_size=4, ordered=False, pool=pool) as reader:
        batches = iter(reader)
        passed = list(itertools.islice(batches, 25))
        (tmp_path / "go").touch()
        assert indices_of(batches) == [2]
    assert sorted(indices_of(passed)) == [n for n in range(101) if n != 2]
    assert all(b["image"][:, 0, 0, 0].tolist() == b.indices.tolist() for b in passed)


def test_a_bulk_job_does_not_starve_a_request(tmp_path):
    def bulk_work(sample, ctx):
        time.sleep(0.04)
        return sample

    with (
        ar.Pool(workers=1) as pool,
        ar.Reader(records(9999), bulk_work, batch_size=999, pool=pool) as bulk,
        ar.Reader(records(20), batch_size=1, pool=pool) as small,
    ):
        batches = iter(bulk)

        def done():
            return bulk.stats().stages["transform"].samples

        before = wait_for(done)
        assert indices_of(small) == list(range(20))
        assert done() - before < 100
        del batches


@pytest.mark.anyio
async def test_leaving_a_shared_pool_frees_its_workers_for_others(pool, tmp_path):
    async with ar.Reader(records(40), paint, batch_size=4, pool=pool) as other:
        expected = [snapshot(batch) async for batch in other.epoch(0)]
        async with ar.Reader(records(9), hang_in(tmp_path), batch_size=4, pool=pool) as stuck:
            aiter(stuck)
            await await_for(lambda: len(signed_in(tmp_path)) == 2)
            waiting = other.epoch(0)
        wait_for(lambda: not any(map(psutil.pid_exists, signed_in(tmp_path))), seconds=1)
        assert [snapshot(batch) async for batch in waiting] == expected


def test_one_readers_crashes_do_not_harm_another(pool):
    crash = ar.Reader(records(1), lambda s, ctx: os._exit(1), batch_size=1, pool=pool)
    with crash, ar.Reader(records(200), paint, batch_size=4, pool=pool) as other:
        expected = list(map(snapshot, other.epoch(0)))
        crashing = iter(crash)
        while crash.stats().workers_lost < 4:
            assert list(map(snapshot, other.epoch(0))) == expected
        with pytest.raises(ar.SampleError, match="died"):
            next(crashing)


def test_closing_a_pool_under_a_reader_is_an_error_not_a_hang(tmp_path):
    with ar.Pool(workers=1) as pool:
        reader = ar.Reader(records(9), hang_in(tmp_path), batch_size=4, pool=pool).__enter__()
        batches = iter(reader)
        wait_for(lambda: signed_in(tmp_path))
    for attempt in (batches, reader):
        with pytest.raises(ar.ReaderError, match="closed"):
            list(attempt)
    reader.__exit__(None, None, None)
    with pytest.raises(ar.ReaderError, match="Pool is not open"):
        reader.__enter__()


@pytest.mark.anyio
@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: ar.sources.ShuffleBuffer(s, 1)])
async def test_plain_code_under_a_running_loop_as_in_a_notebook(pool, wrap):
    with ar.Reader(wrap(Endless().awaited()), batch_size=4, pool=pool) as reader:
        assert indices_of(itertools.islice(reader.epoch(0), 2)) == list(range(8))
