"""Real photos and awkward files through the device's decoding, and the manual's example."""

import re

import pytest

from asyncreader import ops
from tests.conformance import ROOT
from tests.gpu.checks import compare_decoded
from tests.gpu.inputs import jpegs, on_disk


@pytest.mark.parametrize(
    "geometry",
    [[ops.RandomResizedCrop(224), ops.RandomFlip()], [ops.Resize(short=256), ops.CenterCrop(224)]],
    ids=["train", "evaluate"],
)
def test_photos(reference, gpu, caplog, geometry):
    paths = sorted((reference / "data/imagenet/images").iterdir())[:40]
    compare_decoded(gpu, [{"path": str(path)} for path in paths], [ops.Decode(), *geometry])
    assert "could not take" not in caplog.text


def test_odd_images(reference, gpu):
    paths = sorted(path for path in (reference / "data/odd-images").iterdir() if path.is_file())
    chain = [ops.Decode(), ops.RandomResizedCrop(32), ops.RandomFlip()]
    compare_decoded(gpu, [{"path": str(path)} for path in paths], chain, on_error="skip")


def test_example_in_the_manual(gpu, tmp_path, monkeypatch):
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/cuda.md").read_text(), re.DOTALL)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ILSVRC2012").mkdir()
    on_disk(tmp_path / "ILSVRC2012", jpegs(3))
    (tmp_path / "train_list.txt").write_text("0.jpg 0\n1.jpg 1\n2.jpg 2\n")
    names = {"take": gpu.tensor}
    exec(example.replace("torch.from_dlpack", "take"), names)
    found = (names["images"].shape, str(names["images"].dtype), sorted(names["labels"].tolist()))
    names.clear()
    assert found == ((3, 3, 224, 224), "torch.bfloat16", [0, 1, 2])
