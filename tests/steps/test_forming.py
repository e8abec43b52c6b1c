"""Steps that yield, packing, buckets, and epochs of a fixed number of steps."""

import itertools
import json
import os
import random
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
        ({"transforms": tiles, "max_wait": 1}, "no ordered=False or max_wait"),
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


def check_case(seed, folder, places):
    """Random steps and batching, on two pools and through a chain of resumes, against a count."""
    rng = random.Random(seed)
    count, ranks = rng.choice([5, 40, 300]), rng.randint(1, 2)
    parts = [rng.randrange(4) for _ in range(count)]
    parts[0] = 1
    for number in range(2):
        lines = (json.dumps({"n": n}) + "\n" for n in range(number, count, 2))
        (folder / f"{number}.jsonl").write_text("".join(lines))
    is_stream, has_yield, has_async, kills = (rng.random() < 0.5 for _ in range(4))
    window, steps = rng.choice([1, 7, 100]), rng.choice([None, 4])
    batching = rng.choice(
        [
            *[None] * has_yield,
            ar.Pack("ids", rng.randint(1, 40)),
            ar.Pack("ids", rng.randint(6, 40), split=False, window=window),
            ar.Buckets("ids", rng.randint(6, 60), window=window),
        ]
    )
    host, batch_size = os.getpid(), rng.randint(2, 9)

    def spoil(sample, ctx):
        if kills and sample["n"] == 3 and os.getpid() != host and not (folder / "died").exists():
            (folder / "died").touch()
            os._exit(1)
        return sample if sample["n"] % 11 != 7 else 1 / 0

    def several(sample, ctx):
        for part in range(parts[sample["n"]]):
            yield {**sample, "part": part}

    def tokens(sample, ctx):
        """Each has a mark that says whose it is, and then some draws."""
        mark = -1 - 4 * sample["n"] - sample.get("part", 0)
        draws = ctx.rng.integers(1, 99, 2 if batching is None else ctx.rng.integers(6))
        return {"ids": np.array([mark, *draws])}

    def reader(rank, place):
        shards = sources.ShuffleBuffer(sources.JSONLines(folder / "*.jsonl"), 9)
        return ar.Reader(
            shards if is_stream else records(count),
            [spoil, *[several] * has_yield, *[same] * has_async, tokens],
            batch_size=batch_size,
            batching=batching,
            shuffle=not is_stream,
            rank=rank,
            world_size=ranks,
            epoch_steps=steps,
            keep_step=bool(steps),
            on_error="skip",
            max_errors=9999,
            pool=place,
        )

    def run(reader):
        for epoch in range(reader.current_epoch, 3 if steps else 1):
            for batch in itertools.islice(reader.epoch(epoch), steps if seed % 2 else None):
                yield epoch, batch["ids"].tolist(), [failure.index for failure in batch.failures]

    marks = Counter()
    for rank in range(ranks):
        with reader(rank, places[0]) as first:
            expected = list(run(first))
        assert not steps or [epoch for epoch, *_ in expected] == sorted([0, 1, 2] * steps)
        marks.update(-1 - n for _, rows, _ in expected for row in rows for n in row if n < 0)
        found, state = [], None
        for stride in [*rng.choices([1, 2, 5], k=3), None]:
            with reader(rank, places[1]) as again:
                again.load_state_dict(state or again.state_dict())
                found += itertools.islice(run(again), stride)
                state = json.loads(json.dumps(again.state_dict()))
        assert found == expected
    good = [n for n in range(count) if n % 11 != 7]
    whole = {4 * n + part for n in good for part in range(parts[n] if has_yield else 1)}
    assert marks.keys() <= whole if steps else marks == Counter(whole)


@pytest.mark.parametrize("seed", range(30))
def test_any_steps_give_the_same_batches_on_any_workers_and_resume_anywhere(
    seed, tmp_path, pool, threads
):
    check_case(seed, tmp_path, [pool if seed % 3 == 0 else threads, threads])
