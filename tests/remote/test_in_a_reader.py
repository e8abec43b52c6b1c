import subprocess
import sys
import threading
import traceback

import pytest

import asyncreader as ar
from asyncreader import sources
from tests.remote.tars import pack, payload, shard


def first_byte(sample, ctx):
    return {"label": sample["label"], "byte": sample["data"][0]}


def open_reader(source, **options):
    return ar.Reader(source, [first_byte], **{"batch_size": 4, "workers": 0, **options})


def column(batches, field="label"):
    return [value for batch in batches for value in batch[field][batch.valid].tolist()]


def publish(server, count, query=""):
    server.files.update({str(number): bytes([number]) * 5000 for number in range(count)})
    return [{"path": f"{server.url}/{number}{query}", "label": number} for number in range(count)]


def test_read_concurrency_does_not_depend_on_the_workers(server):
    records = publish(server, 32)
    together = threading.Barrier(16, timeout=20)

    def hold():
        together.wait()

    server.faults.update({name: [hold] for name in server.files})
    with open_reader(records, read_concurrency=16, storage=sources.Storage(retries=0)) as reader:
        assert column(reader, "byte") == list(range(32))


def test_a_failure_follows_the_policy_and_shows_no_secret(server):
    records = publish(server, 8, "?token=hunter2")
    del server.files["5"]
    with open_reader(records, on_error="skip") as reader:
        assert column(reader) == [0, 1, 2, 3, 4, 6, 7]
        assert "hunter2" not in repr([vars(failure) for failure in reader.failures])
    with pytest.raises(ar.SampleError, match="HTTP 404") as caught, open_reader(records) as reader:
        column(reader)
    assert (caught.value.path, caught.value.stage) == (f"{server.url}/5", "read")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_exit_with_reads_in_flight_prints_nothing(server):
    publish(server, 1)
    server.files["s.tar"] = shard(range(60), 100_000)
    script = f"""
import asyncreader as ar
with ar.Reader([{{"path": "{server.url}/0"}}] * 5000, [], batch_size=64, workers=0) as reader:
    next(iter(reader))
unfinished = iter(ar.sources.TarShards("{server.url}/s.tar"))
next(unfinished)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.fixture
def shards(server):
    for number in range(4):
        server.files[f"{number}.tar"] = shard(range(5 * number, 5 * number + 5))
    return sources.TarShards(f"{server.url}/{{0..3}}.tar", shuffle=True)


def test_shuffled_shards_give_each_sample_once_an_epoch(shards):
    with open_reader(sources.ShuffleBuffer(shards, 6)) as reader:
        first, second, again = (list(reader.epoch(epoch)) for epoch in (0, 1, 0))
    assert column(again) == column(first) != column(second)
    assert sorted(column(first)) == sorted(column(second)) == list(range(20))
    assert column(first, "byte") == [payload(label)[0] for label in column(first)]


def test_ranks_share_a_stream_of_shards_in_step(shards):
    steps = []
    for rank in range(3):
        with open_reader(sources.ShuffleBuffer(shards, 6), rank=rank, world_size=3) as reader:
            steps.append(list(reader))
    assert [len(batches) for batches in steps] == [2, 2, 2]
    assert sorted(label for batches in steps for label in column(batches)) == list(range(20))


def test_a_bad_sample_is_skipped_but_a_cut_shard_is_an_error(tmp_path):
    (tmp_path / "0.tar").write_bytes(pack([("a.jpg", b"A"), ("a.cls", b"cat")]))
    (tmp_path / "1.tar").write_bytes(shard(range(9))[: 7 * 2560 + 600])
    batches = []
    with open_reader(sources.TarShards(tmp_path / "*.tar"), on_error="skip") as reader:
        with pytest.raises(ar.SampleError, match=r"1\.tar: the shard is cut short"):
            batches.extend(reader)
        assert [failure.path for failure in reader.failures] == [f"{tmp_path}/0.tar/a"]
    assert column(batches) == list(range(7))
