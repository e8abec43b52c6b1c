"""Bad options, bad samples and the error policies."""

import errno
import os
import pickle
import threading

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops, sources

from .support import epoch_of, indices_of, paint, records, snapshot


def spoil(bad=(), rejected=()):
    def transform(sample, ctx):
        if sample["n"] in bad:
            raise ValueError(f"bad {sample['n']}")
        return None if sample["n"] in rejected else paint(sample, ctx)

    return transform


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"batch_size": None}, "batch_size is required"),
        ({"batch_size": 0}, "batch_size"),
        ({"batch_size": 2.5}, "batch_size"),
        ({"on_error": "ignore"}, "on_error"),
        ({"rank": 2, "world_size": 2}, "rank=2"),
        ({"workers": -1}, "workers"),
        ({"workers": 0, "sample_timeout": 1}, "sample_timeout needs worker processes"),
        ({"workers": 1, "pool": ar.Pool(1)}, "not both"),
        ({"cache": "lots"}, "8GB"),
        ({"cache": "1GB", "transforms": paint}, "nothing to keep"),
        ({"transforms": [ops.Decode]}, r"write Decode\(\)"),
        ({"transforms": [lambda image: image]}, "ops.Apply"),
        ({"sampler": [0, 1]}, "steps"),
        ({"sampler": ar.WeightedSampler([1, 2])}, "2 weights"),
        ({"max_wait": 1, "world_size": 2}, "max_wait"),
        ({"source": "list.txt"}, "ImageList"),
        ({"source": iter([]), "shuffle": True}, "ShuffleBuffer"),
    ],
)
def test_bad_options_are_refused_when_the_reader_is_built(options, words):
    with pytest.raises(ar.ConfigError, match=words):
        ar.Reader(**{"source": records(4), "batch_size": 2, **options})


def test_a_reader_must_be_entered():
    with pytest.raises(ar.ReaderError, match="with reader"):
        iter(ar.Reader(records(4), batch_size=2))


def test_an_unpicklable_transform_is_named():
    lock = threading.Lock()

    def guarded(sample, ctx):
        with lock:
            return sample

    with pytest.raises(ar.ConfigError, match=r"transforms\[1\].*guarded.*lock"):
        epoch_of(ar.Reader(records(4), [paint, guarded], batch_size=2, workers=1))
    assert len(epoch_of(ar.Reader(records(4), [paint, guarded], batch_size=2, workers=0))) == 2


def test_a_transform_that_a_worker_cannot_load(pool):
    class Unloadable:
        def __call__(self, sample, ctx): ...

        def __reduce__(self):
            return __import__, ("no_such_module",)

    with pytest.raises(ar.ConfigError, match="no_such_module"):
        epoch_of(ar.Reader(records(4), Unloadable(), batch_size=2, pool=pool, on_error="skip"))


def test_a_corrupt_image_is_named_after_the_batches_before_it(photos, tmp_path, pool):
    (tmp_path / "cut.jpg").write_bytes((photos.parent / "0.jpg").read_bytes()[:900])
    listed = tmp_path / "list.txt"
    listed.write_text(f"{photos.parent}/1.jpg 0\n\n{photos.parent}/2.jpg 0\ncut.jpg 1\n")
    chain = [ops.Decode(), ops.Resize(8)]
    with ar.Reader(sources.ImageList(listed, tmp_path), chain, batch_size=2, pool=pool) as reader:
        batches = iter(reader)
        assert next(batches).indices.tolist() == [0, 1]
        for _ in range(2):  # A failed pass never looks as if it had ended.
            with pytest.raises(ar.SampleError, match=r"cut\.jpg.*list\.txt:4") as caught:
                next(batches)
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.path, error.index, error.stage) == (str(tmp_path / "cut.jpg"), 2, "transform")
    assert reader.failures.count == 1


@pytest.mark.parametrize(
    ("transform", "words"),
    [
        (lambda sample, ctx: 3, "returned int"),
        (lambda sample, ctx: {"x": threading.Lock()}, "'x' cannot leave the worker"),
        (lambda sample, ctx: ctx.read(["/no/such/frame.jpg"]), r"frame\.jpg.*No such file"),
    ],
)
def test_a_misbehaving_transform_fails_its_sample(pool, transform, words):
    with pytest.raises(ar.SampleError, match=words):
        epoch_of(ar.Reader(records(2), transform, batch_size=2, pool=pool))


def test_an_error_in_a_mix_is_never_skipped(pool):
    reader = ar.Reader(
        records(4), batch_size=2, mix=lambda b, ctx: 1 / 0, on_error="skip", pool=pool
    )
    with pytest.raises(ar.SampleError, match="ZeroDivisionError") as caught:
        epoch_of(reader)
    assert caught.value.stage == "mix"


def test_what_is_no_file_is_an_error_not_a_hang(tmp_path, pool):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "big").write_bytes(bytes(101))
    paths = [tmp_path, tmp_path / "pipe", "/dev/zero", tmp_path / "gone", tmp_path / "big"]
    source = [*({"path": path} for path in paths), ("a", "tuple"), {"data": b""}]
    reader = ar.Reader(source, batch_size=7, on_error="skip", max_file_bytes=100, pool=pool)
    [batch] = epoch_of(reader)
    causes = ["a folder", "a pipe", "a device", "No such file", "max_file_bytes", "not tuple"]
    for failure, cause in zip(batch.failures, causes, strict=True):
        assert cause in str(failure)
        assert failure.stage == "read"
    assert [failure.path for failure in batch.failures[:5]] == list(map(str, paths))


