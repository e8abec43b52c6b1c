"""Descriptors, threads and memory over many open-and-close cycles, a long run and a stall.

python benchmarks/soak.py [--cycles 200] [--samples 500000]
"""

import argparse
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import psutil

import asyncreader as ar
from asyncreader import ops


def show(label):
    us = psutil.Process()
    processes = [us, *us.children()]
    megabytes = sum(process.memory_full_info().pss for process in processes) / 1e6
    descriptors = sum(process.num_fds() for process in processes)
    threads = sum(process.num_threads() for process in processes)
    print(f"| {label} | {descriptors} | {threads} | {megabytes:.1f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--cycles", type=int, default=200)
    parser.add_argument("--samples", type=int, default=500_000)
    args = parser.parse_args()
    print("| With workers, after | descriptors | threads | MB (PSS) |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder) / "image.jpg")
        cv2.imwrite(path, np.random.default_rng(0).integers(0, 256, (72, 72, 3), np.uint8))
        source = [{"path": path, "label": 0}] * args.samples
        chain = [ops.Decode(), ops.RandomResizedCrop(32), ops.Normalize(), ops.ToCHW()]
        options = {"batch_size": 250, "shuffle": True, "mix": ops.Mixup(), "workers": 2}
        for cycle in range(1, args.cycles + 1):
            with ar.Reader(source, chain, **options) as reader:
                next(iter(reader))
            if cycle % max(1, args.cycles // 4) == 0:
                show(f"{cycle} cycles")
        with ar.Reader(source, chain, **options) as reader:
            for step, _ in enumerate(reader, 1):
                if step % max(1, len(reader) // 4) == 0:
                    show(f"{step * 250:,} samples")
            next(batches := iter(reader))
            for seconds in (2, 4):
                time.sleep(2)
                show(f"a stall of {seconds} s ({reader.stats().stages['read'].samples:,} read)")
            del batches


if __name__ == "__main__":
    main()
