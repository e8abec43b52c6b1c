"""Each record that was taken is accounted for, and a pass can be drained."""

import asyncio
import itertools
import queue
import threading

import pytest

import asyncreader as ar
from asyncreader.sources import Dataset, ShuffleBuffer, TarShards
from tests.engine.support import await_for, epoch_of, indices_of, records, wait_for
from tests.remote.tars import pack
from tests.streams.shards import labels, on_disk
from tests.streams.trees import Restarting


class Messages:
    def __init__(self):
        self.taken, self.settled = [], []

    def endless(self):
        for n in itertools.count():
            self.taken.append(n)
            yield {"n": n}

    def options(self, **more):
        return {"key": "n", "on_settled": self.settled.extend, "on_error": "skip", **more}

    def keys(self, outcome):
        return sorted(each.key for each in self.settled if each.outcome == outcome)


def spoil(sample, ctx):
    return None if sample["n"] % 7 == 3 else sample if sample["n"] % 7 != 5 else 1 / 0


def twice(sample, ctx):
    yield from [sample, sample]


def numbers(batches):
    return [n for batch in batches for n in batch["n"].tolist()]


@pytest.mark.parametrize("buffer", [1, 30])
@pytest.mark.parametrize(
    "more",
    [{}, {"max_wait": 9}, {"ordered": False}, {"on_error": "replace"}, {"epoch_size": 10}],
    ids=str,
)
def test_each_record_is_settled_once_however_the_loop_is_left(threads, buffer, more):
    def has_read_ahead():
        return sum(n % 7 not in (3, 5) for n in messages.taken) > len(seen)

    messages, seen = Messages(), []
    stream, options = ShuffleBuffer(messages.endless(), buffer), messages.options(**more)
    with ar.Reader(stream, spoil, batch_size=4, pool=threads, **options) as reader:
        for _ in range(3 if "epoch_size" in more else 1):
            for batch in itertools.islice(reader, 2):
                seen += numbers([batch])
                wait_for(has_read_ahead)
    assert sorted(each.key for each in messages.settled) == messages.taken
    assert messages.keys("delivered") == sorted(seen) and messages.keys("unused")
    assert {n % 7 for n in messages.keys("rejected")} <= {3}
    assert all((each.outcome == "failed") == bool(each.error) for each in messages.settled)


def test_a_batch_is_delivered_only_when_the_consumer_comes_back(threads):
    messages = Messages()
    reader = ar.Reader(messages.endless(), batch_size=2, pool=threads, **messages.options())
    with pytest.raises(KeyError), reader:
        next(batches := iter(reader))
        next(batches)
        wait_for(lambda: messages.settled)
        raise KeyError
    assert messages.keys("delivered") == [0, 1]
    assert messages.keys("unused") == messages.taken[2:]


def test_a_record_with_several_samples_is_delivered_with_its_last(threads):
    messages = Messages()
    with ar.Reader(
        messages.endless(), twice, batch_size=5, pool=threads, **messages.options()
    ) as r:
        assert numbers([next(iter(r))]) == [0, 0, 1, 1, 2]
    assert (messages.keys("delivered"), messages.keys("unused")) == ([0, 1], messages.taken[2:])


def test_sequences_and_shards_are_accounted_for_by_each_rank(tmp_path, threads):
    shards = on_disk(tmp_path, "jsonl", [4, 5])
    for make, key in [(shards, "label"), (lambda: records(9), "n"), (lambda: records(9), None)]:
        messages = Messages()
        for rank in range(2):
            options = messages.options(key=key, rank=rank, world_size=2, pool=threads)
            with ar.Reader(make(), batch_size=2, **options) as reader:
                list(reader)
        assert [each.outcome for each in messages.settled] == ["delivered"] * 9
        assert messages.keys("delivered") == list(range(9))


@pytest.mark.anyio
async def test_a_failure_is_told_in_a_lull_on_the_callers_loop_and_drain_ends_the_wait(threads):
    waiting, told = asyncio.Queue(), []

    async def arrivals():
        while True:
            yield await waiting.get()

    async def settle(settled):
        told.extend((key, outcome, threading.current_thread()) for key, outcome, _ in settled)

    options = {"key": "n", "on_settled": settle, "on_error": "skip", "max_wait": 99}
    async with ar.Reader(arrivals(), spoil, batch_size=8, pool=threads, **options) as reader:
        batches = aiter(reader)
        for n in (4, 5):
            waiting.put_nowait({"n": n})
        await await_for(lambda: told)
        reader.drain()
        assert numbers([batch async for batch in batches]) == [4]
    here = threading.current_thread()
    assert told == [(5, "failed", here), (4, "delivered", here)]


