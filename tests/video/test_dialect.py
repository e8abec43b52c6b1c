import copy
import os

import numpy as np
import pytest

import asyncreader as ar
from asyncreader.config import _operators, load
from asyncreader_paddle import video
from asyncreader_paddle.video._frames import DecodeSampler, VideoDecoder
from tests.video.clips import decode_all, picture, write_folder, write_video

NORMALIZE = {"mean": [0.4, 0.5, 0.6], "std": [0.2, 0.3, 0.4]}
MODES = ("train", "valid", "test")


def config_of(entry, chain, **sections):
    return {
        "DATASET": {"batch_size": 2, **{mode: dict(entry) for mode in MODES}},
        "PIPELINE": {mode: copy.deepcopy(chain) for mode in MODES},
        **sections,
    }


@pytest.fixture
def frames(tmp_path):
    write_folder(tmp_path / "a", 8)
    (tmp_path / "list").write_text("".join(f"a 8 {label}\n\n" for label in range(5)))
    entry = {"format": "FrameDataset", "file_path": tmp_path / "list", "data_prefix": tmp_path}
    chain = {
        "decode": {"name": "FrameDecoder"},
        "sample": {"name": "Sampler", "num_seg": 2, "seg_len": 1, "valid_mode": True},
        "transform": [{"RandomCrop": {"target_size": 16}}, {"Image2Array": None}],
    }
    return config_of(entry | {"suffix": "img_{:05}.png"}, chain)


@pytest.fixture
def slowfast(tmp_path):
    write_video(tmp_path / "a.mp4", 20)
    (tmp_path / "list").write_text("".join(f"{tmp_path}/a.mp4 {n}\n" for n in range(32)))
    cycle = {"short_cycle_factors": [0.5, 0.7071]}
    chain = {
        "decode_sampler": {"name": "DecodeSampler", "num_frames": 4, "sampling_rate": 2},
        "transform": [
            {"JitterScale": {"min_size": 24, "max_size": 28, "default_min_size": 24}},
            {"MultiCrop": {"target_size": 20, "default_crop_size": 20}},
            {"Image2Array": {"transpose": False}},
            {"PackOutput": {"alpha": 2}},
        ],
    }
    grid = {"SHORT_CYCLE": True, "LONG_CYCLE": True, "epoch_factor": 1, **cycle}
    grid["long_cycle_factors"] = [{"value": [0.5, 0.7071]}, {"value": [1, 1]}]
    return config_of(
        {"format": "SFVideoDataset", "file_path": tmp_path / "list"},
        chain,
        MULTIGRID=grid,
        OPTIMIZER={"learning_rate": {"steps": [0, 4], "max_epoch": 5}},
        PRECISEBN={"num_iters_preciseBN": 2},
    )


def batches(config, mode, overrides=None, **options):
    with ar.from_config(config, mode, overrides, **options) as reader:
        return list(reader)


def labels(config, mode, overrides=None, **options):
    return [b["label"].ravel().tolist() for b in batches(config, mode, overrides, **options)]


def transformed(clip, *operators):
    return video.build_pipeline({"transform": list(operators)})({"imgs": clip})["imgs"]


def test_modes(frames):
    order = np.random.RandomState(0).permutation(5).tolist()
    assert labels(frames, "train") == [order[:2], order[2:4]]
    assert labels(frames, "valid") == [[0, 1], [2, 3], [4]]
    assert labels(frames, "test") == [[0, 1, 2, 3, 4]]
    changes = ["DATASET.shuffle_valid=true", "DATASET.valid_batch_size=4"]
    assert labels(frames, "valid", changes) == [order[:4], order[4:]]


def test_ranks_mark_their_padding(frames, monkeypatch):
    monkeypatch.setenv("PADDLE_TRAINER_ID", "1")
    monkeypatch.setenv("PADDLE_TRAINERS_NUM", "2")
    found = [(b.indices.tolist(), b.valid.tolist()) for b in batches(frames, "valid")]
    assert found == [([2, 3], [True, True]), ([0], [False])]


