"""PaddleOCR's own configs, changed only to point at the reference data."""

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import config
from asyncreader_paddle import ocr
from tests.conformance import REFERENCE

CONFIGS, DATA = REFERENCE / "configs" / "paddleocr", REFERENCE / "data" / "ocr"
NAMES = sorted(path.stem for path in CONFIGS.glob("*.yml")) or ["absent"]

pytestmark = pytest.mark.usefixtures("reference")


def task_of(name):
    return next(task for task in ("det", "cls", "rec") if task in name)


def pointed(name, labels="labels.txt", lmdb="rec_lmdb"):
    values, data = config.load(CONFIGS / f"{name}.yml"), DATA / task_of(name)
    overrides = {}
    if path := values["Global"].get("character_dict_path"):
        overrides["Global.character_dict_path"] = str(CONFIGS / "dicts" / path.split("/")[-1])
    for part in ("Train", "Eval"):
        if values[part]["dataset"]["name"] == "LMDBDataSet":
            overrides[f"{part}.dataset.data_dir"] = str(DATA / lmdb)
        else:
            overrides[f"{part}.dataset.data_dir"] = str(data)
            overrides[f"{part}.dataset.label_file_list"] = [str(data / labels)]
    return config.load(values, overrides)


def read(values, mode, **options):
    with ar.from_config(values, mode, **{"workers": 0, **options}) as reader:
        return list(reader), reader.failures


def check_layout(batch, part):
    rows = len(batch.indices)
    assert sorted(batch) == sorted(part["dataset"]["transforms"][-1]["KeepKeys"]["keep_keys"])
    image = batch["image"]
    assert image.shape[:2] == (rows, 3) and image.dtype == np.float32
    assert np.abs(image).max() < 2.7 and image.std() > 0.05
    for key, value in batch.items():
        if key.endswith(("_map", "_mask")):
            assert (value.shape, value.dtype) == ((rows, *image.shape[2:]), np.float32)
            assert 0 <= value.min() <= value.max() <= 1
        elif key.startswith("label") or key == "length":
            text = key != "length" and "length" in batch
            assert (value.shape, value.dtype) == ((rows, 25) if text else (rows,), np.int64)
        elif key != "image":
            kinds = {"polys": np.float32, "ignore_tags": bool}
            assert (len(value), value.dtype) == (rows, kinds.get(key, np.float64))


@pytest.mark.parametrize("name", NAMES)
def test_training(name):
    values = pointed(name)
    batches, failures = read(values, "train", batch_size=4, drop_last=False)
    assert not failures
    assert sum(len(b.indices) for b in batches) == {"det": 7, "cls": 20, "rec": 43}[task_of(name)]
    for batch in batches:
        check_layout(batch, values["Train"])


@pytest.mark.parametrize("name", NAMES)
def test_evaluation_counts_each_sample_once(name):
    values = pointed(name)
    batches, failures = read(values, "valid")
    indices = [index for batch in batches for index in batch.indices.tolist()]
    assert not failures and indices == sorted(set(indices))
    assert len(indices) + failures.rejected == {"det": 7, "cls": 20, "rec": 43}[task_of(name)]
    accepted = {"rec_icdar15_train": 33, "rec_mv3_none_bilstm_ctc": 33, "PP-OCRv4_mobile_rec": 37}
    if name in accepted:
        assert len(indices) == accepted[name]
    for batch in batches:
        check_layout(batch, values["Eval"])


@pytest.mark.parametrize("name", ["PP-OCRv4_mobile_det", "PP-OCRv4_mobile_rec", "cls_mv3"])
def test_workers_give_the_same_batches(name):
    (alone, _), (shared, _) = (
        read(pointed(name), "train", batch_size=4, workers=n) for n in (0, 2)
    )
    for one, other in zip(alone, shared, strict=True):
        assert all(np.array_equal(one[key], other[key]) for key in one)


def test_lmdb_holds_what_the_label_file_does():
    values = pointed("rec_mv3_none_bilstm_ctc")
    listed = {
        "Eval.dataset.name": "SimpleDataSet",
        "Eval.dataset.data_dir": str(DATA / "rec"),
        "Eval.dataset.label_file_list": str(DATA / "rec" / "labels.txt"),
    }
    ([one], _), ([other], _) = read(values, "valid"), read(config.load(values, listed), "valid")
    assert all(np.array_equal(one[key], other[key]) for key in one)
    [nested], _ = read(pointed("rec_mv3_none_bilstm_ctc", lmdb="rec_lmdb_nested"), "valid")
    assert nested.indices.tolist() == list(range(10))


def test_the_irregular_list():
    [batch], failures = read(pointed("rec_icdar15_train", "labels_irregular.txt"), "valid")
    assert batch["length"].tolist() == [4, 5, 5, 5, 6]
    assert [(error.origin or error.path)[-2:] for error in failures] == [":2", ":3", ":4", ":5"]
    assert batch.rejected == [7]


def test_batches_by_width():
    values = pointed("PP-OCRv4_mobile_rec", "labels_wh.txt")
    batches, _ = read(config.load(values, {"Train.dataset.ds_width": True}), "train", batch_size=8)
    shapes = {batch["image"].shape[2:] for batch in batches}
    assert {height for height, _ in shapes} == {32, 48, 64}
    assert len(shapes) > 3 and all(width % height == 0 for height, width in shapes)


def test_the_drop_in_gives_paddle_tensors():
    paddle = pytest.importorskip("paddle")
    values = dict(pointed("PP-OCRv4_mobile_rec"))
    loader = ocr.build_dataloader(values, "Eval", paddle.CPUPlace(), None, workers=0)
    [batch] = loader
    loader.close()
    assert [(tuple(tensor.shape), tensor.dtype) for tensor in batch] == [
        ((37, 3, 48, 320), paddle.float32),
        ((37, 25), paddle.int64),
        ((37, 25), paddle.int64),
        ((37,), paddle.int64),
        ((37,), paddle.float64),
    ]
