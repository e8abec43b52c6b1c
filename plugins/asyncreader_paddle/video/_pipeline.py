"""A `PIPELINE` entry as one transform, and `MIX` as a mix operator."""

from __future__ import annotations

from typing import Any, TypeVar

import numpy as np

from asyncreader import ConfigError, Context, SampleError, ops
from asyncreader.config import Section, arithmetic

from .._shared.mixes import CutmixOperator, MixupOperator
from .._shared.operators import DeterministicOp, Sample
from .._shared.read import Positive, build_all, typed
from .._shared.upstream import Adapter, Chain, Upstream, UpstreamMix
from . import _geometry
from ._clip import Clip, ClipOperator
from ._frames import DecodeSampler, FrameDecoder, Sampler, VideoDecoder
from ._tensors import GetMatchMap, GetVideoLabel, Image2Array, LoadFeat, Normalization, PackOutput
from ._upstream import RESULTS, ClipFunction, Registered

T = TypeVar("T")

_KINDS: tuple[type, ...] = (
    *(FrameDecoder, VideoDecoder, Sampler, DecodeSampler),
    *(_geometry.Scale, _geometry.JitterScale, _geometry.RandomFlip, _geometry.MultiCrop),
    *(_geometry.RandomCrop, _geometry.CenterCrop, _geometry.MultiScaleCrop, _geometry.UniformCrop),
    *(_geometry.RandomResizedCrop, _geometry.TenCrop, _geometry.GroupFullResSample),
    *(Image2Array, Normalization, PackOutput, LoadFeat, GetMatchMap, GetVideoLabel),
)
_OPERATORS = {kind.__name__: typed(kind) for kind in _KINDS}


class Pipeline(DeterministicOp):
    """Operators that a user has registered get the clip as an array in "image".

    So do PaddleVideo's, if `mixes_well`. Otherwise the caller must run `upstream_pipeline`.
    """

    def __init__(self, config: Section, upstream: Upstream) -> None:
        self.config = config
        self.operators = build_all(
            entries_of(config), lambda entry: upstream.operators(entry, _OPERATORS, ClipFunction)
        )
        self.has_foreign = any(type(op) not in _KINDS for op in self.operators)
        self.uses_globals = self.has_foreign
        self.deterministic = not self.has_foreign and not any(
            getattr(op, "random", False) for op in self.operators
        )
        if self.mixes_well:
            with config.blame():
                self._check()

    @property
    def mixes_well(self) -> bool:
        """Whether we know the form in which each of PaddleVideo's operators expects the clip."""
        pillow = False
        for op in self.operators:
            if isinstance(op, ClipFunction) and not pillow:
                return False
            if isinstance(op, Sampler):
                decoder = self.find(VideoDecoder) or self.find(FrameDecoder)
                pillow = bool(decoder and op.use_pil) and getattr(decoder, "backend", "") != "pyav"
            elif isinstance(op, DecodeSampler | PackOutput):
                pillow = isinstance(op, DecodeSampler)
        return True

    def __repr__(self) -> str:
        return " + ".join(type(op).__name__ for op in self.operators)

    def find(self, kind: type[T]) -> T | None:
        return next((op for op in self.operators if isinstance(op, kind)), None)

    def _check(self) -> None:
        layout, decoder, packed = "thwc", False, False
        for op in self.operators:
            if packed and type(op) in _KINDS:
                raise ConfigError("PackOutput must come last.")
            if isinstance(op, FrameDecoder | VideoDecoder):
                decoder = True
            elif isinstance(op, Sampler) and not decoder:
                raise ConfigError("Sampler needs a FrameDecoder or a VideoDecoder before it.")
            elif isinstance(op, Image2Array):
                layout = op.layout
            elif isinstance(op, Normalization):
                op.check(layout)
            elif (packed := packed or isinstance(op, PackOutput)) and layout != "thwc":
                raise ConfigError("PackOutput needs Image2Array with transpose: false.")
        features, labels = self.find(LoadFeat), self.find(GetVideoLabel)
        candidates = self.find(GetMatchMap)
        if labels and candidates and labels.tscale != candidates.tscale:
            raise ConfigError("GetMatchMap and GetVideoLabel must have the same tscale.")
        if labels and features:
            features.tscale = labels.tscale

    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        decoder: Any = None
        clip: Clip | None = None
        layout, pyav = "thwc", False
        for op in self.operators:
            if isinstance(op, FrameDecoder | VideoDecoder):
                decoder, pyav = op, getattr(op, "backend", None) == "pyav"
            elif isinstance(op, Sampler):
                clip = decoder.read(op, sample, ctx)
            elif isinstance(op, DecodeSampler):
                clip = op.read(sample, ctx)
            elif isinstance(op, ClipOperator | PackOutput):
                if clip is None:
                    if "image" not in sample:
                        raise SampleError(f"{type(op).__name__} comes before any frames are read.")
                    clip = Clip.of(sample.pop("image"), layout, pyav)
                if isinstance(op, ClipOperator):
                    op.apply(clip, sample, ctx)
                else:
                    sample, clip = sample | op.pack(clip, ctx), None
            elif not isinstance(op, GetMatchMap):
                if clip is not None:
                    sample["image"], layout, clip = clip.render(ctx), clip.layout, None
                if (result := op(sample, ctx)) is None:
                    return None
                sample = result
        if clip is not None:
            sample["image"] = clip.render(ctx)
        return sample


def upstream_pipeline(config: Section, upstream: Upstream) -> Chain:
    """For PaddleVideo's data sets, each of which has `results` of its own."""
    built = build_all(entries_of(config), lambda e: upstream.operators(e, {}, Adapter))
    return Chain(op if isinstance(op, Adapter) else Registered(op) for op in built)


def entries_of(chain: Section) -> list[Section]:
    """A pipeline's keys mean nothing, and each holds an operator or a list of them."""
    entries = []
    for key, value in chain.items():
        is_list = isinstance(value, list | tuple | None)
        entries += chain.sections(key, required=False) if is_list else [chain.section(key)]
    return entries


# What the sources tell the operators.
_INPUTS = {"path", "data", "frames_len", "suffix", "segments", "spatial_sample_index"}
_INPUTS |= {RESULTS, "spatial_num_clips", "temporal_sample_index", "temporal_num_clips"}
FIELDS = ["image", "slow", "fast", "feat", "iou_map", "start", "end"]
FIELDS += ["label", "label_b", "lam", "index", "video_idx"]
"""In the order in which a training loop gets them."""


class KeepBatchFields(DeterministicOp):
    """Keeps the fields of the batch, and any that a registered operator has added."""

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        fields = {name: sample[name] for name in (*FIELDS, *sample) if name in sample}
        for name in {"label", "index"} & set(fields):
            fields[name] = np.atleast_1d(fields[name])
        return {name: value for name, value in fields.items() if name not in _INPUTS}


def _video_mix(
    cutmix_prob: Positive = 0.5, mixup_alpha: Positive = 0.2, cutmix_alpha: Positive = 1.0
) -> ops.OneOf:
    share = min(1, cutmix_prob)
    return ops.OneOf(
        [CutmixOperator(cutmix_alpha), MixupOperator(mixup_alpha)], p=[share, 1 - share]
    )


_MIXES: dict[str, Any] = {
    "Mixup": lambda alpha=0.2: MixupOperator(arithmetic(alpha)),
    "Cutmix": lambda alpha=0.2: CutmixOperator(arithmetic(alpha)),
    "VideoMix": typed(_video_mix),
}


def build_mix(config: Section, upstream: Upstream) -> list[Any]:
    return upstream.operators(config, _MIXES, UpstreamMix) if config else []
