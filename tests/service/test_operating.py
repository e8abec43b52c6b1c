"""Time-outs, warming up, several calls at once, buckets, swapping, draining and statistics."""

import asyncio
import functools
import gc
import os
import shelve
import signal
import sys
import threading
import time
import weakref

import anyio
import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import asyncreader as ar
from tests.engine.support import PATIENCE, await_for, records
from tests.service.support import NEVER, Gated, echo, lined_up, outcomes, start

pytestmark = pytest.mark.anyio


def counted(batcher):
    return {name: count for name, count in batcher.stats().outcomes.items() if count}


@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_request_times_out_and_its_row_never_reaches_the_model(pool):
    async def submit_until_accepted(timeout):
        while True:
            try:
                return await batcher.submit({"n": 1}, timeout=timeout)
            except ar.QueueFull as refusal:  # The call ahead has already taken longer than that.
                assert refusal.retry_after > timeout / 2 > 0
                timeout = 2 * refusal.retry_after

    model = Gated()
    async with ar.Batcher(model, pool=pool) as batcher, anyio.create_task_group() as tasks:
        tasks.start_soon(batcher.submit, {"n": 0})
        await anyio.to_thread.run_sync(model.began.wait)
        for timeout in (0.05, 0, -1):
            with pytest.raises(TimeoutError):
                await submit_until_accepted(timeout)
        model.gate.set()
        assert await batcher.submit({"n": 2}, timeout=PATIENCE) == 2
    assert model.batches == [[0], [2]] and counted(batcher)["timed_out"] == 3


@pytest.mark.parametrize("timeout", [sys.float_info.max, 10**400], ids=["float", "int"])
async def test_a_vast_time_out_is_as_good_as_none(pool, timeout):
    async with ar.Batcher(echo, warm_up={"n": 0}, pool=pool) as batcher:
        for n in range(3):
            assert await batcher.submit({"n": n}, timeout=timeout) == n


async def test_a_request_is_counted_wherever_it_ends(pool):
    model = Gated()
    (closed := shelve.Shelf({})).close()
    async with ar.Batcher(model, batch_size=1, max_pending=2, pool=pool) as batcher:
        calls = start(batcher, [0])
        await model.called()
        calls += start(batcher, [1, 2])
        await lined_up(batcher, 1)
        for call in reversed(calls):
            call.cancel()
            await asyncio.wait([call])
        with pytest.raises(ar.SampleError, match="not list"):
            await batcher.submit([3])
        with pytest.raises(ar.SampleError, match="cannot be copied"):
            await batcher.submit(closed)
        model.gate.set()
    assert counted(batcher) == {"cancelled": 3, "bad_record": 2}
    stages = {name: seconds.count for name, seconds in batcher.stats().seconds.items()}
    assert stages == {"queue": 3, "transform": 2, "batch": 2, "model": 1, "total": 0}


async def test_a_row_whose_caller_has_gone_is_taken_out_of_a_batch_that_is_ready(pool):
    model = Gated()
    async with ar.Batcher(model, batch_size=2, max_wait=NEVER, pool=pool) as batcher:
        calls = start(batcher, [0, 1])
        await model.called()
        calls += start(batcher, [2, 3])
        await lined_up(batcher, 2)
        (gone := calls.pop(2)).cancel()
        await asyncio.wait([gone])
        model.gate.set()
        assert await asyncio.gather(*calls) == [0, 1, 3]
    assert model.batches == [[0, 1], [3]]


async def test_what_cannot_finish_in_time_is_refused_at_once(pool):
    def slow(batch):
        time.sleep(0.1)
        return gated(batch)

    (gated := Gated()).gate.set()
    async with ar.Batcher(slow, batch_size=1, warm_up={"n": 0}, pool=pool) as batcher:
        await outcomes(batcher, records(2))
        gated.gate.clear()
        calls = start(batcher, range(5))
        await await_for(lambda: batcher.pending == 5)
        with pytest.raises(ar.QueueFull, match=r"timeout=0\.3") as refusal:
            batcher.submit({"n": 9}, timeout=0.3).send(None)  # Without ever yielding to the loop.
        calls.append(asyncio.create_task(batcher.submit({"n": 5}, timeout=3600)))
        gated.gate.set()
        assert await asyncio.gather(*calls) == list(range(6))
    assert refusal.value.retry_after > 0.3 and counted(batcher) == {"answered": 8, "refused": 1}


