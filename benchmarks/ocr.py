"""PaddleOCR's training chains: CPU time per sample. And the time to open a large LMDB.

    python benchmarks/ocr.py REFERENCE [--rounds 5] [--keys 10000000]

REFERENCE is the folder of configs and data that the conformance tests use. A chain's figure is
the CPU time of a whole reader, reading and batching included, run in this process. Rounds
alternate with a yardstick, the plain OpenCV and NumPy ImageNet chain, so that the ratios carry
over to other machines.
"""

import argparse
import itertools
import math
import statistics
import tempfile
import time
from pathlib import Path

import cv2
import lmdb
import numpy as np

import asyncreader as ar

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
CHAINS = {  # The data, the samples in a round, and PaddleOCR's own cost in yardsticks.
    "det_mv3_db": ("det", 128, 31 / 3.3),
    "PP-OCRv4_mobile_rec": ("rec", 1664, 10.8 / 3.3),
}


def plain_chain(path, rng):
    image = cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)
    height, width = image.shape[:2]
    area = rng.uniform(0.08, 1) * height * width
    ratio = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
    rows = max(1, min(height, round(math.sqrt(area / ratio))))
    columns = max(1, min(width, round(math.sqrt(area * ratio))))
    top, left = rng.integers(height - rows + 1), rng.integers(width - columns + 1)
    image = cv2.resize(image[top : top + rows, left : left + columns], (224, 224))
    if rng.random() < 0.5:
        image = image[:, ::-1]
    return np.ascontiguousarray(((image.astype(np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1))


def yardstick(photos, rng):
    started = time.process_time()
    for path in photos:
        plain_chain(path, rng)
    return (time.process_time() - started) / len(photos)


def open_chain(reference, name, scratch):
    task, samples, _ = CHAINS[name]
    configs, data = reference / "configs" / "paddleocr", reference / "data" / "ocr" / task
    lines = (data / "labels.txt").read_text("utf-8").splitlines()
    lines = [line for line in lines if task == "rec" or "img_" in line]  # Only full-size scenes.
    labels = scratch / f"{task}.txt"
    labels.write_text("\n".join(itertools.islice(itertools.cycle(lines), samples)), "utf-8")
    overrides = {"Train.dataset.data_dir": str(data), "Train.dataset.label_file_list": str(labels)}
    if task == "rec":
        overrides["Global.character_dict_path"] = str(configs / "dicts" / "ppocr_keys_v1.txt")
    return ar.from_config(configs / f"{name}.yml", "train", overrides, workers=0)


def per_sample(reader):
    started = time.process_time()
    rows = sum(len(batch.indices) for batch in reader)
    return (time.process_time() - started) / rows


def compare_chains(reference, rounds, scratch):
    photos = sorted((reference / "data" / "imagenet").rglob("*.JPEG"))[:300]
    rng = np.random.default_rng(0)
    for name, (_, _, upstream) in CHAINS.items():
        with open_chain(reference, name, scratch) as reader:
            per_sample(reader)
            pairs = [(per_sample(reader), yardstick(photos, rng)) for _ in range(rounds)]
        ours, plain = (statistics.median(column) * 1000 for column in zip(*pairs, strict=True))
        ratios = sorted(chain / stick for chain, stick in pairs)
        ratio = statistics.median(ratios)
        print(
            f"{name}: {ours:.2f} ms, yardstick {plain:.2f} ms; {ratio:.2f} yardsticks "
            f"({ratios[0]:.2f} to {ratios[-1]:.2f}), {ratio / upstream:.2f} of PaddleOCR's "
            f"{upstream:.1f}"
        )


def time_lmdb(keys, scratch):
    count = keys // 2
    with lmdb.open(str(scratch / "lmdb"), map_size=keys * 100 + 2**20, sync=False) as database:
        for kind in (b"image", b"label"):
            for first in range(1, count + 1, 500_000):
                numbers = range(first, min(first + 500_000, count + 1))
                with database.begin(write=True) as transaction:
                    items = ((b"%s-%09d" % (kind, number), b"word") for number in numbers)
                    transaction.cursor().putmulti(items, append=True)
        with database.begin(write=True) as transaction:
            transaction.put(b"num-samples", b"%d" % count)
    started = time.perf_counter()
    source = ar.sources.LMDB(scratch / "lmdb")
    assert source[count - 1]["data"].read() == b"word"
    seconds = time.perf_counter() - started
    print(f"LMDB of {keys:,} keys: open and read the last in {seconds * 1000:.2f} ms (wall)")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("reference", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keys", type=int, default=10_000_000, help="0 leaves LMDB out")
    arguments = parser.parse_args()
    cv2.setNumThreads(0)  # As in a worker.
    with tempfile.TemporaryDirectory() as scratch:
        compare_chains(arguments.reference, arguments.rounds, Path(scratch))
        if arguments.keys:
            time_lmdb(arguments.keys, Path(scratch))


if __name__ == "__main__":
    main()
