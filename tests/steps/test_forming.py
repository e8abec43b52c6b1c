"""Steps that yield, packing, buckets, and epochs of a fixed number of steps."""

import asyncio
import itertools
import json
import queue
from collections import Counter

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops, sources
from tests.engine.support import epoch_of, indices_of, records, wait_for


def tiles(sample, ctx):
    tile = {"n": sample["n"], "image": np.zeros((40, 40), np.int32)}
    for tile["part"] in range(sample["n"] % 4):
        tile["image"][:] = 10 * sample["n"] + tile["part"]
        yield tile


async def async_tiles(sample, ctx):
    for tile in tiles(sample, ctx):
        yield tile


async def same(sample, ctx):
    return sample


def column(batches, name):
    return [value for batch in batches for value in batch[name].tolist()]


@pytest.mark.parametrize("steps", [[tiles], [async_tiles], [same, tiles, same]], ids=range(3))
def test_yielded_samples_make_full_batches(pool, steps):
    batches = epoch_of(ar.Reader(records(30), steps, batch_size=8, pool=pool))
    expected = [(n, part) for n in range(30) for part in range(n % 4)]
    assert [len(batch.indices) for batch in batches] == [8] * 5 + [3]
    assert list(zip(indices_of(batches), column(batches, "part"), strict=True)) == expected
    assert [n for b in batches for n in b["image"][:, 5, 5]] == [10 * n + p for n, p in expected]
    assert (
        len(epoch_of(ar.Reader(records(30), steps, batch_size=8, drop_last=True, pool=pool))) == 5
    )


def test_operators_and_a_mix_follow_a_step_that_yields(pool):
    def views(sample, ctx):
        for shade in (0, 255):
            yield {"image": np.full((50, 60, 3), shade, np.uint8), "label": shade // 255}

    steps = [views, ops.RandomResizedCrop(32), ops.Normalize(0, 1), ops.ToCHW()]
    mix = lambda batch, ctx: {**batch, "image": batch["image"] * 2}  # noqa: E731
    batches = epoch_of(ar.Reader(records(9), steps, batch_size=6, mix=mix, pool=pool))
    assert [batch["image"].shape for batch in batches] == [(6, 3, 32, 32)] * 3
    assert batches[2]["image"].mean((1, 2, 3)).tolist() == pytest.approx([0, 2] * 3)


def test_a_record_fails_whole_and_an_endless_one_at_a_limit(threads):
    def step(sample, ctx):
        for part in itertools.count() if sample["n"] == 1 else range(2):
            yield {(2, 1): "text", (3, 0): None, (3, 1): None}.get(
                (sample["n"], part), {"part": part}
            )

    reader = ar.Reader(records(5), step, batch_size=9, on_error="skip", pool=threads)
    [batch] = epoch_of(reader)
    assert (batch.indices.tolist(), batch.rejected) == ([0, 0, 4, 4], [3])
    assert "without end" in batch.failures[0].reason and "gave str" in batch.failures[1].reason
    with pytest.raises(ar.SampleError, match="sample 1"):
        epoch_of(ar.Reader(records(5), step, batch_size=9, pool=threads))


def test_an_idle_consumer_holds_the_forming_back(threads):
    pulled = itertools.count()
    with ar.Reader(({"n": n} for n in pulled), tiles, batch_size=4, pool=threads) as reader:
        next(iter(reader))
        wait_for(lambda: reader.stats().stages["read"].samples >= 64)
    assert next(pulled) < 120


DOCUMENTS = [{"ids": [1, 2, 3], "other": 0}, {"ids": []}, {"ids": [4] * 6}, {"ids": [5, 6]}]


def test_packing_with_split_fills_rows_wholly(threads):
    pack = ar.Pack("ids", 4, fill=-1)
    [batch] = epoch_of(ar.Reader(DOCUMENTS, batch_size=8, batching=pack, pool=threads))
    assert {name: value.tolist() for name, value in batch.items()} == {
        "ids": [[1, 2, 3, 4], [4, 4, 4, 4], [4, 5, 6, -1]],
        "positions": [[0, 1, 2, 0], [0, 1, 2, 3], [0, 0, 1, 0]],
        "segments": [[1, 1, 1, 2], [1, 1, 1, 1], [1, 2, 2, 0]],
    }
    assert batch.indices.tolist() == [0, 2, 2]


def test_packing_without_split_keeps_samples_whole(threads):
    both = lambda sample, ctx: {"ids": sample["ids"], "labels": sample["ids"]}  # noqa: E731
    pack = ar.Pack(("ids", "labels"), 5, split=False, fill={"labels": -100})
    source = [*DOCUMENTS, {"ids": [7] * 4}, {"ids": [0.5]}]
    reader = ar.Reader(source, both, batch_size=8, batching=pack, on_error="skip", pool=threads)
    [batch] = epoch_of(reader)
    assert batch["ids"].tolist() == [[1, 2, 3, 5, 6], [7, 7, 7, 7, 0]]
    assert batch["labels"][1].tolist() == [7, 7, 7, 7, -100]
    assert [failure.index for failure in batch.failures] == [2, 5]


def test_buckets_keep_their_budget_with_little_padding(pool):
    def clip(sample, ctx):
        return {**sample, "audio": np.ones(int(ctx.rng.lognormal(5, 0.6)) % 2000, np.float32)}

    buckets = ar.Buckets("audio", budget=4000, fill=-1)
    batches = epoch_of(ar.Reader(records(2048), clip, batching=buckets, pool=pool))
    assert sorted(column(batches, "n")) == list(range(2048))
    for batch in batches:
        assert batch["audio"].size <= 4000 and batch["audio"].dtype == np.float32
        assert (batch["audio"] == 1).sum(1).tolist() == batch["audio_length"].tolist()
    assert sum(column(batches, "audio_length")) > 0.9 * sum(b["audio"].size for b in batches)
    longest = [batch["audio"].shape[1] for batch in batches[:20]]
    assert longest != sorted(longest)


def test_epoch_steps_takes_the_next_stretch_of_a_sequence_or_a_stream(threads):
    for source in (records(10), sources.Mixture([records(10)], [1])):
        seen = Counter()
        for rank in range(2):
            options = {"rank": rank, "world_size": 2, "shuffle": isinstance(source, list)}
            with ar.Reader(source, batch_size=2, epoch_steps=3, pool=threads, **options) as reader:
                epochs = [list(reader) for _ in range(5)]
            assert {len(reader), *map(len, epochs)} == {3}
            seen.update(column(itertools.chain(*epochs), "n"))
        assert seen == dict.fromkeys(range(10), 6)


def test_ranks_that_keep_no_step_get_no_padding(threads):
    odd = lambda sample, ctx: sample if sample["n"] % 4 > 1 else None  # noqa: E731
    options = {"batch_size": 2, "world_size": 2, "keep_step": False, "pool": threads}
    found = [epoch_of(ar.Reader(records(9), odd, rank=rank, **options)) for rank in range(2)]
    assert [indices_of(batches) for batches in found] == [[], [2, 3, 6, 7]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"transforms": tiles, "world_size": 2, "rank": 0}, "epoch_steps=, or keep_step"),
        ({"transforms": tiles, "ordered": False}, "no ordered=False"),
        ({"batching": ar.Pack("ids", 4), "batch_size": None}, "batch_size is required"),
        ({"batching": "ids"}, "Pack or Buckets"),
        ({"source": [], "epoch_steps": 2}, "empty"),
    ],
)
def test_what_cannot_work_is_refused(options, words):
    with pytest.raises(ar.ConfigError, match=words):
        ar.Reader(**{"source": records(4), "batch_size": 2, **options})


