"""The script that is to be run on a GPU, as far as it goes without one."""

import pytest

from benchmarks import gpu as benchmark


@pytest.mark.parametrize("name", benchmark.LOADERS)
def test_loader_gives_normalised_batches(name, gpu, codec, tmp_path, monkeypatch):
    pytest.importorskip("torchvision")
    torch = pytest.importorskip("torch")
    options = benchmark.parse(["--batch-size=4", "--workers=1", "--device=cpu"])
    if name.startswith("asyncreader"):
        options.device, plain = "cuda", torch.from_dlpack
        monkeypatch.setattr(
            torch, "from_dlpack", lambda x: gpu.tensor(x) if hasattr(x, "shape") else plain(x)
        )
    with benchmark.LOADERS[name](list(benchmark.make_images(tmp_path, 6)), options) as epoch:
        assert benchmark.images_per_second(epoch, 6, "cpu") > 0
        images, labels = (torch.cat(parts) for parts in zip(*epoch(), strict=True))
    assert sorted(labels.tolist()) == list(range(6))
    assert images.dtype == torch.float32
    assert -2.2 < images.min() < -1 and 1 < images.max() < 2.7


@pytest.mark.parametrize(
    ("rates", "met"),
    [
        ((1, 2, 3, 4), True),
        ((1, 2, 2.9, 4), False),
        ((1, 2, 3, 3), False),
        ((1, "absent", 3, 4), False),
        (("absent", 2, 3, 4), False),
    ],
)
def test_verdict(rates, met):
    assert benchmark.report(dict(zip(benchmark.LOADERS, rates, strict=True))) is met
