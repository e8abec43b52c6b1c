"""A `DATASET` entry with its pipeline."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import asyncreader as ar
from asyncreader.config import Section

from .._shared import read, run_operators
from .._shared.proposals.annotations import ProposalAnnotations
from .._shared.proposals.features import usual_channels
from ._clip import STEP
from ._frames import DecodeSampler, FrameDecoder, Sampler, VideoDecoder
from ._lists import FrameList, VideoList, ViewList
from ._pipeline import FIELDS, KeepBatchFields, Pipeline
from ._tensors import LoadFeat, PackOutput

_KEYS = ("format", "file_path", "data_prefix", "test_mode", "num_retries")
_FORMATS = {
    "FrameDataset": ("suffix",),
    "VideoDataset": ("suffix",),
    "SFVideoDataset": ("num_ensemble_views", "num_spatial_crops", "num_samples_precise_bn"),
    "BMNDataset": ("subset",),
}
_UNSUPPORTED = """
    ASRFDataset AVADataset ActBertDataset DavisDataset FeatureDataset FrameDataset_Sport MRIDataset
    MSRVTTDataset MSTCNDataset MonoDataset SFMRIDataset SkeletonDataset UCF101SkeletonDataset
    UCF24Dataset
"""


def in_order(fields: Mapping[str, Any]) -> list[Any]:
    return [fields[name] for name in FIELDS if name in fields]


def parts(config: Section, pipeline: Section) -> list[Any]:
    """The format and the pipeline. No file is read."""
    return read.together(
        lambda: config.choice("format", _FORMATS, unsupported=_UNSUPPORTED.split()),
        lambda: Pipeline(pipeline),
    )


class ClipDataset:
    """`source` and `transforms` are what a `Reader` takes. Indexing runs them in the caller."""

    pipeline: Pipeline

    def __init__(self, config: Section, pipeline: Section, *, test: bool = False) -> None:
        kind, self.pipeline = parts(config, pipeline)
        config.only(*_KEYS, *_FORMATS[kind])
        self.test_mode = test or config.boolean("test_mode", False)
        self.transforms: list[Any] = [self.pipeline, KeepBatchFields()]
        self.source: Any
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

    def check_mixable(self, mix: Section) -> None:
        if mix and any(isinstance(op, PackOutput | LoadFeat) for op in self.pipeline.operators):
            raise mix.error("only samples of one clip and a label can be mixed.")

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, key: int | tuple[int, int]) -> tuple[Any, ...]:
        """`key` is an index, or an index and a step of the short cycle."""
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
