"""Each caller gets its own result, or its own error."""

import asyncio
import collections
import os
import signal
import threading

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops, sources
from tests.engine.support import first_time, paint, records
from tests.service.support import NEVER, echo, outcomes

pytestmark = pytest.mark.anyio

Pair = collections.namedtuple("Pair", "number name")


@pytest.mark.parametrize("own", [None, 0, 1])
async def test_photos_give_what_a_reader_gives(pool, photos, own):
    chain = [ops.Decode(), ops.Resize(32), ops.Normalize(), ops.ToCHW()]
    images = sources.ImageList(photos, root=photos.parent)
    async with ar.Reader(images, chain, batch_size=24, pool=pool) as reader:
        [expected] = [batch["image"] async for batch in reader]
    uploads = [{"data": (photos.parent / f"{n}.jpg").read_bytes()} for n in range(24)]
    place = {"pool": pool} if own is None else {"workers": own}
    async with ar.Batcher(lambda batch: batch["image"], chain, batch_size=5, **place) as batcher:
        np.testing.assert_array_equal(await outcomes(batcher, uploads), expected)


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (lambda b: b["n"] * 2, lambda n: n * 2),
        (lambda b: [[n] * n for n in b["n"].tolist()], lambda n: [n] * n),
        (lambda b: [{"n": n} for n in b["n"]], lambda n: {"n": n}),
        (lambda b: tuple(map(str, b["n"])), str),
        (lambda b: (b["n"], -b["n"]), lambda n: (n, -n)),
        (lambda b: Pair(b["n"], list(map(str, b["n"]))), lambda n: Pair(n, str(n))),
        (lambda b: {"a": (b["n"], {"b": -b["n"]})}, lambda n: {"a": (n, {"b": -n})}),
        (lambda b: b, lambda n: {"n": n}),
    ],
)
async def test_outputs_are_cut_into_rows(pool, model, expected):
    # Two rows, so that a pair of outputs could be mistaken for them.
    async with ar.Batcher(model, batch_size=2, max_wait=NEVER, pool=pool) as batcher:
        results = await outcomes(batcher, records(4))
    assert results == [expected(n) for n in range(4)]
    assert isinstance(results[0], Pair) == isinstance(expected(0), Pair)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda b: b["n"][:2], "output has 2 rows, but its batch has 3"),
        (lambda b: [0] * 4, "output has 4 rows"),
        (lambda b: {"a": (b["n"], b["n"][1:])}, "output['a'][1] has 2 rows"),
        (lambda b: {"a": b["n"], "loss": b["n"].mean()}, "output['loss'] is float64, with no rows"),
        (lambda b: np.array(3), "is ndarray, with no rows"),
        (lambda b: "abc", "is str, with no rows"),
        (lambda b: None, "is NoneType, with no rows"),
    ],
)
async def test_wrong_rows_are_an_error(pool, model, message):
    async with ar.Batcher(model, batch_size=3, max_wait=NEVER, pool=pool) as batcher:
        errors = await outcomes(batcher, records(3))
    assert all(type(error) is ar.ReaderError and message in str(error) for error in errors)


@pytest.mark.parametrize("wrap", [lambda rows: rows, list, lambda rows: [{0: r} for r in rows]])
async def test_a_model_may_fill_its_buffer_again(pool, wrap):
    buffer = np.zeros((1, 2))

    def model(batch):
        buffer[:] = batch["n"]
        return wrap(buffer)

    async with ar.Batcher(model, batch_size=1, pool=pool) as batcher:
        results = await outcomes(batcher, records(3))
    assert [np.max(result[0]) for result in results] == [0, 1, 2]


async def test_bad_records_fail_alone(pool):
    def picky(sample, ctx):
        if sample["n"] == 1:
            raise ValueError("not this one")
        return None if sample["n"] == 2 else sample

    given = [*records(4), b"bytes", {"n": 5, "lock": threading.Lock()}]
    async with ar.Batcher(echo, picky, batch_size=2, max_wait=NEVER, pool=pool) as batcher:
        zero, raised, rejected, three, no_dict, unsent = await outcomes(batcher, given)
    assert (zero, three) == (0, 3)
    assert {type(error) for error in (raised, rejected, no_dict, unsent)} == {ar.SampleError}
    assert "ValueError: not this one" in str(raised) and "picky" in raised.traceback
    assert "rejected" in str(rejected)
    assert "not bytes" in str(no_dict)
    assert "'lock'" in str(unsent)


async def test_only_like_records_share_a_batch(pool):
    values = [np.ones((40, 40)), np.ones((40, 41)), np.ones((40, 40), "u1"), np.ones(3)]
    values += [1, 2**63 + 1, 2**70, 1.5, True, "text", None]
    given = [{"x": value} for value in values] + [{"x": 1, "extra": 1}]
    options = {"batch_size": 2, "max_wait": NEVER, "max_pending": 24, "pool": pool}
    async with ar.Batcher(lambda b: b["x"], **options) as batcher:
        results = await outcomes(batcher, given * 2)
    for record, result in zip(given * 2, results, strict=True):
        np.testing.assert_array_equal(result, record["x"], strict=True)


