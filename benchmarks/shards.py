"""Images per second from shards against loose files, what more shards cost, and a JSON line's.

    python benchmarks/shards.py LIST [--root FOLDER] [--only speed|growth]
    python benchmarks/shards.py --only text

The list's images are packed into tar and Parquet shards in a temporary folder. Every loader runs
the usual training chain on two workers, start-up excluded, in interleaved rounds. The webdataset
package (left out if it or torchvision is missing) runs torchvision's fastest chain in a DataLoader.
"""

import argparse
import importlib.util
import io
import itertools
import json
import multiprocessing
import os
import statistics
import tarfile
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil
from remote import slow_server
from timing import WORKERS, rate, recipe

import asyncreader as ar
from asyncreader import sources

BATCH_SIZE = 64
SHARD_IMAGES, SMALL_SHARD_IMAGES = 500, 100
SHARDS = 1000  # Links to one file. An epoch is longer than a round, which ends by the clock.
BUFFER = 1000


def pack(paths, folder, images):
    import pyarrow as pa
    import pyarrow.parquet as pq

    files = [Path(path).read_bytes() for path in paths]
    files = list(itertools.islice(itertools.cycle(files), images))
    with tarfile.open(folder / "000.tar", "w") as archive:
        for number, content in enumerate(files):
            for name, data in ((f"{number}.jpg", content), (f"{number}.cls", b"0")):
                member = tarfile.TarInfo(name)
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    images = [{"bytes": content, "path": f"{n}.jpg"} for n, content in enumerate(files)]
    table = pa.table({"image": images, "label": [0] * len(files)})
    pq.write_table(table, folder / "000.parquet", row_group_size=100)  # As Hugging Face writes.
    for number, kind in itertools.product(range(1, SHARDS), ("tar", "parquet")):
        os.link(folder / f"000.{kind}", folder / f"{number:03}.{kind}")


def shuffled(kind, shards):
    return sources.ShuffleBuffer(kind(shards, shuffle=True, interleave=4), BUFFER)


def with_asyncreader(source, seconds):
    with ar.Reader(source, recipe(), batch_size=BATCH_SIZE, workers=WORKERS) as reader:
        return rate((len(batch["label"]) for batch in reader), seconds)


