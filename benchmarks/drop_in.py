"""Samples per second of torch's DataLoader and of ours, given the same arguments.

    python benchmarks/drop_in.py LIST [--work folder] [--rounds 3]

Each round times whole epochs of one loader and then of the other, so starting the workers is
counted. It also gives the time to the first batch, and a worker's private memory after some more.
"""

import argparse
import itertools
import os
import statistics
import tempfile
import time
from pathlib import Path

import psutil
import torch
from PIL import Image, ImageFilter
from timing import WORKERS
from torchvision import datasets, transforms

import asyncreader_torch
from asyncreader import sources

os.environ.update(NO_ALBUMENTATIONS_UPDATE="1", HF_HUB_OFFLINE="1")

TAIL = [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
SHIFT_AND_FLIP = transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()
BICUBIC = transforms.InterpolationMode.BICUBIC


class Mapped(torch.utils.data.Dataset):
    def __init__(self, values, load):
        self.values, self.load = values, load

    def __len__(self):
        return len(self.values)

    def __getitem__(self, index):
        return self.load(self.values[index]), index


class Rows(torch.utils.data.Dataset):
    def __init__(self, count, *shape):
        self.values, self.labels = torch.randn(count, *shape), torch.arange(count)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.values[index], self.labels[index]


def paths_in(root):
    return sorted(map(str, Path(root).glob("*/*.jpg")))


def recipe(*between, size=224, **crop):
    head = [transforms.RandomResizedCrop(size, **crop), transforms.RandomHorizontalFlip()]
    return transforms.Compose([*head, *between, *TAIL])


def hand_written(root, transform=None):
    transform = transform or recipe()
    return Mapped(paths_in(root), lambda path: transform(Image.open(path).convert("RGB")))


def hugging_face(root):
    import datasets as hub

    photos = hub.Dataset.from_dict({"image": paths_in(root)}).cast_column("image", hub.Image())
    crop = recipe()
    return photos.with_transform(
        lambda rows: {"x": [crop(i.convert("RGB")) for i in rows["image"]]}
    )


def clip(root):
    import open_clip

    return hand_written(root, open_clip.image_transform(224, is_train=True))


def timms(root):
    from timm.data import create_dataset, create_transform

    options = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
    transform = create_transform(224, is_training=True, interpolation="bicubic", **options)
    return create_dataset("", root, transform=transform)


def dino(root):
    def blur(image):
        return image.filter(ImageFilter.GaussianBlur(0.1 + 1.9 * torch.rand(()).item()))

    def view(size, scale, blurred):
        jitter = transforms.RandomApply([transforms.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8)
        steps = jitter, transforms.RandomGrayscale(0.2), transforms.RandomApply([blur], blurred)
        return recipe(*steps, size=size, scale=scale, interpolation=BICUBIC)

    views = [view(224, (0.4, 1), 1), view(224, (0.4, 1), 0.1), *[view(96, (0.05, 0.4), 0.5)] * 8]
    folder = datasets.ImageFolder(root, lambda image: [one(image) for one in views])
    return torch.utils.data.Subset(folder, range(0, len(folder), 4))


def by_opencv(root):
    import albumentations
    import cv2

    cv2.setNumThreads(0)
    steps = albumentations.RandomResizedCrop((224, 224)), albumentations.HorizontalFlip()
    chain = albumentations.Compose(
        [*steps, albumentations.Normalize(), albumentations.ToTensorV2()]
    )
    return Mapped(
        paths_in(root), lambda path: chain(image=cv2.cvtColor(cv2.imread(path), 4))["image"]
    )


def small_images(shape, *steps):
    """As torchvision's MNIST and CIFAR make their samples."""
    arrays = torch.randint(256, (4096, *shape), dtype=torch.uint8).numpy()
    chain = transforms.Compose([*steps, transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])
    return Mapped(arrays, lambda array: chain(Image.fromarray(array)))


def table(rows):
    return torch.utils.data.TensorDataset(rows.values, rows.labels)


# The data set, the batch size and the workers.
WORKS = {
    "folder": (lambda root: datasets.ImageFolder(root, recipe()), 64, WORKERS),
    "folder-inline": (lambda root: datasets.ImageFolder(root, recipe()), 64, 0),
    "hand-written": (hand_written, 64, WORKERS),
    "hugging-face": (hugging_face, 64, WORKERS),
    "open_clip": (clip, 64, WORKERS),
    "jitter": (
        lambda root: hand_written(root, recipe(transforms.ColorJitter(0.4, 0.4, 0.4, 0.1))),
        64,
        WORKERS,
    ),
    "timm": (timms, 64, WORKERS),
    "dino": (dino, 32, WORKERS),
    "albumentations": (by_opencv, 64, WORKERS),
    "cifar": (lambda _: small_images((32, 32, 3), *SHIFT_AND_FLIP), 128, WORKERS),
    "mnist-inline": (lambda _: small_images((28, 28)), 64, 0),
    "small": (lambda _: Rows(16384, 3, 32, 32), 128, WORKERS),
    "tiny": (lambda _: Rows(16384, 16), 64, WORKERS),
    "tiny-inline": (lambda _: Rows(16384, 16), 64, 0),
    "tiny-inline-8": (lambda _: Rows(16384, 16), 8, 0),
    "arrays-inline": (lambda _: [(row, 1) for row in Rows(16384, 16).values.numpy()], 64, 0),
    "table-inline": (lambda _: table(Rows(16384, 16)), 64, 0),
    "text": (lambda _: [f"line {n}" for n in range(16384)], 64, WORKERS),
}


def rate(loader, seconds):
    samples, start = 0, time.perf_counter()
    while not samples or time.perf_counter() - start < seconds:
        for _ in loader:
            pass
        samples += len(loader.dataset)
    return samples / (time.perf_counter() - start)


def start_of(loader):
    """Seconds to the first batch, and the private megabytes of the largest worker."""
    start, batches = time.perf_counter(), iter(loader)
    next(batches)
    seconds = time.perf_counter() - start
    for _ in itertools.islice(batches, min(8, len(loader) // 2)):
        pass
    workers = psutil.Process().children(recursive=True)
    maps = [[m for m in one.memory_maps() if not is_of_batches(m.path)] for one in workers]
    megabytes = max((sum(m.private_dirty for m in one) / 1e6 for one in maps), default=0)
    return seconds, megabytes


def is_of_batches(path):
    return path.startswith(("/memfd:", "/dev/shm/"))


def compare(name, root, rounds, seconds):
    make, batch_size, workers = WORKS[name]
    dataset = make(root)
    kinds = torch.utils.data.DataLoader, asyncreader_torch.DataLoader
    loaders = [kind(dataset, batch_size, shuffle=True, num_workers=workers) for kind in kinds]
    firsts, megabytes = zip(*map(start_of, loaders), strict=True)
    pairs = [[rate(loader, seconds) for loader in loaders] for _ in range(rounds)]
    ratios = [ours / theirs for theirs, ours in pairs]
    cells = [name, *(f"{statistics.median(rates):,.0f}" for rates in zip(*pairs, strict=True))]
    cells += [f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f}-{max(ratios):.2f}"]
    cells += ["{:.2f}, {:.2f}".format(*firsts), "{:.0f}, {:.0f}".format(*megabytes)]
    print(f"| {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("list", help="an image list")
    parser.add_argument("--root", help="the folder that its names start from")
    parser.add_argument("--work", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--photos", type=int, default=2048, help="in an epoch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.5, help="the least for each timing")
    args = parser.parse_args()

    images = sources.ImageList(args.list, root=args.root)
    print("| Work | torch | asyncreader | × torch | range | first batch, s | a worker's MB |")
    print("|---" * 7 + "|")
    with tempfile.TemporaryDirectory() as root:
        for number in range(args.photos):
            link = Path(root, str(number % 10), f"{number}.jpg")
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(Path(images[number % len(images)]["path"]).absolute())
        for name in args.work:
            compare(name, root, args.rounds, args.seconds)


if __name__ == "__main__":
    main()
