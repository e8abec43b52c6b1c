"""What decoding on a GPU costs the host, against a whole libjpeg-turbo decode. It needs no GPU.

    python benchmarks/packing.py LIST [--root FOLDER]

A reader with `decode=True` runs the training recipe on one worker process, and its batches are
dropped where they would be copied. So the parent's figure lacks the calls into the driver.
"""

import argparse
import itertools
import statistics
import time
from pathlib import Path
from unittest import mock

import psutil
import simplejpeg
from timing import recipe

import asyncreader as ar
from asyncreader import feed, sources
from asyncreader.feed.cuda import _stages
from asyncreader.feed.cuda._pack import COLUMNS

SAMPLES = 2048


async def drop(stage, fields, valid, ctx, leases):
    return {"nbytes": fields["image"][:, COLUMNS.index("nbytes")].copy()}


def whole_decode(files):
    start = time.process_time()
    for data in files:
        simplejpeg.decode_jpeg(data)
    return (time.process_time() - start) / len(files)


def epoch(reader, worker):
    """For each image: the worker's CPU, the parent's, and the bytes for the device."""

    def clocks():
        return sum(worker.cpu_times()[:2]), time.process_time()

    before = clocks()
    nbytes = sum(int(batch["nbytes"].sum()) for batch in reader)
    spent = (now - then for now, then in zip(clocks(), before, strict=True))
    return [total / SAMPLES for total in (*spent, nbytes)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("list", help="an image list")
    parser.add_argument("--root", help="the folder that its names start from")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    listed = list(sources.ImageList(args.list, root=args.root)[:SAMPLES])
    files = [Path(record["path"]).read_bytes() for record in listed[:250]]
    records = list(itertools.islice(itertools.cycle(listed), SAMPLES))
    print(f"Files of {statistics.mean(map(len, files)) / 1000:.0f} kB. For each image:")
    print("| Epoch | Whole decode, µs | Worker, µs | Share | Parent, µs | To the device, kB |")
    print("|---" * 6 + "|")
    with mock.patch.object(_stages, "Device"), mock.patch.object(_stages.Decoding, "deliver", drop):
        for name, cache in (("from files", None), ("from the cache", "1GB")):
            options = {"batch_size": 256, "shuffle": True, "workers": 1, "cache": cache}
            with ar.Reader(records, recipe(), device=feed.Cuda(decode=True), **options) as reader:
                list(reader)
                [worker] = psutil.Process().children()
                rounds = [(whole_decode(files), *epoch(reader, worker)) for _ in range(args.rounds)]
            whole, in_worker, parent, nbytes = map(statistics.median, zip(*rounds, strict=True))
            share = statistics.median(one[1] / one[0] for one in rounds)
            print(
                f"| {name} | {whole * 1e6:,.0f} | {in_worker * 1e6:.0f} | {share:.2f} "
                f"| {parent * 1e6:.0f} | {nbytes / 1000:.0f} |"
            )


if __name__ == "__main__":
    main()
