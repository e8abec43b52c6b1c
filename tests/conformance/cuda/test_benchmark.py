"""The script that is to be run on a GPU, as far as it goes without one."""

import itertools
import os
import shutil
import subprocess
import sys

import pytest

from benchmarks import gpu as benchmark
from benchmarks.gpu_loaders import DALI, GPU_DECODING, LOADERS, TORCH
from tests.conformance import ROOT


@pytest.mark.parametrize("name", [name for name in LOADERS if name != DALI])
def test_loader_gives_normalised_batches(name, gpu, tmp_path, monkeypatch):
    pytest.importorskip("torchvision")
    torch = pytest.importorskip("torch")
    device = "cpu"
    if name.startswith("asyncreader"):
        device, plain = "cuda", torch.from_dlpack
        monkeypatch.setattr(
            torch, "from_dlpack", lambda x: gpu.tensor(x) if hasattr(x, "shape") else plain(x)
        )
    with LOADERS[name](list(benchmark.make_images(tmp_path, 6)), 3, 1, device) as batches:
        images, labels = map(torch.cat, zip(*itertools.islice(batches, 4), strict=True))
        assert benchmark.images_per_second(batches, benchmark.looking("cpu"), 1, 0) > 0
    del batches
    assert sorted(labels.tolist()) == sorted([*range(6)] * 2)
    assert images.dtype == torch.float32
    assert -2.2 < images.min() < -1 and 1 < images.max() < 2.7


def test_a_rehearsal_prints_both_tables(monkeypatch, capsys):
    pytest.importorskip("torchvision")
    monkeypatch.setattr(benchmark, "LOADERS", {GPU_DECODING: LOADERS[GPU_DECODING], "bad": None})
    options = "--device=cpu --no-tests --samples=2 --batch-size=2 --rounds=1 --seconds=0"
    assert benchmark.main([*options.split(), "--workers=1", "--training-workers=1"]) == 1
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(" | ")[1][0].isdigit() for line in lines if GPU_DECODING in line] == [1, 1]
    assert sum(line.startswith("| bad | not run: TypeError") for line in lines) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [("-O0", "torch sees no GPU"), ("--no-such-flag", "without the native kernel")],
)
def test_a_fresh_clone_builds_the_kernel_or_runs_nothing(flags, message, tmp_path):
    pytest.importorskip("torch")
    for folder in "asyncreader", "benchmarks":
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=shutil.ignore_patterns("*.so"))
    environment = {**os.environ, "CFLAGS": flags, "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-m", "benchmarks.gpu"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and message in done.stderr


@pytest.mark.parametrize(
    ("rates", "passed"),
    [
        (([1, 1, 1], [2, 2, 20], [3, 3, 3]), True),
        (([1], [2], [2.9]), False),
        (([1], benchmark.NOT_INSTALLED, [1]), True),
        (([1], "RuntimeError()", [3]), False),
        (([1], [2], "RuntimeError()"), False),
    ],
)
def test_verdict(rates, passed):
    results = dict(zip((TORCH, DALI, GPU_DECODING), rates, strict=True))
    assert benchmark.report(results, [TORCH, DALI], 1.5) is passed
