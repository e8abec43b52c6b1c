"""Configs that use parts of Paddle's projects: our drop-in against the project's own loader.

    python benchmarks/upstream.py REFERENCE [--workers 2] [--samples 2048] [--rounds 5]

It needs the `conformance` extra, and installs the projects as the conformance tests do. Both
loaders read the same generated files in alternating rounds. The first pass of each, in which
workers start, is timed apart.
"""

import argparse
import importlib
import logging
import statistics
import sys
import tempfile
import time
from pathlib import Path

import yaml

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from asyncreader_paddle import clas, ocr, video
from tests.conformance.upstream import generated, projects

CONFIGS = {
    "paddleclas": "Vehicle__ResNet50_ReID.yaml",
    "paddleocr": "table__SLANet.yml",
    "paddlevideo": "recognition__stgcn__stgcn_fsd.yaml",
}
ROWS = 16


def lengthen(path, samples):
    lines = Path(path).read_text().splitlines()
    generated.write(path, [lines[n % len(lines)] for n in range(samples)])


def loaders(project, config, workers, samples):
    """Ours and theirs."""
    if project == "paddleclas":
        section = config["DataLoader"]["Train"]
        generated.for_clas(section["dataset"], 64)
        lengthen(section["dataset"]["cls_label_path"], samples)
        section["sampler"]["batch_size"], section["loader"]["num_workers"] = ROWS, workers
        modules = clas, importlib.import_module("ppcls.data")
        return [each.build_dataloader({"Train": section}, "Train", "cpu") for each in modules]
    if project == "paddleocr":
        Path("ppocr").symlink_to(projects.installed(project) / "ppocr")
        generated.for_ocr(dataset := config["Train"]["dataset"])
        lengthen(dataset["label_file_list"][0], samples)
        config["Train"]["loader"] |= {"batch_size_per_card": ROWS, "num_workers": workers}
        modules, log = (ocr, importlib.import_module("ppocr.data")), logging.getLogger("ppocr")
        return [each.build_dataloader(config, "Train", "cpu", log) for each in modules]
    generated.for_video(entry := config["DATASET"]["train"], samples)
    utils = importlib.import_module("paddlevideo.utils.config")
    utils.create_attr_dict(given := utils.AttrDict(entry=entry, chain=config["PIPELINE"]["train"]))
    return [
        each.build_dataloader(each.build_dataset((given.entry, given.chain)), ROWS, workers, "cpu")
        for each in (video, importlib.import_module("paddlevideo.loader.builder"))
    ]


def seconds(loader):
    started = time.perf_counter()
    assert sum(1 for _ in loader) == len(loader)
    return time.perf_counter() - started


def measure(project, options):
    importlib.import_module("paddle")
    path = options.reference / "uncovered-configs" / project / CONFIGS[project]
    both = loaders(project, yaml.safe_load(path.read_bytes()), options.workers, options.samples)
    first, *later = ([*map(seconds, both)] for _ in range(1 + options.rounds))
    ratios = [theirs / ours for ours, theirs in later]
    print(
        f"\nRESULT {CONFIGS[project]}: {statistics.median(ratios):.2f} × upstream's speed "
        f"({min(ratios):.2f} to {max(ratios):.2f}). The first pass took {first[0]:.1f} s, "
        f"against {first[1]:.1f} s."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("reference", type=lambda path: Path(path).resolve())
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--samples", type=int, default=2048)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--inside", choices=CONFIGS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.inside:
        return measure(options.inside, options)
    given = [f"--{name}={getattr(options, name)}" for name in ("workers", "samples", "rounds")]
    for project in CONFIGS:
        with tempfile.TemporaryDirectory() as scratch:
            command = Path(__file__).resolve(), options.reference, *given, f"--inside={project}"
            run = projects.start([projects.installed(project)], *command, cwd=scratch)
            print(projects.finish(run)[0].partition("\nRESULT ")[2].splitlines()[0])


if __name__ == "__main__":
    main()
