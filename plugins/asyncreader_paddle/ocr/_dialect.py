"""From a PaddleOCR config to a reader."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from typing import Any

from asyncreader import ConfigError, Reader, ops, sources
from asyncreader.config import Section

from .._shared import KeepKeys, read, reader_options
from ._common import DecodeImage
from ._extras import DropExtras, FetchExtras
from ._labels import LabelFiles, Open
from ._polygons import DetLabelEncode
from ._resize import MultiScaleResize
from ._samplers import BatchSampler, MultiScaleSampler, Selection
from ._scenes import AugmentAndCrop, EastRandomCropData, IaaAugment
from ._table import build

name = "paddleocr"
SECTIONS = {"train": "Train", "valid": "Eval", "test": "Test"}

_MULTI_SCALE = ("MultiScaleDataSet", "MSTextRecDataset")
_DATASETS = ("SimpleDataSet", "TextDetDataset", "TextRecDataset", "LMDBDataSet", *_MULTI_SCALE)
_LEFT_OUT = (
    *("PGDataSet", "PubTabDataSet", "PubTabTableRecDataset", "KieDataset", "LaTeXOCRDataSet"),
    *("LMDBDataSetSR", "LMDBDataSetTableMaster"),
)


def recognises(config: Section) -> bool:
    parts = map(config.get, SECTIONS.values())
    return any(isinstance(part, Mapping) and "dataset" in part for part in parts)


def reader(config: Section, mode: str, options: Mapping[str, Any]) -> Reader:
    return open_reader(config, mode, options)[0]


def open_reader(
    config: Section, mode: str, options: Mapping[str, Any]
) -> tuple[Reader, tuple[str, ...] | None, Selection]:
    """The reader, the keys that its chain keeps, if it names them, and its choice of lines."""
    if SECTIONS.get(mode) not in config:
        modes = [f"{each!r} ({key})" for each, key in SECTIONS.items() if key in config]
        raise config.error(f"there is no section for the mode {mode!r}. It has {', '.join(modes)}.")
    train = mode == "train"
    # The operators come first: a slip in one should not wait for a long list to load.
    others = [functools.partial(_parts, config, m) for m in SECTIONS if config.get(SECTIONS[m])]
    [(kind, *groups)] = read.together(lambda: _parts(config, mode), also=others)
    shared, part = config.section("Global", required=False), config.section(SECTIONS[mode])
    dataset, loader = part.section("dataset"), part.section("loader")
    multi_scale = _is_multi_scale(part, kind, train)
    if multi_scale:
        groups[-1:] = [[MultiScaleResize(), *op] for op in groups[-1:] or [[]]]

    source: LabelFiles | sources.LMDB
    if kind == "LMDBDataSet":
        with dataset.blame("data_dir"):
            source = sources.LMDB(dataset.string("data_dir"))
        selection = Selection([len(source)], [len(source)], redrawn=False)
    else:
        source, selection = _label_files(dataset, train)

    options = {key: value for key, value in options.items() if key != "sampler" or value}
    sampler: MultiScaleSampler | BatchSampler
    if multi_scale:
        assert isinstance(source, LabelFiles)
        ratios = source.aspect_ratios() if dataset.boolean("ds_width", False) else None
        given = read.overridden(part.section("sampler"), first_bs=options.get("batch_size"))
        sampler = MultiScaleSampler(given, selection, ratios)
    else:
        given = read.overridden(
            loader,
            batch_size_per_card=options.get("batch_size"),
            shuffle=options.pop("shuffle", None),
            drop_last=options.pop("drop_last", None),
        )
        size = given.integer("batch_size_per_card", minimum=1)
        sampler = BatchSampler(
            size, given.boolean("shuffle"), given.boolean("drop_last"), selection=selection
        )

    chain = _chain(groups, dataset, source, selection)
    merged = reader_options(
        options,
        train=train,
        sharded=train,
        sampler=sampler,
        batch_size=sampler.batch_size,
        seed=shared.integer("seed", 1024, minimum=0),
        workers=loader.integer("num_workers", None, minimum=0),
    )
    kept = [op.keys for op in chain if isinstance(op, KeepKeys)]
    return Reader(source, chain, **merged), kept[-1] if kept else None, selection


def _parts(config: Section, mode: str) -> list[Any]:
    """The data set's name, and the operators of each entry. No label file is read."""
    shared, part = config.section("Global", required=False), config.section(SECTIONS[mode])
    dataset, loader = part.section("dataset"), part.section("loader")

    def refuse_collate() -> None:
        if loader.get("collate_fn") is not None:
            raise loader.error(f"{loader['collate_fn']} is not supported.", "collate_fn")

    return read.together(
        refuse_collate,
        lambda: dataset.choice("name", _DATASETS, unsupported=_LEFT_OUT),
        *(functools.partial(build, [entry], shared) for entry in dataset.sections("transforms")),
    )[1:]


