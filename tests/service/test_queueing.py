"""When batches form, where the model runs, and how requests and blocks end."""

import asyncio
import concurrent.futures
import gc
import random
import threading
import time
import weakref

import numpy as np
import pytest

import asyncreader as ar
from asyncreader.core.chunk import Chunk
from asyncreader.memory import Lease
from tests.engine.support import (
    await_for,
    hang_in,
    paint,
    records,
    resources,
    shared_bytes,
    signed_in,
    wait_for,
)
from tests.service.support import NEVER, Gated, echo, lined_up, outcomes, start

pytestmark = pytest.mark.anyio


async def test_a_short_batch_waits_for_max_wait(pool):
    async with ar.Batcher(echo, max_wait=0.1, pool=pool) as batcher:
        began = time.monotonic()
        assert await batcher.submit({"n": 7}) == 7
        assert time.monotonic() - began >= 0.1


async def test_the_next_batch_fills_while_the_model_is_busy(pool):
    model = Gated()
    async with ar.Batcher(model, batch_size=4, max_wait=0, pool=pool) as batcher:
        calls = start(batcher, [0])
        await model.called()
        for n in (1, 2, 3):
            calls += start(batcher, [n])
            await lined_up(batcher, n)
        calls += start(batcher, [4])
        await lined_up(batcher, 4)
        calls += start(batcher, [5, 6])
        await lined_up(batcher, 6)
        assert model.batches == [[0]]
        model.gate.set()
        assert await asyncio.gather(*calls) == list(range(7))
    assert model.batches == [[0], [1, 2, 3, 4], [5, 6]]


async def test_full_batches_do_not_starve_a_rare_shape(pool):
    model = Gated()
    async with ar.Batcher(model, batch_size=2, max_wait=0, pool=pool) as batcher:
        calls = start(batcher, [0])
        await model.called()
        calls.append(asyncio.create_task(batcher.submit({"n": 1, "rare": True})))
        await lined_up(batcher, 1)
        calls += start(batcher, range(2, 6))
        await lined_up(batcher, 5)
        model.gate.set()
        await asyncio.gather(*calls)
    assert model.batches[1] == [1]


async def test_a_slow_record_holds_up_no_other(pool, tmp_path):
    hang = hang_in(tmp_path)
    chain = [lambda sample, ctx: sample if sample["n"] else hang(sample, ctx), paint]
    async with ar.Batcher(echo, chain, pool=pool) as batcher:
        [slow] = start(batcher, [0])
        await await_for(lambda: signed_in(tmp_path))
        assert await outcomes(batcher, records(9)[1:]) == list(range(1, 9))
        assert slow.cancel()


async def test_records_that_shared_a_job_with_a_slow_one_are_answered_once(pool, tmp_path):
    def one_slow(sample, ctx):
        if sample["n"] % 200 == 150:
            wait_for((tmp_path / str(sample["n"])).exists)
        return sample

    async with ar.Batcher(echo, one_slow, max_pending=200, pool=pool) as batcher:
        for first in range(0, 1000, 200):  # Timing decides which records share its job.
            await outcomes(batcher, records(100))  # They are quick, so jobs now take many.
            calls = start(batcher, numbers := list(range(first, first + 200)))
            slow, number = calls.pop(150), numbers.pop(150)
            assert await asyncio.gather(*calls) == numbers
            (tmp_path / str(number)).touch()
            assert await slow == number


async def test_a_blocking_model_has_one_thread_of_its_own(pool):
    threads = set()

    def model(batch):
        threads.add(threading.current_thread())
        return batch["n"]

    async with ar.Batcher(model, batch_size=1, pool=pool) as batcher:
        await outcomes(batcher, records(8))
    assert [thread.name for thread in threads] == ["asyncreader-model"]


@pytest.mark.parametrize("anyio_backend", ["asyncio", ("asyncio", {"use_uvloop": True})])
@pytest.mark.parametrize("form", ["method", "object", "lambda"])
async def test_an_async_model_runs_on_the_users_loop_one_call_at_a_time(pool, form, anyio_backend):
    loops, events = set(), []

    class Model:
        async def __call__(self, batch):
            loops.add(asyncio.get_running_loop())
            events.append("in")
            await asyncio.sleep(0.005)
            events.append("out")
            return batch["n"]

    model = {"method": Model().__call__, "object": Model(), "lambda": lambda b: Model()(b)}[form]
    async with ar.Batcher(model, batch_size=2, max_wait=NEVER, pool=pool) as batcher:
        assert await outcomes(batcher, records(8)) == list(range(8))
    assert loops == {asyncio.get_running_loop()} and events == ["in", "out"] * 4