@pytest.mark.parametrize("steps", [(), twice])
def test_drain_delivers_all_that_was_taken(threads, steps, caplog):
    messages, seen = Messages(), []
    with ar.Reader(
        ShuffleBuffer(messages.endless(), 30), steps, batch_size=4, pool=threads
    ) as reader:
        for batch in reader:
            seen += numbers([batch])
            reader.drain()
    assert sorted(set(seen)) == messages.taken and not caplog.text


@pytest.mark.parametrize("kind", ["sequence", "shards"])
def test_after_a_drain_the_epoch_goes_on_from_the_state(tmp_path, threads, kind):
    shards, listed = on_disk(tmp_path, "tar", [100] * 6), [{"label": n} for n in range(600)]

    def reader():
        source = listed if kind == "sequence" else ShuffleBuffer(shards(), 20)
        return ar.Reader(source, batch_size=7, pool=threads)

    with reader() as first:
        seen = labels([next(batches := iter(first))])
        first.drain()
        seen += labels(batches)
        assert not labels(first) and not labels(first.epoch(1))  # It holds until the block is left.
        state = first.state_dict()
    with first:
        rest = labels(first)
    assert rest and sorted(seen + rest) == list(range(600))
    with reader() as again:
        again.load_state_dict(state)
        assert labels(again) == rest


def test_drain_does_not_wait_for_a_source_that_blocks(threads):
    waiting, messages = queue.Queue(), Messages()
    for n in range(3):
        waiting.put({"n": n})
    with ar.Reader(iter(waiting.get, None), batch_size=2, pool=threads, **messages.options()) as r:
        next(batches := iter(r))
        wait_for(waiting.empty)
        r.drain()
        list(batches)
    waiting.put(None)
    assert sorted(each.key for each in messages.settled) == [0, 1, 2]


def test_without_on_settled_the_log_counts_what_a_break_loses(threads, caplog):
    messages = Messages()
    with ar.Reader(messages.endless(), batch_size=4, pool=threads) as reader:
        next(iter(reader))
        wait_for(lambda: len(messages.taken) > 8)
    assert f"{len(messages.taken) - 4} records were taken from the source" in caplog.text


@pytest.mark.parametrize("count", [4, 10**6])
def test_an_error_in_on_settled_reaches_the_consumer(threads, count):
    source = ({"n": n} for n in range(count))
    reader = ar.Reader(source, batch_size=4, pool=threads, on_settled=lambda settled: 1 / 0)
    with pytest.raises(ZeroDivisionError), reader:
        indices_of(reader)


@pytest.mark.parametrize(
    "batching",
    [ar.Buckets("ids", 8, window=40), ar.Pack("ids", 8, split=False, window=40)],
    ids=repr,
)
def test_a_record_is_delivered_with_its_batch_and_not_with_its_window(threads, batching):
    messages, step = Messages(), lambda sample, ctx: {"ids": [sample["n"] + 1] * 2}
    options = messages.options(batch_size=4, batching=batching, pool=threads)
    with ar.Reader(messages.endless(), step, **options) as reader:
        seen = {n - 1 for batch in itertools.islice(reader, 2) for n in batch["ids"].flat}
    assert messages.keys("delivered") == sorted(seen)
    assert sorted(each.key for each in messages.settled) == messages.taken


@pytest.mark.parametrize("more", [{}, {"batching": ar.Buckets("n", 9)}], ids=["plain", "formed"])
def test_a_loss_is_told_in_a_lull_without_max_wait(threads, more):
    waiting, messages = queue.Queue(), Messages()
    waiting.put({"n": 3})
    options = messages.options(batch_size=8, pool=threads, **more)
    with ar.Reader(iter(waiting.get, None), spoil, **options) as reader:
        iter(reader)
        wait_for(lambda: messages.keys("rejected") == [3])
        waiting.put(None)


def test_a_drain_before_the_pass_takes_nothing(threads):
    messages = Messages()
    reader = ar.Reader(messages.endless(), batch_size=4, pool=threads)
    reader.drain()
    with reader:
        assert not list(reader)
    assert not messages.taken


