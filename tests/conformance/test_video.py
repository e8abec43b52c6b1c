"""PaddleVideo's configs and reference outputs."""

import collections
import json
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

import asyncreader as ar
from asyncreader.config import Section, load
from asyncreader_paddle import video
from asyncreader_paddle._shared.sampler import DistributedBatchSampler
from asyncreader_paddle._shared.upstream import Upstream
from asyncreader_paddle.video._frames import DecodeSampler, Sampler, VideoDecoder
from asyncreader_paddle.video._geometry import MultiScaleCrop
from asyncreader_paddle.video._multigrid import MultigridSampler, MultigridShape
from asyncreader_paddle.video._pipeline import build_mix
from asyncreader_paddle.video._upstream import PADDLEVIDEO
from tests.conformance import REFERENCE

CONFIGS = sorted(path.name for path in (REFERENCE / "configs/paddlevideo").glob("*.yaml"))


@pytest.fixture(scope="module")
def cases(reference):
    return json.loads((reference / "golden/video/cases.json").read_text())


def local_config(reference, name, file_path=None):
    """The config, with its paths led to the shared data."""
    path, overrides = reference / "configs/paddlevideo" / name, {}
    for mode in ("train", "valid", "test"):
        entry = load(path)["DATASET"][mode]
        if entry["format"] == "BMNDataset":
            overrides[f"DATASET.{mode}.file_path"] = reference / "data/bmn/annotations_small.json"
            overrides[f"PIPELINE.{mode}.load_feat.feat_path"] = reference / "data/bmn/feat"
            continue
        kind = "frames" if entry["format"] == "FrameDataset" else "videos"
        listed = "videos_nosuffix.list" if entry.get("suffix") == ".avi" else f"{kind}.list"
        overrides[f"DATASET.{mode}.file_path"] = file_path or reference / "data/video" / listed
        overrides[f"DATASET.{mode}.data_prefix"] = reference / "data/video" / kind
    return load(path, overrides)


def test_clips(reference, cases):
    for case in cases["clips"]:
        with ar.ops.Video(reference / "data/video/videos" / case["file"]) as clip:
            assert (len(clip), clip.fps) == (case["frames"], case["fps"])
            for indices in (range(len(clip)), *([i] for i in range(len(clip) - 1, 0, -7))):
                frames = clip.read(indices)
                assert frames[0].shape == (case["height"], case["width"], 3)
                sums = [zlib.crc32(frame.tobytes()) for frame in frames]
                assert sums == [case["crc32"][index] for index in indices]


def test_sampler_valid(cases):
    for case in cases["sampler_valid"]:
        chosen = Sampler(**case["params"]).choose(case["frames_len"], ar.Context())
        assert chosen == case["indices"], case


def test_sampler_train_range(cases):
    for case in cases["sampler_train_range"]:
        sampler, ctx = Sampler(**case["params"]), ar.Context(0)
        draws = np.array([sampler.choose(case["frames_len"], ctx) for _ in range(1500)])
        assert [draws.min(0).tolist(), draws.max(0).tolist()] == [case["min"], case["max"]], case


def test_decode_sampler(cases):
    for case in cases["decode_sampler"]:
        view = case["view"], case["views"]
        sampler = DecodeSampler(**case["params"])
        assert (
            sampler.choose(case["frames_len"], case["fps"], view, ar.Context()) == case["indices"]
        )


def test_pyav_window(reference, cases):
    for case in cases["pyav_test_window"]:
        decoder = VideoDecoder("pyav", "test", case["sampling_rate"], case["num_seg"])
        with ar.ops.Video(reference / "data/video/videos" / case["file"]) as clip:
            first, count, span = decoder.window(clip, ar.Context())
        assert (first, count, span) == (0, case["window_len"], (case["start"], case["end"]))
        sampler = Sampler(case["num_seg"], 1, linspace_sample=True)
        assert sampler.choose(count, ar.Context(), span) == case["indices"]


def test_distributed_batch_sampler(cases):
    for case in cases["distributed_batch_sampler"]:
        order = case["shuffle"], case["drop_last"]
        for sampler in (
            DistributedBatchSampler(case["batch_size"], *order),
            MultigridSampler([MultigridShape([case["batch_size"]], {})], *order),
        ):
            steps = sampler.steps(case["n"], case["epoch"], 0, case["rank"], case["world"])
            assert [step.indices.tolist() for step in steps] == case["batches"]


def test_short_sampler(cases):
    for case in cases["short_sampler"]:
        sampler = MultigridSampler([MultigridShape(case["batch_sizes"], {})])
        steps = sampler.steps(case["n"], case["epoch"], 0, case["rank"], case["world"])
        assert [step.indices.tolist() for step in steps] == case["batches"]
        assert [step.settings["short_cycle_step"] for step in steps] == case["steps"]
        assert len(steps) == len(case["batches"])


def test_long_cycle(reference, cases):
    for case in cases["long_cycle"]:
        config = load(reference / "configs/paddlevideo" / case["config"], case["overrides"])
        assert [phase._asdict() for phase in video.long_cycle(config)] == case["schedule"]


def test_multiscale_crop_boxes(cases):
    for case in cases["multiscale_crop_boxes"]:
        crop, frame = MultiScaleCrop(**case["params"]), (case["width"], case["height"])
        boxes = [list(map(list, crop.boxes(*frame, size))) for size in crop.sizes(*frame)]
        assert boxes == case["boxes"]


