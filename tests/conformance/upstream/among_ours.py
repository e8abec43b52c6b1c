"""Upstream's operators in chains of ours. Run it as survey.py, with the project as its argument."""

import importlib
import os
import signal
import sys

import numpy as np
import psutil
import yaml

from asyncreader_paddle import ocr, video
from tests.conformance import REFERENCE
from tests.conformance.upstream import generated, survey


def paddleocr():
    """PP-OCRv6's detection chain, and what 3.7 added to our operators."""
    config = yaml.safe_load((REFERENCE / "configs/paddleocr/PP-OCRv5_mobile_det.yml").read_bytes())
    affine = {"type": "Affine", "args": {"p": 0.5, "rotate": [-45, 45], "fit_output": True}}
    steps = config["Train"]["dataset"]["transforms"]
    steps[3:5] = [
        {"ColorJitter": {"brightness": 0.2, "saturation": 0.5}},
        {"RandomPerspective": {"prob": 0.8}},
        {"IaaAugment": {"augmenter_args": [affine]}},
        {"IaaAugment": {"augmenter_args": [{"type": "Affine", "args": {"shear": [-5, 5]}}]}},
        {"RandomCrop": {"size": [160, 160]}},
    ]
    config["Eval"]["dataset"]["transforms"][2] = {"DetResizeForTest": {"max_side_limit": 400}}
    survey.check("paddleocr", config, "workers")
    theirs = importlib.import_module("ppocr.data")
    affine["args"] |= {"p": 1, "rotate": [25, 25]}
    image = np.kron(np.arange(60, dtype=np.uint8).reshape(4, 5, 3), np.ones((20, 20, 1), np.uint8))
    sample = {"image": image, "polys": np.float32([[[9, 9], [60, 9], [60, 40], [9, 40]]])}
    ours, expected = (
        each.transform(dict(sample), each.create_operators([steps[5]])) for each in (ocr, theirs)
    )
    np.testing.assert_allclose(ours["polys"], expected["polys"], atol=1e-3)
    assert np.abs(ours["image"].astype(int) - expected["image"]).max() <= 2


def paddlevideo():
    """One of its operators between ours, and no handler that kills the group, here or there."""
    generated.for_video(entry := {"format": "FrameDataset", "file_path": "list"})
    chain = {
        "decode": {"name": "FrameDecoder"},
        "sample": {"name": "Sampler", "num_seg": 2, "seg_len": 1, "valid_mode": True},
        "transform": [
            {"Scale": {"short_size": 24}},
            {"RandomBrightness": {"p": 0}},
            {"Image2Array": None},
        ],
    }
    loader = video.build_dataloader(video.build_dataset((entry, chain)), 2, 1, None)
    assert loader.reader.source[0]["frames_len"] == 4 and len(list(loader)) == 1  # Our list.
    [worker] = psutil.Process().children()
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    os.kill(worker.pid, signal.SIGTERM)  # With the handler, that would end us too.
    assert len(list(loader)) == 1
    config = {"DATASET": {"valid": entry}, "PIPELINE": {"valid": chain}}
    survey.check("paddlevideo", config, "compare")


if __name__ == "__main__":
    importlib.import_module("paddle")
    {"paddleocr": paddleocr, "paddlevideo": paddlevideo}[sys.argv[1]]()
    print("passed", flush=True)
