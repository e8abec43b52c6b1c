"""PaddleVideo's config, for `from_config`."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

import asyncreader as ar
from asyncreader.config import Section

from .._shared import read
from .._shared.job import reader_options
from .._shared.read import with_literals
from .._shared.upstream import Upstream
from ._dataset import ClipDataset, parts
from ._multigrid import Multigrid
from ._upstream import PADDLEVIDEO

name = "paddlevideo"


def recognises(config: Section) -> bool:
    return "DATASET" in config and "PIPELINE" in config


def reader(config: Section, mode: str, options: Mapping[str, Any]) -> ar.Reader:
    """Besides `Reader` options it takes `multigrid` and `precise_bn`."""
    config, options = with_literals(config), dict(options)
    if mode == "infer":
        raise config.error("PaddleVideo's modes are train, valid and test.")
    enabled = config.section("MULTIGRID", required=False).boolean("enabled", False)
    multigrid, precise_bn = options.pop("multigrid", enabled), options.pop("precise_bn", False)
    train = mode == "train"
    if precise_bn and not (multigrid and train):
        raise ar.ConfigError("precise_bn needs the train mode and multigrid=True.")
    data, chains = config.section("DATASET"), config.section("PIPELINE")
    data.require(mode)
    modes = [each for each in ("train", "valid", "test") if data.get(each) and chains.get(each)]
    [dataset] = read.together(
        lambda: ClipDataset(
            data.section(mode), chains.section(mode, required=False), test=mode == "test"
        ),
        also=(
            functools.partial(parts, data.section(m), chains.section(m), Upstream(PADDLEVIDEO))
            for m in modes
        ),
    )
    gridded = multigrid and mode != "test"
    implied = _implied(data, mode, gridded)
    if gridded and options.get("sampler") is None:
        batch_size = Section(implied | options).integer("batch_size", minimum=1)
        dataset.check_multigrid()
        if train:  # The shapes change, so no sample can be cached.
            dataset.pipeline.deterministic = False
        limit = None
        if precise_bn:
            limit = config.section("PRECISEBN").integer("num_iters_preciseBN", minimum=1)
        implied["sampler"] = Multigrid(config).sampler(
            batch_size,
            train=train,
            short=train and not precise_bn,
            limit=limit,
            shuffle=options.pop("shuffle", train),
            drop_last=options.pop("drop_last", train),
        )
    if train and not gridded:
        implied["mix"] = dataset.mix(config.section("MIX", required=False))
    merged = reader_options(options, train=train, **implied)
    dataset.upstream.announce(merged, options)
    return ar.Reader(dataset.source, dataset.transforms, **merged)


def _implied(data: Section, mode: str, multigrid: bool) -> dict[str, Any]:
    batch_size = data.integer("batch_size", 2 if multigrid else 8, minimum=1)
    workers = data.integer("num_workers", 0, minimum=0)
    shuffle = train = mode == "train"
    if not train and not multigrid:
        fallback = batch_size if mode == "valid" else 8
        batch_size = data.integer(f"{mode}_batch_size", fallback, minimum=1)
        workers = data.integer(f"{mode}_num_workers", workers, minimum=0)
        shuffle = mode == "valid" and data.boolean("shuffle_valid", False)
    return {"batch_size": batch_size, "workers": workers, "shuffle": shuffle, "drop_last": train}
