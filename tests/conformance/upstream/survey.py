"""Builds readers of `uncovered-configs/`, on generated data, and prints what became of each.

Run it in an empty folder, with the project on PYTHONPATH. The arguments are the project, then
any number of `depth:part of a config's name`, of which the last that fits counts. The depths:

    build    every data section builds a reader
    compare  and gives a batch; evaluation equals upstream's, and training repeats in this process
    workers  and training gives the same on two workers
"""

import copy
import gc
import importlib
import json
import logging
import os
import signal
import sys
import tempfile

import numpy as np
import yaml

from asyncreader_paddle import clas, ocr, video
from tests.conformance import REFERENCE
from tests.conformance.upstream import generated

ROWS = 2


def plain(value):
    if isinstance(value, dict):
        return {key: plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, str | bytes | None):
        return value
    return type(value).__name__, np.array(value)


def same(ours, theirs, tolerance, where="batch"):
    assert type(ours) is type(theirs), f"{where} is {type(ours)}, and not {type(theirs)}"
    if isinstance(ours, dict | list):
        assert len(ours) == len(theirs), f"{where} has {len(ours)} parts, and not {len(theirs)}"
        for key in ours if isinstance(ours, dict) else range(len(ours)):
            same(ours[key], theirs[key], tolerance, f"{where}[{key}]")
    elif isinstance(ours, tuple):
        forms = [(kind, array.dtype, array.shape) for kind, array in (ours, theirs)]
        assert forms[0] == forms[1], f"{where} is {forms[0]}, and not {forms[1]}"
        np.testing.assert_allclose(ours[1], theirs[1], rtol=0, atol=tolerance, err_msg=where)
    else:
        assert ours == theirs, where


def one_pass(build, **options):
    gc.collect()  # An earlier loader may have the same database open.
    loader = build(**options)
    batches = list(map(plain, loader))
    assert not loader.reader.failures, loader.reader.failures[0]
    assert batches, "there is no batch"
    loader.close()
    return batches


def _by_mode(name, outer):
    return {} if not isinstance(outer, dict) else {name: outer} if "dataset" in outer else outer


def clas_sections(config):
    """For each data section: whether it trains, our loader's builder, and upstream's."""
    for name, outer in config["DataLoader"].items():
        for mode, section in _by_mode(name, outer).items():
            generated.for_clas(section["dataset"])
            sampler, section["loader"]["num_workers"] = section["sampler"], 0
            sampler["batch_size"] = ROWS * sampler.get(
                "sample_per_id", sampler.get("num_instances", 1)
            )
            given = {mode: section, "class_num": 1000}

            def theirs(given=given, mode=mode):
                build = importlib.import_module("ppcls.data").build_dataloader
                return build(copy.deepcopy(given), mode, "cpu")

            def ours(given=given, mode=mode, **options):
                return clas.build_dataloader(given, mode, seed=1, **options)

            yield mode.endswith("Train"), ours, theirs


def ocr_sections(config):
    if not os.path.exists("ppocr"):  # For the dictionaries.
        os.symlink(importlib.import_module("ppocr").__path__[0], "ppocr")
    for mode in ("Train", "Eval"):
        dataset, loader = config[mode]["dataset"], config[mode]["loader"]
        if dataset["name"].startswith("LMDB"):  # Paddle's loader never closes one.
            dataset["data_dir"] = tempfile.mkdtemp(dir=".")
        generated.for_ocr(dataset)
        dataset.pop("ratio_list", None)
        loader["batch_size_per_card"] = min(ROWS, loader["batch_size_per_card"])
        loader |= {"num_workers": 0, "shuffle": mode == "Train"}
        if "batch_size_per_pair" in dataset:
            dataset["batch_size_per_pair"] = ROWS

        def theirs(mode=mode):
            build = importlib.import_module("ppocr.data").build_dataloader
            return build(config, mode, "cpu", logging.getLogger("ppocr"))

        def ours(mode=mode, **options):
            return ocr.build_dataloader(config, mode, None, None, **options)

        yield mode == "Train", ours, theirs


def video_sections(config):
    for mode in ("train", "valid", "test"):
        if not (entry := config["DATASET"].get(mode)):
            continue
        generated.for_video(entry)
        pair, train = {"entry": entry, "chain": config["PIPELINE"][mode]}, mode == "train"
        rows = min(ROWS, config["DATASET"].get("batch_size", 1))
        options = {"shuffle": train, "drop_last": train}
        options["collate_fn_cfg"] = config.get("MIX") if train else None

        def theirs(pair=pair, options=options, rows=rows):
            builder = importlib.import_module("paddlevideo.loader.builder")
            utils = importlib.import_module("paddlevideo.utils.config")
            utils.create_attr_dict(given := utils.AttrDict(copy.deepcopy(pair)))
            dataset = builder.build_dataset((given.entry, given.chain))
            return builder.build_dataloader(dataset, rows, 0, "cpu", **options)

        def ours(pair=pair, options=options, rows=rows, **more):
            dataset = video.build_dataset((pair["entry"], pair["chain"]))
            return video.build_dataloader(dataset, rows, 0, None, seed=1, **options, **more)

        yield train, ours, theirs


SECTIONS = {"paddleclas": clas_sections, "paddleocr": ocr_sections, "paddlevideo": video_sections}


def check(project, config, depth):
    for train, ours, theirs in SECTIONS[project](config):
        if depth == "build":
            assert len(ours()) > 0
        elif train:
            batches = one_pass(ours, workers=0)
            np.random.seed(None)
            same(one_pass(ours, workers=2 if depth == "workers" else 0), batches, 0)
        else:
            batches = one_pass(ours, workers=0, on_error="raise")
            gc.collect()
            loader = theirs()
            expected, again = (list(map(plain, loader)) for _ in range(2))
            try:
                same(again, expected, 0)
                tolerance = 1e-5
            except AssertionError:  # A few draw in evaluation too. Types and shapes must agree.
                tolerance = np.inf
            same(batches, expected, tolerance)


def refuse_downloads(event, arguments):
    if event == "socket.getaddrinfo":
        raise OSError(f"Upstream's code wants to download from {arguments[0]}.")


def main(project, *wanted):
    sys.addaudithook(refuse_downloads)
    handlers = list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM)))
    importlib.import_module("paddle")
    depths = [each.split(":") for each in wanted]
    for path in sorted((REFERENCE / "uncovered-configs" / project).iterdir()):
        for depth in [depth for depth, part in depths if part in path.name][-1:]:
            try:
                check(project, yaml.load(path.read_bytes(), yaml.CSafeLoader), depth)
                problem = None
            except Exception as error:
                problem = f"{type(error).__name__}: {error}"
            print("RESULT", json.dumps([path.stem, depth, problem]), flush=True)
    assert list(map(signal.getsignal, (signal.SIGINT, signal.SIGTERM))) == handlers


if __name__ == "__main__":
    main(*sys.argv[1:])
