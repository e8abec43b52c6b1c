"""From a PaddleOCR config to a reader."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

from asyncreader import ConfigError, Reader, ops, sources
from asyncreader.config import Section

from .._shared import read
from .._shared.job import PaddleReader, reader_options
from .._shared.operators import KeepKeys
from .._shared.upstream import BuildEpoch, Upstream, UpstreamDataset
from ._common import DecodeImage
from ._extras import DropExtras, FetchExtras
from ._labels import LabelFiles, Open
from ._polygons import DetLabelEncode
from ._resize import MultiScaleResize
from ._samplers import BatchSampler, MultiScaleSampler, Selection
from ._scenes import AugmentAndCrop, EastRandomCropData, IaaAugment
from ._table import build
from ._upstream import PADDLEOCR, EntryChain

name = "paddleocr"
SECTIONS = {"train": "Train", "valid": "Eval", "test": "Test"}

_MULTI_SCALE = ("MultiScaleDataSet", "MSTextRecDataset")
_KEYS = (
    *("name", "data_dir", "label_file_list", "ratio_list", "delimiter", "encoding", "ds_width"),
    *("transforms", "ext_op_transform_idx"),
)
_SIMPLE = ("SimpleDataSet", "TextDetDataset", "TextRecDataset", "KieDataset")
_DATASETS = dict.fromkeys((*_SIMPLE, "LMDBDataSet", *_MULTI_SCALE), _KEYS)
_LOADER_KEYS = (
    *("batch_size_per_card", "shuffle", "drop_last", "num_workers", "use_shared_memory"),
    "collate_fn",
)


def recognises(config: Section) -> bool:
    parts = map(config.get, SECTIONS.values())
    return any(isinstance(part, Mapping) and "dataset" in part for part in parts)


def reader(config: Section, mode: str, options: Mapping[str, Any]) -> Reader:
    return open_reader(config, mode, options)[0]


def open_reader(
    config: Section, mode: str, options: Mapping[str, Any]
) -> tuple[Reader, Callable[[Any], Any], Selection]:
    """The reader, what makes PaddleOCR's list of a batch, and the choice of lines."""
    if SECTIONS.get(mode) not in config:
        modes = [f"{each!r} ({key})" for each, key in SECTIONS.items() if key in config]
        raise config.error(f"there is no section for the mode {mode!r}. It has {', '.join(modes)}.")
    shared, part = config.section("Global", required=False), config.section(SECTIONS[mode])
    dataset, loader, train = part.section("dataset"), part.section("loader"), mode == "train"
    seed = read.overridden(shared, seed=options.get("seed")).integer("seed", 1024, minimum=0)
    upstream = Upstream(PADDLEOCR, seed)
    # The operators come first: a slip in one should not wait for a long list to load.
    others = (m for m in SECTIONS if config.get(SECTIONS[m]))
    [(collate, ours, *groups)] = read.together(
        lambda: _parts(config, mode, upstream),
        also=(functools.partial(_parts, config, other, upstream) for other in others),
    )
    upstream.without_effect(loader, _LOADER_KEYS)
    kept = [op.keys for group in groups for op in group if isinstance(op, KeepKeys)]
    keys = kept[-1] if kept else None
    if _is_multi_scale(part, ours, train):
        groups[-1:] = [[MultiScaleResize(), *op] for op in groups[-1:] or [[]]]

    source: Any
    if not ours:
        source = _upstream_source(config, mode, keys, upstream)
    elif dataset["name"] == "LMDBDataSet":
        with dataset.blame("data_dir"):
            source = sources.LMDB(dataset.string("data_dir"))
    else:
        source, selection = _label_files(dataset, train)
    if not isinstance(source, LabelFiles):
        selection = Selection([len(source)], [len(source)], redrawn=False)

    options = {key: value for key, value in options.items() if key != "sampler" or value}
    implied = _batching(part, source, selection, options, upstream if train else None)
    if collate is not None:
        implied["collate"] = collate(keys or (), listed=bool(keys) or not ours)
    workers = loader.integer("num_workers", None, minimum=0)
    merged = reader_options(
        options, train=train, sharded=train, seed=seed, workers=workers, **implied
    )
    upstream.announce(merged, options)
    chain = _chain(groups, dataset, source, selection) if ours else []
    layout = functools.partial(upstream.layout, keys=keys)
    return PaddleReader(source, chain, **merged), layout, selection


