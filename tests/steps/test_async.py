"""Coroutine functions among the transforms."""

import asyncio
import contextvars
import itertools
import os
import threading
import time

import anyio
import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops
from tests.engine.support import epoch_of, indices_of, records

both_loops = pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])


async def await_for(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.005)


def paint(sample, ctx):
    return {**sample, "image": np.full((40, 40), sample["n"]), "before": ctx.rng.random()}


def finish(sample, ctx):
    return {**sample, "image": sample["image"] + 1, "after": ctx.rng.random(), "pid": os.getpid()}


async def double(sample, ctx):
    await anyio.sleep(ctx.rng.random() / 500)
    sample["image"] *= 2
    return {**sample, "within": ctx.rng.random()}


@pytest.mark.anyio
@both_loops
async def test_it_runs_on_the_callers_loop_between_transforms_in_workers(pool, anyio_backend):
    lock, threads = threading.Lock(), set()

    async def note(sample, ctx):
        with lock:  # Which could not be pickled.
            threads.add(threading.current_thread())
        return sample

    steps = [note, paint, double, note, finish, note]
    async with ar.Reader(records(50), steps, batch_size=8, pool=pool) as reader:
        batches = [batch async for batch in reader]
    assert threads == {threading.current_thread()}
    assert [n for b in batches for n in b["image"][:, 9, 9]] == list(range(1, 100, 2))
    assert os.getpid() not in batches[0]["pid"]
    assert reader.stats().stages["await"].samples == 4 * 50


def test_a_seed_gives_the_same_batches_on_any_workers_and_after_a_resume(pool, threads):
    def reader(place):
        return ar.Reader(
            records(30), [paint, double, finish], batch_size=4, shuffle=True, pool=place
        )

    def draws(batches):
        return [[b[name].tolist() for name in ("n", "before", "within", "after")] for b in batches]

    with reader(pool) as first:
        expected = draws(itertools.islice(batches := iter(first), 3))
        state, expected = first.state_dict(), expected + draws(batches)
    assert draws(epoch_of(reader(threads))) == expected
    assert len({*itertools.chain(*expected[0][1:])}) == 12  # Each segment has draws of its own.
    with reader(threads) as again:
        again.load_state_dict(state)
        assert draws(again) == expected[3:]


@pytest.mark.anyio
@both_loops
async def test_its_concurrency_is_reached_and_kept_and_an_idle_consumer_stops_it(anyio_backend):
    running, begun, full = set(), [], anyio.Event()

    async def step(sample, ctx):
        running.add(sample["n"])
        begun.append(len(running))
        if len(running) == 100:
            full.set()
        await full.wait()
        running.remove(sample["n"])
        return sample

    source = ({"n": n} for n in itertools.count())
    async with ar.Reader(
        source, ar.Async(step, concurrency=100), batch_size=4, workers=0
    ) as reader:
        await anext(aiter(reader))
        await await_for(lambda: len(begun) >= 200)
    assert max(begun) == 100 and len(begun) <= 2 * 100 + 6 * 4


@pytest.mark.anyio
@both_loops
async def test_a_call_fails_alone_after_its_retries(threads, anyio_backend):
    tries = []

    async def step(sample, ctx):
        tries.append(n := sample.pop("n"))
        if n == 1 or (n == 2 and tries.count(2) == 1):
            raise TimeoutError("the server's")
        await anyio.sleep(99 if n == 3 else 0)
        return {4: None, 5: "text", 6: {"n": threading.Lock(), "data": bytes(99)}}.get(n, {"n": n})

    options = {"batch_size": 8, "pool": threads, "on_error": "skip", "max_file_bytes": 9}
    async with ar.Reader(records(8), ar.Async(step, retries=1, timeout=0.2), **options) as reader:
        [batch] = [batch async for batch in reader]
    assert (batch["n"].tolist(), batch.rejected) == ([0, 2, 7], [4])
    reasons = [failure.reason for failure in batch.failures]
    assert reasons[0] == "TimeoutError: the server's (tried 2 times)"
    assert reasons[1].endswith("step) took over 0.2 s (timeout) (tried 2 times)")
    assert "returned str" in reasons[2] and "max_file_bytes" in reasons[3]


def test_replace_and_fillers_go_through_it(threads):
    async def even(sample, ctx):
        return None if sample["n"] % 2 else sample

    options = {"batch_size": 1, "pool": threads}
    replaced = epoch_of(ar.Reader(records(9), even, on_error="replace", **options))
    assert len(replaced) == 9 and not any(n % 2 for n in indices_of(replaced))
    of_rank = epoch_of(ar.Reader(records(8), even, rank=1, world_size=2, **options))
    assert [batch.valid.tolist() for batch in of_rank] == [[False]] * 4


@pytest.mark.anyio
@both_loops
async def test_leaving_cancels_its_calls(anyio_backend):
    begun, ended = [], []

    async def stuck(sample, ctx):
        begun.append(sample)
        try:
            await anyio.sleep_forever()
        finally:
            ended.append(sample)

    async with ar.Reader(records(99), ar.Async(stuck, concurrency=5), batch_size=9, workers=0) as r:
        aiter(r)
        await await_for(lambda: len(begun) == 5)
    assert len(begun) == len(ended) < 99