class Loads:
    """Notes each process in which it is unpickled, and each in which it is called."""

    def __init__(self, folder):
        self.folder = folder

    def __setstate__(self, state):
        vars(self).update(state)
        (self.folder / f"loaded-{os.getpid()}").touch()

    def __call__(self, sample, ctx):
        (self.folder / f"ran{sample['n']}-{os.getpid()}").touch()
        return {**sample, "image": np.full((50, 50), len(sample.get("data", "")))}

    def pids(self, event):
        return {int(path.name.partition("-")[2]) for path in self.folder.glob(f"{event}-*")}


async def test_entering_loads_the_transforms_in_every_worker(pool, tmp_path):
    async with ar.Batcher(echo, loads := Loads(tmp_path), pool=pool):
        assert len(loads.pids("loaded")) == pool.workers


async def test_every_worker_and_each_replacement_runs_the_warm_up_record(tmp_path):
    async def same(sample, ctx):
        return sample

    def model(batch):
        seen.append(batch)
        return batch["n"]

    seen, loads, record = [], Loads(tmp_path), {"n": 7, "data": bytes(9000)}
    async with ar.Batcher(model, [same, loads], warm_up=record, workers=2) as batcher:
        first = loads.pids("ran7")
        assert len(first) == 2 and len(seen) == 1
        os.kill(min(first), signal.SIGKILL)
        await await_for(lambda: len(loads.pids("ran7")) == 3)
        assert await batcher.submit({"n": 1}) == 1
    assert (seen[0]["image"] == 9000).all()
    assert counted(batcher) == {"answered": 1} and batcher.stats().workers_lost == 1


async def test_it_is_not_ready_while_its_only_worker_warms_up(tmp_path):
    held, reached = tmp_path / "held", tmp_path / "reached"

    def step(sample, ctx):
        while held.exists():
            reached.touch()
            time.sleep(0.01)
        return {"n": os.getpid()}

    async with ar.Batcher(echo, step, warm_up={"n": 0}, workers=1) as batcher:
        worker = await batcher.submit({"n": 1})
        assert batcher.stats().is_ready
        held.touch()
        os.kill(worker, signal.SIGKILL)
        await await_for(reached.exists)
        assert not batcher.stats().is_ready
        held.unlink()
        await await_for(lambda: batcher.stats().is_ready)


async def test_a_hung_call_that_nobody_waits_for_is_cancelled_after_an_instant_one(pool):
    def model(batch):
        return hang() if batch["n"][0] else batch["n"]

    async def hang():
        began.set()
        await asyncio.Event().wait()

    began = asyncio.Event()
    async with ar.Batcher(model, model_timeout=None, pool=pool) as batcher:
        await batcher.submit({"n": 0})
        [call] = start(batcher, [1])
        await began.wait()
        call.cancel()
        async with asyncio.timeout(PATIENCE):
            assert await batcher.submit({"n": 0}) == 0


async def test_a_deep_record_is_not_copied_again_at_each_depth():
    class Shared:
        def __deepcopy__(self, memo):
            tries.append(self)
            raise TypeError

    def model(batch):
        return [len(tries)]

    def tries_at(depth):
        tries.clear()
        nested = functools.reduce(lambda inner, _: [inner], range(depth), Shared())
        return batcher.submit({"x": nested})

    tries = []
    async with ar.Batcher(model, lambda sample, ctx: {"n": 0}, workers=0) as batcher:
        assert await tries_at(50) == await tries_at(1)


