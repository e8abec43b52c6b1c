"""Shards by rank, `epoch_size` and `interleave`."""

import collections
import itertools

import pytest

import asyncreader as ar
from asyncreader.sources import Mixture, ShuffleBuffer
from tests.streams.shards import labels, on_disk, on_server
from tests.streams.test_resume import go_on, reader_of, stop_after
from tests.streams.trees import Counting, Restarting


def epochs_of_ranks(make, ranks, epoch=0, **options):
    found = []
    for rank in range(ranks):
        with reader_of(make(), rank=rank, world_size=ranks, **options) as reader:
            found.append(list(reader.epoch(epoch)))
            assert len(found[-1]) == len(reader)
    return found


def test_each_rank_reads_only_its_own_shards_and_others_in_the_next_epoch(server):
    shards, owned = on_server(server, "tar", [4] * 12), collections.defaultdict(list)
    for epoch, rank in itertools.product(range(2), range(3)):
        server.requests.clear()
        stream = ShuffleBuffer(shards(shuffle=True, interleave=2), 5)
        with reader_of(stream, rank=rank, world_size=3, epoch_size=48, seed=rank) as reader:
            seen = labels(reader.epoch(epoch))
        read = sorted(int(target[1:4]) for target, _ in server.requests)
        assert sorted(seen) == [4 * shard + n for shard in read for n in range(4)]
        owned[epoch].append(read)
    assert all(sorted(itertools.chain(*read)) == list(range(12)) for read in owned.values())
    assert owned[0] != owned[1]


