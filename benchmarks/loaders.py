"""Images per second, against other loaders, in interleaved rounds.

    python benchmarks/loaders.py LIST [--work recipe] [--chart FILE]

Each loader lives in a process of its own and gets two workers. In each round it is built, warmed
up, timed and taken down, while the others sleep. Loaders that are not installed are left out.
"""

import argparse
import contextlib
import importlib.util
import io
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
from pathlib import Path

from contenders import CONTENDERS, WORKS
from timing import rate

BASELINES = ("torch v2", "DALI")
# Pillow's arguments. A progressive copy keeps the photo's quantisation. WebP is lossy, at 80.
FORMATS = {
    "progressive": {"format": "JPEG", "progressive": True, "quality": "keep"},
    "PNG": {"format": "PNG"},
    "WebP": {"format": "WEBP"},
}
SIZES = {"12-megapixel": ((4000, 3000), 8), "32x32": ((32, 32), 2000)}


def serve(name, pipe):
    os.environ.update(CONTENDERS[name].environment)
    multiprocessing.set_start_method(None, force=True)  # Leave each loader its own default.
    while request := pipe.recv():
        work, paths, seconds = request
        with CONTENDERS[name].open(work, paths, WORKS[work]) as batch_sizes:
            result = rate(batch_sizes, seconds)
        pipe.send(result)


class Runner:
    def __init__(self, name):
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(name, theirs))
        self.process.start()
        theirs.close()

    def measure(self, work, paths, seconds):
        self.pipe.send((work, paths, seconds))
        return self.pipe.recv()

    def close(self):
        with contextlib.suppress(OSError):
            self.pipe.send(None)
        self.process.join(10)
        self.process.kill()
        self.process.join()


def resized_copies(paths, folder, size, count):
    """Large copies get sensor-like noise, without which they would decode unrealistically fast."""
    import cv2
    import numpy as np

    rng, copies = np.random.default_rng(0), []
    for number, path in enumerate(paths[:count]):
        large = size[0] > 1000
        image = cv2.resize(
            cv2.imread(path), size, interpolation=cv2.INTER_CUBIC if large else cv2.INTER_AREA
        )
        if large:
            image = cv2.add(image, rng.integers(0, 10, image.shape, np.uint8))
        copies.append(str(Path(folder) / f"{size[0]}-{number}.jpg"))
        cv2.imwrite(copies[-1], image, [cv2.IMWRITE_JPEG_QUALITY, 92])
    return copies


def converted(photo, options):
    """The bytes of a JPEG photo, from a path or a file, in another format."""
    from PIL import Image

    with Image.open(photo) as opened:
        picture = opened if options["format"] == "JPEG" else opened.convert("RGB")
        picture.save(file := io.BytesIO(), icc_profile=None, **options)
    return file.getvalue()


def converted_copies(paths, folder, options):
    copies = []
    for number, path in enumerate(paths[:250]):
        copies.append(str(Path(folder) / f"{number}.{options['format'].lower()}"))
        Path(copies[-1]).write_bytes(converted(path, options))
    return copies


def files_for(work, photos, folder):
    if work in FORMATS:
        return converted_copies(photos, folder, FORMATS[work])
    return resized_copies(photos, folder, *SIZES[work]) if work in SIZES else photos


def report(work, rounds):
    print(
        f"\n{work}: batches of {WORKS[work]}, medians of {len(next(iter(rounds.values())))} rounds"
    )
    baselines = [name for name in BASELINES if name in rounds]
    print("| Loader | images/s | range |" + "".join(f" × {name} |" for name in baselines))
    print("|---" * (3 + len(baselines)) + "|")
    for name, rates in rounds.items():
        cells = [name, f"{statistics.median(rates):,.0f}", f"{min(rates):,.0f}-{max(rates):,.0f}"]
        for baseline in baselines:
            ratios = [a / b for a, b in zip(rates, rounds[baseline], strict=True)]
            cells.append(f"{statistics.median(ratios):.2f}")
        print(f"| {' | '.join(cells)} |", flush=True)


def draw_chart(results, path):
    from matplotlib.figure import Figure

    heights = [len(rounds) + 2 for rounds in results.values()]
    figure = Figure(figsize=(8, 0.2 * sum(heights) + 0.6), layout="constrained")
    panels = figure.subplots(len(results), squeeze=False, height_ratios=heights)[:, 0]
    for axes, (work, rounds) in zip(panels, results.items(), strict=True):
        medians = sorted((statistics.median(rates), name) for name, rates in rounds.items())
        values, names = zip(*medians, strict=True)
        colours = ["#1f6feb" if name.startswith("asyncreader") else "#9aa4ae" for name in names]
        axes.bar_label(axes.barh(names, values, color=colours), fmt="{:,.0f}", padding=3, size=8)
        axes.set_title(f"{work}, images per second", loc="left", size=10)
        axes.set_xticks([])
        axes.margins(x=0.1, y=0.02)
        axes.tick_params(labelsize=8, length=0)
        axes.spines[:].set_visible(False)
    figure.savefig(path, dpi=110)


def main():
    from asyncreader import sources

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("list", help="an image list")
    parser.add_argument("--root", help="the folder that its names start from")
    parser.add_argument("--work", nargs="+", choices=WORKS, default=list(WORKS))
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=3, help="for each loader, in each round")
    parser.add_argument("--json", type=Path, help="write every round's figure here")
    parser.add_argument("--chart", type=Path, help="draw the medians here; needs matplotlib")
    args = parser.parse_args()

    images = sources.ImageList(args.list, root=args.root)
    photos = [images[index]["path"] for index in range(min(len(images), 2000))]
    names = []
    for name in args.only:
        missing = [m for m in CONTENDERS[name].needs if not importlib.util.find_spec(m)]
        if missing:
            print(f"{name} is left out: no {missing[0]}", file=sys.stderr)
        else:
            names.append(name)
    runners, results = {}, {}
    try:
        with tempfile.TemporaryDirectory() as folder:
            for work in args.work:
                paths = files_for(work, photos, folder)
                results[work] = {name: [] for name in names if work in CONTENDERS[name].works}
                for _ in range(args.rounds):
                    for name, rates in results[work].items():
                        if name not in runners:
                            runners[name] = Runner(name)
                        rates.append(runners[name].measure(work, paths, args.seconds))
                report(work, results[work])
                if args.json:
                    args.json.write_text(json.dumps(results))
    finally:
        for runner in runners.values():
            runner.close()
    if args.chart:
        draw_chart(results, args.chart)


if __name__ == "__main__":
    main()
