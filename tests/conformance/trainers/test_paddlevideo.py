import signal
import subprocess
import sys

import psutil

from asyncreader_paddle.video import build_dataloader, build_dataset
from tests.conformance import ROOT
from tests.conformance.test_video import local_config

HANDLER = """
import os, signal, sys
from pathlib import Path
from asyncreader_paddle.video import build_dataloader, build_dataset
from tests.conformance.test_video import local_config

signal.signal(signal.SIGTERM, lambda *_: os.killpg(os.getpgid(0), signal.SIGKILL))
cfg = local_config(Path(sys.argv[1]), "tsn_k400_frames.yaml")
dataset = build_dataset((cfg["DATASET"]["valid"], cfg["PIPELINE"]["valid"]))
batches = iter(build_dataloader(dataset, 1, 1, None))
next(batches)
print("training", flush=True)
signal.pause()
"""


def loader_for(paddle, cfg, mode, **settings):
    dataset = build_dataset((cfg["DATASET"][mode], cfg["PIPELINE"][mode]))
    return build_dataloader(dataset, num_workers=0, places=paddle.set_device("cpu"), **settings)


def listed(tmp_path, *names):
    (tmp_path / "videos.list").write_text("".join(f"{name} {n}\n" for n, name in enumerate(names)))
    return tmp_path / "videos.list"


def test_augmentation_follows_the_trainers_seed(reference, paddle, seed_all, tmp_path):
    cfg = local_config(reference, "tsn_k400_videos.yaml", listed(tmp_path, *["archery.avi"] * 4))

    def run(seed):
        seed_all(seed)
        loader = loader_for(paddle, cfg, "train", batch_size=2, collate_fn_cfg=cfg.get("MIX"))
        steps = [(clips.numpy().tobytes(), labels.tolist()) for clips, labels in loader]
        assert len(steps) == len(loader) == 2
        return list(zip(*steps, strict=True))

    (clips, labels), (other_clips, other_labels) = run(1), run(2)
    assert run(1) == [clips, labels]
    assert labels == other_labels and not set(clips) & set(other_clips)


def test_a_test_over_three_of_four_videos_says_so(reference, paddle, log_file, tmp_path):
    log, names = log_file("paddlevideo"), listed(tmp_path, "absent.avi", *["archery.avi"] * 3)
    cfg = local_config(reference, "pptsm_k400_videos_uniform.yaml", names)
    loader = loader_for(paddle, cfg, "test", batch_size=2, drop_last=False, shuffle=False)
    assert paddle.concat([labels for _, labels in loader]).tolist() == [[1], [2], [3]]
    first, count = log.read_text().splitlines()
    assert "absent.avi (sample 0" in first and "videos.list:1" in first
    assert count == "In this pass, of 4 samples, 1 failed and 0 were rejected."


def test_multigrid_rebuilds_for_each_shape(reference, paddle, tmp_path):
    cfg = local_config(reference, "slowfast_multigrid.yaml", listed(tmp_path, *["archery.avi"] * 4))
    for frames in (8, 16):
        cfg["PIPELINE"]["train"]["decode_sampler"]["num_frames"] = frames
        loader = loader_for(paddle, cfg, "train", batch_size=[2, 1, 1], multigrid=True)
        assert [fast.shape for _, fast, _ in loader] == [
            [rows, 3, frames, side, side] for rows, side in ((2, 112), (1, 158), (1, 224))
        ]


def test_no_worker_outlives_upstreams_handler(reference):
    command = [sys.executable, "-c", HANDLER, reference]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=ROOT, start_new_session=True) as run:
        try:
            assert run.stdout.readline() == b"training\n"
            [worker] = psutil.Process(run.pid).children()
        finally:
            run.terminate()
    assert run.returncode == -signal.SIGKILL
    assert psutil.wait_procs([worker], timeout=20)[1] == []