@pytest.mark.parametrize("is_async", [False, True])
def test_callers_on_several_loops_share_a_batch(pool, is_async):
    async def awaited(batch):
        return batch["n"]

    batcher = ar.Batcher(awaited if is_async else echo, batch_size=3, max_wait=NEVER, pool=pool)
    with batcher, concurrent.futures.ThreadPoolExecutor(3) as threads:
        results = threads.map(lambda record: asyncio.run(batcher.submit(record)), records(3))
        assert list(results) == [0, 1, 2]


async def test_other_work_gets_in_between_a_batchs_callers(pool):
    async with ar.Batcher(echo, batch_size=32, max_wait=NEVER, pool=pool) as batcher:
        calls, woken = start(batcher, range(32)), {0}
        while max(woken) < 32:
            await asyncio.sleep(0)
            woken.add(sum(call.done() for call in calls))
    assert woken == set(range(0, 33, 2))


async def test_a_lone_request_does_not_wait_again_after_its_transforms(pool):
    def slow(sample, ctx):
        time.sleep(1)
        return sample

    async with ar.Batcher(echo, slow, max_wait=1, pool=pool) as batcher:
        assert await batcher.submit({"n": 1}) == 1
    assert batcher.stats().seconds["batch"].total < 1


async def test_a_loop_that_is_behind_wakes_a_batchs_callers_together(pool):
    model = Gated()
    async with ar.Batcher(model, batch_size=32, max_wait=NEVER, pool=pool) as batcher:
        calls = [asyncio.create_task(batcher.submit({"n": n}, timeout=10)) for n in range(32)]
        await model.called()
        model.gate.set()
        wait_for(lambda: not batcher.pending)
        time.sleep(0.55)  # A turn that takes over a twentieth of their time.
        while not (woken := sum(call.done() for call in calls)):
            await asyncio.sleep(0)
    assert woken == 32


async def test_a_caller_that_leaves_takes_only_its_record(pool):
    model = Gated()
    async with ar.Batcher(model, batch_size=3, max_wait=NEVER, pool=pool) as batcher:
        calls = start(batcher, [0, 1])
        await lined_up(batcher, 2)
        calls[0].cancel()
        await lined_up(batcher, 1)
        calls += start(batcher, [2, 3])
        await model.called()
        calls[2].cancel()
        await asyncio.wait([calls[2]])
        model.gate.set()
        assert [await calls[1], await calls[3]] == [1, 3]
        assert model.batches == [[1, 2, 3]] and batcher.pending == 0


async def test_a_batch_that_nobody_waits_for_is_dropped(pool):
    model = Gated()
    async with ar.Batcher(model, batch_size=1, pool=pool) as batcher:
        [first] = start(batcher, [0])
        await model.called()
        [gone] = start(batcher, [1])
        await lined_up(batcher, 1)
        gone.cancel()
        await asyncio.wait([gone])
        model.gate.set()
        assert [await first, await batcher.submit({"n": 2})] == [0, 2]
    assert model.batches == [[0], [2]]


async def test_a_full_queue_refuses_at_once(pool):
    model = Gated()
    async with ar.Batcher(model, max_pending=2, when_full="refuse", pool=pool) as batcher:
        calls = start(batcher, [0, 1])
        await model.called()
        with pytest.raises(ar.QueueFull, match="max_pending=2"):
            batcher.submit({"n": 2}).send(None)  # Without ever yielding to the loop.
        calls.pop().cancel()
        calls += start(batcher, [3])
        model.gate.set()
        assert await asyncio.gather(*calls) == [0, 3]


async def test_a_full_queue_makes_callers_wait_their_turn(pool, tmp_path):
    def note(sample, ctx):
        (tmp_path / str(sample["n"])).touch()
        return sample

    model = Gated()
    options = {"batch_size": 2, "max_pending": 2, "max_wait": NEVER, "pool": pool}
    async with ar.Batcher(model, note, **options) as batcher:
        calls = start(batcher, range(7))
        await model.called()
        assert batcher.pending == 7 and sorted(signed_in(tmp_path)) == [0, 1]
        calls.pop(3).cancel()
        await await_for(lambda: batcher.pending == 6)
        model.gate.set()
        assert await asyncio.gather(*calls) == [0, 1, 2, 4, 5, 6]
    assert model.batches == [[0, 1], [2, 4], [5, 6]] and 3 not in signed_in(tmp_path)