def test_skip_closes_up_and_reports_everything(pool):
    transform = spoil(bad={1, 4, 5, 6}, rejected={7, 10})
    reader = ar.Reader(records(12), transform, batch_size=4, on_error="skip", pool=pool)
    with reader:
        for _ in range(2):  # Shapes are known the second time, so rows are written in place.
            first, last = reader
            assert first["image"][:, 0, 0, 0].tolist() == first.indices.tolist() == [0, 2, 3]
            assert last["image"][:, 0, 0, 0].tolist() == [8, 9, 11]
            assert [failure.index for failure in last.failures] == [4, 5, 6]
            assert last.rejected == [7, 10]
    assert (reader.failures.count, reader.failures.rejected) == (8, 4)
    assert [failure.index for failure in reader.failures] == [1, 4, 5, 6] * 2


def test_a_rejection_is_no_error(pool):
    reader = ar.Reader(records(40), spoil(rejected=range(1, 40)), batch_size=4, pool=pool)
    assert indices_of(epoch_of(reader)) == [0]
    assert (reader.failures.count, reader.failures.rejected) == (0, 39)


def test_replace_fills_batches_reproducibly(pool):
    def run(**options):
        transform = spoil(bad=range(0, 16, 2), rejected={3})
        reader = ar.Reader(records(16), transform, batch_size=4, on_error="replace", **options)
        batches = epoch_of(reader)
        assert (reader.failures.count, reader.failures.rejected) == (8, 1)
        return batches

    batches = run(pool=pool)
    assert [batch["image"][:, 0, 0, 0].tolist() for batch in batches] == [
        batch.indices.tolist() for batch in batches
    ]
    assert len(indices_of(batches)) == 16
    assert set(indices_of(batches)) == {1, 5, 7, 9, 11, 13, 15}
    assert list(map(snapshot, run(workers=0))) == list(map(snapshot, batches))


def test_replacements_stay_inside_a_samplers_split(pool):
    class FirstTen:
        def steps(self, size, epoch, seed, rank, world_size):
            return [range(5), range(5, 10)]

    reader = ar.Reader(
        records(999), spoil(range(6)), sampler=FirstTen(), on_error="replace", pool=pool
    )
    assert set(indices_of(epoch_of(reader))) == {6, 7, 8, 9}


def test_replace_gives_up_when_everything_is_rejected(pool):
    reader = ar.Reader(records(4), lambda s, ctx: None, batch_size=4, on_error="replace", pool=pool)
    with pytest.raises(ar.ReaderError, match="replacements in a row"):
        epoch_of(reader)


@pytest.mark.parametrize(
    ("size", "option", "allowed"), [(50, None, 10), (2000, None, 20), (50, 0, 0)]
)
def test_max_errors(pool, size, option, allowed):
    def run(count):
        options = {"batch_size": 50, "on_error": "skip", "max_errors": option, "pool": pool}
        return epoch_of(ar.Reader(records(size), spoil(range(count)), **options))

    assert len(indices_of(run(allowed))) == size - allowed
    with pytest.raises(ar.ReaderError, match=f"max_errors={allowed}.*bad {allowed}"):
        run(allowed + 1)


def test_failures_are_bounded_but_counted_exactly(pool):
    options = {"batch_size": 200, "on_error": "skip", "max_errors": 5000, "pool": pool}
    reader = ar.Reader(records(1201), spoil(range(1, 1201)), **options)
    epoch_of(reader)
    assert (len(reader.failures), reader.failures.count) == (1000, 1200)
    assert reader.failures[-1].index == 1200


@pytest.mark.parametrize("size", [3, 1_000_000])
@pytest.mark.parametrize("policy", ["raise", "skip", "replace"])
def test_a_wrong_root_fails_under_any_policy(pool, policy, size):
    source = [{"path": "/wrong/root/a.jpg"}] * size
    reader = ar.Reader(source, batch_size=64, on_error=policy, max_errors=10**9, pool=pool)
    with pytest.raises(ar.ReaderError, match=r"/wrong/root/a\.jpg"):
        epoch_of(reader)
    assert reader.stats().stages["read"].samples < 5000


def test_transient_read_errors_are_retried_and_others_are_not(pool):
    class Flaky(sources.Read):
        def __init__(self, code, failures):
            self.code, self.failures, self.calls = code, failures, 0

        def read(self):
            self.calls += 1
            if self.calls <= self.failures:
                raise OSError(self.code, os.strerror(self.code))
            return b"ok"

    reads = [Flaky(errno.ESTALE, 2), Flaky(errno.EACCES, 1), Flaky(errno.EIO, 99)]
    reader = ar.Reader([{"data": read} for read in reads], batch_size=3, on_error="skip", pool=pool)
    [batch] = epoch_of(reader)
    assert batch["data"] == [b"ok"]
    assert [read.calls for read in reads] == [3, 1, 5]
    assert "tried 5 times" in str(batch.failures[1])


def test_exhausted_memory_is_a_clear_error_under_any_policy(pool, monkeypatch):
    monkeypatch.setattr("asyncreader.base.host.available_memory", lambda: 1 << 20)
    source = [{"x": np.zeros(5000)}] * 4
    with pytest.raises(ar.ReaderError, match=r"shared memory.*too little memory"):
        epoch_of(ar.Reader(source, batch_size=2, on_error="skip", pool=pool))


def test_a_sample_that_does_not_fit_its_slot_fails_alone(pool):
    source = [{"ids": [1, 2]}, {"ids": ["x"]}, {"ids": [3]}]
    slots = [ar.feed.Slot("ids", [-1], "int64", level=1)]
    [batch] = epoch_of(ar.Reader(source, batch_size=3, slots=slots, on_error="skip", pool=pool))
    assert batch["ids"].tolist() == [[1, 2], [3]]
    assert [(failure.index, failure.stage) for failure in batch.failures] == [(1, "batch")]
