import json
import pickle

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import asyncreader as ar
from asyncreader_paddle import video
from asyncreader_paddle._shared.proposals.labels import proposal_labels
from asyncreader_paddle.bmn import BMNReader

NAMES = ["v_B", "v_a", "v_c", "v_d", "v_e"]


def entry(subset="training", duration=8, segment=(2, 5)):
    segments = [{"segment": segment}] if segment else []
    return {"subset": subset, "duration_second": duration, "annotations": segments}


@pytest.fixture
def config(tmp_path):
    videos = {name: entry() for name in NAMES[::-1]} | {"v_t": entry("testing", segment=None)}
    (tmp_path / "videos.json").write_text(json.dumps(videos))
    for number, name in enumerate([*NAMES, "v_t"]):
        np.save(tmp_path / name, np.arange(12.0).reshape(4, 3) + 100 * number)
    section = {"subset": "train", "batch_size": 2, "num_threads": 0}
    files = {"anno_file": tmp_path / "videos.json", "feat_path": tmp_path}
    return {
        "MODEL": {"tscale": 4, "dscale": 4, **files},
        **{mode: dict(section) for mode in ("TRAIN", "VALID", "TEST")},
        "INFER": {"batch_size": 4, "filelist": tmp_path / "videos.json"},
    }


def one_pass(config, mode, **options):
    return list(BMNReader("BMN", mode, config, **options).create_reader()())


def numbers(batches):
    return [[int(sample[0][0, 0]) // 100 for sample in batch] for batch in batches]


def test_a_sample(config):
    feat, iou_map, start, end, index = one_pass(config, "test", workers=0)[0][1]
    assert (feat.dtype, iou_map.dtype, type(index), index) == (np.float32, np.float64, int, 1)
    assert np.array_equal(feat, np.arange(100, 112).reshape(4, 3).T)
    assert iou_map[:2] == pytest.approx(np.array([[0, 2 / 3, 1 / 4, 0], [2 / 5, 3 / 4, 1 / 6, 0]]))
    assert (start.tolist(), end.tolist()) == ([1, 1, 0.5, 0], [0, 1, 1, 1])


SEGMENTS = st.lists(st.lists(st.floats(0, 1), min_size=2, max_size=2).map(sorted), max_size=3)


@given(SEGMENTS, st.integers(1, 7), st.integers(1, 9))
def test_labels_follow_their_definition(segments, tscale, dscale):
    def overlap(a, b, c, d):
        return max(0, min(b, d) - max(a, c))

    def iou(a, b):
        both = [(overlap(a, b, s, e), e - s) for s, e in segments]
        return max((o / (b - a + length - o) for o, length in both), default=0)

    def near(i, side):
        windows = [(pair[side] - 1.5 * g, pair[side] + 1.5 * g) for pair in segments]
        return max((overlap(g * i, g * i + g, *window) / g for window in windows), default=0)

    g = 1 / tscale
    expected = [[[iou(g * i, g * (i + d + 1)) for i in range(tscale)] for d in range(dscale)]]
    expected += [[near(i, side) for i in range(tscale)] for side in (0, 1)]
    ours = proposal_labels(np.array(segments).reshape(-1, 2), tscale, dscale)
    for one, other in zip(ours, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=0, atol=1e-12)


def test_evaluation_keeps_every_video_whatever_the_workers(config):
    del config["INFER"]
    for workers in (0, 2):
        assert numbers(one_pass(config, "valid", workers=workers)) == [[0, 1], [2, 3], [4]]


def test_infer_takes_every_key_and_no_annotations(config):
    config["MODEL"]["anno_file"] = "absent.json"
    batches = one_pass(config, "infer", workers=0)
    assert [[index for _, index in batch] for batch in batches] == [[0, 1, 2, 3], [4, 5]]


def test_training_shuffles_each_pass(config):
    reader = BMNReader("BMN", "train", config)
    passes = [np.ravel(numbers(reader.create_reader()())) for _ in range(4)]
    assert all(len(set(each)) == len(each) == 4 for each in passes)
    assert len(set(map(tuple, passes))) > 1
    assert reader.video_list == NAMES


def test_a_video_without_segments_has_zero_labels(config):
    config["VALID"]["subset"] = "test"
    [[(_, *labels)]] = one_pass(config, "valid")
    assert [each.tolist() for each in labels] == [[[0] * 4] * 4, [0] * 4, [0] * 4]


def test_stopping_early_ends_the_workers(config):
    before = set(psutil.Process().children())
    batches = BMNReader("BMN", "test", config).create_reader()()
    next(batches)
    assert set(psutil.Process().children()) - before
    del batches
    assert not set(psutil.Process().children()) - before


@pytest.mark.parametrize("dtype", ["<f2", ">f4", "<f8"])
def test_any_float_layout(config, tmp_path, dtype):
    values = np.arange(12).reshape(3, 4)
    np.save(tmp_path / "v_B", values.T.astype(dtype))
    assert np.array_equal(one_pass(config, "valid")[0][0][0], values)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.unlink(), "No such file"),
        (lambda path: np.save(path, np.zeros((5, 3))), r"shape \[5, 3\].*must be \[4, 3\]"),
        (lambda path: np.save(path, np.zeros((4, 2))), r"shape \[4, 2\].*must be \[4, 3\]"),
        (lambda path: np.save(path, np.zeros(4)), r"shape \[4\]"),
        (lambda path: np.save(path, np.zeros((4, 3), object)), "must be floats, not object"),
        (lambda path: path.write_bytes(pickle.dumps(np.zeros((4, 3)))), "not a .npy file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
    ],
)
def test_a_bad_feature_file_is_named(config, tmp_path, spoil, reason):
    spoil(tmp_path / "v_B.npy")
    with pytest.raises(ar.SampleError, match=reason) as caught:
        one_pass(config, "valid")
    assert caught.value.path == str(tmp_path / "v_B.npy")
    with ar.from_config(config, "valid") as reader:
        assert [batch.indices.tolist() for batch in reader] == [[1], [2, 3], [4]]