@pytest.mark.parametrize("is_async", [False, True])
async def test_leaving_fails_callers_at_every_stage_and_leaves_nothing(tmp_path, is_async):
    gated, hang, cancelled = Gated(), hang_in(tmp_path), []

    async def awaited(batch):
        gated.batches.append(None)
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.append(True)

    def in_use():
        """Without earlier threads: the shared pool's end whenever they have been idle for long."""
        names = [thread.name for thread in set(threading.enumerate()) - earlier]
        return resources() | {"threads": [name for name in names if "asyncreader" in name]}

    earlier = set(threading.enumerate())
    chain = [lambda sample, ctx: hang(sample, ctx) if sample["n"] == 2 else sample]
    batcher = ar.Batcher(awaited if is_async else gated, chain, workers=1, max_pending=4)
    before, tasks = in_use(), asyncio.all_tasks()
    async with batcher:
        calls = start(batcher, [0])
        await gated.called()
        calls += start(batcher, [1])
        await lined_up(batcher, 1)
        calls += start(batcher, [2, 3, 4])
        await await_for(lambda: signed_in(tmp_path))
    assert cancelled == [True] * is_async
    for call in calls:
        with pytest.raises(ar.ReaderError, match="has been closed"):
            await call
    after = in_use()
    if not is_async:  # Its thread is still in the model.
        after["threads"].remove("asyncreader-model")
    assert after == before and asyncio.all_tasks() == tasks
    gated.gate.set()
    await await_for(lambda: in_use() == before)
    with pytest.raises(ar.ReaderError, match="not open"):
        await batcher.submit({"n": 0})


async def test_closing_the_pool_first_fails_callers():
    async with ar.Pool(0) as pool:
        batcher = await ar.Batcher(echo, max_wait=NEVER, pool=pool).__aenter__()
        [call] = start(batcher, [0])
        await lined_up(batcher, 1)
    for waiting in (call, batcher.submit({"n": 1})):
        with pytest.raises(ar.ReaderError, match="has been closed"):
            await waiting
    await batcher.__aexit__()


async def test_it_opens_again_and_shares_a_pool_with_a_reader(pool):
    batcher = ar.Batcher(echo, paint, pool=pool)
    async with ar.Reader(records(10_000), paint, batch_size=8, pool=pool) as reader:
        batches = aiter(reader)
        for n in range(3):
            async with batcher:
                assert await batcher.submit({"n": n}) == n
            assert (await anext(batches))["n"][0] == 8 * n


async def test_an_idle_batcher_holds_no_batch(pool):
    seen = []

    def model(batch):
        seen.append(weakref.ref(batch))
        return batch["image"]

    async with ar.Batcher(model, paint, pool=pool) as batcher:
        row = await batcher.submit({"n": 3})
        await await_for(lambda: seen[0]() is None)
    assert row.base is None and (row == 3).all()


async def test_a_storm_of_requests_leaves_nothing_behind(pool, caplog):
    rng = random.Random(0)

    def model(batch):
        nonlocal peak
        peak = max(peak, shared_bytes())
        return batch["image"][:, 0, 0, 0]

    async def client(batcher, numbers):
        for n in numbers:
            record = {"n": "junk" if n % 7 == 0 else n, "data": bytes(50_000), "x": np.ones(n % 3)}
            try:
                async with asyncio.timeout(rng.random() / 100 if n % 5 == 0 else None):
                    assert await batcher.submit(record) == n
            except ar.SampleError:
                assert n % 7 == 0
            except TimeoutError:
                pass

    async def storm(batcher):
        await asyncio.gather(*(client(batcher, range(first, 600, 24)) for first in range(24)))
        await await_for(lambda: not batcher._inside._holds)

    def kinds_census():
        """Of what a request makes."""
        gc.collect()
        kinds = (asyncio.Future, BaseException, Chunk, Lease)
        return sum(issubclass(type(one), kinds) for one in gc.get_objects())

    def census():
        """Of all objects, less those of extents and threads, whose numbers follow the load."""
        gc.collect()
        return len(gc.get_objects()) - 6 * len(arena._committed) - 40 * threading.active_count()

    async with ar.Batcher(model, paint, batch_size=4, max_wait=0.001, pool=pool) as batcher:
        arena, peak = batcher._inside.engine.resources.arena, 0
        made_by_requests = kinds_census()
        await storm(batcher)  # What is made on first use stays.
        before = census()
        for _ in range(2):
            await storm(batcher)
        assert batcher.pending == 0 and not any(batcher.stats().depths.values())
        # One leak for each failed or cancelled request would be hundreds.
        await await_for(lambda: kinds_census() - made_by_requests < 20 and census() - before < 150)
    # max_pending and the workers bound it, whatever the load. The storms sent 90 MB.
    assert 0 < peak < 16 << 20
    assert not caplog.records