@pytest.mark.parametrize("name", ["Mixup", "Cutmix", "VideoMix"])
def test_mixing_is_for_training_and_the_same_in_a_worker(frames, name):
    frames["MIX"] = {"name": name}
    here, there = (batches(frames, "train", workers=n)[0] for n in (0, 1))
    assert list(here) == ["image", "label", "label_b", "lam"]
    assert all(np.array_equal(here[field], there[field]) for field in here)
    assert list(batches(frames, "valid")[0]) == ["image", "label"]


@pytest.mark.parametrize("shape", [(2, 3, 12, 10), (3, 2, 12, 10), (2, 12, 10, 3)])
def test_cutmix_keeps_the_share_that_it_reports(shape):
    mix = video.build_batch_pipeline({"name": "Cutmix", "alpha": 1})
    samples = [(np.full(shape, n, np.float32), np.array([n])) for n in range(6)]
    rows = [row for _ in range(9) for row in mix(samples) if row[1] != row[2]]
    assert rows
    for clip, label, _, lam in rows:
        assert (clip == label).mean() == pytest.approx(lam)


def test_a_missing_frame_is_skipped_in_evaluation_and_replaced_in_training(frames, tmp_path):
    (tmp_path / "list").write_text("a 8 0\na 8 1\na 80 2\na 8 3\n")
    first, second = batches(frames, "valid")
    [failure] = second.failures
    assert (first["label"].size, second["label"].tolist()) == (2, [[3]])
    assert (failure.path, failure.index) == (str(tmp_path / "a/img_00020.png"), 2)
    assert failure.origin.endswith("list:3")
    trained = np.array(labels(frames, "train"))
    assert trained.shape == (2, 2)
    assert 2 not in trained


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("a 8 0\n\na 8\n", "list:3: expected 3 fields"),
        ("my clip 8 0\n", "list:1: expected 3 fields"),
        ("a 8 cat\n", "list:1: 'cat' is not a whole number"),
        ("\n", "lists nothing"),
    ],
)
def test_bad_lists(frames, tmp_path, text, reason):
    (tmp_path / "list").write_text(text)
    with pytest.raises(ar.ConfigError, match=reason):
        ar.from_config(frames, "train")


def test_a_list_from_windows(frames, tmp_path):
    (tmp_path / "list").write_bytes(".\\a\t8\t3\r\n".encode("utf-16"))
    assert labels(frames, "valid") == [[3]]


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("DATASET.train.format", "AVADataset", "AVADataset is not supported"),
        ("DATASET.train.subset", "x", "DATASET.train.subset: unknown key"),
        ("DATASET.train.suffix", ".jpg", "must number the frames"),
        ("PIPELINE.train.decode.name", "VideoDecoder", "FrameDataset needs FrameDecoder"),
        ("PIPELINE.train.decode", None, "Sampler needs a FrameDecoder"),
        ("PIPELINE.train.sample.num_seg", 0, "sample: num_seg: must be at least 1"),
        ("PIPELINE.train.sample.speed", 2, "sample.speed: unknown parameter"),
        ("PIPELINE.train.more", [{"ColorJitter": None}], "ColorJitter is not supported"),
        ("PIPELINE.train.more", [{"PackOutput": {"alpha": 1}}], "transpose: false"),
        ("PIPELINE.train.more", [{"Scale": {"short_size": 9, "keep_ratio": 1}}], "fixed_ratio"),
        ("PIPELINE.train.more", [{"Normalization": NORMALIZE | {"inplace": 1}}], "colour axis"),
        ("MIX", {"name": "VideoMix", "cutmix_prob": 0}, "MIX: cutmix_prob: must be above 0"),
    ],
)
def test_bad_configs(frames, key, value, reason):
    with pytest.raises(ar.ConfigError, match=reason):
        ar.from_config(frames, "train", {key: value})


