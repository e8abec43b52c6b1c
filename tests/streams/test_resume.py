"""After a resume come exactly the batches that would have come."""

import itertools
import json
import shutil

import pytest

import asyncreader as ar
from asyncreader.sources import Mixture, ShuffleBuffer
from tests.streams.shards import FORMATS, contents, labels, on_disk, on_server
from tests.streams.trees import Counting, Restarting

EPOCHS = 2


def augment(sample, ctx):
    if ctx.rng.random() < 0.1 and ctx._key[-1] == 0:  # Not when it is tried as a filler.
        raise ValueError
    content = bytes(sample.get("data") or sample.get("text", "").encode())
    return {"label": sample["label"], "content": content, "draw": ctx.rng.integers(1 << 62)}


def mix(batch, ctx):
    return {**batch, "mixed": batch["draw"] ^ ctx.rng.integers(1 << 62)}


def run(reader):
    """Yields each batch's bytes, and None after each epoch."""
    for epoch in range(reader.current_epoch, EPOCHS):
        for batch in reader.epoch(epoch):
            fields = [batch[name][batch.valid] for name in ("label", "draw", "mixed")]
            content = list(itertools.compress(batch["content"], batch.valid))
            yield [a.tobytes() for a in (*fields, batch.indices[batch.valid])], content
        yield None


def check_every_step(make, resumed_on, first_on=None, strides=(1, 3), **options):
    """A new reader takes over after every step, and in a second run after every third."""

    def reader(place):
        settings = {"on_error": "skip", "max_errors": 999, "seed": 3, "read_concurrency": 1}
        return ar.Reader(make(), augment, mix=mix, pool=place, prefetch=1, **settings | options)

    with reader(first_on or resumed_on) as undisturbed:
        start, expected = json.dumps(undisturbed.state_dict()), list(run(undisturbed))
    assert len(expected) > EPOCHS
    for stride in strides:
        state = start
        for done in range(0, len(expected), stride):
            again = reader(resumed_on)
            again.load_state_dict(json.loads(state))
            assert json.dumps(again.state_dict()) == state
            with again:
                assert list(itertools.islice(run(again), stride)) == expected[done:][:stride]
            state = json.dumps(again.state_dict())


def kinds_of(folder):
    tars, lines, tables = (
        on_disk(folder, kind, [5, 0, 1, 7, 4], 100 * n)
        for n, kind in enumerate(["tar", "jsonl.gz", "parquet"])
    )
    listed = [{"label": 900 + n} for n in range(4)]
    return {
        "tar": lambda: tars(shuffle=True),
        "lines": lambda: lines(interleave=2),
        "parquet": lambda: tables(shuffle=True, interleave=3),
        "buffer": lambda: ShuffleBuffer(tars(shuffle=True, interleave=2), 4),
        "user's": lambda: Counting(17, 300),
        "user's async": lambda: ShuffleBuffer(Restarting(17, 400), 3),
        "mixture": lambda: Mixture([lines(), listed, Counting(3, 300)], [2, 1, 1], shuffle=True),
    }


KINDS = ["tar", "lines", "parquet", "buffer", "user's", "user's async", "mixture"]
SETUPS = {
    "plain": {"batch_size": 5},
    "replace": {"batch_size": 5, "on_error": "replace"},
    "ranks": {"batch_size": 3, "rank": 1, "world_size": 2, "drop_last": True},
    "sized": {"batch_size": 4, "rank": 1, "world_size": 2, "epoch_size": 23},
}


@pytest.mark.parametrize(("kind", "setup"), [*zip(KINDS * 2, itertools.cycle(SETUPS))])
def test_each_kind_resumes_at_every_step(tmp_path, threads, kind, setup):
    check_every_step(kinds_of(tmp_path)[kind], threads, strides=[1], **SETUPS[setup])


def test_a_resume_on_worker_processes_gives_the_same_bytes(tmp_path, threads):
    with ar.Pool(workers=2) as pool:
        check_every_step(kinds_of(tmp_path)["buffer"], pool, threads, strides=[2], batch_size=5)


def reader_of(source, **options):
    return ar.Reader(source, **{"batch_size": 5, "workers": 0, **options})


