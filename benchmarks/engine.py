"""What the engine costs its host: CPU, start-up, loop latency, and overlap with a blocking step.

    python benchmarks/engine.py LIST [--root FOLDER]

The last row, an unchanged torchvision ImageFolder, needs torchvision.
"""

import argparse
import asyncio
import importlib.util
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import WORKERS, rate, recipe

import asyncreader as ar

BATCH_SIZE = 64
TICK_SECONDS = 0.005


def reader_of(source):
    return ar.Reader(source, recipe(), batch_size=BATCH_SIZE, shuffle=True, workers=WORKERS)


async def flat_out(source, batches):
    """Seconds to the first batch, and the parent's CPU seconds per image after it."""
    reader, entered = reader_of(source), time.perf_counter()
    async with reader:
        iterator = aiter(reader)
        await anext(iterator)
        first, cpu = time.perf_counter() - entered, time.process_time()
        for _ in range(batches):
            await anext(iterator)
        return first, (time.process_time() - cpu) / (batches * BATCH_SIZE)


async def lateness(source, batches):
    """Of a ticker on the consumer's loop, from before the block is entered."""
    late = []

    async def tick():
        while True:
            due = time.perf_counter() + TICK_SECONDS
            await asyncio.sleep(TICK_SECONDS)
            late.append(time.perf_counter() - due)

    ticker = asyncio.create_task(tick())
    await asyncio.sleep(0)
    await flat_out(source, batches)
    ticker.cancel()
    return late


async def with_blocking_step(source, step_seconds):
    async with reader_of(source) as reader:
        sizes = (time.sleep(step_seconds) or len(batch.indices) for batch in reader)
        return rate(sizes, 2)


def image_folder_ratio(paths, folder, rounds):
    from torch.utils.data import DataLoader
    from torchvision import datasets, transforms

    (folder / "class").mkdir()
    for number, path in zip(range(20_000), itertools.cycle(paths)):
        (folder / "class" / f"{number}.jpg").symlink_to(Path(path).resolve())
    chain = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    chain += [transforms.ToTensor(), transforms.Normalize([0.5] * 3, [0.25] * 3)]
    dataset = datasets.ImageFolder(folder, transforms.Compose(chain))
    ratios = []
    with ar.Pool(WORKERS) as pool:
        for _ in range(rounds):
            with ar.Reader(ar.sources.Dataset(dataset), batch_size=BATCH_SIZE, pool=pool) as reader:
                ours = rate((len(batch.indices) for batch in reader), 3)
            loader = DataLoader(dataset, BATCH_SIZE, num_workers=WORKERS)
            ratios.append(ours / rate((len(labels) for _, labels in loader), 3))
    return statistics.median(ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("list", help="an image list")
    parser.add_argument("--root", help="the folder that its names start from")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    images = ar.sources.ImageList(args.list, root=args.root)
    paths = [str(Path(images[n]["path"]).resolve()) for n in range(min(len(images), 2000))]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with open(folder / "list.txt", "w") as file:
            file.writelines(f"{paths[n % len(paths)]} 0\n" for n in range(1_300_000))
        source = ar.sources.ImageList(folder / "list.txt")
        runs = [asyncio.run(flat_out(source, 60)) for _ in range(args.rounds)]
        first, cpu = np.median(runs, axis=0)
        print(f"first batch, from entering the block: {first:.2f} s")
        print(f"parent CPU per image: {cpu * 1e6:.0f} µs")
        late = np.array(asyncio.run(lateness(source, 150))) * 1e3
        print(
            f"a 5 ms ticker is late by {np.percentile(late, 99):.1f} ms at the 99th percentile "
            f"and {late.max():.1f} ms at most, in a shuffled epoch of 1.3 million"
        )
        pairs = [[asyncio.run(with_blocking_step(source, s)) for s in (0, 0.05)] for _ in range(3)]
        free, blocked = np.median(pairs, axis=0)
        serial = 1 / (1 / free + 0.05 / BATCH_SIZE)
        print(
            f"with a 50 ms blocking step: {blocked:.0f} images/s, against {free:.0f} with none "
            f"and {serial:.0f} if nothing overlapped"
        )
        if importlib.util.find_spec("torchvision"):
            ratio = image_folder_ratio(paths, folder, args.rounds)
            print(f"torchvision's ImageFolder: {ratio:.2f} × its speed under torch's DataLoader")


if __name__ == "__main__":
    main()
