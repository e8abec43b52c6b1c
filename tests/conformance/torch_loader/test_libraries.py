"""The data paths of timm, open_clip, Hugging Face's datasets and ultralytics run unchanged."""

import os
import subprocess
import sys

from PIL import Image

from tests.conformance import ROOT

OFFLINE = ["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "YOLO_OFFLINE"]


def test_their_loaders_give_the_same_batches_after_install(reference, tmp_path):
    (tmp_path / "images/a").mkdir(parents=True)
    for number, path in enumerate(sorted((reference / "data/imagenet").rglob("*.JPEG"))[:8]):
        Image.open(path).convert("RGB").reduce(2).save(tmp_path / f"images/a/{number}.jpg")
    env = os.environ | dict.fromkeys(OFFLINE, "1")
    env |= {"YOLO_CONFIG_DIR": str(tmp_path), "YOLO_AUTOINSTALL": "false"}
    command = [sys.executable, "-m", f"{__package__}.libraries", tmp_path]
    subprocess.run(command, cwd=ROOT, env=env, check=True)
