"""The feeder against upstream's recorded outputs, and inside a real Paddle program."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from asyncreader import ReaderError
from asyncreader_paddle.feeder import (
    BatchedTensorProvider,
    DataFeeder,
    ListTensorProvider,
    LoDTensor,
    convert_dtype,
)
from tests.conformance import REFERENCE

PATH = REFERENCE / "golden/feeder/cases.json"
CASES = json.loads(PATH.read_text()) if PATH.exists() else []

# What the message says for each kind of error, and for each fault that upstream lets pass.
WORDS = {
    "dtype": "slot 'x': the dtype",
    "field_count": "sample 0 .* field count",
    "not_a_sequence": "slot 'x', sample 0 .* needs a sequence",
    "ragged": "slot 'x', sample 1 .* rows differ",
    "convert": "slot 'x', sample 0 .* cannot convert",
    "reshape": "slot 'x', sample 0 .* cannot be reshaped",
    "place_count": "one batch for each device",
    "leftover": "left over",
    "lod_level": "slot 'x' has lod_level",
    "F1": "slot 'x', sample 0 .* differs from",
    "F2": r"slot 'x', sample 0 .* would go from \d rows",
    "F3": r"sample \d .* field count",
    "F4": "two slots are named 'x'",
}
TYPES = {kind.__name__: kind for kind in (ValueError, TypeError, OverflowError)}
TYPES["AssertionError"] = ValueError


def describe(result):
    if isinstance(result, dict):
        return {name: describe(tensor) for name, tensor in result.items()}
    if isinstance(result, list):
        return [describe(item) for item in result]
    array = np.array(result)
    if isinstance(result, LoDTensor):
        lengths = result.recursive_sequence_lengths()
    else:  # The tensor of Paddle 3 shows only its offsets.
        lengths = [np.diff(offsets).tolist() for offsets in result.lod()]
    return {
        "dtype": array.dtype.name,
        "shape": result.shape(),
        "data": array.ravel().tolist(),
        "lengths": lengths,
        "offsets": result.lod(),
    }


def start(case, place, reader):
    """Everything that the case yields; the one result of `feed` comes as a list."""
    slots, args = [SimpleNamespace(**slot) for slot in case["slots"]], case["args"]
    match case["op"]:
        case "feed":
            return [DataFeeder(slots, place).feed(reader())]
        case "feed_parallel":
            return DataFeeder(slots, place).feed_parallel(case["input"], **args)
        case "decorate_reader":
            return DataFeeder(slots, place).decorate_reader(reader, **args)()
        case "batched_provider":
            return BatchedTensorProvider(slots, place, generator=reader, **args)()
        case "list_provider":
            return ListTensorProvider(reader, place)()


def check(case, results, error):
    found = describe(results)
    if "fault" in case or "error" in case:
        assert error is not None
        failure = case.get("error") or {"kind": case["fault"], "upstream_type": "ValueError"}
        with pytest.raises(TYPES[failure["upstream_type"]], match=WORDS[failure["kind"]]):
            raise error
        assert found == case.get("output_before_error", found)
        return
    assert error is None
    # As text, so that the order of the slots counts too.
    assert json.dumps(found[0] if case["op"] == "feed" else found) == json.dumps(case["output"])


@pytest.fixture(scope="module")
def paddle():
    return pytest.importorskip("paddle")


@pytest.fixture(params=["without_paddle", "paddle_place"])
def place(request):
    if request.param == "paddle_place":
        return request.getfixturevalue("paddle").CPUPlace()
    return None


def test_every_case_is_collected(reference):
    assert len(CASES) == 51


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_case(case, place):
    results, error = [], None
    try:
        for result in start(case, place, lambda: iter(case["input"])):
            results.append(result)
    except ReaderError as caught:
        error = caught
    check(case, results, error)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case["op"] == "decorate_reader"],
    ids=lambda case: case["name"],
)
async def test_case_with_an_async_reader(case):
    async def reader():
        for batch in case["input"]:
            yield batch

    results, error = [], None
    try:
        async for result in start(case, None, reader):
            results.append(result)
    except ReaderError as caught:
        error = caught
    check(case, results, error)


def test_paddles_executor_runs_on_what_is_fed(paddle):
    paddle.enable_static()
    try:
        program = paddle.static.Program()
        with paddle.static.program_guard(program):
            x = paddle.static.data("x", [None, 2, 2], "float32")
            doubled = x * 2
            y = paddle.static.data("y", [None, 1], "int64")
            total = doubled.sum(axis=[1, 2]) + y.astype("float32").squeeze(1)
            feeder = DataFeeder([x, "y"], paddle.CPUPlace())
        fed = feeder.feed([([1, 2, 3, 4], 7), ([0, 0, 0, 1], 9)])
        (result,) = paddle.static.Executor(paddle.CPUPlace()).run(program, fed, [total])
    finally:
        paddle.disable_static()
    assert result.tolist() == [27, 11]


def test_convert_dtype_takes_both_of_paddles_enumerations(paddle):
    assert convert_dtype(paddle.float16) == "float16"
    assert convert_dtype(paddle.bool) == "bool"
    assert convert_dtype(paddle.base.core.VarDesc.VarType.FP64) == "float64"
    with pytest.raises(ValueError, match="bfloat16"):
        convert_dtype(paddle.bfloat16)