def test_a_registered_operator_sees_an_array(frames, monkeypatch):
    def invert(sample, ctx):
        return sample | {"image": 255 - sample["image"], "axes": sample["image"].ndim}

    monkeypatch.setattr(_operators, "_registered", {})
    ar.register_operator("Invert", lambda: invert)
    chain = [{"Image2Array": None}, {"Invert": None}, {"RandomFlip": {"p": 1}}]
    batch = batches(frames, "valid", {"PIPELINE.valid.transform": chain})[0]
    expected = 255 - np.stack([picture(1), picture(5)]).transpose(0, 3, 1, 2)[..., ::-1]
    assert np.array_equal(batch["image"][0], expected)
    assert batch["axes"].tolist() == [4, 4]


def test_a_square_scale_never_skips_a_frame():
    scale = {"short_size": 48, "fixed_ratio": False, "keep_ratio": False}
    assert transformed([picture(0)], {"Scale": scale}).shape == (1, 48, 48, 3)


def test_crops_at_their_limits():
    clip = np.stack([picture(0)])
    assert transformed(clip, {"RandomCrop": {"target_size": 48}}).shape == (1, 48, 48, 3)
    lone = transformed(clip, {"MultiCrop": {"target_size": 45, "test_mode": True}})
    assert np.array_equal(lone, clip[:, 2:47, 10:55])
    three = transformed(clip, {"UniformCrop": {"target_size": [21, 48]}})
    assert np.array_equal(three, [clip[0, :, x : x + 21] for x in (0, 42, 21)])
    for name in ("RandomCrop", "CenterCrop", "MultiCrop", "TenCrop"):
        with pytest.raises(ar.SampleError, match="cannot cut 49 × 49 from frames of 64 × 48"):
            transformed(clip, {name: {"target_size": 49}})


@pytest.mark.parametrize("fix_crop", [True, False])
def test_a_multiscale_crop_overhangs_in_black(fix_crop):
    crop = {"MultiScaleCrop": {"target_size": 50, "scales": [1], "fix_crop": fix_crop}}
    for _ in range(10):
        clip = transformed(np.full((1, 48, 66, 3), 9, np.uint8), crop)
        assert sorted(clip[0, :, 25, 0]) == [0] * 2 + [9] * 48


def test_random_resized_crop_only_crops():
    clip = np.stack([picture(0)])
    crop = {"RandomResizedCrop": {"area_range": [0.25, 0.25], "aspect_ratio_range": [3, 3]}}
    assert transformed(clip, crop).shape == (1, 16, 48, 3)
    crop["RandomResizedCrop"]["aspect_ratio_range"] = [9, 9]
    assert np.array_equal(transformed(clip, crop), clip[:, :, 8:56])


def test_the_pyav_window_starts_anywhere(tmp_path):
    decoder = VideoDecoder("pyav", "train", sampling_rate=2, num_seg=4)
    with ar.ops.Video(write_video(tmp_path / "a.mp4", 20)) as clip:
        windows = {decoder.window(clip, ar.Context(seed)) for seed in range(99)}
    assert {first for first, _, _ in windows} - {0} == set(range(1, 13))
    assert {(count, span) for _, count, span in windows} <= {(8, (0, 7)), (9, (0, 7))}


def test_pyav_without_a_frame_count_sees_the_whole_video(tmp_path):
    path = write_video(tmp_path / "a.mkv", 20)
    decode = {"name": "VideoDecoder", "backend": "pyav", "mode": "test", "sampling_rate": 1}
    sample = {"name": "Sampler", "num_seg": 2, "seg_len": 1, "linspace_sample": True}
    clip = video.build_pipeline({"decode": decode, "sample": sample})({"filename": path})["imgs"]
    assert np.array_equal(clip, [decode_all(path)[index][1] for index in (0, 7)])


@pytest.mark.parametrize("step", [0, 1, 2])
def test_every_short_step_draws_a_rate(step):
    sampler, ctx = DecodeSampler(2, 4, test_mode=True), ar.Context(0)
    ctx.settings = {"short_cycle_step": step}
    assert {sampler.choose(99, 30, (0, 1), ctx)[1] for _ in range(40)} == {3, 5, 7}