def test_a_state_of_other_batching_or_another_rank_is_refused(threads):
    def reader(length=4, **options):
        options = {"rank": 0, "world_size": 2, "epoch_steps": 5, "pool": threads} | options
        return ar.Reader(DOCUMENTS, batch_size=1, batching=ar.Pack("ids", length), **options)

    with reader() as first:
        next(iter(first))
    for other, words in [(reader(5), "another batching"), (reader(rank=1), "another rank")]:
        with pytest.raises(ar.ConfigError, match=words):
            other.load_state_dict(first.state_dict())


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("batching", [ar.Pack("ids", 5), ar.Buckets("ids", 6, window=10)], ids=repr)
def test_a_record_takes_its_steps_once_across_epochs(threads, is_stream, batching):
    calls, settled, seen = Counter(), [], []

    async def paid(sample, ctx):
        calls[sample["n"]] += 1
        return {"ids": [sample["n"] + 1] * 3}

    async def train(reader):
        for epoch in range(4):
            batches = reader.epoch(epoch)
            for _ in range(3):
                seen.extend((await anext(batches))["ids"].ravel().tolist())
            assert epoch % 2 or await anext(batches, None) is None  # Asked for or not.

    source = ({"n": n} for n in itertools.count()) if is_stream else records(10_000)
    options = {"batch_size": 2, "epoch_steps": 3, "on_settled": settled.extend, "pool": threads}
    with ar.Reader(source, paid, batching=batching, **options) as reader:
        asyncio.run(train(reader))
    told = Counter(each.key for each in settled if each.key is not None)
    assert set(calls.values()) == set(told.values()) == {1}
    whole = {n - 1 for n, count in Counter(seen).items() if count == 3}
    assert whole == {each.key for each in settled if each.outcome == "delivered"}
    assert len(seen) == 4 * 3 * 2 * (5 if isinstance(batching, ar.Pack) else 3)


