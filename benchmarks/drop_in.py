"""Samples per second of torch's DataLoader and of ours, given the same arguments.

    python benchmarks/drop_in.py LIST [--work photos] [--rounds 5]

Each round times whole epochs of one loader and then of the other, so what an epoch's start costs
is counted. The first epoch, in which our workers start, is timed on its own.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import torch
from timing import WORKERS
from torchvision import datasets, transforms

import asyncreader_torch
from asyncreader import sources

PHOTOS = 1024


class OwnFolder(datasets.ImageFolder):
    """A subclass, which is not recognised."""


class Rows(torch.utils.data.Dataset):
    def __init__(self, count, *shape):
        self.values, self.labels = torch.randn(count, *shape), torch.arange(count)

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.values[index], self.labels[index]


def folder(kind, root):
    chain = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
    ]
    return kind(root, transforms.Compose(chain))


def table(rows):
    return torch.utils.data.TensorDataset(rows.values, rows.labels)


# The data set, the batch size and the workers.
WORKS = {
    "photos": (lambda root: folder(datasets.ImageFolder, root), 64, WORKERS),
    "photos-inline": (lambda root: folder(datasets.ImageFolder, root), 64, 0),
    "subclass": (lambda root: folder(OwnFolder, root), 64, WORKERS),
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


def compare(name, root, rounds, seconds):
    make, batch_size, workers = WORKS[name]
    dataset = make(root)
    kinds = torch.utils.data.DataLoader, asyncreader_torch.DataLoader
    loaders = [kind(dataset, batch_size, shuffle=True, num_workers=workers) for kind in kinds]
    first = [len(dataset) / rate(loader, 0) for loader in loaders]
    pairs = [[rate(loader, seconds) for loader in loaders] for _ in range(rounds)]
    ratios = [ours / theirs for theirs, ours in pairs]
    cells = [name, *(f"{statistics.median(rates):,.0f}" for rates in zip(*pairs, strict=True))]
    cells += [f"{statistics.median(ratios):.2f}", f"{min(ratios):.2f}-{max(ratios):.2f}"]
    print(f"| {' | '.join(cells)} | {first[0]:.1f} s, {first[1]:.1f} s |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("list", help="an image list")
    parser.add_argument("--root", help="the folder that its names start from")
    parser.add_argument("--work", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5, help="the least for each timing")
    args = parser.parse_args()

    images = sources.ImageList(args.list, root=args.root)
    print("| Work | torch | asyncreader | × torch | range | first epoch of each |")
    print("|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as root:
        for number in range(PHOTOS):
            link = Path(root, str(number % 10), f"{number}.jpg")
            link.parent.mkdir(exist_ok=True)
            link.symlink_to(images[number % len(images)]["path"])
        for name in args.work:
            compare(name, root, args.rounds, args.seconds)


if __name__ == "__main__":
    main()
