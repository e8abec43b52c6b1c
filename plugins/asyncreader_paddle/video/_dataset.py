"""A `DATASET` entry with its pipeline."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import asyncreader as ar
from asyncreader.config import Section

from .._shared import read
from .._shared.operators import run_operators
from .._shared.proposals.annotations import ProposalAnnotations
from .._shared.proposals.features import usual_channels
from .._shared.upstream import Upstream, UpstreamDataset
from ._clip import STEP
from ._frames import DecodeSampler, FrameDecoder, Sampler, VideoDecoder
from ._lists import FrameList, VideoList, ViewList
from ._pipeline import FIELDS, KeepBatchFields, Pipeline, build_mix, upstream_pipeline
from ._tensors import LoadFeat, PackOutput
from ._upstream import PADDLEVIDEO

_KEYS = ("format", "file_path", "data_prefix", "test_mode", "num_retries")
_FORMATS = {
    "FrameDataset": ("suffix",),
    "VideoDataset": ("suffix",),
    "SFVideoDataset": ("num_ensemble_views", "num_spatial_crops", "num_samples_precise_bn"),
    "BMNDataset": ("subset",),
}


def in_order(fields: Mapping[str, Any]) -> list[Any]:
    return [fields[name] for name in FIELDS if name in fields]


def parts(config: Section, pipeline: Section, upstream: Upstream) -> Pipeline | None:
    """The pipeline, or None if it and the data set must be PaddleVideo's. No file is read."""
    formats = {name: (*_KEYS, *keys) for name, keys in _FORMATS.items()}
    build = functools.partial(Pipeline, pipeline, upstream)
    [ours] = read.together(
        lambda: upstream.is_ours("data set", config, formats, "format"), also=[build]
    )
    if ours and not (built := build()).mixes_well:
        upstream.find("data set", config.string("format"), config, (), "format")
        return None
    return built if ours else None


class ClipDataset:
    """`source` and `transforms` are what a `Reader` takes. Indexing runs them in the caller.

    If the data set is PaddleVideo's, its attributes are here too, such as `evaluate`.
    """

    def __init__(self, config: Section, pipeline: Section, *, test: bool = False) -> None:
        self.source: Any = None
        self.transforms: list[Any] = []
        self.upstream = upstream = Upstream(PADDLEVIDEO)
        self.test_mode = test or config.boolean("test_mode", False)
        self.layout: Callable[[Any], Any] = in_order
        if (built := parts(config, pipeline, upstream)) is None:
            chain = upstream_pipeline(pipeline, upstream) if pipeline else None
            given = read.without(config, "format")
            part = upstream.data_set(config.string("format"), given, pipeline=chain)
            self.source, self.layout = UpstreamDataset(part), upstream.layout
            return
        kind, self.pipeline = config.string("format"), built
        self.transforms = [built, KeepBatchFields()]
        if kind == "BMNDataset":
            self.source = self._annotations(config)
            return
        self._check_decoding(kind)
        if kind == "FrameDataset":
            self.source = FrameList(config)
        elif kind == "VideoDataset":
            self.source = ar.sources.Videos(VideoList(config))
        else:
            self.source = ar.sources.Videos(ViewList(config, numbered=self.test_mode))

    def _annotations(self, config: Section) -> ProposalAnnotations:
        features = self.pipeline.find(LoadFeat)
        if features is None:
            raise self.pipeline.config.error("a BMNDataset needs LoadFeat.")
        path, subset = config.string("file_path"), config.string("subset")
        with config.blame("file_path"):
            source = ProposalAnnotations(path, subset, features.folder, numbered=self.test_mode)
        features.channels = usual_channels(source.some_paths(), None)
        return source

    def _check_decoding(self, kind: str) -> None:
        find, frames = self.pipeline.find, kind == "FrameDataset"
        if frames:
            fits: object = find(FrameDecoder) and find(Sampler)
        else:
            fits = find(DecodeSampler) or (find(VideoDecoder) and find(Sampler))
        if not fits and not self.pipeline.has_foreign:
            needs = "FrameDecoder" if frames else "DecodeSampler, or VideoDecoder"
            raise self.pipeline.config.error(f"a {kind} needs {needs} and Sampler.")

    def check_multigrid(self) -> None:
        if not self.transforms:
            raise ar.ConfigError(
                f"Multigrid cannot change the shapes of {self.source.part!r} and its pipeline."
            )

    def mix(self, mix: Section) -> list[Any]:
        if (
            mix
            and self.transforms
            and any(isinstance(op, PackOutput | LoadFeat) for op in self.pipeline.operators)
        ):
            raise mix.error("only samples of one clip and a label can be mixed.")
        return build_mix(mix, self.upstream)

    def __getattr__(self, name: str) -> Any:
        if not isinstance(source := vars(self).get("source"), UpstreamDataset):
            raise AttributeError(name)
        return getattr(source.dataset, name)

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, key: int | tuple[int, int]) -> Any:
        """`key` is an index, or an index and a step of the short cycle."""
        if isinstance(self.source, UpstreamDataset):
            return self.source.dataset[key]
        index, settings = (key[0], {STEP: key[1]}) if isinstance(key, tuple) else (key, {})
        index = range(len(self))[index]
        sample = self.source[index]
        try:
            done = run_operators(sample, self.transforms, index=index, settings=settings)
            if done is None:
                raise ar.SampleError("an operator rejected it")
        except ar.SampleError as error:
            error.path, error.index = error.path or sample["path"], index
            error.origin = self.source.locate(index)
            raise
        return tuple(in_order(done))