def test_operators(reference, cases):
    arrays = np.load(reference / "golden/video/operators.npz")
    for case in cases["operators"]:
        pipeline = video.build_pipeline({"transform": case["ops"]})
        result = pipeline({"imgs": arrays[case["input"]], **case["context"]})["imgs"]
        results = result if isinstance(result, list) else [result]
        for ours, key in zip(results, case["outputs"], strict=True):
            assert (ours.shape, ours.dtype) == (arrays[key].shape, arrays[key].dtype), case
            tolerance = 1e-4 if case["form"] == "pyav" else 1e-6
            np.testing.assert_allclose(ours, arrays[key], rtol=0, atol=tolerance, err_msg=key)


def test_mix(reference, cases):
    arrays = np.load(reference / "golden/video/operators.npz")
    for case in cases["mix"]:
        clips = arrays[case["input"]].copy()
        height, width = clips.shape[-2:]
        centre = [(case.get("cy", 0) + 0.5) / height, (case.get("cx", 0) + 0.5) / width]
        rng = SimpleNamespace(
            permutation=lambda rows, case=case: np.array(case["perm"]),
            beta=lambda a, b, case=case: case["lam_drawn"],
            random=iter(centre).__next__,
        )
        [mix] = build_mix(Section({"name": case["op"]}), Upstream(PADDLEVIDEO))
        batch = {"image": clips, "label": np.array(case["labels"])[:, None]}
        batch = mix(batch, SimpleNamespace(rng=rng))
        np.testing.assert_allclose(batch["image"], arrays[case["output"]], rtol=0, atol=1e-6)
        assert batch["label_b"].ravel().tolist() == case["label_b"]
        assert batch["lam"].tolist() == [case["lam"]] * len(clips)


class Only:
    """A sampler of single entries."""

    def __init__(self, indices):
        self.indices = indices

    def steps(self, *where):
        return [[index] for index in self.indices]


def test_pipelines(reference, cases, monkeypatch):
    arrays = np.load(reference / "golden/video/pipelines.npz")
    asked, grouped = [], collections.defaultdict(list)
    for kind in (ar.ops.Video, ar.ops.FrameFolder):

        def read(self, indices, original=kind.read):
            asked.append(indices)
            return original(self, indices)

        monkeypatch.setattr(kind, "read", read)
    for case in cases["pipelines"]:
        grouped[case["config"], case["mode"], case["file_path"]].append(case)
    for (name, mode, listed), group in grouped.items():
        config = local_config(reference, name, reference / "data/video" / listed)
        for case in group:
            sampler = Only([case["sample"]])
            with ar.from_config(config, mode, workers=0, sampler=sampler) as reader:
                [batch] = reader
            assert asked[-1] == case["frame_indices"], case
            for [ours], field in zip(batch.values(), case["fields"], strict=True):
                assert (list(ours.shape), ours.dtype) == (field["shape"], field["dtype"]), case
                if "value" in field:
                    assert ours.tolist() == field["value"]
                    continue
                np.testing.assert_allclose(
                    ours.reshape(-1)[:: field["stride"]],
                    arrays[field["key"]],
                    rtol=0,
                    atol=1e-4 if "timesformer" in name else 1e-6,
                    err_msg=f"{name} {mode} {case['sample']}",
                )
                assert ours.mean(dtype=np.float64) == pytest.approx(field["mean"], abs=1e-6)


def test_train_batch_layout(reference, cases, tmp_path):
    (tmp_path / "twice.list").write_text("archery 0\narchery 1\n")
    for case in cases["train_batch_layout"]:
        listed = tmp_path / "twice.list" if "ucf101" in case["config"] else None
        config = local_config(reference, case["config"], listed)
        with ar.from_config(config, "train", batch_size=case["batch_size"], workers=0) as reader:
            batch = next(iter(reader))
        assert [[list(f.shape), f.dtype] for f in batch.values()] == case["fields"], case


@pytest.fixture(scope="module")
def pool():
    with ar.Pool(workers=1) as pool:
        yield pool


@pytest.mark.parametrize("mode", ["train", "valid", "test"])
@pytest.mark.parametrize("name", CONFIGS or ["absent"])
def test_every_config_yields_batches_from_a_worker(reference, pool, name, mode):
    config = local_config(reference, name)
    options = {"sampler": Only([0])} if mode == "test" else {"batch_size": 1}
    with ar.from_config(config, mode, pool=pool, **options) as reader:
        batches = 0
        for batch in reader:
            batches += 1
            assert batch.valid.all()
            assert all(np.isfinite(field).all() for field in batch.values())
        assert batches == len(reader) > 0
        assert not reader.failures


def test_the_shipped_multigrid_batch_sizes(reference, tmp_path):
    (tmp_path / "long.list").write_text("archery.avi 0\n" * 560)
    config = local_config(reference, "slowfast_multigrid.yaml", tmp_path / "long.list")
    sampler = video._multigrid.Multigrid(config).sampler(8, train=True, short=True, limit=None)
    for epoch, sizes in ((0, [128, 64, 64]), (72, [128, 64, 64]), (142, [32, 16, 8])):
        steps = list(sampler.steps(560, epoch, 0, 0, 1))
        assert [len(step.indices) for step in steps[:6]] == sizes * 2
