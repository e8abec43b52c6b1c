"""Epochs as stretches of endless rounds, and what a state may be loaded into."""

import itertools
import json
import threading
import time
from collections import Counter

import pytest

import asyncreader as ar
from asyncreader import ops
from asyncreader.sources import JSONLines, Mixture, Parquet, ShuffleBuffer, Storage
from tests.engine.support import wait_for
from tests.streams.shards import json_lines, labels, on_disk, on_server, parquet_of
from tests.streams.test_resume import go_on, reader_of, stop_after
from tests.streams.trees import Counting, Restarting


def endless():
    return ({"label": n} for n in itertools.count())


@pytest.mark.parametrize("make", [endless, lambda: Restarting(999, 0)])
@pytest.mark.parametrize("steps", [2, 4, None])
def test_nothing_is_dropped_at_an_epochs_end_however_the_loop_stops(make, steps):
    with reader_of(ShuffleBuffer(make(), 8), epoch_size=20) as reader:
        seen = [n for _ in range(6) for n in labels(itertools.islice(reader, steps))]
    assert seen == [r["label"] for r in itertools.islice(ShuffleBuffer(endless(), 8), len(seen))]


def test_an_epoch_out_of_turn_begins_at_its_round(tmp_path):
    shards = on_disk(tmp_path, "jsonl", [5] * 4)
    with reader_of(ShuffleBuffer(shards(shuffle=True), 6), epoch_size=20) as reader:
        in_turn = [labels(reader) for _ in range(3)]
        assert [labels(reader.epoch(n)) for n in (2, 0)] == [in_turn[2], in_turn[0]]


def test_no_record_is_starved_by_uneven_shards(tmp_path):
    shards, seen = on_disk(tmp_path, "jsonl", [20, 60]), Counter()
    for rank in range(2):
        with reader_of(shards(), epoch_size=80, rank=rank, world_size=2) as reader:
            seen.update(n for _ in range(2) for n in labels(reader))
    assert seen == dict.fromkeys(range(80), 2)


@pytest.mark.parametrize("seed", range(4))
def test_a_mixture_that_stops_fills_a_rank_for_which_one_source_has_nothing(tmp_path, seed):
    shards, seen = on_disk(tmp_path, "jsonl", [90] * 3), []
    for rank in range(3):
        mixture = Mixture([shards(), [{"label": -1}]], [1, 3], on_end="stop")
        with reader_of(mixture, epoch_size=30, rank=rank, world_size=3, seed=seed) as reader:
            seen += [n for _ in range(2) for n in labels(reader)]
    from_shards = [n for n in seen if n >= 0]
    assert len(seen) == 60 and len(set(from_shards)) == len(from_shards) >= 40


def odd(sample, ctx):
    return sample if sample["label"] % 2 else None


def test_replace_fills_an_epoch_also_after_a_resume():
    options = {"transforms": odd, "on_error": "replace", "epoch_size": 23}
    seen, state = stop_after(2, Restarting(999, 0), **options)
    assert seen + go_on(state, Restarting(999, 0), **options) == list(range(1, 46, 2))
    with reader_of(endless(), **options) as reader:
        assert labels(reader) + labels(reader) == list(range(1, 92, 2))


@pytest.mark.parametrize("kind", [Counting, Restarting])
@pytest.mark.parametrize("steps", [0, 3])
def test_an_earlier_state_rewinds_a_live_reader(kind, steps):
    with reader_of(ShuffleBuffer(kind(200, 0), 30)) as reader:
        labels(itertools.islice(batches := reader.epoch(0), steps))
        state, expected = reader.state_dict(), labels(itertools.islice(batches, 9))
        reader.load_state_dict(state)
        assert labels(itertools.islice(reader, 9)) == expected


@pytest.mark.parametrize("kind", [Counting, Restarting])
def test_a_state_is_right_in_an_epoch_that_follows_one_that_was_left(kind):
    with reader_of(ShuffleBuffer(kind(900, 0), 30)) as reader:
        next(iter(reader))
        next(batches := iter(reader))
        state, rest = reader.state_dict(), labels(batches)
    assert go_on(state, ShuffleBuffer(kind(900, 0), 30)) == rest


def test_weights_may_change_at_a_resume(tmp_path):
    one, other = on_disk(tmp_path, "jsonl", [50] * 2), on_disk(tmp_path / "b", "jsonl", [100], 100)
    mixed = lambda *weights: ShuffleBuffer(Mixture([one(), other()], weights), 9)  # noqa: E731
    seen, state = stop_after(4, mixed(1, 0))
    rest = go_on(state, mixed(1, 99))
    assert sorted(seen + rest) == list(range(200))
    assert max(seen) < 100 and sum(label >= 100 for label in rest[:100]) > 85


def test_ranks_with_no_good_record_at_hand_resume_with_the_same_filler(tmp_path):
    shards = on_disk(tmp_path, "jsonl", [40, 40])
    reject = lambda sample, ctx: None if 10 <= sample["label"] < 30 else sample  # noqa: E731

    def rows(state):
        with reader_of(shards(), transforms=reject, epoch_size=80, world_size=2, rank=0) as reader:
            reader.load_state_dict(state or reader.state_dict())
            return [(b["label"].tolist(), b.valid.tolist(), reader.state_dict()) for b in reader]

    whole = rows(None)
    for done, (*_, state) in enumerate(whole, 1):
        assert [row[:2] for row in rows(state)] == [row[:2] for row in whole[done:]]