def _parts(config: Section, mode: str, upstream: Upstream) -> list[Any]:
    """The collate function, whether the data set is ours, and the operators of each entry."""
    shared, part = config.section("Global", required=False), config.section(SECTIONS[mode])
    dataset, loader = part.section("dataset"), part.section("loader")
    return read.together(
        lambda: upstream.collate(loader),
        lambda: upstream.is_ours("data set", dataset, _DATASETS),
        *(
            functools.partial(build, each, shared, upstream)
            for each in dataset.sections("transforms")
        ),
    )


def _upstream_source(config: Section, mode: str, keys: Any, upstream: Upstream) -> UpstreamDataset:
    dataset = config.section(SECTIONS[mode]).section("dataset")

    def create_operators(entries: Any, shared: Any = None) -> list[Any]:
        listed = read.overridden(dataset, transforms=entries).sections("transforms")
        return [EntryChain(build(entry, shared or {}, upstream)) for entry in listed]

    arguments = {"Global": {}, **config}, SECTIONS[mode], logging.getLogger("ppocr"), BuildEpoch
    given, name = read.without(dataset, "name"), dataset.string("name")
    part = upstream.data_set(name, given, *arguments, create_operators=create_operators)
    redraw = mode == "train" and getattr(part.made, "need_reset", False)
    return UpstreamDataset(part, keys or (), redraw=redraw)


def _batching(
    part: Section,
    source: Any,
    selection: Selection,
    options: dict[str, Any],
    upstream: Upstream | None,
) -> dict[str, Any]:
    """As in PaddleOCR, only training, which passes `upstream`, looks at the `sampler`."""
    sampler: MultiScaleSampler | BatchSampler
    given, rows = part.section("sampler", required=False), options.get("batch_size")
    if upstream is None or not given:
        given = read.overridden(
            part.section("loader"),
            batch_size_per_card=rows,
            shuffle=options.pop("shuffle", None),
            drop_last=options.pop("drop_last", None),
        )
        size = given.integer("batch_size_per_card", minimum=1)
        sampler = BatchSampler(
            size, given.boolean("shuffle"), given.boolean("drop_last"), selection=selection
        )
    elif (name := given.string("name")) == "MultiScaleSampler":
        by_width = part.section("dataset").boolean("ds_width", False)
        ratios = source.aspect_ratios() if by_width else None
        sampler = MultiScaleSampler(read.overridden(given, first_bs=rows), selection, ratios)
    else:
        upstream.find("sampler", name, given, ["MultiScaleSampler"], "name")
        if selection.size < len(source):
            raise given.error(f"{name} would pass over ratio_list. Make all ratios 1.", "name")
        return {"sampler": upstream.sampler(read.overridden(given, batch_size=rows), source)}
    return {"sampler": sampler, "batch_size": sampler.batch_size}


def _is_multi_scale(part: Section, ours: bool, train: bool) -> bool:
    dataset = part.section("dataset").string("name")
    scales = train and part.section("sampler", required=False).get("name") == "MultiScaleSampler"
    if scales and not (ours and dataset in _MULTI_SCALE):
        raise part.error(f"MultiScaleSampler needs MultiScaleDataSet, not {dataset}.", "sampler")
    if dataset in _MULTI_SCALE and not scales:
        raise part.error(f"{dataset} needs a MultiScaleSampler, which only Train can have.")
    return scales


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


def _chain(groups: list[Any], dataset: Section, source: Any, selection: Selection) -> list[Any]:
    listed = isinstance(source, LabelFiles)
    opener = Open(chooses=listed and source.has_alternatives)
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
