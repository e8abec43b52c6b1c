"""The current dialect: `DataLoader.<Mode>`, with its dataset, sampler and loader."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

import asyncreader as ar
from asyncreader import ops
from asyncreader.config import Section

from .._shared import read
from .._shared.job import (
    PaddleReader,
    TrainerSeededReader,
    rank_and_world_size,
    reader_options,
    trainer_seed,
)
from .._shared.trainer import with_equal_rows
from .._shared.upstream import Upstream, UpstreamDataset
from ._errors import ModeException, SampleNumException
from ._mixes import MixBuilder
from ._samplers import MultiScaleSampler, RASampler
from ._sources import LooseImages, MultiLabelList, Relabelled, image_list
from ._transforms import TransformBuilder
from ._upstream import PADDLECLAS, AsArray, ImageChain

_MODES = ("Train", "Eval", "Test", "Gallery", "Query", "UnLabelTrain")

_DATASET_KEYS = ("name", "image_root", "cls_label_path", "transform_ops", "batch_transform_ops")
_DATASETS = {
    **dict.fromkeys(("ImageNetDataset", "ClsDataset", "ShiTuRecDataset"), ("delimiter", "relabel")),
    **dict.fromkeys(("MultiLabelDataset", "MLClsDataset"), ("label_ratio",)),
    "MultiScaleDataset": ("delimiter",),
}
_BATCHING = ("batch_size", "shuffle", "drop_last")
_SAMPLERS = {
    "DistributedBatchSampler": _BATCHING,
    "RASampler": (*_BATCHING, "num_repeats"),
    "MultiScaleSampler": ("scales", "first_bs", "divided_factor", "is_training", "shuffle", "seed"),
}


def current_reader(
    config: Section, mode: str, options: Mapping[str, Any], *, drop_in: bool = False
) -> tuple[ar.Reader, Any, Upstream]:
    """The reader, its mix, and what it has of PaddleClas's.

    `config` is a whole config, or its `DataLoader` alone.
    """
    loaders = config.section("DataLoader") if "DataLoader" in config else config
    section, classes = _mode_section(loaders, mode), _class_count(config, loaders)
    shared = config.section("Global", required=False)
    seeds = options.get("seed"), shared.integer("seed", None, minimum=0)
    seed = next((seed for seed in seeds if seed is not None), trainer_seed() if drop_in else 0)
    upstream = Upstream(PADDLECLAS, seed)
    [(our_dataset, our_sampler, transforms, mix)] = read.together(
        lambda: _parts(section, classes, upstream),
        also=(functools.partial(_parts, s, classes, upstream) for s in _mode_sections(loaders)),
    )
    dataset, sampler, loader = map(section.section, ("dataset", "sampler", "loader"))
    kind = sampler.string("name", None)
    scaled = dataset["name"] == "MultiScaleDataset", kind == "MultiScaleSampler"
    if any(scaled) and not (all(scaled) and our_dataset and our_sampler):
        reason = "MultiScaleDataset and MultiScaleSampler only work together, with known keys."
        raise sampler.error(reason, "name")
    upstream.without_effect(loader, ("num_workers", "use_shared_memory"))
    source = _source(dataset) if our_dataset else _upstream_source(dataset, upstream)

    given, workers = dict(options), loader.integer("num_workers", minimum=0)
    implied = {"train": "Train" in mode, "mix": mix, "workers": workers, "seed": seeds[1] or 0}
    if our_sampler or given.get("sampler") is None:
        sampler = read.overridden(sampler, **{key: given.pop(key, None) for key in _BATCHING})
    if kind is None:
        upstream.without_effect(sampler, _BATCHING)
        merged = _unsharded(sampler, given, implied)
    elif our_sampler:
        merged = reader_options(given, **implied, **_batching(sampler, implied | given))
    else:
        if given.get("sampler") is None:
            epochs = loaders.get("epochs", shared.get("epochs"))
            given["sampler"] = upstream.sampler(sampler, source, total_epochs=epochs)
        merged = reader_options(given, **implied)
    if drop_in:
        merged = with_equal_rows(merged, options)
    if our_dataset and mix and merged["mix"] is mix and classes is not None:
        _check_labels(source, classes)
    upstream.announce(merged, options)

    unseeded = drop_in and seeds == (None, None) and options.get("sampler") is None
    reader = (TrainerSeededReader if unseeded else PaddleReader)(source, transforms, **merged)
    with sampler.blame():
        if not len(reader):
            rows = merged.get("batch_size", sampler.get("batch_size"))
            raise SampleNumException(
                f"drop_last leaves no batch of {rows} from {len(source)} samples."
            )
    return reader, merged["mix"], upstream


def infer_reader(config: Section, options: Mapping[str, Any]) -> ar.Reader:
    if config.get("Infer") is None:
        raise ModeException(f"{config.where('Infer')}: is missing, and the mode infer needs it.")
    section = config.section("Infer")
    upstream = Upstream(PADDLECLAS)
    builder = TransformBuilder(legacy=False, layout="bytes", upstream=upstream)
    transforms = builder.build(section.sections("transforms"))
    upstream.announce()
    path, rows = section.string("infer_imgs"), section.integer("batch_size", 1, minimum=1)
    with section.blame("infer_imgs"):
        source = LooseImages(path)
    merged = reader_options(options, train=False, sharded=False, batch_size=rows)
    return ar.Reader(source, transforms, **merged)


def _mode_section(loaders: Section, mode: str) -> Section:
    if mode not in _MODES:
        raise ModeException(f"The mode must be one of {', '.join(_MODES)}, not {mode!r}.")
    if mode in ("Gallery", "Query") and mode not in loaders and "Eval" in loaders:
        loaders = loaders.section("Eval")
    if loaders.get(mode) is None:
        raise ModeException(f"{loaders.where(mode)}: is missing. Found: {list(loaders)}.")
    return loaders.section(mode)


def _mode_sections(loaders: Section) -> Iterator[Section]:
    for mode in _MODES:
        if isinstance(loaders.get(mode), Mapping):
            section = loaders.section(mode)
            yield from [section] if "dataset" in section else _mode_sections(section)


def _parts(section: Section, classes: int | None, upstream: Upstream) -> list[Any]:
    """Whether data set and sampler are ours, the transforms and the mix. No list is read."""
    dataset, sampler = section.section("dataset"), section.section("sampler")
    mixes = MixBuilder(legacy=False, classes=classes, upstream=upstream)
    datasets = {name: (*_DATASET_KEYS, *keys) for name, keys in _DATASETS.items()}
    samplers = {name: ("name", "num_replicas", "rank", *keys) for name, keys in _SAMPLERS.items()}
    ours = False

    def is_ours() -> bool:
        nonlocal ours
        return (ours := upstream.is_ours("data set", dataset, datasets))

    return read.together(
        is_ours,
        lambda: sampler.get("name") is None or upstream.is_ours("sampler", sampler, samplers),
        lambda: _transforms(dataset, upstream, ours=ours),
        lambda: mixes.build(dataset.sections("batch_transform_ops", required=False)),
    )


def _class_count(config: Section, loaders: Section) -> int | None:
    # PaddleClas's trainer copies the number into the DataLoader map, and passes that on alone.
    places = [*(config.section(key, required=False) for key in ("Arch", "Global")), loaders]
    counts = (place.integer("class_num", None, minimum=1) for place in places)
    return next(filter(None, counts), None)


def _transforms(dataset: Section, upstream: Upstream, *, ours: bool) -> list[Any]:
    """Upstream's data set asks for its own, so for that they are only checked."""
    multi_scale, layout = dataset.get("name") == "MultiScaleDataset", "bytes" if ours else None
    builder = TransformBuilder(
        legacy=False, layout=layout, multi_scale=multi_scale, upstream=upstream
    )
    transforms = builder.build(dataset.sections("transform_ops", required=False))
    if not ours:
        return []
    if builder.layout == "chw":
        raise dataset.error("must end in HWC, since the dataset transposes.", "transform_ops")
    if multi_scale and not builder.scaled:
        raise dataset.error(
            "MultiScaleDataset needs a RandCropImage, ResizeImage or CropImage with a size.",
            "transform_ops",
        )
    return [
        *(transforms or [ops.Decode(background=None, white="guess")]),
        *[AsArray()] * builder.any_type,
        ops.ToCHW(),
    ]