def test_views_are_numbered_in_tests(slowfast):
    entry = slowfast["DATASET"]["test"] | {"num_ensemble_views": 2, "num_spatial_crops": 3}
    dataset = video.build_dataset((entry | {"test_mode": True}, slowfast["PIPELINE"]["test"]))
    assert len(dataset) == 32 * 6
    assert [field.tolist() for field in dataset[13][2:]] == [[2], [13]]
    few = video.build_dataset((entry | {"num_samples_precise_bn": 5}, slowfast["PIPELINE"]["test"]))
    assert (len(few), len(few[4])) == (5, 3)


def shapes(epoch):
    return [(batch["fast"].shape[0], *batch["fast"].shape[2:4]) for batch in epoch]


def test_multigrid_changes_shapes_without_new_workers(slowfast, monkeypatch):
    monkeypatch.setattr(_operators, "_registered", {})
    ar.register_operator("Pid", lambda: lambda sample, ctx: sample | {"pid": os.getpid()})
    slowfast["PIPELINE"]["train"]["last"] = {"name": "Pid"}
    assert video.long_cycle(slowfast) == [(4, 2, 14, 3), (1, 4, 20, 4), (1, 4, 20, 5)]
    with ar.from_config(slowfast, "train", multigrid=True, workers=1) as reader:
        early, late = list(reader.epoch(2)), list(reader.epoch(9))
    assert shapes(early) == [(16, 2, 10), (8, 2, 14), (8, 2, 14)]
    assert shapes(late) == [(8, 4, 10), (4, 4, 14), (2, 4, 20)] * 2
    assert len({pid for batch in early + late for pid in batch["pid"]} - {os.getpid()}) == 1


@pytest.mark.parametrize(
    ("mode", "overrides", "options", "expected"),
    [
        ("train", [], {}, [(2, 4, 20)] * 16),
        ("train", ["MULTIGRID.enabled=true", "MULTIGRID.SHORT_CYCLE=false"], {}, [(8, 2, 14)] * 4),
        (
            "train",
            ["MULTIGRID.LONG_CYCLE=false"],
            {"multigrid": True},
            [(8, 4, 10), (4, 4, 14), (2, 4, 20)] * 2,
        ),
        ("train", [], {"multigrid": True, "precise_bn": True}, [(8, 2, 14)] * 2),
        ("valid", ["DATASET.valid_batch_size=1"], {"multigrid": True}, [(8, 4, 20)] * 4),
    ],
)
def test_multigrid_variants(slowfast, mode, overrides, options, expected):
    assert shapes(batches(slowfast, mode, overrides, **options)) == expected


def test_the_drop_in_loader(frames):
    cfg = load(frames)
    dataset = video.build_dataset((cfg["DATASET"]["train"], cfg["PIPELINE"]["train"]))
    mix = {"name": "Mixup", "alpha": "2e-1"}
    loader = video.build_dataloader(dataset, 2, 0, None, collate_fn_cfg=mix, seed=1, unknown=1)
    for epoch in range(2):
        steps = [list(map(np.array, step)) for step in loader]
        assert [field.shape for field in steps[0]] == [(2, 2, 3, 16, 16), (2, 1), (2, 1), (2,)]
        found = [label for step in steps for label in step[1].ravel()]
        assert found == np.random.RandomState(epoch).permutation(5)[:4].tolist()
    loader.close()


def test_the_drop_in_short_cycle(slowfast):
    dataset = video.build_dataset((slowfast["DATASET"]["train"], slowfast["PIPELINE"]["train"]))
    loader = video.build_dataloader(dataset, [12, 6, 3], 0, None, multigrid=True)
    found = [tuple(slow.shape) for slow, _, _ in loader]
    assert found == [(12, 3, 2, 10, 10), (6, 3, 2, 14, 14), (3, 3, 2, 20, 20)]
    assert (len(loader), dataset[0, 1][1].shape) == (3, (3, 4, 14, 14))
    loader.close()