@pytest.mark.parametrize(
    ("model", "step", "error"),
    [
        (echo, lambda sample, ctx: 1 / 0, ar.SampleError),
        (lambda batch: 1 / 0, (), ZeroDivisionError),
    ],
)
async def test_a_warm_up_record_that_fails_stops_the_entering(pool, model, step, error):
    with pytest.raises(error, match="warm_up"):
        await ar.Batcher(model, step, warm_up={"n": 0}, pool=pool).__aenter__()


async def test_an_async_model_warms_up_on_the_callers_loop_unless_that_is_blocked(pool):
    async def model(batch):
        loops.append(asyncio.get_running_loop())
        return batch["n"]

    loops, batcher = [], ar.Batcher(model, warm_up={"n": 0}, pool=pool)
    async with batcher:
        pass
    with batcher:
        assert [loop is asyncio.get_running_loop() for loop in loops] == [True, False]


async def test_an_async_call_is_cancelled_at_its_time_limit(pool):
    async def model(batch):
        try:
            await asyncio.sleep(3600 * batch["n"][0])
        except asyncio.CancelledError:
            cancelled.set()
            raise
        return batch["n"]

    cancelled = asyncio.Event()
    async with ar.Batcher(model, model_timeout=0.5, pool=pool) as batcher:
        with pytest.raises(ar.ReaderError, match="model_timeout"):
            await batcher.submit({"n": 1})
        await cancelled.wait()
        await await_for(lambda: batcher.stats().is_ready)
        assert await batcher.submit({"n": 0}) == 0


@pytest.mark.parametrize("way_out", ["return", "swap"])
async def test_a_stuck_call_fails_its_callers_and_shows_in_the_health(pool, way_out):
    model = Gated()
    async with ar.Batcher(model, batch_size=1, model_timeout=0.5, pool=pool) as batcher:
        first, behind = start(batcher, [0, 1])
        errors = await asyncio.gather(first, behind, return_exceptions=True)
        causes = {type(error): "model_timeout" in str(error) for error in errors}
        assert causes == {ar.ReaderError: True, ar.QueueFull: False}
        assert (batcher.stats().stuck_calls, batcher.stats().is_ready) == (1, False)
        with pytest.raises(ar.QueueFull, match="stuck"):
            await batcher.submit({"n": 2})
        model.gate.set() if way_out == "return" else batcher.swap(echo)
        await await_for(lambda: batcher.stats().is_ready)
        assert await batcher.submit({"n": 3}) == 3
        model.gate.set()
        await await_for(lambda: not batcher.stats().stuck_calls)


@pytest.mark.parametrize("is_async", [False, True])
async def test_so_many_calls_run_at_once_and_no_more(pool, is_async):
    gated = Gated()

    async def awaited(batch):
        return await asyncio.to_thread(gated, batch)

    model = awaited if is_async else gated
    async with ar.Batcher(model, batch_size=1, concurrency=3, pool=pool) as batcher:
        calls = start(batcher, range(5))
        await gated.called(3)
        await lined_up(batcher, 2)
        assert len(gated.batches) == batcher.stats().depths["model"] == 3
        gated.gate.set()
        assert await asyncio.gather(*calls) == list(range(5))
        assert sum(one.name == "asyncreader-model" for one in threading.enumerate()) == 3


async def test_buckets_put_like_lengths_together(pool):
    def model(batch):
        batches.append(batch)
        gated(batch)
        return batch["ids"].sum(axis=1)

    batches, gated = [], Gated()
    lengths = [1, *np.random.default_rng(0).integers(1, 400, 200).tolist()]
    given = [{"n": n, "ids": [1] * length, "text": "a"} for n, length in enumerate(lengths)]
    async with ar.Batcher(model, batching=ar.Buckets("ids", 2048), pool=pool) as batcher:
        calls = [asyncio.create_task(batcher.submit(record)) for record in given]
        await await_for(lambda: sum(list(batcher.stats().depths.values())[2:]) == len(given))
        gated.gate.set()
        assert await asyncio.gather(*calls) == lengths
        with pytest.raises(ar.SampleError, match="over the budget"):
            await batcher.submit({"n": 0, "ids": [1] * 2049})
    assert all(batch["ids"].size <= 2048 for batch in batches) and len(batches) < 40
    assert all((batch["ids"].sum(axis=1) == batch["ids_length"]).all() for batch in batches)
    assert sum(batch["ids"].size for batch in batches) < 1.2 * sum(lengths)


