"""Every shipped PaddleClas config, on real photos, with only paths and batch size overridden."""

import runpy
import subprocess
import sys

import numpy as np
import pytest
import yaml

import asyncreader as ar
from asyncreader.ops._plan import fuse, split_head, split_tail
from asyncreader.ops.image.fused import Fused
from tests.conformance import REFERENCE, ROOT

CONFIGS = sorted((REFERENCE / "configs").glob("paddleclas*/*.yaml"))
RESNET50 = REFERENCE / "configs/paddleclas/ImageNet__ResNet__ResNet50_amp_O2_ultra.yaml"
PHOTOS = REFERENCE / "data" / "imagenet"
ROWS, CLASSES = 2, 5
pytestmark = pytest.mark.usefixtures("reference")


@pytest.fixture(scope="module")
def pool():
    with ar.Pool(workers=1) as pool:
        yield pool


@pytest.fixture(scope="module")
def lists(reference, tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    lines = (PHOTOS / "list.txt").read_text().splitlines()
    contents = {
        "few": lines[:5],
        "many": lines * 2,
        "multi": [f"{line.split()[0]}\t1,0,0,1,0" for line in lines[:5]],
    }
    for name, content in contents.items():
        (folder / name).write_text("\n".join(content))
    return folder


def current_overrides(config, key, lists):
    section, at = config["DataLoader"][key], f"DataLoader.{key}"
    sampler = section["sampler"]
    name = "many" if sampler["name"] == "RASampler" else "few"
    if section["dataset"]["name"] == "MultiLabelDataset":
        name = "multi"
    return {
        f"{at}.dataset.image_root": PHOTOS,
        f"{at}.dataset.cls_label_path": lists / name,
        f"{at}.sampler.{'first_bs' if 'first_bs' in sampler else 'batch_size'}": ROWS,
    }


def image_kind(entries):
    """The shape and dtype that a list of operators spells."""
    parameters = [value or {} for entry in entries for value in entry.values()]
    size = [each["size"] for each in parameters if "size" in each][-1]
    width, height = size if isinstance(size, list) else (size, size)
    [normalize] = [each for each in parameters if "std" in each]
    dtype = np.float16 if normalize.get("output_fp16") else np.float32
    return (normalize.get("channel_num", 3), height, width), dtype


def first_batch(*arguments, **options):
    with ar.from_config(*arguments, **options) as reader:
        batch = next(iter(reader))
    assert not batch.failures
    assert np.isfinite(batch["image"]).all() and np.ptp(batch["image"]) > 0
    return batch


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_config(path, lists, pool, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    config = yaml.safe_load(path.read_text())
    check = check_current if "DataLoader" in config else check_2020
    for mode in ("train", "valid") if path.stem != "eval" else ("valid",):
        check(path, config, mode, lists, pool)


def check_2020(path, config, mode, lists, pool):
    key = mode.upper()
    values = {"data_dir": PHOTOS, "file_list": lists / "few", "batch_size": ROWS}
    batch = first_batch(path, mode, {f"{key}.{k}": v for k, v in values.items()}, pool=pool)
    shape, dtype = image_kind(config[key]["transforms"])
    assert (batch["image"].shape, batch["image"].dtype) == ((ROWS, *shape), dtype)
    assert (batch["label"].shape, batch["label"].dtype) == ((ROWS,), np.int64)
    assert (
        ("lam" in batch)
        == ("label_b" in batch)
        == (mode == "train" and bool(config.get("use_mix")))
    )


def check_current(path, config, mode, lists, pool):
    key = "Train" if mode == "train" else "Eval"
    dataset = config["DataLoader"][key]["dataset"]
    batch = first_batch(path, mode, current_overrides(config, key, lists), pool=pool)
    (shape, dtype), rows, label = image_kind(dataset["transform_ops"]), ROWS, batch["label"]
    if dataset["name"] == "MultiScaleDataset":
        scales, side = config["DataLoader"][key]["sampler"]["scales"], batch.settings["size"][0]
        assert side in scales
        shape, rows = (3, side, side), max(1, scales[0] ** 2 * ROWS // side**2)
    assert (batch["image"].shape, batch["image"].dtype) == ((rows, *shape), dtype)
    allowed = [((rows,), np.int64)]
    if dataset["name"] == "MultiLabelDataset":
        allowed = [((rows, *[2] * dataset.get("label_ratio", 0), CLASSES), np.float32)]
    elif mixes := dataset.get("batch_transform_ops"):
        always = sum(each["prob"] for each in mixes[0].get("OpSampler", {0: {"prob": 1}}).values())
        allowed = [((rows, config["Arch"]["class_num"]), np.float32), *allowed * (always < 1)]
    assert (label.shape, label.dtype) in allowed


def test_chains_are_fused_and_cacheable(lists):
    split = []
    for path in CONFIGS:
        config = yaml.safe_load(path.read_text())
        for mode, key in (("train", "Train"), ("valid", "Eval")) if "DataLoader" in config else ():
            reader = ar.from_config(path, mode, current_overrides(config, key, lists))
            chain = reader._options.transforms
            assert split_head(chain)[0] and not any(op.uses_globals for op in chain)
            if mode == "valid":
                assert split_head(chain)[0] == split_tail(chain)[0]
            if list(map(type, fuse(chain))) != [Fused]:
                split += [path.stem] * ("PCALighting" not in path.read_text())
    assert not split


def test_the_benchmark_compares_like_with_like(lists):
    benchmark = runpy.run_path(str(ROOT / "benchmarks" / "config.py"))
    readers = benchmark["readers"](RESNET50, PHOTOS / "list.txt", PHOTOS, batch_size=4, workers=0)
    kinds = []
    for reader in readers.values():
        assert list(map(type, fuse(reader._options.transforms))) == [Fused]
        with reader:
            image = next(iter(reader))["image"]
        kinds.append((image.shape, image.dtype))
    assert kinds == [((4, 4, 224, 224), np.float16)] * 2


def test_a_paddle_model_trains_from_the_drop_in():
    pytest.importorskip("paddle")
    command = [sys.executable, ROOT / "examples" / "paddle_classifier.py"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    lines = [line.split() for line in done.stdout.splitlines()]
    losses = [float(words[-1]) for words in lines if "loss" in words]
    [accuracy] = [float(words[-1]) for words in lines if "accuracy" in words]
    assert losses[-1] < 0.6 * losses[0]
    assert accuracy > 0.9
