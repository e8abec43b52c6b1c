"""Runs the GPU tests, then compares loaders that feed a GPU: python -m benchmarks.gpu

The loaders are timed alone, and then under a bfloat16 ResNet-18 training loop. It works offline
from the checkout, makes its own images unless it is given a list, and ends within ten minutes. It
exits with 1 if a test fails, a loader that is installed cannot run, or a target is missed.
"""

import argparse
import contextlib
import faulthandler
import importlib.util
import itertools
import math
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np

from asyncreader import native, sources

from .gpu_loaders import DALI, GPU_DECODING, LOADERS, SIZE, SYNTHETIC, TORCH, synthetic

ROOT = Path(__file__).resolve().parents[1]
NOT_INSTALLED = "it is not installed"
# Of the ten minutes. A comparison begins no new round after its share.
TEST_SECONDS, SANITIZER_SECONDS, COMPARISON_SECONDS, ALL_SECONDS = 120, 90, 120, 590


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


def looking(device):
    """A step that only reads its batch."""
    return lambda images, labels: images.mean()


def training(device):
    import torch
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet18().to(device, memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 0.001, momentum=0.9)

    def step(images, labels):
        with torch.autocast(device, torch.bfloat16):
            scores = model(images.contiguous(memory_format=torch.channels_last))
            loss = torch.nn.functional.cross_entropy(scores, labels % 1000)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        return loss.detach()

    return step


def images_per_second(batches, step, workers, seconds):
    """First it uses up what the loader has made ahead while the others had their turns."""
    for least_batches, least_seconds in ((3 * workers, seconds / 3), (workers, seconds)):
        start, count = time.perf_counter(), 0
        while not count or time.perf_counter() - start < least_seconds:
            # A DataLoader's workers deliver together, so a stretch is a whole number of turns.
            for images, labels in itertools.islice(batches, least_batches):
                assert images.shape == (len(labels), 3, SIZE, SIZE)
                result, count = step(images, labels), count + len(labels)
        assert math.isfinite(result)  # This waits for the device.
    return count / (time.perf_counter() - start)


def compare(loaders, records, step, workers, options):
    """Each loader's rate in each round, or why it has none."""
    opened, results, end = {}, {}, time.monotonic() + COMPARISON_SECONDS
    with contextlib.ExitStack() as stack:
        for number in range(options.rounds):
            if number and time.monotonic() > end:
                break
            for name, loader in loaders.items():
                try:
                    if not number:
                        block = loader(records, options.batch_size, workers, options.device)
                        opened[name], results[name] = stack.enter_context(block), []
                    if name in opened:
                        rate = images_per_second(opened[name], step, workers, options.seconds)
                        results[name].append(rate)
                except Exception as error:
                    opened.pop(name, None)
                    absent = name == DALI and isinstance(error, ModuleNotFoundError)
                    results[name] = NOT_INSTALLED if absent else repr(error)[:200]
    return results


def report(results, baselines, target):
    """Prints the table. Returns whether all ran, and ours is `target` times the last baseline."""
    rates = {name: rounds for name, rounds in results.items() if not isinstance(rounds, str)}

    def ratio(name, other):
        pairs = zip(rates[name], rates[other], strict=True)
        return statistics.median(ours / theirs for ours, theirs in pairs)

    shown = [name for name in baselines if name in rates]
    print("| Loader | images/s |", *(f"× {name} |" for name in shown))
    print("|---" * (2 + len(shown)) + "|")
    for name, rounds in results.items():
        if name in rates:
            ratios = (f"{ratio(name, other):.2f} |" for other in shown)
            print(f"| {name} | {statistics.median(rounds):,.0f} |", *ratios)
        else:
            print(f"| {name} | not run: {rounds} |")
    judged = GPU_DECODING in rates and baselines[-1] in rates
    missed = judged and ratio(GPU_DECODING, baselines[-1]) < target
    verdict = "not measured" if not judged else "not met" if missed else "met"
    print(f"GPU decoding at {target} × {baselines[-1]}: {verdict}", flush=True)
    return not missed and all(name in rates or results[name] == NOT_INSTALLED for name in results)


def has_kernel():
    """The checkout hides an installed asyncreader, and `pip install .` builds no kernel in it."""
    subprocess.run([sys.executable, native.FOLDER / "_build.py"], stdout=subprocess.DEVNULL)
    return native.library() is not None


def tests_pass():
    if importlib.util.find_spec("pytest") is None:
        print("The GPU tests were not run: pytest is not installed.")
        return False
    # The suite's own conftest.py needs packages that these tests do not.
    tests = [sys.executable, "-m", "pytest", "tests/gpu", "--confcutdir=tests/gpu", "-q", "-rfEs"]
    runs = [(tests, TEST_SECONDS)]
    if sanitizer := shutil.which("compute-sanitizer"):
        checked = [sanitizer, "--error-exitcode=1", "--report-api-errors=no"]
        runs.append(([*checked, *tests, "-k", "decod or odd_files or dtype"], SANITIZER_SECONDS))
    else:
        print("compute-sanitizer is not on the PATH, so the tests are not run under it.")
    passed = True
    for command, seconds in runs:
        try:
            passed &= subprocess.run(command, cwd=ROOT, timeout=seconds).returncode == 0
        except subprocess.TimeoutExpired as error:
            print(error)
            passed = False
    return passed


def parse(arguments):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--list", help="lines of a JPEG file's name and its label")
    parser.add_argument("--root", help="the folder that the list's names are in")
    parser.add_argument("--samples", type=int, default=400_000, help="in an epoch")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=3, help="for each loader, in each round")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--workers", type=int, default=min(16, os.cpu_count()))
    parser.add_argument("--training-workers", type=int, default=4)
    parser.add_argument("--no-tests", action="store_true")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu only rehearses the script"
    )
    return parser.parse_args(arguments)


def main(arguments=None):
    options = parse(arguments)
    if importlib.util.find_spec("torch") is None:
        sys.exit("Nothing was run: the tests and the benchmark need torch.")
    if not has_kernel():
        sys.exit(
            "Nothing was run: without the native kernel the CPU would do all the decoding. "
            'Leave ASYNCREADER_NATIVE unset, and build it with: pip install -e ".[cuda]"'
        )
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
            listed = list(sources.ImageList(options.list, options.root)[: options.samples])
        else:
            listed = list(make_images(Path(folder), min(256, options.samples)))
        kilobytes = statistics.mean(os.path.getsize(one["path"]) for one in listed[:1000]) / 1000
        print(
            f"{len(listed):,} {'listed' if options.list else 'generated'} files of "
            f"{kilobytes:.0f} kB, in batches of {options.batch_size}"
        )
        records = list(itertools.islice(itertools.cycle(listed), options.samples))
        beside_synthetic = {SYNTHETIC: synthetic, **LOADERS}
        for title, loaders, step, workers, baselines, target in [
            ("Alone", LOADERS, looking, options.workers, [TORCH, DALI], 1.5),
            ("ResNet-18", beside_synthetic, training, options.training_workers, [SYNTHETIC], 0.97),
        ]:
            print(f"\n{title}, with {workers} workers: medians of interleaved rounds", flush=True)
            results = compare(loaders, records, step(options.device), workers, options)
            passed &= report(results, baselines, target)
    return int(not passed)


if __name__ == "__main__":
    faulthandler.dump_traceback_later(ALL_SECONDS, exit=True)  # A hang shows where it is.
    sys.exit(main())
