"""Pillow's and torchvision's calls run in the kernel, and nothing shows that but the speed."""

import io
import shutil
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFile, JpegImagePlugin
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

from asyncreader_torch import DataLoader

from .data import same

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
PHOTOS = 8


@pytest.fixture(scope="module")
def root(reference, tmp_path_factory):
    (real := tmp_path_factory.mktemp("folder") / "real").mkdir()
    for path in sorted((reference / "data/imagenet").rglob("*.JPEG"))[:PHOTOS]:
        Image.open(path).convert("RGB").save(real / path.name, "JPEG")
    return real.parent


def usual(t=v1):
    tail = [t.ToTensor()] if t is v1 else [t.ToImage(), t.ToDtype(torch.float32, scale=True)]
    crop = t.RandomResizedCrop(64, antialias=True)
    jitter = t.ColorJitter(0.4, 0.4, 0.4, 0.1)
    return t.Compose([crop, t.RandomHorizontalFlip(), jitter, *tail, t.Normalize(MEAN, STD)])


def both(dataset, *arguments, **options):
    """Our loader, once its batches have been found equal to torch's."""
    loaders = [kind(dataset, *arguments, **options) for kind in (DataLoader, data.DataLoader)]
    same(*(torch.manual_seed(0) and list(loader) for loader in loaders))
    return loaders[0]


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("t", [v1, v2])
def test_the_usual_recipe_never_has_pillow_make_an_image(root, t, workers, monkeypatch):
    loader = both(datasets.ImageFolder(root, usual(t)), 2, num_workers=workers)
    assert loader.reader.stats().native_samples == PHOTOS
    list(DataLoader(loader.dataset))  # The kernel is compared with Pillow once.
    monkeypatch.setattr(Image, "_getdecoder", None)
    assert len(list(loader)) == PHOTOS // 2
    with pytest.raises(TypeError, match="not callable"):
        list(DataLoader(loader.dataset, num_workers=workers, speed_up=False))


@pytest.mark.parametrize(
    "name", ["RGB.png", "RGBA.png", "L.png", "LA.png", "P.png", "1.png", "RGB.webp", "RGBA.webp"]
)
@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
def test_other_formats_never_have_pillow_decode(root, tmp_path, name, monkeypatch):
    photo = Image.open(next((root / "real").iterdir())).resize((90, 70)).convert("RGBA").rotate(9)
    (tmp_path / "class").mkdir()
    photo.convert(name.partition(".")[0]).save(tmp_path / "class" / name)
    loader = both(datasets.ImageFolder(tmp_path, usual()))
    monkeypatch.setattr(Image, "_getdecoder", None)
    assert len(list(loader)) == 1


@pytest.mark.parametrize("t", [v1, v2])
def test_the_usual_steps_make_no_tensors_for_their_draws(root, t):
    steps = [usual(t).transforms[0], t.RandomApply([t.ColorJitter(0.4)]), t.RandomGrayscale(0.5)]
    loader = both(datasets.ImageFolder(root, t.Compose([*steps, *usual(t).transforms[1:]])), 4)
    with torch.autograd.profiler.profile() as profile:
        list(loader)
    called = {event.name for event in profile.function_events}
    assert "aten::uniform_" in called and not called & {"aten::rand", "aten::randint", "aten::eq"}


@pytest.mark.parametrize("shape", [(28, 28), (32, 32, 3)])
def test_a_small_image_becomes_a_tensor_with_no_arithmetic(shape):
    images = [Image.fromarray(np.random.randint(0, 256, shape, np.uint8)) for _ in range(24)]
    steps = v1.Compose([v1.ToTensor(), v1.Normalize(0.1307, 0.3081)])
    loader = both(images, 8, collate_fn=lambda images: [*map(steps, images)])
    with torch.autograd.profiler.profile() as profile:
        list(loader)
    called = {event.name for event in profile.function_events}
    assert "aten::empty" in called and not called & {"aten::div", "aten::div_"}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_thumbnail_that_is_kept_does_not_keep_its_photo(kind, workers):
    noise = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    Image.fromarray(noise).save(file := io.BytesIO(), kind, quality=95)
    content = file.getvalue()

    def bytes_for_each(keys):
        tracemalloc.start()
        kept = [Image.open(io.BytesIO(bytearray(content))).resize((8, 8)) for _ in keys]
        taken = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        return taken / len(kept)

    loader = DataLoader(range(100), 100, num_workers=workers, collate_fn=bytes_for_each)
    assert next(iter(loader)) < len(content) / 3


def test_opencvs_decoding_runs_in_the_kernel(root):
    loader = both(datasets.ImageFolder(root, loader=lambda path: cv2.imread(path)))
    assert loader.reader.stats().native_samples == PHOTOS


def attributes():
    owners = Image.Image, JpegImagePlugin.JpegImageFile, ImageEnhance.Color, v1.Compose, v2.Compose
    return [dict(vars(owner)) for owner in (*owners, v1.functional, cv2)]


def test_outside_the_loaders_calls_the_script_is_left_unchanged(root):
    def load(path):
        image = Image.open(path).convert("RGB").resize((70, 70))
        return image, ImageEnhance.Color(image)

    dataset, before = datasets.ImageFolder(root, loader=load), attributes()
    batches = iter(DataLoader(dataset, None, collate_fn=lambda sample: sample))
    (image, enhancer), _ = next(batches)
    assert attributes() == before
    (plain, plain_enhancer), _ = dataset[0]
    assert vars(image).keys() == vars(plain).keys() and image == plain
    assert enhancer.enhance(0.3) == plain_enhancer.enhance(0.3)
    with pytest.raises(ZeroDivisionError):
        list(DataLoader(datasets.ImageFolder(root, lambda _: 1 / 0)))
    assert attributes() == before


