"""PaddleClas's own outputs: pixels, steps, orders and samplers."""

import json
import re

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops
from asyncreader.config import Section
from asyncreader.ops._plan import fuse
from asyncreader.ops.augment import recipes
from asyncreader_paddle import clas
from asyncreader_paddle.clas._transforms import TransformBuilder
from tests.clas.configs import current, legacy, rows_of, steps_of, write_list
from tests.conformance import REFERENCE

GOLDEN = REFERENCE / "golden" / "classification"
pytestmark = pytest.mark.usefixtures("reference")


def golden(name):
    path = GOLDEN / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else []


def build(entries, dialect="paddleclas", layout=None):
    builder = TransformBuilder(legacy=dialect == "paddleclas-2020", layout=layout)
    return builder.build(Section({"ops": entries}).sections("ops"))


def decoded(name):
    return ops.Decode()({"data": (GOLDEN / name).read_bytes()}, ar.Context())["image"]


def our_name(step):
    return re.sub("(?<=.)([XY]|Add)", r"_\1", re.sub("Increasing|Rel", "", step)).lower()


@pytest.mark.parametrize("case", golden("cases"), ids=lambda case: case["name"])
def test_pixels_plain_and_fused(case):
    data = (GOLDEN / case["input"]).read_bytes()
    expected = np.load(GOLDEN / case["expected"])["output"]
    plain = clas.transform(data, clas.create_operators(case["ops"], dialect=case["dialect"]))
    np.testing.assert_array_equal(plain, expected, strict=True)
    sample, ctx = {"data": data}, ar.Context()
    for op in fuse(build(case["ops"], case["dialect"], "bytes")):
        sample = op(sample, ctx)
    np.testing.assert_array_equal(sample["image"], expected, strict=True)


@pytest.mark.parametrize("case", golden("steps"), ids=lambda case: case["key"])
def test_steps(case):
    parameters = None
    if case["family"] == "TimmAutoAugment":
        parameters = {"config_str": f"rand-inc{int('Increasing' in case['step'])}"}
    [op] = build([{case["family"]: parameters}])
    image, rng = decoded(case["input"]), ar.Context().rng
    result = op._step(image, our_name(case["step"]), case["level"], case["sign"], rng)
    np.testing.assert_array_equal(result, np.load(GOLDEN / case["expected"])[case["key"]])


def test_policy_numbers(reference):
    known = json.loads((reference / "spec" / "classification-policies.json").read_text())
    assert list(recipes.SUB_POLICIES) == [
        tuple((our_name(step["step"]), step["prob"], step["level"]) for step in pair)
        for pair in known["autoaugment_sub_policies"]
    ]
    for row in known["autoaugment_amount_by_level"]:
        amount = recipes.RECIPES["tables"].amounts[our_name(row["step"])]
        around = row["step"] in ("color", "contrast", "sharpness", "brightness")
        assert [amount(level, 1) for level in range(10)] == [around + v for v in row["amounts"]]
    for recipe, key in {
        "plain": "randaugment",
        "v2": "randaugment_v2",
        "v3": "randaugment_v3",
        "tables": "randaugment_v4",
        "timm": "timm",
        "timm-increasing": "timm_increasing",
    }.items():
        steps = sorted(map(our_name, known[f"{key}_steps"]))
        assert sorted(recipes.RECIPES[recipe].amounts) == steps
    weights = zip(map(our_name, known["timm_steps"]), known["timm_weights_w0"], strict=True)
    assert {name: weight for name, weight in weights if weight} == recipes.TIMM_WEIGHTS


@pytest.mark.parametrize("case", golden("order")["cases"] if golden("order") else [])
def test_2020_order(case, tmp_path, monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", str(case["trainers_num"]))
    monkeypatch.setenv("PADDLE_TRAINER_ID", str(case["trainer_id"]))
    size, world = len(golden("order")["lines"]), max(1, case["trainers_num"])
    config = legacy(write_list(tmp_path, size), batch_size=world, shuffle_seed=case["shuffle_seed"])
    reader = clas.Reader(config, case["mode"])
    delivered = [label for batch in reader()() for _, label in batch]
    reader.close()
    if case["mode"] == "train":
        assert sorted(delivered) == sorted(case["order"])
        sampler, place = reader.reader._order._sampler, (case["trainer_id"], world)
        delivered = sampler.shard(size, 0, case["shuffle_seed"], *place)[0].tolist()
    assert delivered == case["order"]


@pytest.mark.parametrize("case", golden("samplers"), ids=lambda case: case["sampler"]["name"])
def test_samplers(case, tmp_path, monkeypatch):
    if "shapes" in case:
        config = current(write_list(tmp_path, 20_000), case["sampler"], name="MultiScaleDataset")
        steps = steps_of(ar.from_config(config, "train"))
        shapes = {(*step.settings["size"], len(step.indices)) for step in steps}
        assert shapes == set(map(tuple, case["shapes"]))
        return
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", str(case["world_size"]))
    monkeypatch.setenv("PADDLE_TRAINER_ID", str(case["rank"]))
    config = current(write_list(tmp_path, case["samples"]), case["sampler"])
    reader = ar.from_config(config, "train", seed=5)
    assert len(reader) == len(case["batches"])
    assert rows_of(reader, case["epoch"]) == case["batches"]
