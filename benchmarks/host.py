"""The host's CPU for each sample, beside a bare Python loop that reads the same small files.

    python benchmarks/host.py [--rounds 5]

"Under the GIL" is all of the host's CPU but the native call that reads files, so it is an upper
bound. Workers do next to nothing, so that the host is the bottleneck.
"""

import argparse
import os
import statistics
import tempfile
import time
from pathlib import Path

from timing import WORKERS

import asyncreader as ar

FILES, FILE_BYTES, SAMPLES, BATCH_SIZE = 2000, 9000, 60_000, 256


class NativeClock:
    """Adds up the CPU time of the calls that read files without the GIL."""

    def __init__(self):
        from asyncreader.native import _files

        self.seconds, self.read_files = 0.0, _files._read_files()
        _files._read_files = lambda: self

    def __call__(self, *arguments):
        started = time.thread_time()
        try:
            return self.read_files(*arguments)
        finally:
            self.seconds += time.thread_time() - started


def bare_loop(paths):
    started = time.process_time()
    for path in paths:
        with open(path, "rb", buffering=0) as file:
            file.read()
    return (time.process_time() - started) / len(paths)


def with_image(sample, ctx):
    del sample["data"]
    sample["image"] = ctx.empty("image", (3, 32, 32), "u1")
    return sample


def host_cpu(source, pool, clock, **options):
    """Seconds for each sample, in all and under the GIL, once the reader is warm."""
    options = {"batch_size": BATCH_SIZE, "shuffle": True, "pool": pool, **options}
    with ar.Reader(source, with_image, **options) as reader:
        batches = iter(reader)
        for _ in range(20):
            next(batches)
        started, native = time.process_time(), clock.seconds
        samples = sum(len(batch.indices) for batch in batches)
        seconds = time.process_time() - started
    return seconds / samples, (seconds - (clock.seconds - native)) / samples


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    clock = NativeClock()
    with tempfile.TemporaryDirectory() as name, ar.Pool(WORKERS) as pool:
        for number in range(FILES):
            Path(name, f"{number}.jpg").write_bytes(os.urandom(FILE_BYTES))
        lines = (f"{number % FILES}.jpg {number % 10}\n" for number in range(SAMPLES))
        Path(name, "list.txt").write_text("".join(lines))
        listed = ar.sources.ImageList(Path(name, "list.txt"))
        cases = {
            "an ImageList": (listed, {}),
            "an ImageList, ordered=False": (listed, {"ordered": False}),
            "a list of dicts": (listed[:], {}),
            "an ImageList, batches of 8": (listed, {"batch_size": 8}),
        }
        paths = [record["path"] for record in listed[: SAMPLES // 3]]
        rounds = {case: [] for case in cases}
        for _ in range(args.rounds):
            for case, (source, options) in cases.items():
                bare = bare_loop(paths)
                total, held = host_cpu(source, pool, clock, **options)
                rounds[case].append((bare * 1e6, total * 1e6, total / bare, held * 1e6))
    print(
        "| Source | Bare loop, µs | Host, µs | Ratio | Under the GIL, µs |\n|---|---|---|---|---|"
    )
    for case, rows in rounds.items():
        bare, total, ratio, held = map(statistics.median, zip(*rows, strict=True))
        print(f"| {case} | {bare:.1f} | {total:.1f} | {ratio:.2f} | {held:.1f} |")


if __name__ == "__main__":
    main()