@pytest.mark.parametrize("workers", [0, 1])
def test_a_data_set_may_hand_its_images_to_threads(root, workers):
    def load(path):
        image = Image.open(path).convert("RGB").resize((70, 70))
        with ThreadPoolExecutor(2) as threads:
            return [*threads.map(lambda n: np.array(image.transpose(n)), range(4))]

    both(datasets.ImageFolder(root, loader=load), 2, num_workers=workers)


def test_loaders_on_several_threads_do_not_disturb_each_other(root):
    dataset = datasets.ImageFolder(root, v1.Compose([v1.Resize((64, 64)), v1.ToTensor()]))
    expected, before, ready = list(data.DataLoader(dataset)), attributes(), threading.Barrier(3)
    with ThreadPoolExecutor(3) as threads:
        for batches in threads.map(
            lambda _: (ready.wait(), list(DataLoader(dataset)))[1], range(3)
        ):
            same(batches, expected)
    assert attributes() == before


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("owner", "name", "own"),
    [
        (datasets.folder, "pil_loader", lambda _: Image.new("RGB", (80, 80), "white")),
        (Image.Image, "resize", lambda _, size, *__: Image.new("RGB", size, "red")),
        (Image, "open", lambda _: Image.new("RGB", (80, 80), "white")),
        (ImageEnhance.Contrast, "enhance", lambda self, _: self.image.rotate(90)),
        (v1.functional, "hflip", lambda image: image.rotate(90)),
        (v1.RandomResizedCrop, "get_params", staticmethod(lambda *_: (1, 2, 30, 40))),
        (torch, "rand", lambda *_: torch.zeros(1)),
        (v1.functional, "to_tensor", lambda _: torch.rand(3, 64, 64)),
        (v1.functional, "normalize", lambda tensor, *_: tensor.flip(1)),
        (v1.Normalize, "forward", lambda _, tensor: tensor + torch.rand(())),
    ],
)
def test_what_the_script_has_put_in_a_librarys_place_runs(
    root, workers, owner, name, own, monkeypatch
):
    dataset = datasets.ImageFolder(root, usual())
    next(iter(DataLoader(dataset)))
    monkeypatch.setattr(owner, name, own)
    both(dataset, 4, num_workers=workers)


def test_hooks_subclasses_and_scripted_transforms_run(root):
    class Normalize(v1.Normalize):
        def forward(self, tensor):
            return tensor.flip(2)

    def scripted(tensor):
        return torch.jit.script(v1.Normalize(MEAN, STD))(tensor)

    (hooked := v1.Normalize(MEAN, STD)).register_forward_hook(lambda *args: args[-1].flip(1))
    for last in (hooked, Normalize(0, 1), v1.Normalize(torch.rand(3, 8, 32), 1), scripted):
        both(datasets.ImageFolder(root, v1.Compose([v1.Resize((8, 32)), v1.ToTensor(), last])), 8)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("first_kept", [0, 12])
def test_a_tensor_that_the_data_set_keeps_keeps_its_values(root, first_kept, workers):
    """Images are written straight into the batch, whose memory is changed and reused."""

    class Remembers(datasets.ImageFolder):
        kept = None

        def __getitem__(self, index):
            tensor, _ = super().__getitem__(index % PHOTOS)
            if index == first_kept + 2:
                self.kept = tensor[1:]
            return tensor, 0.0 if self.kept is None else self.kept.sum().item()

    runs = []
    for kind in (DataLoader, data.DataLoader):
        torch.manual_seed(0)
        runs.append([])
        for images, sums in kind(
            Remembers(root, usual()), 2, sampler=range(40), num_workers=workers
        ):
            runs[-1].append([images.clone(), sums])
            images.zero_()
    same(*runs)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_truncated_file_is_named_or_loaded_as_pillow_is_told(root, tmp_path, workers):
    shutil.copytree(root, tmp_path, dirs_exist_ok=True)
    whole = next((root / "real").iterdir()).read_bytes()
    (tmp_path / "real/z.jpg").write_bytes(whole[: len(whole) // 2])
    dataset = datasets.ImageFolder(tmp_path, usual())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
        both(dataset, num_workers=workers)
    with pytest.raises(OSError, match=r"real/z\.jpg \(sample 8\).*truncated"):
        list(DataLoader(data.Subset(dataset + dataset, range(9)), num_workers=workers))
    order = [*range(8), 0, 8, 1, 2]
    skipping = DataLoader(dataset, 3, sampler=order, num_workers=workers, on_error="skip", seed=0)
    assert [len(images) for images, _ in skipping] == [3, 3, 3, 2]


@pytest.mark.parametrize("workers", [0, 1])
def test_explain_says_where_the_time_goes_and_what_to_change(root, workers):
    late = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32), v2.Resize(900, antialias=True)])
    state = torch.get_rng_state()
    said = DataLoader(datasets.ImageFolder(root, usual()), num_workers=workers).explain()
    assert said.startswith("A sample takes") and "the native kernel" in said
    assert torch.equal(state, torch.get_rng_state())
    said = DataLoader(datasets.ImageFolder(root, late), num_workers=workers).explain()
    assert "Crop and resize before ToImage" in said
    said = DataLoader(datasets.ImageFolder(root), num_workers=workers, speed_up=False).explain()
    assert "Pillow's decode" in said and "speed_up is False" in said