@pytest.mark.parametrize("bad", [{6}, {1, 4, 6}, {3, 4, 5, 6}])
@pytest.mark.parametrize("rank", range(3))
def test_ranks_keep_in_step_when_a_shared_stream_ends_in_bad_records(tmp_path, rank, bad):
    shards = on_disk(tmp_path, "jsonl", [7])
    reject = lambda sample, ctx: None if sample["label"] in bad else sample  # noqa: E731

    def steps(state):
        options = {"transforms": reject, "batch_size": 1, "world_size": 3, "rank": rank}
        with reader_of(shards(), **options) as reader:
            reader.load_state_dict(state or reader.state_dict())
            return [(b["label"][b.valid].tolist(), reader.state_dict()) for b in reader]

    whole = steps(None)
    labels = [[n] if n < 7 and n not in bad else [] for n in range(rank, 9, 3)]
    assert [step[0] for step in whole] == labels
    for done, (_, state) in enumerate(whole, 1):
        assert [step[0] for step in steps(state)] == labels[done:]


def test_states_that_are_not_of_one_step_of_all_ranks_are_refused(tmp_path):
    shards, options = on_disk(tmp_path, "tar", [10] * 3), {"epoch_size": 30, "world_size": 3}
    states = [stop_after(1 + (r == 2), shards(), rank=r, **options)[1] for r in range(3)]
    for given, words in [(states, "same step"), (states[:2], r"lacks \[2\]")]:
        with pytest.raises(ar.ConfigError, match=words):
            reader_of(shards(), epoch_size=30).load_state_dict(given)


def test_a_state_does_not_grow_with_each_change_of_ranks(tmp_path):
    shards, states, sizes = on_disk(tmp_path, "jsonl", [200] * 6), [], []
    for ranks in [3, 2] * 5:
        given, states = states, []
        for rank in range(ranks):
            options = {"rank": rank, "world_size": ranks, "epoch_size": 1200}
            with reader_of(ShuffleBuffer(shards(), 10), **options) as reader:
                reader.load_state_dict(given or reader.state_dict())
                next(iter(reader))
                states.append(reader.state_dict())
        sizes.append(len(json.dumps(states)))
    assert max(sizes) < 6000


def test_other_options_of_a_source_are_refused_by_name(tmp_path):
    (path := tmp_path / "a.parquet").write_bytes(
        parquet_of({"label": [1], "a": [b"a"], "b": [b"b"]})
    )
    _, state = stop_after(0, Parquet(path, data="a"))
    for options, name in [({"data": "b"}, "data"), ({"data": "a", "columns": "label"}, "columns")]:
        with pytest.raises(ar.ConfigError, match=f"its {name} is"):
            reader_of(Parquet(path, **options)).load_state_dict(state)


def test_leaving_stops_a_buffer_that_is_filling():
    pulled, closed = [], threading.Event()

    def slow():
        try:
            for n in itertools.count():
                pulled.append(time.sleep(0.001))
                yield {"label": n}
        finally:
            closed.set()

    with reader_of(ShuffleBuffer(slow(), 10**7)) as reader:
        iter(reader)
        wait_for(lambda: pulled)
    assert closed.wait(10)


def test_shards_use_the_readers_storage(server):
    storage = Storage(client_options={"default_headers": {"X-Team": "ours"}})
    with reader_of(on_server(server, "tar", [2, 2])(), storage=storage) as reader:
        assert labels(reader) == [0, 1, 2, 3]
    assert {headers["X-Team"] for _, headers in server.requests} == {"ours"}


def test_a_followed_file_is_prompt_and_resumes(tmp_path):
    (path := tmp_path / "log.jsonl").write_bytes(json_lines(range(3)))
    seen, state = stop_after(1, JSONLines(path, follow=True), max_wait=0.01)
    path.write_bytes(json_lines(range(5)))
    with reader_of(JSONLines(path, follow=True), max_wait=0.01) as reader:
        reader.load_state_dict(state)
        batches = iter(reader)
        while len(seen) < 5:
            seen += labels([next(batches)])
    assert seen == list(range(5))


def test_a_followed_file_that_was_emptied_and_has_grown_again_is_an_error(tmp_path):
    (path := tmp_path / "log.jsonl").write_bytes(json_lines([0]))
    next(records := iter(JSONLines(path, follow=True)))
    path.write_bytes(json_lines(range(5, 9)))
    with pytest.raises(ar.SampleError, match="cut short"):
        next(records)


def test_a_path_is_data_unless_files_are_asked_for(tmp_path):
    (path := tmp_path / "a.jsonl").write_text('{"path": "a.jsonl"}\n')
    with reader_of(JSONLines(path)) as reader:
        assert [dict(batch) for batch in reader] == [{"path": ["a.jsonl"]}]
    with reader_of(JSONLines(path), transforms=ops.Decode()) as reader:
        with pytest.raises(ar.SampleError) as caught:
            list(reader)
        assert (caught.value.path, caught.value.stage) == (str(path), "transform")


@pytest.mark.parametrize("named", ["../secret", "{}/secret", "link", "http://127.0.0.1:9/secret"])
def test_a_path_in_a_followed_log_must_lie_under_the_root(tmp_path, named):
    (root := tmp_path / "uploads").mkdir()
    (tmp_path / "secret").write_bytes(b"secret")
    (root / "link").symlink_to(tmp_path / "secret")
    (root / "good").write_bytes(b"good")
    lines = (json.dumps({"path": name}) + "\n" for name in (named.format(tmp_path), "good"))
    (log := tmp_path / "log.jsonl").write_text("".join(lines))
    with reader_of(JSONLines(log, root=root, follow=True), batch_size=2, on_error="skip") as reader:
        batch = next(iter(reader))
    assert batch["data"] == [b"good"]
    assert "does not lie under" in batch.failures[0].reason