@pytest.mark.parametrize(("count", "ranks"), [(5, 2), (4, 3), (7, 4), (2, 4)])
def test_shards_that_do_not_divide_evenly_still_give_each_sample_once(tmp_path, count, ranks):
    shards = on_disk(tmp_path, "jsonl", [12] * count)
    found = epochs_of_ranks(lambda: shards(shuffle=True), ranks, epoch_size=12 * count)
    assert sorted(labels(itertools.chain(*found))) == list(range(12 * count))
    indices = [n for batch in itertools.chain(*found) for n in batch.indices[batch.valid]]
    assert sorted(indices) == list(range(12 * count))


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("size", [1, 15, 16, 31, 100])
def test_epoch_size_keeps_ranks_in_step_over_uneven_shards(tmp_path, size, drop_last):
    shards = on_disk(tmp_path, "jsonl", [2, 9, 30])
    found = epochs_of_ranks(shards, 3, epoch_size=size, drop_last=drop_last)
    assert len({tuple(len(batch.valid) for batch in batches) for batches in found}) == 1
    assert len(labels(itertools.chain(*found))) == (size // 15 * 15 if drop_last else size)
    assert (first := labels(found[0])) == list(range(len(first)))  # Each round has the next shard.


def test_the_other_sources_of_a_mixture_are_shared_out_too(tmp_path):
    shards = on_disk(tmp_path, "tar", [6] * 2)
    one = on_disk(tmp_path, "jsonl", [6], 12)
    listed = [{"label": n} for n in range(18, 24)]
    make = lambda: Mixture([shards(), one(), listed, Counting(6, 24)], [1] * 4, shuffle=True)  # noqa: E731
    only_label = lambda sample, ctx: {"label": sample["label"]}  # noqa: E731
    found = epochs_of_ranks(make, 2, epoch_size=30, transforms=only_label)
    assert sorted(labels(itertools.chain(*found))) == list(range(30))


def test_a_first_step_that_fails_is_filled_on_a_rank_with_its_own_shards(tmp_path):
    spoil = lambda sample, ctx: sample if sample["label"] else 1 / 0  # noqa: E731
    options = {"epoch_size": 6, "batch_size": 1, "transforms": spoil, "on_error": "skip"}
    found = epochs_of_ranks(on_disk(tmp_path, "jsonl", [3, 3]), 2, **options)
    assert [labels(batches) for batches in found] == [[1, 2], [3, 4, 5]]


def test_an_endless_stream_gets_a_length_and_one_with_a_state_goes_on():
    with reader_of(({"label": n} for n in itertools.count()), epoch_size=12) as reader:
        assert (len(reader), labels(reader)) == (3, list(range(12)))
    with reader_of(Restarting(30, 0), epoch_size=12) as reader:
        assert [n for _ in range(3) for n in labels(reader)] == [n % 30 for n in range(36)]


def test_mistakes_with_epoch_size(tmp_path):
    with pytest.raises(TypeError, match="epoch_size"):
        len(reader_of(iter([])))
    with pytest.raises(ar.ConfigError, match="for a stream"):
        reader_of([{}], epoch_size=1)
    with pytest.raises(ar.ConfigError, match="epoch_size must be"):
        reader_of(iter([]), epoch_size=0)
    empty = reader_of(on_disk(tmp_path, "tar", [0])(), epoch_size=1)
    with empty, pytest.raises(ar.ReaderError, match="no record"):
        list(empty)


def test_ranks_that_read_the_whole_stream_resume_on_any_number(tmp_path):
    shards = on_disk(tmp_path, "tar", [10] * 5)
    stops = [stop_after(2, ShuffleBuffer(shards(), 7), rank=r, world_size=2) for r in range(2)]
    assert stops[0][1] == stops[1][1]
    seen = stops[0][0] + stops[1][0]
    for rank in range(3):
        seen += go_on(
            stops[0][1], ShuffleBuffer(shards(), 7), rank=rank, world_size=3, batch_size=4
        )
    assert sorted(seen) == list(range(50))


def test_ranks_with_their_own_shards_resume_on_as_many_or_between_epochs(tmp_path, caplog):
    shards, options = on_disk(tmp_path, "tar", [10] * 6), {"epoch_size": 60, "world_size": 2}
    stream = lambda: ShuffleBuffer(shards(shuffle=True), 7)  # noqa: E731
    (_, of_rank_0), (seen, own) = (stop_after(2, stream(), rank=r, **options) for r in range(2))
    rest = go_on(own, stream(), rank=1, **options)
    assert (len({*seen, *rest}), caplog.text) == (30, "")
    assert go_on(of_rank_0, stream(), rank=1, batch_size=3, **options) == rest
    assert "given rank 0's state" in caplog.text
    for ranks in (1, 3):
        with pytest.raises(ar.ConfigError, match="rank 1 of 2, which read their own shards"):
            go_on(own, stream(), epoch_size=60, world_size=ranks)
    _, between = stop_after(99, stream(), rank=1, **options)
    seen = [
        n for r in range(3) for n in go_on(between, stream(), epoch_size=60, rank=r, world_size=3)
    ]
    assert sorted(seen) == list(range(60))


def test_interleave_takes_a_record_from_each_open_shard_in_turn(tmp_path):
    shards = on_disk(tmp_path, "tar", [1, 4, 0, 2, 3])
    assert [r["label"] for r in shards(interleave=2)] == [0, 1, 5, 2, 6, 3, 7, 4, 8, 9]
    assert [r["label"] for r in shards(interleave=9)] == [0, 1, 5, 7, 2, 6, 8, 3, 9, 4]


def test_a_seed_keeps_its_batches_whatever_numpy_shuffles_with(tmp_path):
    shards, found = on_disk(tmp_path, "tar", [2] * 7), []
    listed = [{"label": n} for n in range(9)]
    for stream, options in [
        (ShuffleBuffer(shards(shuffle=True), 4), {"rank": 1, "world_size": 2}),
        (shards(shuffle=True), {"rank": 1, "world_size": 3, "epoch_size": 30}),
        (Mixture([shards(shuffle=True), shards()], [2, 1], on_end="restart"), {"batch_size": 15}),
        (Mixture([listed], [1], shuffle=True), {}),
    ]:
        with reader_of(stream, seed=5, **options) as reader:
            found.append(labels(itertools.islice(reader.epoch(2), 2)))
    assert found == VERSION_3


VERSION_3 = [
    [3, 0, 6, 7, 9, 8, 12],
    [11, 0, 1, 8, 9, 2, 3, 10, 11, 1],
    [4, 5, 0, 10, 11, 2, 1, 2, 3, 3, 4, 5, 0, 1, 6, 8, 9, 6, 7, 12, 13, 7, 12, 13, 8, 9, 10, 4,
     5, 6],
    [6, 2, 1, 8, 7, 0, 3, 5, 4],
]  # fmt: skip


@pytest.mark.parametrize(("lengths", "ranks"), [([3, 0], 2), ([1, 5, 5], 3), ([0, 2], 4)])
def test_a_source_that_restarts_takes_a_rank_through_all_its_shards(tmp_path, lengths, ranks):
    shards = on_disk(tmp_path / "few", "jsonl", lengths)
    other = on_disk(tmp_path / "many", "jsonl", [1] * ranks)  # So that the ranks have parts.
    for rank in range(ranks):
        stream = Mixture([shards(), other()], [1, 1e-9], on_end="restart")
        with reader_of(stream, rank=rank, world_size=ranks, epoch_size=88 * ranks) as reader:
            assert set(labels(reader)) == set(range(sum(lengths)))
