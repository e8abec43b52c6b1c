"""The random operators against what PaddleClas's were measured to do."""

import math
from collections import defaultdict

import numpy as np
import pytest

import asyncreader as ar
from asyncreader.config import Section
from asyncreader_paddle.clas._mixes import MixBuilder
from tests.conformance.test_clas_golden import build, decoded, golden

pytestmark = pytest.mark.usefixtures("reference")


def crops(case):
    [op] = build([case["op"]], case["dialect"])
    height, width = case["input"]["height"], case["input"]["width"]

    def measure(ctx):
        top, left, rows, columns = op.box(height, width, ctx)
        share = rows * columns / (height * width)
        return {"area_fraction": share, "aspect": columns / rows, "left": left, "top": top}

    return measure


def pixels(case):
    [op] = build([case["op"]], case["dialect"])
    given = case["input"]
    image = decoded(given["file"]) if "file" in given else np.arange(12.0).reshape(2, 2, 3)

    def measure(ctx):
        result = op({"image": image}, ctx)["image"]
        change = np.abs(result.astype(np.float32) - image).mean()
        return {"changed": change > 0, "mean_abs_change": change, "output_mean": result.mean()}

    return measure


def erasers(case):
    [op] = build([case["op"]], case["dialect"])
    given = case["input"]
    image = np.full((3, given["height"], given["width"]), given["value"], np.float32)

    def measure(ctx):
        result = op({"image": image}, ctx)["image"]
        erased = result[0] != given["value"]
        if not erased.any():
            return {"changed": 0}
        rows, columns = np.flatnonzero(erased.any(1)), np.flatnonzero(erased.any(0))
        found = {"erased_height_over_width": len(rows) / len(columns)}
        if "fill_std" in case["measures"]:
            fill = result[0, erased]  # The reference's spreads are those of one channel.
            found |= {"fill_mean": fill.mean(), "fill_std": fill.std()}
        return {"changed": 1, "erased_fraction": erased.mean(), **found}

    return measure


def mixes(case):
    given = case["input"]
    builder = MixBuilder(legacy=case["dialect"] != "paddleclas", classes=given.get("class_num"))
    [op] = builder.build([Section(case["op"])])
    labels = np.arange(given["batch"])
    images = np.ones((1, 1, given["height"], given["width"]), "f") * labels[:, None, None, None]

    def measure(ctx):
        batch = op({"image": images.astype(np.float32), "label": labels}, ctx)
        if "lam" in batch:
            lam = batch["lam"][0]
            blend = lam * labels + (1 - lam) * batch["label_b"]
        elif batch["label"].ndim == 1:
            return {"mixed": 0}
        else:
            lam, blend = batch["label"].diagonal().min(), batch["label"] @ labels
        assert np.abs(batch["image"].mean((1, 2, 3)) - blend).max() < 1e-4
        return {"mixed": 1, "lam": lam}

    return measure


@pytest.mark.parametrize("case", golden("stats"), ids=lambda case: case["name"])
def test_distribution(case):
    given = case["input"]
    kind = mixes if "batch" in given else erasers if "value" in given else pixels
    measure = (crops if "left" in case["measures"] else kind)(case)
    seen = defaultdict(list)
    for draw in range(min(case["draws"], 5000)):
        for name, value in measure(ar.Context(draw, epoch=given.get("epoch", 0))).items():
            seen[name].append(value)
    for name, expected in case["measures"].items():
        values = np.array(seen[name], float)
        errors = 5 * math.sqrt(1 / expected["n"] + 1 / len(values))
        slack = 1e-4 * abs(expected["mean"])  # The figures have five digits.
        assert abs(values.mean() - expected["mean"]) <= errors * expected["std"] + slack, name
        assert values.std() == pytest.approx(expected["std"], rel=0.1, abs=1e-3), name
        for share, level in expected.get("q", {}).items():
            share, near = float(share), 1e-4 * abs(level) + 1e-6
            margin = errors * math.sqrt(share * (1 - share))
            assert (values < level - near).mean() <= share + margin, (name, share)
            assert (values <= level + near).mean() >= share - margin, (name, share)