def _upstream_source(dataset: Section, upstream: Upstream) -> UpstreamDataset:
    def create_operators(entries: Any, class_num: int | None = None) -> list[Any] | None:
        if not entries:
            return None
        key = next((key for key in dataset if dataset[key] == entries), "transform_ops")
        builder = TransformBuilder(legacy=False, layout=None, upstream=upstream)
        builder.any_type = True
        return [ImageChain(builder.build(read.overridden(dataset, **{key: entries}).sections(key)))]

    given = read.without(dataset, "name", "batch_transform_ops")
    part = upstream.data_set(dataset.string("name"), given, create_operators=create_operators)
    return UpstreamDataset(part)


def _source(dataset: Section) -> Any:
    if "label_ratio" in _DATASETS[dataset.string("name")]:
        path, root = dataset.string("cls_label_path"), dataset.string("image_root")
        with_ratio = dataset.boolean("label_ratio", False)
        with dataset.blame("cls_label_path"):
            return MultiLabelList(path, root, with_ratio=with_ratio)
    images = image_list(dataset, "cls_label_path", "image_root", ignore_extra=True)
    return Relabelled(images) if dataset.boolean("relabel", False) else images


def _check_labels(source: Any, classes: int) -> None:
    """Mixing would find these only when their batch comes, and could not name the line."""
    labels = source.labels
    if labels.ndim == 1 and (wrong := np.flatnonzero((labels < 0) | (labels >= classes))).size:
        raise ar.ConfigError(
            f"{source.locate(int(wrong[0]))}: the label {labels[wrong[0]]} is outside 0 to "
            f"{classes - 1}, so it cannot be mixed. Correct it, or class_num."
        )