def _is_multi_scale(part: Section, dataset: str, train: bool) -> bool:
    has_sampler = train and part.get("sampler") is not None
    if has_sampler:
        part.section("sampler").choice("name", ["MultiScaleSampler"])
    if has_sampler and dataset not in _MULTI_SCALE:
        raise part.error(f"MultiScaleSampler needs MultiScaleDataSet, not {dataset}.", "sampler")
    if dataset in _MULTI_SCALE and not has_sampler:
        raise part.error(f"{dataset} needs a MultiScaleSampler, which only Train can have.")
    return has_sampler


def _ratios(dataset: Section, count: int, train: bool) -> list[float]:
    if dataset.get("ratio_list") is None:
        return [1] * count
    listed = read.items(dataset, "ratio_list")
    ratios = [listed.number(key, minimum=0) for key in listed]
    if not isinstance(dataset["ratio_list"], list | tuple):
        ratios *= count
    if len(ratios) != count:
        raise listed.error(f"there are {len(ratios)} ratios for {count} label files.")
    if train and max(ratios) > 1:
        raise listed.error(f"a ratio cannot be above 1, but one is {max(ratios)}.")
    return [min(1, ratio) for ratio in ratios]


def _label_files(dataset: Section, train: bool) -> tuple[LabelFiles, Selection]:
    if not (paths := read.items(dataset, "label_file_list")):
        raise paths.error("at least one file is needed.")
    ratios = _ratios(dataset, len(paths), train)
    if not (delimiter := dataset.string("delimiter", "\t")):
        raise dataset.error("must not be empty.", "delimiter")
    root = os.path.expanduser(dataset.string("data_dir"))
    with dataset.blame():
        encoding = dataset.string("encoding", None)
        files = [sources.Lines(paths.string(key), encoding=encoding) for key in paths]
        counts = [round(len(lines) * ratio) for lines, ratio in zip(files, ratios, strict=True)]
        if not any(counts):
            why = "ratio_list leaves none" if any(files) else "there are none"
            raise ConfigError(f"of lines in {', '.join(each.path for each in files)}, {why}.")
        source = LabelFiles(files, root, delimiter)
        for lines, count in zip(files, counts, strict=True):
            if count:
                source.check(lines)
    return source, Selection(list(map(len, files)), counts, redrawn=train)


def _chain(
    groups: list[list[Any]],
    dataset: Section,
    source: LabelFiles | sources.LMDB,
    selection: Selection,
) -> list[Any]:
    listed = isinstance(source, LabelFiles)
    opener = Open(chooses=isinstance(source, LabelFiles) and source.has_alternatives)
    chain = [op for group in groups for op in group]
    if any(hasattr(op, "ext_data_num") for op in chain):
        count = dataset.integer("ext_op_transform_idx", 2 if listed else 1, minimum=0)
        prefix = [op for group in groups[:count] for op in group]
        for op in chain[len(prefix) :]:
            if isinstance(op, DecodeImage | DetLabelEncode):
                reason = f"is {count}, so extra samples would not go through {op!r}."
                raise dataset.error(reason, "ext_op_transform_idx")
        chain.insert(0, FetchExtras(chain, prefix, opener, selection))
        if not any(isinstance(op, KeepKeys) for op in chain):
            chain.append(DropExtras())
    return [opener, *rearranged(chain)]


def rearranged(chain: list[Any]) -> list[Any]:
    """The same work for less: no warping of what a crop drops, and a tail that a GPU can take."""
    result: list[Any] = []
    for op in chain:
        if isinstance(op, EastRandomCropData) and result and isinstance(result[-1], IaaAugment):
            result[-1] = AugmentAndCrop(result[-1], op)
            continue
        place = len(result)
        if isinstance(op, KeepKeys) and "image" in op.keys:
            while place and type(result[place - 1]) in (ops.Normalize, ops.ToCHW):
                place -= 1
        result.insert(place, op)
    return result