@pytest.mark.parametrize(
    ("videos", "reason"),
    [
        ({"v": entry(duration=0)}, "'v' needs a \"duration_second\" above 0"),
        ({"v": entry(duration=float("nan"))}, "above 0, not nan"),
        ({"v": entry(segment=(5, 2))}, "'v' has the segment .* ends before it starts"),
        ({"v": entry(segment=(1, "2"))}, "two numbers"),
        ({"v": entry(), "w": entry("Training")}, "'w' is in 'Training'.*only by spelling"),
        ({"v": {}}, "'v' has no \"subset\""),
        ({"v": entry("validation")}, "no video is in the subset 'train'. It has 'validation'"),
        ({"database": {"v": entry()}}, 'under "database"'),
        ([], "expected a JSON object"),
    ],
)
def test_bad_annotations(config, tmp_path, videos, reason):
    (tmp_path / "videos.json").write_text(json.dumps(videos))
    with pytest.raises(ar.ConfigError, match=f"videos.json: .*{reason}"):
        BMNReader("BMN", "train", config)


def test_paddlevideos_data_set_gives_the_same_as_float32(config, tmp_path):
    data = {"format": "BMNDataset", "file_path": tmp_path / "videos.json", "subset": "train"}
    chain = {
        "load_feat": {"name": "LoadFeat", "feat_path": tmp_path},
        "labels": [{"GetMatchMap": {"tscale": 4}}, {"GetVideoLabel": {"tscale": 4, "dscale": 4}}],
    }
    *arrays, index = video.build_dataset((data | {"test_mode": True}, chain))[1]
    assert index == 1
    for ours, theirs in zip(arrays, one_pass(config, "valid")[0][1], strict=True):
        assert ours.dtype == np.float32
        assert np.array_equal(ours, theirs.astype(np.float32))