def with_webdataset(shards, seconds):
    import torch
    import webdataset
    from torchvision.io import decode_image
    from torchvision.transforms import v2

    crop = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    normalize = v2.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    transform = v2.Compose([*crop, v2.ToDtype(torch.float32, scale=True), normalize])

    def prepare(sample):
        data = torch.frombuffer(bytearray(sample["jpg"]), dtype=torch.uint8)
        return transform(decode_image(data, mode="RGB")), int(sample["cls"])

    dataset = webdataset.WebDataset(shards, shardshuffle=SHARDS).shuffle(BUFFER // WORKERS)
    loader = torch.utils.data.DataLoader(
        dataset.map(prepare), BATCH_SIZE, num_workers=WORKERS, multiprocessing_context="fork"
    )
    return rate((len(labels) for _, labels in loader), seconds)


def compare_speeds(paths, folder, args):
    records = ({"path": path, "label": 0} for path in itertools.cycle(paths))
    lines = (f"{record['path']}\t0\n" for record in itertools.islice(records, 100_000))
    (folder / "list.txt").write_text("".join(lines), "utf-8")
    tars, tables = (f"{folder}/{{000..{SHARDS - 1:03}}}.{kind}" for kind in ("tar", "parquet"))
    with slow_server([folder / "000.tar"], args.delay_ms / 1000) as port:
        makers = {
            "loose files": lambda: sources.ImageList(folder / "list.txt"),
            "tar shards": lambda: shuffled(sources.TarShards, tars),
            "Parquet": lambda: shuffled(sources.Parquet, tables),
            "tar shards over HTTP": lambda: shuffled(
                sources.TarShards, [f"http://127.0.0.1:{port}/0"] * SHARDS
            ),
        }
        loaders = {
            name: lambda make=make: with_asyncreader(make(), args.seconds)
            for name, make in makers.items()
        }
        if all(map(importlib.util.find_spec, ("webdataset", "torchvision"))):
            loaders["webdataset"] = lambda: with_webdataset(tars, args.seconds)
        rounds = [{name: run() for name, run in loaders.items()} for _ in range(args.rounds)]

    baselines = [name for name in ("loose files", "webdataset") if name in loaders]
    print(f"{len(paths)} images, {args.delay_ms:g} ms a request, medians of {args.rounds} rounds")
    print(f"{'':22} {'images/s':>9} {'range':>12}", *(f"{'× ' + name:>14}" for name in baselines))
    for name in loaders:
        rates = [each[name] for each in rounds]
        ratios = (statistics.median(r[name] / r[other] for r in rounds) for other in baselines)
        spread = f"{min(rates):.0f}-{max(rates):.0f}"
        print(f"{name:22} {statistics.median(rates):9.0f} {spread:>12}", end="")
        print(*(f"{ratio:15.2f}" for ratio in ratios), sep="")


def read_and_resume(kind, shards):
    """Reads all but ten shards, with no decoding, and then resumes there."""

    def reader():
        source = sources.ShuffleBuffer(kind(shards, shuffle=True, interleave=2), BUFFER // 2)
        label = lambda sample, ctx: {"label": sample["label"]}  # noqa: E731
        return ar.Reader(source, label, batch_size=BATCH_SIZE, workers=0)

    process, steps = psutil.Process(), len(shards) * SMALL_SHARD_IMAGES // BATCH_SIZE
    with reader() as first:
        batches = itertools.islice(first, steps - 10 * SMALL_SHARD_IMAGES // BATCH_SIZE)
        most = max(process.memory_info().rss for _ in batches)
        state = json.dumps(first.state_dict())
    times = []
    for _ in range(5):
        started, again = time.perf_counter(), reader()
        again.load_state_dict(json.loads(state))
        with again:
            next(iter(again))
            times.append(time.perf_counter() - started)
    return most / 1e6, statistics.median(times), len(state)


def compare_growth(folder):
    print(f"{'':8} {'shards':>6} {'most MB':>8} {'resume, s':>10} {'state, bytes':>13}")
    for kind, suffix in ((sources.TarShards, "tar"), (sources.Parquet, "parquet")):
        for count in (SHARDS // 10, SHARDS):
            shards = [f"{folder}/{number:03}.{suffix}" for number in range(count)]
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                memory, seconds, size = fresh.submit(read_and_resume, kind, shards).result()
            print(f"{suffix:8} {count:6} {memory:8.0f} {seconds:10.2f} {size:13,}")


def compare_text(folder, args):
    """The host's CPU time for a line, which bounds a reader however many workers it has."""
    text, count = "the quick brown fox jumps over the lazy dog " * 3, args.lines // 4
    for number in range(4):
        lines = (json.dumps({"id": n, "text": text}) + "\n" for n in range(count))
        (folder / f"{number}.jsonl").write_text("".join(lines))

    def bare():
        started = time.process_time()
        for path in folder.glob("*.jsonl"):
            with path.open("rb") as file:
                for line in file:
                    json.loads(line)
        return (time.process_time() - started) / (4 * count)

    def host(source, batch_size):
        with ar.Reader(source, batch_size=batch_size, workers=1) as reader:
            next(batches := iter(reader))
            started = time.process_time()
            lines = sum(len(batch.indices) for batch in batches)
            return (time.process_time() - started) / lines

    files = f"{folder}/*.jsonl"
    loaders = {"json.loads": bare}
    for size in (64, 512, 2048):
        loaders[f"in order, batches of {size}"] = lambda n=size: host(sources.JSONLines(files), n)
        loaders[f"shuffled, batches of {size}"] = lambda n=size: host(
            sources.ShuffleBuffer(sources.JSONLines(files, shuffle=True, interleave=4), 10_000), n
        )
    rounds = [{name: run() for name, run in loaders.items()} for _ in range(args.rounds)]
    print(f"{'':28} {'host µs':>8} {'× json.loads':>13}")
    for name in loaders:
        cost = statistics.median(each[name] for each in rounds)
        ratio = statistics.median(each[name] / each["json.loads"] for each in rounds)
        print(f"{name:28} {cost * 1e6:8.2f} {ratio:13.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("list", nargs="?", help="an image list")
    parser.add_argument("--root", help="the folder that its names start from")
    parser.add_argument("--only", choices=["speed", "growth", "text"])
    parser.add_argument("--lines", type=int, default=400_000)
    parser.add_argument("--delay-ms", type=float, default=20)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=2, help="for each loader, in each round")
    args = parser.parse_args()

    if args.only in (None, "text"):
        with tempfile.TemporaryDirectory() as name:
            compare_text(Path(name), args)
    if args.only == "text":
        return
    if args.list is None:
        parser.error("the images need a list")
    images = sources.ImageList(args.list, root=args.root)
    paths = [images[index]["path"] for index in range(min(len(images), SHARD_IMAGES))]
    if args.only != "growth":
        with tempfile.TemporaryDirectory() as name:
            pack(paths, folder := Path(name), SHARD_IMAGES)
            compare_speeds(paths, folder, args)
    if args.only != "speed":
        with tempfile.TemporaryDirectory() as name:
            pack(paths, folder := Path(name), SMALL_SHARD_IMAGES)
            compare_growth(folder)


if __name__ == "__main__":
    main()
