"""The 2020 dialect: the sections TRAIN, VALID and TEST."""

from __future__ import annotations

import glob
import itertools
import os
from collections.abc import Mapping
from typing import Any

import asyncreader as ar
from asyncreader.config import Section

from .._shared.job import environment_count, reader_options, trainer_seed
from ._errors import ModeException, ShuffleSeedException
from ._mixes import MixBuilder
from ._samplers import ShardSampler
from ._sources import LooseImages, image_list
from ._transforms import TransformBuilder

SECTIONS = ("TRAIN", "VALID", "TEST")


def legacy_reader(config: Section, mode: str, options: Mapping[str, Any]) -> ar.Reader:
    key = str(mode).upper()
    if key not in SECTIONS:
        raise ModeException(f"The mode must be train, valid or test, not {mode!r}.")
    if config.get(key) is None:
        raise ModeException(f"{config.where(key)}: is missing, and the mode {mode} needs it.")
    section, train = config.section(key), key == "TRAIN"

    builder = TransformBuilder(legacy=True, layout="bytes")
    transforms = builder.build(section.sections("transforms"))
    mix = []
    if train and config.boolean("use_mix", False):
        mixes = MixBuilder(legacy=True, classes=None, channels_last=builder.layout == "hwc")
        mix = mixes.build(section.sections("mix"))

    given = dict(options)
    trainers = given.get("world_size") or environment_count("PADDLE_TRAINERS_NUM", 0)
    seed = given.pop("seed", None)
    if seed is None:
        seed = section.integer("shuffle_seed", None, minimum=0)
    if seed is None and (trainers > 1 or given.get("shard")):
        raise ShuffleSeedException(
            f"{section.where('shuffle_seed')}: is required with several trainers, "
            "so that all cut the same shards."
        )
    chosen = Section(
        {name: given.pop(name, None) for name in ("batch_size", "shuffle", "drop_last")}
    )
    rows = chosen.integer("batch_size", 0, minimum=1) or _batch_size(config, section, trainers)
    shuffle, drop_last = chosen.boolean("shuffle", True), chosen.boolean("drop_last", train)
    merged = reader_options(
        given,
        train=train,
        sharded=train,
        batch_size=rows,
        sampler=ShardSampler(rows, train, shuffle, drop_last, fixed=seed is not None),
        seed=trainer_seed() if seed is None else seed,
        workers=section.integer("num_workers", 1, minimum=0),
        mix=mix,
    )
    reader = ar.Reader(_source(section, key), transforms, **merged)
    with section.blame():
        len(reader)  # The sampler refuses an epoch without a batch.
    return reader


def _source(section: Section, key: str) -> Any:
    if key != "TEST":
        return image_list(section, "file_list", "data_dir", ignore_extra=False)
    folder = section.string("data_dir")
    with section.blame("data_dir"):
        return LooseImages(folder)


def _batch_size(config: Section, section: Section, trainers: int) -> int:
    total = section.integer("batch_size", minimum=1)
    if trainers:
        devices = trainers
    elif config.boolean("use_gpu", True):
        devices = max(1, _visible_gpus())
    else:
        devices = max(1, environment_count("CPU_NUM", 1))
    if total < devices:
        raise section.error(f"{total} cannot be shared among {devices} devices.", "batch_size")
    return int(total // devices)


def _visible_gpus() -> int:
    """Counted without loading CUDA, which stops at the first entry that names no device."""
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return len(glob.glob("/dev/nvidia[0-9]*"))
    names = (name.strip() for name in listed.split(","))
    valid = itertools.takewhile(lambda n: n.isdecimal() or n.startswith(("GPU-", "MIG-")), names)
    return len(list(valid))
