"""BMN's config and reference outputs."""

import json

import numpy as np
import pytest

import asyncreader as ar
from asyncreader.config import load
from asyncreader_paddle import video
from asyncreader_paddle.bmn import BMNReader


@pytest.fixture(scope="module")
def cases(reference):
    return json.loads((reference / "golden/bmn/cases.json").read_text())


def local_config(reference, **changes):
    data = reference / "data/bmn"
    overrides = {
        "MODEL.anno_file": data / "annotations_small.json",
        "MODEL.feat_path": data / "feat",
        "INFER.filelist": data / "infer.list",
    }
    return load(reference / "configs/bmn/bmn.yaml", overrides | changes)


@pytest.mark.parametrize(("datatype", "tolerance"), [("float64", 1e-12), ("float32", 1e-6)])
def test_labels(reference, cases, datatype, tolerance):
    arrays = np.load(reference / "golden/bmn/labels.npz")
    for case in cases["labels"]:
        scales = {"tscale": case["tscale"], "dscale": case["dscale"], "datatype": datatype}
        annotations = [{"segment": segment} for segment in case["segments"]]
        info = {"duration_second": case["duration_second"], "annotations": annotations}
        result = video.build_pipeline({"t": [{"GetVideoLabel": scales}]})({"video_info": info})
        for ours, theirs in (("gt_iou_map", "iou"), ("gt_start", "start"), ("gt_end", "end")):
            expected = arrays[f"{case['key']}_{theirs}"]
            assert (result[ours].shape, result[ours].dtype) == (expected.shape, datatype)
            np.testing.assert_allclose(result[ours], expected, rtol=0, atol=tolerance)


def test_subsets(reference, cases):
    for case in cases["subsets"]:
        changes = {"MODEL.anno_file": reference / "data/bmn" / case["anno_file"]}
        config = local_config(reference, **changes, **{"TEST.subset": case["subset"]})
        assert BMNReader("BMN", "test", config).video_list == case["videos"]


def test_epochs(reference, cases):
    for case in cases["epochs"]:
        reader = BMNReader("BMN", case["mode"], local_config(reference))
        batches = list(reader.create_reader()())
        for [(*fields, index)], expected in zip(batches, case["samples"], strict=True):
            assert (reader.video_list[index], index) == (expected["video"], expected["video_idx"])
            assert list(fields[0].shape) == expected["feat_shape"]
            assert fields[0][3, 7] == expected["feat_3_7"]
            sums = [field.sum(dtype=np.float64) for field in fields]
            assert sums == pytest.approx(expected["sums"], rel=1e-12)


@pytest.mark.parametrize(
    ("mode", "rows"),
    [("train", [2, 2]), ("valid", [2, 2, 1]), ("test", [2, 2, 1]), ("infer", [2, 1])],
)
def test_the_config_yields_batches(reference, mode, rows):
    with ar.from_config(local_config(reference), mode, batch_size=2, workers=1) as reader:
        assert [batch["feat"].shape for batch in reader] == [(count, 400, 100) for count in rows]
        assert not reader.failures
