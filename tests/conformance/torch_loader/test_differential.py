"""Random data sets, transforms, files and arguments give what they give under torch's loader.

ASYNCREADER_CASES sets how many are drawn. Each follows from its number alone.
"""

import copy
import io
import os
import pickle
import random
import re

import cv2
import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageEnhance, ImageFile, ImageFilter, ImageOps
from timm.data import auto_augment, transforms_factory
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

from asyncreader_torch import DataLoader

from .data import same
from .photos import write_photos

pytestmark = pytest.mark.long

CASES, PARTS = int(os.environ.get("ASYNCREADER_CASES", 400)), 8
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
FILTERS = [0, 1, 2, 2, 3, 3, 4, 5]


def closed_after(path):
    with open(path, "rb") as file:
        return Image.open(file).convert("RGB")


def loaded(path):
    with Image.open(path) as image:
        image.load()
    return image


def converted_but_kept(path):
    converted = (image := Image.open(path)).convert("RGB")
    return image if random.random() < 0.5 else Image.blend(converted, image.convert("RGB"), 0.5)


def drafted(path):
    (image := Image.open(path)).draft("RGB", (30, 30))
    return image.convert("RGB")


def by_opencv(read):
    def open_image(path):
        pixels = read(str(path))
        if path.name.startswith(("damaged", "no end")) and not path.read_bytes().endswith(
            b"\xff\xd9"
        ):
            pixels *= 0  # OpenCV 4 leaves the rest of a truncated JPEG uninitialised.
        return Image.fromarray(pixels)

    return open_image


OPENERS = [
    *[closed_after] * 3,
    *[lambda path: datasets.folder.default_loader(str(path))] * 3,
    converted_but_kept,
    Image.open,
    loaded,
    drafted,
    lambda path: Image.open(io.BytesIO(path.read_bytes())).convert("RGB"),
    lambda path: ImageOps.exif_transpose(loaded(path)).convert("RGB"),
    lambda path: Image.fromarray(np.array(Image.open(path))),
    by_opencv(cv2.imread),
    by_opencv(lambda path: cv2.imread(path, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)),
    by_opencv(lambda path: cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)),
]


def changed(change):
    """The change is made in place, after another image was derived."""

    def apply(image):
        earlier = image.crop((0, 0, image.width, image.height - 1))
        change(image)
        return earlier if random.random() < 0.5 else image

    return apply


def set_pixel(image):
    image.load()[1, 1] = image.getpixel((0, 0))


def enhance_after_a_change(image):
    enhancer = ImageEnhance.Contrast(image)
    image.paste(0, (0, 0, 9, 9))
    return enhancer.enhance(0.5) if random.random() < 0.5 else enhancer.degenerate


def any_box(image):
    slack = random.choice([0, 0, 0, 5])
    xs, ys = (sorted(random.randint(-slack, n + slack) for _ in range(2)) for n in image.size)
    return xs[0], ys[0], xs[1], ys[1]


