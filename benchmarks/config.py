"""A PaddleClas ResNet50 config through `from_config`, against the same chain written by hand.

    python benchmarks/config.py ResNet50.yaml list.txt [--root FOLDER] [--rounds 5]

The two readers take turns, an epoch each, after one epoch each to warm up. The list is repeated
to `--images` lines. The handwritten crop draws its boxes as torchvision does, and so decodes
slightly different parts of the images.
"""

import argparse
import contextlib
import itertools
import statistics
import tempfile
import time
from pathlib import Path

import asyncreader as ar
from asyncreader import ops, sources

PLAIN = ["DecodeImage", "RandCropImage", "RandFlipImage", "NormalizeImage"]


def readers(config_path, list_path, root, **options):
    config = ar.config.load(config_path)
    if "DataLoader" in config:
        dataset, at = config["DataLoader"]["Train"]["dataset"], "DataLoader.Train.dataset"
        entries, mixed = dataset["transform_ops"], dataset.get("batch_transform_ops")
        paths = {f"{at}.cls_label_path": list_path, f"{at}.image_root": root}
    else:
        entries, mixed = config["TRAIN"]["transforms"][:-1], config.get("use_mix")
        paths = {"TRAIN.file_list": list_path, "TRAIN.data_dir": root}
    steps = {name: parameters for entry in entries for name, parameters in entry.items()}
    if list(steps) != PLAIN or mixed or list(steps["RandCropImage"]) != ["size"]:
        raise SystemExit(f"{config_path} must train with just {', '.join(PLAIN)}.")
    normalize = steps["NormalizeImage"]
    chain = [
        ops.Decode(),
        ops.RandomResizedCrop(steps["RandCropImage"]["size"], antialias=False),
        ops.RandomFlip(),
        ops.Normalize(
            dtype="float16" if normalize.get("output_fp16") else "float32",
            zero_channel=normalize.get("channel_num") == 4,
        ),
        ops.ToCHW(),
    ]
    options |= {"shuffle": True, "drop_last": True}
    return {
        "by hand": ar.Reader(sources.ImageList(list_path, root), chain, **options),
        "from_config": ar.from_config(config_path, "train", paths, **options),
    }


def images_per_second(reader):
    start = time.perf_counter()
    count = sum(len(batch.indices) for batch in reader)
    return count / (time.perf_counter() - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("config", type=Path)
    parser.add_argument("list", type=Path)
    parser.add_argument("--root", type=Path, help="default: the list's folder")
    parser.add_argument("--images", type=int, default=4000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()

    with contextlib.ExitStack() as stack:
        repeated = Path(stack.enter_context(tempfile.TemporaryDirectory()), "list.txt")
        lines = itertools.islice(itertools.cycle(sources.Lines(args.list)), args.images)
        repeated.write_text("\n".join(lines), "utf-8")
        root = args.root or args.list.parent
        both = readers(
            args.config, repeated, root, batch_size=args.batch_size, workers=args.workers
        )
        for reader in both.values():
            images_per_second(stack.enter_context(reader))
        rates = {name: [] for name in both}
        for number in range(args.rounds):
            for name in sorted(both, reverse=bool(number % 2)):
                rates[name].append(images_per_second(both[name]))

    for name, values in rates.items():
        spread = f"{min(values):,.0f} to {max(values):,.0f}"
        stats = both[name].stats()
        native = f"{stats.native_samples:,} of {stats.samples:,} by the native kernel"
        print(f"{name:<12} {statistics.median(values):>7,.0f} images/s ({spread}), {native}")
    ratios = [ours / hand for hand, ours in zip(*rates.values(), strict=True)]
    print(f"from_config / by hand: {statistics.median(ratios):.3f} (median of the rounds' ratios)")


if __name__ == "__main__":
    main()
