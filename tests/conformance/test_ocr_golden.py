"""Each operator against what PaddleOCR gave for the same input."""

import json
import re

import cv2
import numpy as np
import pytest

from asyncreader_paddle.ocr import _dialect, _paste, _warps, create_operators, transform
from tests.conformance import REFERENCE

GOLDEN = REFERENCE / "golden" / "ocr"


def listed(name):
    if not (GOLDEN / name).exists():
        return [pytest.param(None, id="absent")]
    cases = json.loads((GOLDEN / name).read_text("utf-8"))
    return [pytest.param(case, id=case["name"]) for case in cases]


@pytest.fixture(autouse=True)
def in_the_golden_folder(reference, monkeypatch):
    monkeypatch.chdir(GOLDEN)


def sample_of(case):
    return {"image": (GOLDEN / case["input"]).read_bytes(), "label": case["label"]}


def grey_level(ops):
    """One level of the input, in the units of the output."""
    parameters = {name: given or {} for op in ops for name, given in op.items()}
    if "NormalizeImage" in parameters:
        given = parameters["NormalizeImage"]
        scale = given["scale"] if isinstance(given.get("scale"), float) else 1 / 255
        return scale / min(given.get("std", [0.224]))
    return 2 / 255 if any(name.endswith("ResizeImg") for name in parameters) else 1


def assert_close(actual, expected, tolerance, exceptions=0):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    errors = np.abs(actual.astype(np.float64) - expected)
    assert (~(errors <= tolerance)).sum() <= exceptions, f"off by up to {errors.max()}"


@pytest.mark.parametrize("plan", [list, _dialect.rearranged], ids=["plain", "as in a reader"])
@pytest.mark.parametrize("case", listed("cases.json"))
def test_case(case, plan):
    ops = create_operators(case["ops"], case["global"])
    sample = sample_of(case)
    if "ext" in case:
        sample["ext_data"] = [transform(sample_of(extra), ops[:1]) for extra in case["ext"]]
    result = transform(sample, [*plan(ops[:-1]), ops[-1]])
    if case["expected"] is None:
        assert result is None
        return
    keys = case["ops"][-1]["KeepKeys"]["keep_keys"]
    with np.load(case["expected"]) as expected:
        for key, value in zip(keys, map(np.asarray, result), strict=True):
            if key == "image":
                levels = 2 if case["input"].endswith(".jpg") else 1
                assert_close(value, expected[key], levels * grey_level(case["ops"]) + 1e-5)
            elif key in ("polys", "threshold_map"):
                assert_close(value, expected[key], 1e-3, 5 if key == "threshold_map" else 0)
            elif expected[key].dtype.kind == "U":
                assert value.tolist() == expected[key].tolist()
            else:
                assert_close(value, expected[key], 0)


@pytest.mark.parametrize("case", listed("steps.json"))
def test_step(case):
    image = cv2.imread(case["input"])
    if case["kind"] == "tia_warp":
        source, target = (np.array(case[f"{end}_points"]) @ (1, 1j) for end in ("source", "target"))
        result = _warps.warp(image, source, target)
    elif case["kind"] == "paste_patch":
        result = _paste.cut_patch(image, np.float32(case["points"]))
    else:
        [op] = create_operators([{"RandAugment": {"magnitude": case["magnitude"]}}])
        name = re.sub("[XY]", lambda axis: f"_{axis[0].lower()}", case["step"])
        result = op._step(image, name, op.magnitude, case["sign"], np.random.default_rng(0))
    with np.load(case["expected"]) as expected:
        assert_close(result, expected["image"], 1)