def _unsharded(sampler: Section, given: dict[str, Any], implied: dict[str, Any]) -> dict[str, Any]:
    """The reader's options for a sampler without a name."""
    # The ranks would otherwise all train on the same batches.
    implied = implied | {"seed": implied["seed"] + rank_and_world_size()[0]}
    rows = read.count(sampler, "batch_size")
    merged = reader_options(given, sharded=False, batch_size=rows, **implied)
    if given.get("sampler") is None:
        merged |= {key: sampler.boolean(key) for key in ("shuffle", "drop_last")}
        del merged["sampler"]
    return merged


def _batching(sampler: Section, options: Mapping[str, Any]) -> dict[str, Any]:
    """What one of our samplers implies. A "batch_size" beats "first_bs"."""
    place = {
        "world_size": sampler.integer("num_replicas", None, minimum=1),
        "rank": sampler.integer("rank", None, minimum=0),
    }
    scaled = sampler["name"] == "MultiScaleSampler"
    key = "first_bs" if scaled and "batch_size" not in sampler else "batch_size"
    rows = read.count(sampler, key)
    implied = {"batch_size": rows} | {k: value for k, value in place.items() if value is not None}
    if scaled:
        seed, mixed = options["seed"], bool(options["mix"])
        return {**implied, "sampler": MultiScaleSampler(sampler, rows, seed, mixed=mixed)}
    shuffle, drop_last = sampler.boolean("shuffle", False), sampler.boolean("drop_last", False)
    if sampler["name"] == "RASampler":
        repeats = sampler.integer("num_repeats", 3, minimum=1)
        return {**implied, "sampler": RASampler(rows, shuffle, drop_last, repeats)}
    return {**implied, "shuffle": shuffle, "drop_last": drop_last}