def test_where_a_pass_spans_epochs_a_step_is_told_the_round(threads):
    step = lambda sample, ctx: {"ids": [ctx.epoch]}  # noqa: E731
    options = {"batch_size": 1, "batching": ar.Pack("ids", 256), "epoch_steps": 1, "pool": threads}
    for source in (records(512), sources.Mixture([records(512)], [1])):
        with ar.Reader(source, step, **options) as reader:
            rounds = [set(batch["ids"][0].tolist()) for _ in range(4) for batch in reader]
            older, newer = iter(reader), iter(reader)
            with pytest.raises(ar.ReaderError, match="abandoned"):
                next(older)
            assert next(newer)["ids"][0, 0] == 2
        assert rounds == [{0}, {0}, {1}, {1}]


def test_a_resume_runs_only_the_records_that_were_held(threads):
    ran = []

    def reader():
        step = lambda sample, ctx: ran.append(sample["n"]) or {"ids": [0] * 3}  # noqa: E731
        return ar.Reader(records(300), step, batch_size=1, batching=ar.Pack("ids", 100), workers=0)

    with reader() as first:
        next(iter(first))
    ran.clear()
    with reader() as again:
        again.load_state_dict(first.state_dict())
        assert len(list(again)) == 8
    assert sorted(ran) == list(range(33, 300))


@pytest.mark.parametrize("split", [True, False])
def test_empty_samples_cannot_fill_an_epoch(threads, split):
    options = {"batch_size": 1, "batching": ar.Pack("ids", 4, split=split), "epoch_steps": 1}
    with pytest.raises(ar.ReaderError, match="only empty ones"):
        epoch_of(ar.Reader([{"ids": []}], pool=threads, **options))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batching": ar.Pack("ids", 3)}, [[1, 2, 1]]),
        ({"batching": ar.Pack("ids", 9), "max_wait": 0.01}, None),
        ({"batching": ar.Buckets("ids", 9), "max_wait": 0.01}, None),
    ],
    ids=["full", "packed", "buckets"],
)
def test_a_quiet_stream_holds_up_no_batch_that_is_full_or_due(threads, options, expected):
    waiting = queue.Queue()
    for _ in range(2):
        waiting.put({"ids": [1, 2]})
    with ar.Reader(iter(waiting.get, None), batch_size=1, pool=threads, **options) as reader:
        rows = next(iter(reader))["ids"].tolist()
        waiting.put(None)
    assert rows == expected if expected else rows[0][:2] == [1, 2]


@pytest.mark.parametrize("batching", [ar.Pack("ids", 7), ar.Buckets("ids", 6, window=50)], ids=repr)
def test_a_mixtures_weights_may_change_at_each_resume(threads, batching):
    def reader(weights, **options):
        lists = [[{"ids": [first + n] * 3} for n in range(1, 1501)] for first in (0, 2000)]
        mixture = sources.ShuffleBuffer(sources.Mixture(lists, weights), 20)
        return ar.Reader(mixture, batch_size=2, batching=batching, pool=threads, **options)

    found, state = [], None
    for weights, most in [([5, 1], 30), ([1, 0], 3), ([1, 5], None)]:
        with reader(weights) as resumed:
            resumed.load_state_dict(json.loads(json.dumps(state or resumed.state_dict())))
            found += (n for b in itertools.islice(resumed, most) for n in b["ids"].flat if n)
            state = resumed.state_dict()
    assert Counter(Counter(found).values()) == {3: 3000}
    assert (
        np.mean(np.array(found[:100]) < 2000) > 0.6 > 2 * np.mean(np.array(found[5000:6000]) < 2000)
    )

    shared = {"rank": 0, "world_size": 2, "keep_step": False}
    with reader([1, 1], **shared) as first:
        next(iter(first))
    with pytest.raises(ar.ConfigError, match="weights cannot change"):
        reader([1, 2], **shared).load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    "batching", [ar.Pack("ids", 4), ar.Buckets("ids", 12, window=40)], ids=repr
)
def test_a_record_that_fails_only_on_a_resume_costs_no_other(threads, batching):
    def reader(bad):
        def step(sample, ctx):
            return (
                {"ids": [sample["n"] + 1] * (2 + sample["n"] % 5)} if sample["n"] != bad else 1 / 0
            )

        options = {"batch_size": 3, "batching": batching, "on_error": "skip", "pool": threads}
        return ar.Reader(records(60), step, **options)

    def tokens(batches):
        return Counter(n - 1 for batch in batches for n in batch["ids"].flat if n)

    with reader(None) as first:
        before = tokens(itertools.islice(first, 3))
    for bad in range(12):
        (again := reader(bad)).load_state_dict(first.state_dict())
        try:
            found = before + tokens(epoch_of(again))
        except ar.ReaderError as error:
            assert isinstance(batching, ar.Buckets) and "same samples again" in str(error)
        else:
            assert all(found[n] == 2 + n % 5 for n in range(60) if n != bad)
