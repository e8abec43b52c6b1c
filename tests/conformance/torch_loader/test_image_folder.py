"""A recognised ImageFolder gives torchvision's tensors, bit for bit."""

import shutil

import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageFile, ImageOps
from scipy.stats import ks_2samp
from torch.utils import data
from torchvision import models
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import asyncreader as ar
from asyncreader import ops
from asyncreader_torch import DataLoader

from .data import same

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BICUBIC, LANCZOS = v1.InterpolationMode.BICUBIC, v1.InterpolationMode.LANCZOS


@pytest.fixture(scope="module")
def root(reference, tmp_path_factory):
    """Real photos, and files on which our own decoding differs from torchvision's."""
    root = tmp_path_factory.mktemp("folder")
    (root / "odd").mkdir(), (root / "real").mkdir()
    for path in sorted((reference / "data/imagenet").rglob("*.JPEG"))[:8]:
        shutil.copy(path, root / "real")
    photo = Image.open(path).convert("RGB").resize((301, 203))
    exif = Image.Exif()
    exif[0x0112] = 6
    photo.save(root / "odd/turned.jpg", exif=exif)
    photo.save(root / "odd/progressive.jpg", progressive=True)
    photo.resize((21, 30)).save(root / "odd/small.jpg")
    for mode, suffix in [("L", "jpg"), ("CMYK", "jpg"), ("RGBA", "png"), ("P", "png")]:
        photo.convert(mode).save(root / f"odd/{mode}.{suffix}")
    Image.fromarray(np.asarray(photo)[..., 0].astype(np.uint16) * 3).save(root / "odd/deep.png")
    return root


def floats(t):
    return [t.ToTensor(), t.Normalize(MEAN, STD)]


def scaled(dtype=torch.float32):
    return [v2.ToImage(), v2.ToDtype(dtype, scale=True), v2.Normalize(MEAN, STD)]


# With what is left to torchvision.
CHAINS = {
    "evaluation": ([v1.Resize(64), v1.CenterCrop(57), *floats(v1)], None),
    "v2": ([v2.RGB(), v2.Resize(64, BICUBIC), v2.CenterCrop(57), *scaled()], None),
    "bfloat16": ([v2.Resize((40, 50), "bilinear"), *scaled(torch.bfloat16)], None),
    "float64": ([v2.Resize((40, 50)), *scaled(torch.float64), v2.ToPureTensor()], None),
    "bytes": ([v1.Resize((40, 50), LANCZOS), v1.RandomVerticalFlip(1), v1.PILToTensor()], None),
    "nested": (
        [v1.Compose([v1.Resize((33, 33)), v2.RandomHorizontalFlip(1)]), v1.ToTensor()],
        None,
    ),
    "padded": ([v1.Resize((30, 30)), v1.RandomCrop(38, 4, fill=9), v1.ToTensor()], None),
    "may pad": ([v1.CenterCrop(40), *floats(v1)], "CenterCrop"),
    "max_size": ([v1.Resize(30, max_size=35), v1.CenterCrop(20), v1.ToTensor()], "Resize"),
    "between": ([v1.Resize((40, 40)), v1.RandomInvert(1), *floats(v1)], "RandomInvert"),
    "grey": (
        [v1.Resize((40, 40)), v1.Grayscale(), v1.ToTensor(), v1.Normalize(0.5, 2)],
        "Grayscale",
    ),
    "upright": ([v1.Resize((40, 40)), ImageOps.exif_transpose, v1.ToTensor()], "exif_transpose"),
    "tensor first": ([*scaled(), v2.Resize((40, 40)), v2.GaussianBlur(3, 1)], "Resize"),
    "mean image": (
        [v1.Resize((16, 16)), v1.ToTensor(), v1.Normalize(torch.rand(3, 16, 16), 1)],
        "Normalize",
    ),
    "no tail": ([v1.Resize((40, 40)), np.array], "array"),
}


@pytest.mark.parametrize("name", CHAINS)
def test_chains_without_draws(root, name):
    chain, left = CHAINS[name]
    dataset = ImageFolder(root, v2.Compose(chain) if "v2" in name else v1.Compose(chain))
    for options in ({"batch_size": 5}, {"batch_size": None}):
        loader = DataLoader(dataset, **options)
        same(list(loader), list(data.DataLoader(dataset, **options)))
    sped_up, _, as_they_are = loader.explain().partition("Run as they are: ")
    assert sped_up.startswith("Sped up: ")
    assert as_they_are.startswith(left) if left else not as_they_are


def test_subsets_and_concatenations_on_workers(ours, root):
    preset = models.ResNet50_Weights.IMAGENET1K_V2.transforms(crop_size=50, resize_size=60)
    other = v1.Compose([v1.Resize((50, 50)), *floats(v1)])
    parts = ImageFolder(root, preset), ImageFolder(root, other, lambda label: label + 10)
    dataset = data.Subset(parts[0] + data.Subset(parts[1], torch.arange(3, 12)), range(-1, 24, 2))
    for collate_fn in (None, list):
        loader = ours(dataset, 4, num_workers=2, collate_fn=collate_fn)
        same(list(loader), list(data.DataLoader(dataset, 4, collate_fn=collate_fn)))
    assert loader.explain().count("Sped up: decoding, Resize") == 2