@pytest.mark.anyio
async def test_without_order_fast_calls_pass_a_slow_one(threads):
    go = asyncio.Event()

    async def step(sample, ctx):
        await (go.wait() if sample["n"] == 2 else asyncio.sleep(0))
        return sample

    async with ar.Reader(records(41), step, batch_size=4, ordered=False, pool=threads) as reader:
        batches = aiter(reader)
        assert 2 not in indices_of([await anext(batches) for _ in range(10)])
        go.set()
        assert indices_of([batch async for batch in batches]) == [2]


def test_a_loop_that_closes_is_an_error_not_a_hang(threads):
    async def stuck(sample, ctx):
        begun.set()
        await asyncio.sleep(99)

    async def begin():
        batches = aiter(reader)
        await asyncio.to_thread(begun.wait)
        return batches

    begun = threading.Event()
    with ar.Reader(
        records(999), ar.Async(stuck, concurrency=2), batch_size=9, pool=threads
    ) as reader:
        batches = asyncio.run(begin())
        with pytest.raises(ar.ReaderError, match="its loop closed"):
            next(batches)


def test_a_worker_that_dies_after_it_does_not_repeat_the_call(pool, tmp_path):
    calls = []

    async def note(sample, ctx):
        calls.append(sample["n"])
        return sample

    def die_once(sample, ctx):
        if sample["n"] == 3 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return sample

    batches = epoch_of(ar.Reader(records(8), [note, die_once], batch_size=4, pool=pool))
    assert indices_of(batches) == sorted(calls) == list(range(8))


@pytest.mark.anyio
async def test_a_batcher_may_have_one_and_be_called_from_one(threads):
    withdrawn, begun = asyncio.Event(), asyncio.Event()

    async def look_up(sample, ctx):
        try:
            if sample["n"] < 0:
                begun.set()
                await asyncio.sleep(99)
        except asyncio.CancelledError:
            withdrawn.set()
            raise
        return {"n": sample["n"] + 100}

    async with ar.Batcher(lambda batch: batch["n"] * 2, look_up, pool=threads) as batcher:

        async def ask(sample, ctx):
            return {"answer": await batcher.submit(sample)}

        stuck = asyncio.ensure_future(batcher.submit({"n": -1}))
        await begun.wait()
        stuck.cancel()
        await withdrawn.wait()
        async with ar.Reader(records(20), ask, batch_size=20, pool=threads) as reader:
            [batch] = [batch async for batch in reader]
    assert batch["answer"].tolist() == list(range(200, 240, 2))


def test_what_is_cached_before_it_stays_as_it_was(pool):
    class Paint(ops.Operator):
        deterministic = True

        def __call__(self, sample, ctx):
            return {"image": np.full((40, 40), sample["n"])}

    with ar.Reader(records(8), [Paint(), double], batch_size=8, cache="1MB", pool=pool) as reader:
        for _ in range(3):
            assert [b["image"][:, 0, 0].tolist() for b in reader] == [list(range(0, 16, 2))]
        assert reader.stats().cache_hits


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (lambda: {"mix": double}, "step of its own"),
        (lambda: {"transforms": ops.OneOf([double])}, "step of its own"),
        (lambda: {"transforms": ar.Async(double, concurrency=0)}, "concurrency"),
        (lambda: {"transforms": ar.Async(anyio.sleep)}, "two arguments"),
    ],
)
def test_mistakes_are_found_when_the_reader_is_built(options, words):
    with pytest.raises(ar.ConfigError, match=words):
        ar.Reader(records(4), batch_size=2, **options())


REQUEST = contextvars.ContextVar("request")


@pytest.mark.anyio
async def test_a_step_sees_its_callers_context(threads):
    async def step(sample, ctx):
        return {"request": REQUEST.get()}

    async with ar.Batcher(lambda batch: batch["request"], step, pool=threads) as batcher:
        for name in "ab":
            REQUEST.set(name)
            assert await batcher.submit({}) == name
    async with ar.Reader(records(2), step, batch_size=2, pool=threads) as reader:
        assert [batch["request"] async for batch in reader] == [["b", "b"]]


@pytest.mark.anyio
async def test_time_for_which_the_loop_is_blocked_is_not_held_against_a_call(threads):
    has_begun, may_end = anyio.Event(), anyio.Event()

    async def step(sample, ctx):
        has_begun.set()
        await may_end.wait()
        return sample

    async with ar.Reader(records(1), ar.Async(step, timeout=0.5), batch_size=1, pool=threads) as r:
        batches = aiter(r)
        await has_begun.wait()
        time.sleep(0.6)  # As a training step does.
        await anyio.sleep(0.06)
        may_end.set()
        assert (await anext(batches)).indices.tolist() == [0]


def test_a_cancellation_or_a_group_from_inside_a_step_fails_its_sample(threads):
    async def step(sample, ctx):
        if sample["n"] == 1:
            (shared := asyncio.Future()).cancel()
            await shared
        if sample["n"] == 2:
            raise ExceptionGroup("unhandled errors", [KeyError("the cause")])
        return sample

    [batch] = epoch_of(ar.Reader(records(3), step, batch_size=3, on_error="skip", pool=threads))
    assert [each.reason for each in batch.failures] == ["CancelledError", "KeyError: 'the cause'"]
