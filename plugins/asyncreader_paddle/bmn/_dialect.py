"""BMN's config, for `from_config` and for the drop-in reader."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import asyncreader as ar
from asyncreader.config import Section, load

from .._shared.operators import KeepKeys
from .._shared.proposals.annotations import ProposalAnnotations
from .._shared.proposals.features import DecodeFeature, usual_channels
from .._shared.proposals.labels import LABELS, ProposalLabels

name = "bmn"
_FIELDS = {
    "train": ("feat", *LABELS),
    "valid": ("feat", *LABELS),
    "test": ("feat", *LABELS, "video_idx"),
    "infer": ("feat", "video_idx"),
}


def _arguments(config: Section, mode: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the `Reader`."""
    if mode not in _FIELDS:
        raise ar.ConfigError(f"The mode must be one of {', '.join(_FIELDS)}, not {mode!r}.")
    model, section = config.section("MODEL"), config.section(mode.upper())
    tscale, features = model.integer("tscale", minimum=1), model.string("feat_path")
    numbered, train = "video_idx" in _FIELDS[mode], mode == "train"
    owner, key = (section, "filelist") if mode == "infer" else (model, "anno_file")
    path, subset = owner.string(key), None if mode == "infer" else section.string("subset")
    with owner.blame(key):
        source = ProposalAnnotations(path, subset, features, numbered=numbered)
    channels = usual_channels(source.some_paths(), model.integer("feat_dim", None))
    transforms: list[Any] = [DecodeFeature(tscale, channels), KeepKeys(_FIELDS[mode])]
    if mode != "infer":
        transforms.insert(1, ProposalLabels(tscale, model.integer("dscale", minimum=1)))
    implied = {
        "batch_size": section.integer("batch_size", minimum=1),
        "shuffle": train,
        "drop_last": train,
        "on_error": "replace" if train else "skip",
    }
    if options.get("pool") is None:
        implied["workers"] = 1 if numbered else section.integer("num_threads", minimum=0)
    return {"source": source, "transforms": transforms, **implied, **options}


def recognises(config: Section) -> bool:
    model = config.get("MODEL")
    return (
        isinstance(model, Mapping)
        and "PIPELINE" not in config
        and (model.get("name") == "BMN" or {"tscale", "dscale"} <= set(model))
    )


def reader(config: Section, mode: str, options: Mapping[str, Any]) -> ar.Reader:
    return ar.Reader(**_arguments(config, mode, options))


class BMNReader:
    """The drop-in. A bad sample raises a `SampleError`, unless `options` set `on_error`."""

    def __init__(self, name: str, mode: str, cfg: Mapping[str, Any], **options: Any) -> None:
        self.name, self.mode, self.cfg = name, mode, cfg
        self._arguments = _arguments(load(cfg), mode, {"on_error": "raise", **options})
        ar.Reader(**self._arguments)  # Checks the options now.
        self.video_list: list[str] = list(self._arguments["source"].names)
        self._epochs = itertools.count()

    def create_reader(self) -> Callable[[], Iterator[list[tuple[Any, ...]]]]:
        """Each call of the result is a pass, whose batches are lists of sample tuples."""
        return lambda: self._batches(next(self._epochs))

    def _batches(self, epoch: int) -> Iterator[list[tuple[Any, ...]]]:
        with ar.Reader(**self._arguments) as reader:
            for batch in reader.epoch(epoch):
                columns = [
                    batch[name].tolist() if name == "video_idx" else batch[name]
                    for name in _FIELDS[self.mode]
                ]
                yield list(zip(*columns, strict=True))
