import gc
import json
import subprocess
import sys

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import config, sources
from asyncreader_paddle._shared.loader import PaddleLoader
from asyncreader_paddle._shared.sampler import DistributedBatchSampler
from tests.conformance import ROOT
from tests.sources.test_image_list import touch


def test_sampler_gives_upstreams_batches(reference):
    cases = json.loads((reference / "golden/classification/samplers.json").read_text())
    cases = [case for case in cases if case["sampler"].pop("name") == "DistributedBatchSampler"]
    assert cases
    for case in cases:
        steps = DistributedBatchSampler(**case["sampler"]).steps(
            case["samples"], case["epoch"], 99, case["rank"], case["world_size"]
        )
        assert [step.indices.tolist() for step in steps] == case["batches"]
        assert len(steps) == len(case["batches"])


def test_every_upstream_config_loads_as_pyyaml_reads_it(reference):
    import yaml

    paths = list((reference / "configs").rglob("*.y*ml"))
    assert paths
    for path in paths:
        assert config.load(path) == yaml.safe_load(path.read_bytes())


def test_folder_is_in_torchvisions_order(tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    folders = ["a", "a/b", "a/b/c", "a/b c", "a/b-c", "a b", "B", "é", "10", "9"]
    touch(tmp_path, *(f"{folder}/{name}" for folder in folders for name in ("z.jpg", "A.PNG")))
    ours, theirs = sources.ImageFolder(tmp_path), datasets.ImageFolder(tmp_path)
    assert [(record["path"], record["label"]) for record in ours] == theirs.samples
    assert ours.classes == theirs.classes


def test_tensors_share_the_batchs_memory_and_keep_it():
    paddle = pytest.importorskip("paddle")
    records = [{"image": np.full((64, 64), n, np.float32), "n": n, "name": "x"} for n in range(40)]
    reader = ar.Reader(records, [], batch_size=2, workers=1)
    loader = PaddleLoader(
        reader, lambda b: [b["image"], b["n"][:, None], b["image"][:, ::-1], b["name"]]
    )
    kept = []
    for image, label, flipped, names in loader:
        assert image.data_ptr() == loader.batch["image"].ctypes.data
        assert (label.dtype, label.shape, names) == (paddle.int64, [2, 1], ["x", "x"])
        assert np.array_equal(flipped.numpy(), image.numpy())
        kept.append(image)
    loader.close()
    gc.collect()
    assert paddle.concat(kept).mean(axis=[1, 2]).tolist() == list(range(40))


def test_paddle_is_never_imported():
    pytest.importorskip("paddle")
    script = (
        "import sys\n"
        "from tests.paddle_shared.test_loader import make_loader\n"
        "print({type(batch[0]).__name__ for batch in make_loader(tensors=True)}, "
        "'paddle' in sys.modules)"
    )
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT
    )
    assert (result.stdout, result.stderr) == ("{'ndarray'} False\n", "")