async def test_collate_gets_mixed_shapes_and_its_failure_is_the_culprits(pool):
    def pad(samples):
        width = max(len(sample["x"]) for sample in samples)
        return {"x": np.array([np.pad(s["x"], (0, width - len(s["x"]))) for s in samples])}

    def model(batch):
        return [(row.sum(), len(row)) for row in batch["x"]]

    good = [{"x": np.ones(n)} for n in range(1, 6)]
    async with ar.Batcher(model, collate=pad, batch_size=5, max_wait=NEVER, pool=pool) as batcher:
        assert await outcomes(batcher, good) == [(n, 5) for n in range(1, 6)]
        first, odd, *rest = await outcomes(batcher, [good[0], {"x": 7}, *good[2:]])
    assert [total for total, _ in (first, *rest)] == [1, 3, 4, 5]
    assert isinstance(odd, ar.SampleError) and odd.stage == "batch" and "len()" in str(odd)


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", [KeyError, SystemExit, StopIteration, asyncio.CancelledError])
async def test_a_models_error_reaches_its_batch_only(pool, kind, is_async):
    def blocking(batch):
        if 0 in batch["n"]:
            raise kind("broken")
        return batch["n"]

    async def awaited(batch):
        return blocking(batch)

    model = awaited if is_async else blocking
    async with ar.Batcher(model, batch_size=2, max_wait=NEVER, pool=pool) as batcher:
        errors = await outcomes(batcher, records(2))
        assert await outcomes(batcher, records(3)[1:]) == [1, 2]
    python_wraps_it = is_async and kind is StopIteration
    expected = KeyError if kind is KeyError else RuntimeError if python_wraps_it else ar.ReaderError
    assert [type(error) for error in errors] == [expected] * 2


async def test_a_worker_lost_while_collating_loses_no_record(pool, tmp_path):
    def collate(samples):
        if first_time(tmp_path / "died"):
            os.kill(os.getpid(), signal.SIGKILL)
        return {"n": [int(sample["image"].max()) for sample in samples]}

    def tiring(sample, ctx):
        return None if sample["n"] == 1 and (tmp_path / "died").exists() else sample

    options = {"collate": collate, "batch_size": 4, "max_wait": NEVER, "pool": pool}
    async with ar.Batcher(echo, [tiring, paint], **options) as batcher:
        results = await outcomes(batcher, records(4))
    assert "rejected" in str(results.pop(1))
    assert results == [0, 2, 3]


class Noted(sources.Read):
    calls = 0

    def read(self):
        self.calls += 1
        return b"private"


async def test_nothing_is_read_unless_allowed(pool, tmp_path):
    (path := tmp_path / "file").write_bytes(b"private")

    def late(sample, ctx):
        return {"data": ctx.read([sample["other"]])[0]} if "other" in sample else sample

    noted = Noted()
    reading = [{"path": str(path)}, {"path": path}, {"data": noted}, {"other": str(path)}]
    sly = [{"path": str(path), "data": None}, {"data": b"", "mask": noted}]
    async with ar.Batcher(lambda b: b["data"], late, pool=pool) as batcher:
        for error in await outcomes(batcher, reading + sly):
            assert isinstance(error, ar.SampleError) and "allow_paths=True" in str(error)
        assert await batcher.submit({"path": str(path), "data": b"given"}) == b"given"
    assert noted.calls == 0
    async with ar.Batcher(lambda b: b["data"], late, allow_paths=True, pool=pool) as batcher:
        assert await outcomes(batcher, reading) == [b"private"] * 4


async def test_no_url_is_fetched_unless_allowed(pool):
    pytest.importorskip("obstore")
    heard = []

    async def answer(incoming, outgoing):
        heard.append(await incoming.readuntil(b"\r\n\r\n"))
        outgoing.write(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nConnection: close\r\n\r\nhi")
        outgoing.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0) as server:
        record = {"path": f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/a?key=secret"}
        async with ar.Batcher(lambda b: b["data"], pool=pool) as batcher:
            with pytest.raises(ar.SampleError, match="allow_paths") as refusal:
                await batcher.submit(record)
        assert not heard and "secret" not in str(refusal.value)
        async with ar.Batcher(lambda b: b["data"], allow_paths=True, pool=pool) as batcher:
            assert await batcher.submit(record) == b"hi"


async def test_uploads_have_a_size_limit(pool):
    async with ar.Batcher(lambda b: b["data"], max_file_bytes=4, pool=pool) as batcher:
        small, large = await outcomes(batcher, [{"data": b"1234"}, {"data": b"12345"}])
    assert small == b"1234" and "max_file_bytes" in str(large)


@pytest.mark.parametrize(
    "options",
    [
        {"model": None},
        {"batch_size": 0},
        {"max_wait": None},
        {"max_wait": -1},
        {"max_pending": 0},
        {"when_full": "drop"},
        {"allow_paths": "false"},
        {"collate": "pad"},
        {"sample_timeout": 1, "workers": 0},
        {"pool": ar.Pool(1), "workers": 1},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ar.ConfigError, match=next(iter(options))):
        ar.Batcher(**{"model": echo, **options})


async def test_a_list_of_outputs_is_never_dealt_out_as_rows(pool):
    def outputs(batch):
        return [batch["n"], -batch["n"]]

    async with ar.Batcher(outputs, batch_size=2, max_wait=NEVER, pool=pool) as batcher:
        errors = await outcomes(batcher, [{"n": 1}, {"n": 2}])
    assert all("Return tuple(outputs)" in str(error) for error in errors)


async def test_a_list_that_has_held_rows_may_look_like_outputs(pool):
    def boxes(batch):
        return [np.zeros((n, 4)) for n in batch["n"]]

    async with ar.Batcher(boxes, batch_size=2, max_wait=NEVER, pool=pool) as batcher:
        for counts in [1, 2], [2, 2]:
            assert list(map(len, await outcomes(batcher, [{"n": n} for n in counts]))) == counts