@pytest.mark.parametrize("order", ["v1", "v2", "tensor first"])
def test_the_same_crop_and_flip_give_the_same_tensor(root, order, monkeypatch):
    boxes, draw = [], ops.RandomResizedCrop.box
    monkeypatch.setattr(
        ops.RandomResizedCrop, "box", lambda *args: boxes.append(draw(*args)) or boxes[-1]
    )
    t, tail = (v1, floats(v1)) if order == "v1" else (v2, scaled())
    first = [tail.pop(0)] if order == "tensor first" else []
    chain = [*first, t.RandomResizedCrop(224), t.RandomHorizontalFlip(), *tail]
    loader, flips = DataLoader(ImageFolder(root, t.Compose(chain)), None, seed=1), []
    for (tensor, _), (picture, _) in zip(loader, ImageFolder(root), strict=True):
        cut = v2.functional.resized_crop(v1.Compose(first)(picture), *boxes[-1], [224, 224])
        expected = v1.Compose(tail)(cut)
        flips.append(not torch.equal(tensor, expected))
        assert torch.equal(tensor, expected.flip(2) if flips[-1] else expected)
    assert set(flips) == {False, True}
    assert loader.reader.stats().native_samples >= 8


@pytest.mark.parametrize("crop", [v1.RandomResizedCrop(8, (0.2, 0.9)), v2.RandomCrop(8, padding=1)])
def test_the_draws_have_torchvisions_distribution(tmp_path, crop):
    """A pixel's colour says where it came from."""
    rows, columns = np.mgrid[:40, :64].astype(np.uint8) * 4
    (tmp_path / "ramp").mkdir()
    Image.fromarray(np.dstack([rows, columns, rows])).save(tmp_path / "ramp/ramp.bmp")
    chain = v1.Compose([crop, v1.RandomHorizontalFlip(0.3), v1.PILToTensor()])
    dataset, measures = data.Subset(ImageFolder(tmp_path, chain), [0] * 3000), []
    for speed_up in (True, False):
        [(images, _)] = DataLoader(dataset, 3000, seed=1, speed_up=speed_up)
        start, end = images[:, :2, 0, 0].int(), images[:, :2, -1, -1].int()
        measures.append(torch.cat([start, end, end - start], 1).T)
    assert all(ks_2samp(*pair).pvalue > 0.001 for pair in zip(*measures, strict=True))


def test_a_subclass_a_loader_or_a_hook_is_never_bypassed(root):
    class Dark(ImageFolder):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 0, 0

    class Small(v1.Resize):
        def forward(self, image):
            return image.resize((5, 5))

    def shrink(worker_id):
        data.get_worker_info().dataset.transform = None

    hooked = v1.Resize((9, 9))
    hooked.register_forward_hook(lambda *args: args[-1].resize((4, 4)))
    chain = v1.Compose([v1.Resize((9, 9)), v1.ToTensor()])
    for dataset, options, said in [
        (Dark(root, chain), {}, "Nothing is sped up: Dark is not"),
        (ImageFolder(root, chain) + Dark(root, chain), {}, "Nothing is sped up: Dark is not"),
        (ImageFolder(root, chain, loader=lambda _: Image.new("RGB", (9, 9))), {}, "a loader of"),
        (ImageFolder(root, v1.Compose([Small(9), v1.ToTensor()])), {}, "stops at Small"),
        (ImageFolder(root, v1.Compose([hooked, v1.ToTensor()])), {}, "stops at Resize"),
        (ImageFolder(root, chain), {"speed_up": False}, "speed_up is False"),
    ]:
        loader = DataLoader(dataset, 8, **options)
        same(list(loader), list(data.DataLoader(dataset, 8)))
        assert said in loader.explain() and not loader.reader.stats().native_samples
    loader = DataLoader(ImageFolder(root, chain), num_workers=1, worker_init_fn=shrink)
    assert "worker_init_fn may change" in loader.explain()


def test_a_hidden_change_by_worker_init_fn_is_refused(ours, root):
    def change():
        data.get_worker_info().dataset.transform = None

    dataset = ImageFolder(root, v1.ToTensor())
    with pytest.raises(ar.ConfigError, match="speed_up=False"):
        list(ours(dataset, num_workers=2, worker_init_fn=lambda _: change()))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_truncated_file_is_named_or_loaded_as_pillow_is_told(ours, root, tmp_path, workers):
    (tmp_path / "a").mkdir()
    whole = next((root / "real").iterdir()).read_bytes()
    (tmp_path / "a/cut.jpg").write_bytes(whole[: len(whole) // 2])
    dataset = ImageFolder(tmp_path, v1.Compose([v1.Resize(32), v1.ToTensor()]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        same(list(ours(dataset, num_workers=workers)), list(data.DataLoader(dataset)))
    with pytest.raises(ar.SampleError, match=r"a/cut\.jpg \(sample 0\).*truncated"):
        list(ours(dataset, num_workers=workers))


def test_workers_of_a_plain_chain_load_no_torch(root):
    chain = v1.Compose([v1.RandomResizedCrop(32), v1.RandomHorizontalFlip(), *floats(v1)])
    before = set(psutil.Process().children())
    loader = DataLoader(ImageFolder(root, chain), 4, shuffle=True, num_workers=3, seed=1)
    same(list(loader), list(DataLoader(loader.dataset, 4, shuffle=True, seed=1)))
    workers = set(psutil.Process().children()) - before
    mapped = {part.path for worker in workers for part in worker.memory_maps()}
    assert len(workers) == 3 and not any("libtorch" in path for path in mapped)