def stop_after(steps, source, **options):
    """The labels of that many batches, and the state after them."""
    with reader_of(source, **options) as reader:
        seen = labels(itertools.islice(reader, steps))
        return seen, json.loads(json.dumps(reader.state_dict()))


def go_on(state, source, **options):
    reader = reader_of(source, **options)
    reader.load_state_dict(state)
    with reader:
        return labels(reader)


@pytest.mark.parametrize("kind", ["tar", "jsonl", "parquet"])
@pytest.mark.parametrize(("size", "interleave"), [(1, 1), (20, 3)])
def test_a_shard_that_has_left_the_buffer_is_not_read_again(server, kind, size, interleave):
    shards = on_server(server, kind, [5] * 40)
    seen, state = stop_after(30, ShuffleBuffer(shards(interleave=interleave), size))
    server.hang_up()
    server.requests.clear()
    rest = go_on(state, ShuffleBuffer(shards(interleave=interleave), size))
    assert sorted(seen + rest) == list(range(200))
    read = {int(target[1:4]) for target, _ in server.requests}
    needed = {label // 5 for label in rest}
    assert read == needed | (set() if kind == "tar" else {0})  # The first has a table's types.
    assert size == 1 or len(needed) < 40 - min(needed)  # Some between have left too.


@pytest.mark.parametrize("kind", ["tar", "jsonl", "parquet"])
@pytest.mark.parametrize("ranges", [True, False])
def test_a_resume_jumps_into_a_remote_shard_if_the_server_allows(server, kind, ranges):
    shards, server.ranges = on_server(server, kind, [30], size=250_000), ranges
    seen, state = stop_after(5, shards())
    server.requests.clear()
    assert seen + go_on(state, shards()) == list(range(30))
    starts = [int(headers["Range"][6:-1]) for _, headers in server.requests if headers["Range"]]
    assert not ranges or min(starts) > 24 * 250_000


def test_the_state_is_small_however_much_the_buffer_holds(tmp_path):
    shards = on_disk(tmp_path, "jsonl", [7] * 500)
    stream = lambda: ShuffleBuffer(shards(interleave=8), 1000)  # noqa: E731
    seen, state = stop_after(2, stream(), batch_size=1000)
    assert len(json.dumps(state)) < 16_000
    assert sorted(seen + go_on(state, stream(), batch_size=1000)) == list(range(3500))


def test_nothing_is_transformed_twice(tmp_path):
    shards, done = on_disk(tmp_path, "tar", [10] * 4), []
    seen, state = stop_after(4, ShuffleBuffer(shards(), 9))
    note = lambda sample, ctx: done.append(sample["label"]) or sample  # noqa: E731
    go_on(state, ShuffleBuffer(shards(), 9), transforms=note)
    assert sorted(seen + done) == list(range(40))


def test_the_data_may_move(tmp_path, server):
    seen, state = stop_after(3, ShuffleBuffer(on_disk(tmp_path, "tar", [10] * 4)(), 9))
    rest = go_on(state, ShuffleBuffer(on_server(server, "tar", [10] * 4)(), 9))
    assert sorted(seen + rest) == list(range(40))


@pytest.mark.parametrize("kind", ["tar", "jsonl", "parquet"])
@pytest.mark.parametrize("number", range(4))
def test_a_local_shard_of_another_size_is_refused_by_name(tmp_path, kind, number):
    shards = on_disk(tmp_path, kind, [10] * 4)
    _, state = stop_after(3, shards())
    (tmp_path / f"00{number}.{kind}").write_bytes(FORMATS[kind][1](range(30), 20))
    with pytest.raises(ar.ConfigError, match=f"00{number}.{kind} has changed"):
        reader_of(shards()).load_state_dict(state)


@pytest.mark.parametrize("kind", ["tar", "jsonl", "parquet"])
@pytest.mark.parametrize("change", ["others", "two swapped", "shorter"])
def test_a_shard_in_the_buffer_with_other_records_is_refused_by_name(server, kind, change):
    shards = on_server(server, kind, [10] * 4)
    seen, state = stop_after(3, ShuffleBuffer(shards(), 15))
    one, *_, other = (label for label in range(10, 20) if label not in seen)
    now = {
        "others": range(30, 40),
        "two swapped": [{one: other, other: one}.get(label, label) for label in range(10, 20)],
        "shorter": range(10, 19),
    }[change]
    server.files[f"001.{kind}"] = FORMATS[kind][1](now, 20)
    with pytest.raises(ar.ConfigError, match=f"001.{kind} has changed"):
        go_on(state, ShuffleBuffer(shards(), 15))


def test_the_shard_under_way_is_refused_if_it_has_changed(server):
    shards = on_server(server, "tar", [10] * 2)
    _, state = stop_after(1, shards())
    server.files.update(contents("tar", [10], first=50))
    with pytest.raises(ar.ConfigError, match=r"000\.tar has changed"):
        go_on(state, shards())


def test_other_shards_or_settings_are_refused_with_the_reason(tmp_path):
    shards = on_disk(tmp_path, "tar", [10] * 4)
    _, state = stop_after(1, ShuffleBuffer(shards(), 9))
    for source, options, words in [
        (ShuffleBuffer(shards(), 8), {}, "its size is 9"),
        (ShuffleBuffer(shards(interleave=2), 9), {}, "its interleave is 1"),
        (ShuffleBuffer(shards(), 9), {"seed": 1}, "another seed"),
        (ShuffleBuffer(shards(), 9), {"epoch_size": 40}, "another epoch_size"),
        (shards(), {}, "its kind is 'ShuffleBuffer'"),
        ([{}], {}, "another size"),
    ]:
        with pytest.raises(ar.ConfigError, match=words):
            reader_of(source, **options).load_state_dict(state)
    shutil.move(tmp_path / "003.tar", tmp_path / "004.tar")
    with pytest.raises(ar.ConfigError, match=r"to 003\.tar.*to 004\.tar"):
        reader_of(ShuffleBuffer(shards(), 9)).load_state_dict(state)


@pytest.mark.parametrize("stream", [None, [], {}, {"sources": 1}, {"sources": [1]}])
def test_a_damaged_state_is_refused(tmp_path, stream):
    reader = reader_of(on_disk(tmp_path, "tar", [1])())
    with pytest.raises(ar.ConfigError, match="damaged"):
        reader.load_state_dict(reader.state_dict() | {"stream": stream})


def test_a_user_stream_that_has_become_shorter_is_refused():
    _, state = stop_after(1, ShuffleBuffer(Restarting(40, 0), 30))
    with pytest.raises(ar.ConfigError, match="ends before"):
        go_on(state, ShuffleBuffer(Restarting(20, 0), 30))


def test_a_state_saved_after_an_outage_loses_nothing(server):
    shards = on_server(server, "tar", [10] * 4)
    server.faults["002.tar"], states, seen = [404], [], []
    with reader_of(ShuffleBuffer(shards(), 12)) as reader, pytest.raises(ar.SampleError):
        for batch in reader:
            seen = seen + labels([batch])
            states.append((seen, reader.state_dict()))
    assert sorted(seen) == list(range(20))
    for seen, state in states:
        with reader_of(ShuffleBuffer(shards(), 12)) as reader:
            reader.load_state_dict(state)
            more = labels(itertools.islice(reader, 3))  # A second resume, past the outage.
            rest = go_on(reader.state_dict(), ShuffleBuffer(shards(), 12))
        assert sorted(seen + more + rest) == list(range(40))


def test_a_stream_that_cannot_resume_reads_and_says_so_when_asked():
    class Failing(Counting):
        def state_dict(self):
            raise NotImplementedError

    for source, words in [
        (Mixture([Counting(5, 0), iter([{"label": 1}])], [1, 1]), "list_iterator, cannot be"),
        (ShuffleBuffer(Failing(90, 0), 2), "Failing raised NotImplementedError"),
    ]:
        with reader_of(source) as reader:
            assert len(labels(itertools.islice(reader, 1))) == 5
            with pytest.raises(ar.ReaderError, match=f"no state.*{words}"):
                reader.state_dict()