def test_each_epoch_may_have_a_loop_of_its_own(threads):
    told = []

    async def settle(settled):
        await asyncio.sleep(0.01)
        told.extend((each.key, each.outcome, asyncio.get_running_loop()) for each in settled)

    async def epoch(reader):
        async for _ in reader:
            pass
        assert told == [(n, "delivered", asyncio.get_running_loop()) for n in range(6)]
        told.clear()

    with ar.Reader(records(6), batch_size=4, on_settled=settle, pool=threads) as reader:
        for _ in range(2):
            asyncio.run(epoch(reader))


@pytest.mark.anyio
async def test_a_plain_block_cannot_serve_a_coroutine_on_its_own_loop(threads):
    async def settle(settled): ...

    with (
        ar.Reader(records(6), batch_size=4, on_settled=settle, pool=threads) as reader,
        pytest.raises(ar.ConfigError, match="async with"),
    ):
        aiter(reader)


def test_a_key_that_no_record_has_is_refused(threads):
    options = Messages().options(key="id", batch_size=4, pool=threads)
    with pytest.raises(ar.ConfigError, match=r"key='id' is in none.*'n'"):
        epoch_of(ar.Reader(Messages().endless(), **options))
    with pytest.raises(ar.ConfigError, match="use the index"):
        ar.Reader(Dataset([(1, 2)], ("a", "b")), **options)


@pytest.mark.parametrize(("key", "value"), [("txt", "a"), ("json", ["b"]), ("label", 3)])
def test_a_tar_members_key_is_told_as_the_sample_has_it(tmp_path, threads, key, value):
    members = {"0.txt": b"a", "0.json": b'["b"]', "0.cls": b"3"}
    (tmp_path / "a.tar").write_bytes(pack(members.items()))
    shards, told = TarShards(tmp_path / "a.tar", data=()), []
    epoch_of(ar.Reader(shards, batch_size=1, key=key, on_settled=told.extend, pool=threads))
    assert told == [(value, "delivered", None)]


def test_a_slow_listener_holds_the_source_back(threads):
    messages, may_return = Messages(), threading.Event()
    options = {"batch_size": 1000, "on_settled": lambda _: may_return.wait(), "pool": threads}
    with ar.Reader(messages.endless(), **options) as reader:
        threading.Timer(1, may_return.set).start()
        early = sum(not may_return.is_set() for _ in itertools.islice(reader, 14))
    assert early < 14


def test_a_resume_inside_a_window_tells_no_outcome_twice_and_its_state_is_small(threads):
    def step(sample, ctx):
        return None if sample["n"] % 10 else {"ids": [0] * 3, "x": 1 / (sample["n"] - 500)}

    messages, state, rejected = Messages(), None, []
    options = messages.options(batching=ar.Buckets("ids", 30, window=150), pool=threads)
    for most in (3, 3, None):
        with ar.Reader(records(2000), step, **options) as reader:
            reader.load_state_dict(state or reader.state_dict())
            rejected += (n for batch in itertools.islice(reader, most) for n in batch.rejected)
            state = reader.state_dict()
            assert len(str(state)) < 500
    assert messages.keys("delivered") == [n for n in range(0, 2000, 10) if n != 500]
    assert messages.keys("failed") == [500] and len(set(rejected)) == len(rejected)
    assert messages.keys("rejected").count(1) == 1


def test_a_rank_that_drains_keeps_to_its_share_of_a_stream(threads):
    class Pausing(Restarting):
        async def __aiter__(self):
            async for record in super().__aiter__():
                if record["label"] == 5 and not has_paused.is_set():
                    has_paused.set()
                    await asyncio.Event().wait()
                self.given = self.done
                yield record

        def state_dict(self):
            return getattr(self, "given", 0)

    has_paused, seen, state = threading.Event(), [], None
    options = {"batch_size": 4, "rank": 1, "world_size": 2, "keep_step": False, "pool": threads}
    for drains in (True, False):
        with ar.Reader(Pausing(16, 0), **options) as reader:
            reader.load_state_dict(state or reader.state_dict())
            batches = iter(reader)
            if drains:
                has_paused.wait()
                reader.drain()
            seen += labels(batches)
            state = reader.state_dict()
    assert seen == [4, 5, 6, 7, 12, 13, 14, 15]