def pillows_step(rng):
    size, filter = (rng.randint(1, 150), rng.randint(1, 150)), rng.choice(FILTERS)
    enhancer = getattr(ImageEnhance, rng.choice(["Color", "Contrast", "Brightness", "Sharpness"]))
    factor, turn = rng.choice([0, 1, rng.uniform(-0.5, 3)]), rng.randrange(7)
    matrix = [base + rng.choice([0, rng.uniform(-1, 1)]) for base in (1, 0, 9, 0, 1, -9)]
    fill, mode = rng.choice([None, (9, 99, 199), 7, "red"]), rng.choice(["RGB", "L", "RGBA", "HSV"])
    return rng.choice(
        [
            lambda image: image.resize(size, filter),
            lambda image: image.resize(size=list(size)),
            lambda image: image.resize(image.size, filter),
            lambda image: image.resize(size, filter, reducing_gap=2.0),
            lambda image: image.resize(size, filter, any_box(image)),
            lambda image: image.resize((size[0] // 75, size[1]), filter + turn // 6 * 9),
            lambda image: image.crop(any_box(image)),
            lambda image: image.crop([n + 0.5 for n in any_box(image)]),
            lambda image: image.transpose(turn),
            lambda image: image.transpose(turn % 2).crop(any_box(image)),
            lambda image: image.convert(mode),
            lambda image: image.rotate(40 * factor, for_warp(filter), fillcolor=fill),
            lambda image: image.transform(
                image.size, Image.AFFINE, matrix, for_warp(filter), fillcolor=fill
            ),
            lambda image: image.filter(ImageFilter.GaussianBlur(abs(factor))),
            lambda image: enhancer(image).enhance(factor),
            enhance_after_a_change,
            ImageOps.mirror,
            ImageOps.autocontrast,
            ImageOps.exif_transpose,
            copy.deepcopy,
            lambda image: pickle.loads(pickle.dumps(image)),
            lambda image: image.close() or image if turn == 0 else image.copy(),
            changed(lambda image: image.thumbnail(size)),
            changed(lambda image: ImageDraw.Draw(image).line((0, 0, 30, 30))),
            changed(lambda image: image.putalpha(9)),
            changed(lambda image: image.info.update(note=1)),
            changed(set_pixel),
        ]
    )


def for_warp(filter):
    return filter if filter in (0, 2) else 3


def torchvisions_step(rng, t):
    side, filter = rng.randint(20, 110), rng.choice([*v1.InterpolationMode][2:4])
    any_filter = rng.choice([*v1.InterpolationMode])
    steps = [
        lambda: t.RandomResizedCrop(side, interpolation=filter, antialias=True),
        lambda: t.Resize(side, rng.choice([filter, v1.InterpolationMode.LANCZOS]), antialias=True),
        lambda: t.CenterCrop(side),
        lambda: t.RandomCrop(side, padding=rng.choice([None, 4]), pad_if_needed=True),
        t.RandomHorizontalFlip,
        t.RandomVerticalFlip,
        lambda: t.ColorJitter(0.4, 0.4, 0.4, rng.choice([0.1, 0.5])),
        lambda: t.ColorJitter(*(rng.choice([0, 0, 0.5]) for _ in range(4))),
        lambda: t.RandomGrayscale(0.5),
        lambda: t.RandomApply([torchvisions_step(rng, t)], rng.choice([0, 0.5, 0.8, 1])),
        lambda: t.RandomResizedCrop((side, 9), (0.001, 1.2), (0.2, 3), any_filter, antialias=True),
        lambda: t.RandomAffine(20, (0.1, 0.1), shear=9, interpolation=filter),
        lambda: t.RandAugment(interpolation=filter),
        t.TrivialAugmentWide,
    ]
    return rng.choice(steps)()


def composed(rng):
    t = rng.choice([v1, v2])
    return t.Compose([torchvisions_step(rng, t) for _ in range(rng.randint(1, 3))])


def ending(rng, side):
    """From any image to a tensor, or an array, of one size."""
    dtype = rng.choice([torch.float32, torch.float32, torch.float16, torch.bfloat16, torch.float64])
    mode = rng.choice(["RGB", "RGB", "RGB", "L"])
    fit = [lambda image: image.convert(mode), v1.Resize((side, side + 1))]
    mean, std = MEAN[: len(mode)], STD[: len(mode)]
    normalize = v1.Normalize(mean, std, inplace=rng.random() < 0.2)
    endings = [
        lambda: v1.Compose([*fit, v1.ToTensor(), normalize]),
        lambda: v1.Compose([*fit, v1.ToTensor(), normalize, v1.RandomErasing(inplace=side % 2)]),
        lambda: v1.Compose([*fit, v1.ToTensor(), v1.Normalize(0.5, rng.choice([0, 2, 2, 2]))]),
        lambda: v1.Compose([*fit, v1.ToTensor(), v1.RandomHorizontalFlip(), normalize]),
        lambda: v1.Compose([*fit, v1.ToTensor(), lambda t: t[:, :-1], normalize]),
        lambda: v1.Compose([*fit, v1.PILToTensor(), v1.ConvertImageDtype(dtype), normalize]),
        lambda: v1.Compose([*fit, np.array, v1.ToTensor()]),
        lambda: v1.Compose([*fit, np.array]),
        lambda: v2.Compose([*fit, v2.ToImage(), v2.ToDtype(dtype, True), v2.Normalize(mean, std)]),
        lambda: v2.Compose([*fit, v2.ToImage(), v2.ToDtype(dtype), v2.ToPureTensor()]),
        *[lambda: v1.Compose([lambda image: image.convert("RGB"), timms(rng, side)])] * 2,
    ]
    return rng.choice(endings)()


def timms(rng, side):
    return transforms_factory.create_transform(
        side,
        is_training=rng.random() < 0.8,
        use_prefetcher=rng.random() < 0.3,
        auto_augment=rng.choice([None, "rand-m9-mstd0.5-inc1", "original"]),
        interpolation=rng.choice(["bicubic", "bilinear"]),
        re_prob=0.25,
    )


def described(image):
    info = {key: repr(value) for key, value in image.info.items()}
    has_file = getattr(image, "fp", None) is not None
    palette = image.palette and (image.palette.rawmode, bytes(image.palette.palette))
    return repr((type(image), image.mode, image.size, image.format, info, has_file, palette))


class Photos(data.Dataset):
    """Each sample says what it saw after every call, and which call raised what."""

    def __init__(self, rng, usual, odd):
        self.paths = [
            rng.choice(rng.choice([usual, usual, odd])) for _ in range(rng.randint(4, 12))
        ]
        kinds = [
            pillows_step,
            pillows_step,
            lambda rng: torchvisions_step(rng, rng.choice([v1, v2])),
            composed,
            composed,
        ]
        kinds.append(lambda _: auto_augment.rand_augment_transform("rand-m9", {"interpolation": 3}))
        self.steps = [rng.choice(OPENERS)]
        self.steps += [
            rng.choice(kinds[: rng.choice([5, 6])])(rng) for _ in range(rng.randint(0, 4))
        ]
        side = rng.choice([8, 48, 70])
        self.endings = [ending(rng, side) for _ in range(rng.choice([1, 1, 1, 2, 3]))]
        self.catches, self.keeps = rng.random() < 0.8, rng.choice([None, None, "image", "views"])
        self.kept = {}

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        image, seen = self.kept.get(("image", index % 3)), []
        if image is None:
            image = self.through_steps(self.paths[index], seen)
        views = self.kept.get(("views", index % 3)) or self.views(image, seen)
        self.kept[self.keeps, index % 3] = image if self.keeps == "image" else self.keeps and views
        return {"views": views, "seen": "; ".join(seen)}

    def through_steps(self, value, seen):
        for step in self.steps:
            try:
                value = step(value)
                seen.append(described(value))
            except Exception as error:
                self.note(error, seen)
                value = Image.new("RGB", (70, 70), "green")
        return value

    def views(self, image, seen):
        try:
            return [one(image) for one in self.endings]
        except Exception as error:
            self.note(error, seen)
            return [one(Image.new("RGB", (70, 70))) for one in self.endings]

    def note(self, error, seen):
        if not self.catches:
            raise error
        seen.append(re.sub("0x[0-9a-f]+", "", repr(error)))


class AllAtOnce(data.Subset):
    def __getitems__(self, keys):
        return [self.dataset[key] for key in keys]


class Streamed(data.IterableDataset):
    def __init__(self, photos):
        self.photos = photos

    def __iter__(self):
        order = random.sample(range(len(self.photos)), len(self.photos))
        return map(self.photos.__getitem__, order)


def mixed(samples):
    batch = data.default_collate(samples)
    batch["views"][0][0] = batch["views"][0][-1]
    return batch


def outcome(kind, number, files):
    rng = random.Random(number)
    dataset, workers = Photos(rng, *files), rng.choice([0, 0, 0, 0, 1, 2])
    options = {"batch_size": rng.choice([None, 1, 2, 2, 3]), "num_workers": workers}
    if options["batch_size"]:
        options["collate_fn"] = rng.choice([None, None, None, list, mixed])
        options["drop_last"] = rng.random() < 0.2
    if rng.random() < 0.2:
        dataset = Streamed(dataset)
    else:
        # The search for a sample that failed loads others again, which a data set may keep.
        if rng.random() < 0.25 and (dataset.catches or not dataset.keeps):
            dataset = AllAtOnce(dataset, range(len(dataset)))
        options["shuffle"] = rng.random() < 0.7
    if rng.random() < 0.2:
        options["generator"] = torch.Generator().manual_seed(number)
    if workers:
        options["persistent_workers"] = rng.random() < 0.3
        options["prefetch_factor"] = rng.choice([None, 1, 3])
        options["worker_init_fn"] = rng.choice([None, None, random.seed])
    random.seed(number), np.random.seed(number), torch.manual_seed(number)
    loader, seen = kind(dataset, **options), []
    with pytest.MonkeyPatch.context() as settings:
        settings.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", rng.random() < 0.2)
        for _ in range(rng.choice([1, 2])):
            batches = iter(loader)
            while (batch := next_or_error(batches)) is not None:
                seen.append((batch, random.random()))
    return [seen, torch.rand(1), np.random.random()], loader


def next_or_error(batches):
    try:
        return next(batches, None)
    except Exception as error:
        # We keep a type that torch cannot build from a message, such as UnicodeDecodeError.
        wrapped = re.match(r"Caught (\w+) in DataLoader worker", str(error))
        return wrapped[1] if wrapped else type(error).__name__


@pytest.fixture(scope="module")
def files(reference, tmp_path_factory):
    return write_photos(reference, tmp_path_factory.mktemp("photos"))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.timeout(300 + CASES)
@pytest.mark.parametrize("part", range(PARTS))
def test_random_cases_equal_torchs(files, part):
    by_kernel = 0
    for number in range(part, CASES, PARTS):
        (ours, loader), (theirs, _) = (
            outcome(k, number, files) for k in (DataLoader, data.DataLoader)
        )
        try:
            same(ours, theirs)
        except (AssertionError, ValueError) as error:
            error.add_note(f"This was case {number}.")
            raise
        by_kernel += loader.reader.stats().native_samples
    assert by_kernel >= CASES // PARTS
