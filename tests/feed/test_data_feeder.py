import asyncio
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from asyncreader import ConfigError
from asyncreader.feed import FeedError, Slot
from asyncreader_paddle.feeder import (
    BatchedTensorProvider,
    DataFeeder,
    ListTensorProvider,
    convert_dtype,
)

X = Slot("x", [-1], "int64")


def values(result):
    return np.array(result["x"]).tolist()


def test_the_tensor_answers_as_paddles_does():
    variable = SimpleNamespace(name="x", shape=(-1, 1), dtype="int64", lod_level=1)
    program = SimpleNamespace(list_vars=lambda: [variable])
    tensor = DataFeeder(["x"], "cpu", program).feed([([1, 2],), ([3],)])["x"]
    assert tensor.shape() == [3, 1]
    assert (tensor.recursive_sequence_lengths(), tensor.lod()) == ([[2, 1]], [[0, 2, 3]])
    assert np.array(tensor, "float32").tolist() == [[1], [2], [3]]
    assert np.shares_memory(np.from_dlpack(tensor), np.asarray(tensor))
    assert not np.shares_memory(np.array(tensor), np.asarray(tensor))


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("bool", "bool"),
        (np.float16, "float16"),
        (np.dtype("uint8"), "uint8"),
        (SimpleNamespace(name="FP32"), "float32"),
        (SimpleNamespace(name="FLOAT64"), "float64"),
        (SimpleNamespace(name="INT32"), "int32"),
    ],
)
def test_convert_dtype(given, name):
    assert convert_dtype(given) == name


@pytest.mark.parametrize(
    ("build", "also", "words"),
    [
        (lambda: convert_dtype("int16"), ValueError, "^the dtype 'int16' is not one of"),
        (lambda: convert_dtype(SimpleNamespace(name="BF16")), ValueError, "bf16"),
        (lambda: DataFeeder([3]), TypeError, "not 3"),
        (lambda: DataFeeder(X), TypeError, "list of variables"),
        (lambda: DataFeeder(["y"], None, SimpleNamespace(list_vars=list)), ValueError, "named 'y'"),
        (lambda: DataFeeder([X], "cuda:0"), ValueError, "a place is"),
        (lambda: DataFeeder([X]).decorate_reader([], False), ValueError, "without calling"),
        (lambda: DataFeeder([X]).decorate_reader(list, True, 0), ValueError, "num_places"),
        (lambda: BatchedTensorProvider([X], None, 0, list, True), ValueError, "batch_size"),
        (lambda: ListTensorProvider(list, [None, None]), ValueError, "one place, not 2"),
        (lambda: ListTensorProvider(list, 7), ValueError, "a place is"),
    ],
)
def test_mistakes_show_early(build, also, words):
    with pytest.raises(also, match=words) as caught:
        build()
    assert isinstance(caught.value, ConfigError)


def test_the_device_count_comes_from_cpu_num(monkeypatch):
    feeder = DataFeeder([X])
    monkeypatch.delenv("CPU_NUM", raising=False)
    assert [values(result) for result in feeder.feed_parallel([[(1,)]])] == [[1]]
    monkeypatch.setenv("CPU_NUM", "2")
    assert [values(result) for result in feeder.feed_parallel([[(1,)], [(2,)]])] == [[1], [2]]
    with pytest.raises(FeedError, match="got 1 for 2"):
        feeder.feed_parallel([[(1,)]])
    monkeypatch.setenv("CPU_NUM", "many")
    with pytest.raises(ConfigError, match=r"CPU_NUM .* 'many'"):
        feeder.feed_parallel([])
    assert list(feeder.decorate_reader(list, False, num_places="unused")()) == []


def test_batch_k_goes_to_gpu_k_and_the_feeder_keeps_its_own(monkeypatch):
    class CUDAPlace:
        __module__ = "two_gpus"

        def __init__(self, number):
            self.number = number

    class LoDTensor:
        def set(self, array, place):
            self.where = (array.tolist(), place.number)

    core = SimpleNamespace(
        CUDAPlace=CUDAPlace, LoDTensor=LoDTensor, get_cuda_device_count=lambda: 2
    )
    monkeypatch.setitem(sys.modules, "two_gpus", core)
    feeder = DataFeeder([X], CUDAPlace(1))
    results = feeder.feed_parallel([[(5,)], [(6,)]])
    assert next(results)["x"].where == ([5], 0)
    assert feeder.feed([(7,)])["x"].where == ([7], 1)
    assert next(results)["x"].where == ([6], 1)
    with pytest.raises(ConfigError, match="visible GPUs is 2"):
        feeder.feed_parallel([[], [], []], 3)


def test_an_error_says_which_step_and_device():
    batches = [[(1,)], [(2,)], [(3,)], [(4,), ("a",)]]
    with pytest.raises(FeedError, match="slot 'x', sample 1") as caught:
        list(DataFeeder([X]).decorate_reader(lambda: batches, True, 2)())
    assert caught.value.__notes__ == ["In the batch for device 1.", "At step 1 of the pass."]


@pytest.mark.anyio
async def test_async_readers():
    async def reader():
        for number in range(3):
            yield [(number,)]

    feeder = DataFeeder([X])
    single = feeder.decorate_reader(reader, False)
    for _ in range(2):
        assert [values(result) async for result in single()] == [[0], [1], [2]]
    groups = feeder.decorate_reader(reader, True, 2, drop_last=False)()
    assert [values(result) for result in await anext(groups)] == [[0], [1]]
    with pytest.raises(FeedError, match="left over"):
        await anext(groups)


@pytest.mark.anyio
async def test_conversion_leaves_the_loop_free_and_survives_a_cancelled_wait():
    loop, started, release = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
    closed = []

    def slow_batch():
        loop.call_soon_threadsafe(started.set)
        assert release.wait(10), "the loop was blocked"
        yield (1,)

    async def reader():
        try:
            yield slow_batch()
            yield [(2,)]
        finally:
            closed.append(True)

    results = DataFeeder([X]).decorate_reader(reader, False)()
    waiting = asyncio.ensure_future(anext(results))
    await started.wait()
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting
    release.set()
    assert values(await anext(results)) == [1]
    await results.aclose()
    assert closed


def test_a_failed_pass_leaves_nothing_for_the_next():
    failures = [OSError("lost")]

    def generator():
        yield (1,)
        if failures:
            raise failures.pop()
        yield (2,)

    provider = BatchedTensorProvider([X], None, 2, generator, drop_last=False)
    with pytest.raises(OSError, match="lost"):
        list(provider())
    assert [np.array(tensor).tolist() for (tensor,) in provider()] == [[1, 2]]


@pytest.mark.parametrize(
    ("batch", "words"),
    [
        ([(0, [1, 2]), (0, [3])], "slot 'field 1', sample 1 .* rows differ"),
        ([(0, 1), (0, "a")], "slot 'field 1', sample 1 .* holds numbers"),
        ([(0, 1), (0,)], "sample 1 .* field count is 1"),
        ([(0, 1), 5], "sample 1 .* not int"),
    ],
)
def test_the_list_provider_names_the_field_and_the_sample(batch, words):
    with pytest.raises(FeedError, match=words):
        list(ListTensorProvider(lambda: [batch])())