async def test_a_swap_loses_no_request(pool):
    old = Gated()
    async with ar.Batcher(old, pool=pool) as batcher:
        calls = start(batcher, [1])
        await old.called()
        calls += start(batcher, [2, 3])
        batcher.swap(lambda batch: -batch["n"])
        old.gate.set()
        assert await asyncio.gather(*calls) == [1, -2, -3]
    async with batcher:
        assert await batcher.submit({"n": 4}) == -4
    with pytest.raises(ar.ConfigError, match="function of a batch"):
        batcher.swap("model")


async def test_a_swap_frees_the_old_model(pool):
    (old := Gated()).gate.set()
    async with ar.Batcher(old, pool=pool) as batcher:
        assert await batcher.submit({"n": 0}) == 0
        batcher.swap(echo)
        old = weakref.ref(old)
        await await_for(lambda: gc.collect() is not None and old() is None)


async def test_a_request_waits_for_others_no_longer_than_its_time_out_allows(pool):
    async with ar.Batcher(echo, max_wait=NEVER, pool=pool) as batcher:
        assert await batcher.submit({"n": 1}, timeout=2) == 1


async def test_a_drain_answers_all_who_wait_and_refuses_the_rest(pool):
    async with ar.Batcher(echo, batch_size=4, max_wait=NEVER, max_pending=3, pool=pool) as batcher:
        calls = start(batcher, range(7))
        await lined_up(batcher, 3)
        assert batcher.stats().is_ready
        await batcher.drain()
        assert not (batcher.pending or batcher.stats().is_ready)
        with pytest.raises(ar.QueueFull, match="drained"):
            await batcher.submit({"n": 0})
    assert await asyncio.gather(*calls) == list(range(7))


async def test_statistics_reach_prometheus():
    pool = ar.Pool(0)
    batcher = ar.Batcher(
        echo, lambda s, ctx: s if s["n"] else None, batch_size=2, max_wait=NEVER, pool=pool
    )
    reader = ar.Reader(records(5), batch_size=2, pool=pool)
    registry = CollectorRegistry()
    registry.register(ar.metrics.Collector(embed=batcher, workers=pool, training=reader))

    def scraped():
        families = text_string_to_metric_families(generate_latest(registry).decode())
        return {
            (one.name.removeprefix("asyncreader_"), *sorted(one.labels.values())): one.value
            for family in families
            for one in family.samples
        }

    async with pool, batcher, reader:
        await outcomes(batcher, records(5))
        assert len([batch async for batch in reader]) == 3
        found, stats = scraped(), batcher.stats()
    expected = {
        ("batcher_requests_total", "answered", "embed"): 4,
        ("batcher_requests_total", "bad_record", "embed"): 1,
        ("batcher_batch_size_bucket", "1.0", "embed"): 0,
        ("batcher_batch_size_bucket", "2.0", "embed"): 2,
        ("batcher_batch_size_bucket", "+Inf", "embed"): 2,
        ("batcher_seconds_count", "embed", "queue"): 5,
        ("batcher_seconds_count", "embed", "model"): 4,
        ("batcher_ready", "embed"): 1,
        ("pool_workers", "idle", "workers"): 1,
        ("reader_samples_total", "delivered", "training"): 5,
    }
    assert {key: found[key] for key in expected} == expected
    assert found["pool_jobs_total", "done", "workers"] == pool.stats().seconds["work"].count > 2
    assert (stats.batch_sizes.mean, stats.batch_sizes.quantile(0.99)) == (2, 2)
    assert stats.seconds["total"].total >= stats.seconds["model"].total > 0
    assert scraped()["batcher_ready", "embed"] == 0
