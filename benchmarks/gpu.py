"""Runs the GPU tests, then compares loaders that feed a GPU: python -m benchmarks.gpu

It works offline from the checkout, with whatever is installed, and makes its own images unless it
is given a list. It exits with 1 if a test fails, a loader cannot run or a target is missed.
"""

import argparse
import contextlib
import functools
import importlib.util
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

import asyncreader as ar
from asyncreader import feed, sources

from .timing import recipe

ROOT = Path(__file__).resolve().parents[1]
SIZE = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
TARGET = 3
BASELINE = "torch DataLoader, pinned memory"
CPU_DECODE, GPU_DECODE = "asyncreader, CPU decoding", "asyncreader, GPU decoding"


def make_images(folder, count):
    """500 × 375 and about 100 kB each, as ImageNet's are."""
    rng = np.random.default_rng(0)
    for number in range(count):
        layers = [
            cv2.resize(rng.normal(0, spread, (375 // grain, 500 // grain, 3)), (500, 375))
            for grain, spread in ((60, 50), (8, 25), (1, 14))
        ]
        path = str(folder / f"{number}.jpg")
        pixels = (128 + sum(layers)).clip(0, 255).astype(np.uint8)
        cv2.imwrite(path, pixels, [cv2.IMWRITE_JPEG_QUALITY, 95])
        yield {"path": path, "label": number}


@contextlib.contextmanager
def ours(records, options, decode):
    import torch

    with ar.Reader(
        records,
        recipe(),
        batch_size=options.batch_size,
        shuffle=True,
        workers=options.workers,
        device="cpu" if options.device == "cpu" else feed.Cuda(decode=decode),
    ) as reader:
        yield lambda: (
            (torch.from_dlpack(batch["image"]), torch.from_dlpack(batch["label"]))
            for batch in reader
        )


class Files:
    def __init__(self, records, transform=None):
        self.records, self.transform = records, transform

    def __len__(self):
        return len(self.records)

    def __getitem__(self, index):
        from torchvision import io

        record = self.records[index]
        data = io.read_file(record["path"])
        if self.transform is not None:
            data = self.transform(io.decode_image(data, io.ImageReadMode.RGB))
        return data, record["label"]


def torchvision_steps():
    """Without antialiasing, which costs more and which the reader's chain does not do either."""
    import torch
    from torchvision.transforms import v2

    crop = v2.Compose([v2.RandomResizedCrop(SIZE, antialias=False), v2.RandomHorizontalFlip()])
    return crop, v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])


def data_loader(files, options, **extra):
    from torch.utils.data import DataLoader

    return DataLoader(
        files,
        options.batch_size,
        shuffle=True,
        num_workers=options.workers,
        persistent_workers=True,
        multiprocessing_context="spawn",  # The process has threads, and CUDA.
        **extra,
    )


@contextlib.contextmanager
def pinned_loader(records, options):
    from torchvision.transforms import v2

    files = Files(records, v2.Compose(torchvision_steps()))
    loader = data_loader(files, options, pin_memory=options.device != "cpu")
    yield lambda: ([part.to(options.device, non_blocking=True) for part in pair] for pair in loader)


def end_to_end(samples):
    """One tensor for the batch, since each would cost a descriptor on its way from the worker."""
    import torch

    files, labels = zip(*samples, strict=True)
    return torch.cat(files), [len(file) for file in files], torch.tensor(labels)


@contextlib.contextmanager
def cuda_decoder(records, options):
    import torch
    from torchvision import io

    crop, normalise = torchvision_steps()
    loader = data_loader(Files(records), options, collate_fn=end_to_end)

    def epoch():
        for data, sizes, labels in loader:
            images = io.decode_jpeg(list(data.split(sizes)), io.ImageReadMode.RGB, options.device)
            yield normalise(torch.stack([*map(crop, images)])), labels.to(options.device)

    yield epoch


LOADERS = {
    BASELINE: pinned_loader,
    "torchvision, CUDA JPEG decoder": cuda_decoder,
    CPU_DECODE: functools.partial(ours, decode=False),
    GPU_DECODE: functools.partial(ours, decode=True),
}


def images_per_second(epoch, samples, device):
    start, total, count = time.perf_counter(), 0, 0
    for images, labels in epoch():
        assert images.device.type == labels.device.type == device
        assert images.shape == (len(labels), 3, SIZE, SIZE)
        total, count = total + images.mean(), count + len(labels)
    assert np.isfinite(float(total)) and count == samples  # float() waits for the device.
    return count / (time.perf_counter() - start)


def compare(records, options):
    """Each loader's median rate, or why it has none."""
    epochs, results = {}, {}
    with contextlib.ExitStack() as stack:
        for name, loader in LOADERS.items():
            try:
                epoch = stack.enter_context(loader(records, options))
                images_per_second(epoch, len(records), options.device)  # Start-up is excluded.
                epochs[name] = epoch
            except Exception as error:
                results[name] = f"{type(error).__name__}: {error}".splitlines()[0]
        rounds = [
            {name: images_per_second(e, len(records), options.device) for name, e in epochs.items()}
            for _ in range(options.rounds)
        ]
    results |= {name: statistics.median(one[name] for one in rounds) for name in epochs}
    return {name: results[name] for name in LOADERS}


def report(results):
    """Prints the table, and returns whether all ran and both targets were met."""
    rates = {name: rate for name, rate in results.items() if not isinstance(rate, str)}
    print("\n| Loader | images/s | × DataLoader |\n|---|---|---|")
    for name, rate in results.items():
        if name not in rates:
            print(f"| {name} | not run: {rate} | |")
        else:
            print(f"| {name} | {rate:,.0f} | {rate / rates.get(BASELINE, np.nan):.2f} |")
    baseline, cpu, gpu = (rates.get(name, np.nan) for name in (BASELINE, CPU_DECODE, GPU_DECODE))
    targets = {
        f"CPU decoding at {TARGET} × the DataLoader": cpu >= TARGET * baseline,
        "GPU decoding faster than that": gpu > cpu,
    }
    for target, met in targets.items():
        print(f"{target}: {'met' if met else 'not met'}")
    return all(targets.values()) and rates == results


def tests_pass():
    if importlib.util.find_spec("pytest") is None:
        print("The GPU tests were not run: pytest is not installed.")
        return False
    # The suite's own conftest.py needs packages that these tests do not.
    options = ["tests/gpu", "--confcutdir=tests/gpu", "-m", "gpu", "-q", "-rfEs"]
    return subprocess.run([sys.executable, "-m", "pytest", *options], cwd=ROOT).returncode == 0


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", help="lines of a JPEG file's name and its label")
    parser.add_argument("--root", help="the folder that the list's names are in")
    parser.add_argument("--samples", type=int, default=25_600, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--workers", type=int, default=min(16, os.cpu_count()))
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses the script"
    )
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    if importlib.util.find_spec("torch") is None:
        sys.exit("Nothing was run: the tests and the benchmark need torch.")
    import torch

    if options.device == "cpu":
        print("A rehearsal: no GPU is used, whatever the rows are called.")
    elif torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}", flush=True)
    else:
        sys.exit("Nothing was run: torch sees no GPU.")
    passed = options.no_tests or tests_pass()
    with tempfile.TemporaryDirectory() as folder:
        if options.list:
            listed = sources.ImageList(options.list, options.root)
        else:
            listed = make_images(Path(folder), min(256, options.samples))
        records = list(itertools.islice(itertools.cycle(listed), options.samples))
        kilobytes = statistics.mean(os.path.getsize(record["path"]) for record in records) / 1000
        print(
            f"{len(records):,} {'listed' if options.list else 'synthetic'} files of "
            f"{kilobytes:.0f} kB, batch {options.batch_size}, {options.workers} workers, "
            f"median of {options.rounds} interleaved rounds"
        )
        return int(not (report(compare(records, options)) and passed))


if __name__ == "__main__":
    sys.exit(main())
