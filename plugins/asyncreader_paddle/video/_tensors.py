"""The operators that make a model's input, of a clip or of BMN's files."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, TypeAlias

import numpy as np

from asyncreader import ConfigError, Context, SampleError, ops
from asyncreader.config import Section

from .._shared.operators import Sample
from .._shared.proposals.features import DecodeFeature, feature_path
from .._shared.proposals.labels import ProposalLabels
from .._shared.read import Count, count, series
from ._clip import Clip, ClipOperator

Colour: TypeAlias = Annotated[Sequence[float], series(Section.number, 1, 3)]


class Image2Array(ClipOperator):
    def __init__(
        self, transpose: bool | None = True, data_format: Literal["tchw", "cthw"] = "tchw"
    ) -> None:
        self.layout = data_format if transpose else "thwc"

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        clip.to_float()
        clip.layout = self.layout


class Normalization(ClipOperator):
    def __init__(
        self,
        mean: Colour,
        std: Colour,
        tensor_shape: Annotated[Sequence[int], series(count, 1, 2, 3, 4)] = (3, 1, 1),
        inplace: bool = False,
    ) -> None:
        self._inplace, self._shape = inplace, [len(mean)] if inplace else list(tensor_shape)
        self._normalize = ops.Normalize(mean, std, scale=1 if inplace else 1 / 255)
        if {len(mean), len(std)} != {math.prod(self._shape)}:
            raise ConfigError(f"mean and std must each fill tensor_shape, {self._shape}.")

    def check(self, layout: str) -> None:
        """Refuses a shape that would spread the colours' values over another axis."""
        if 3 in self._shape and layout[self._shape.index(3) - len(self._shape)] != "c":
            fitting = [3] + [1] * (3 - layout.index("c"))
            cure = "Put it before Image2Array" if self._inplace else f"Use tensor_shape: {fitting}"
            raise ConfigError(
                f"Normalization misses the colour axis of a {layout.upper()} clip. {cure}."
            )

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        clip.normalize(self._normalize)


@dataclass
class PackOutput:
    alpha: Count

    def pack(self, clip: Clip, ctx: Context) -> Sample:
        count = len(clip) // self.alpha
        if not count:
            raise SampleError(f"PackOutput needs at least {self.alpha} frames, not {len(clip)}.")
        clip.layout = "cthw"
        fast = clip.render(ctx, "fast")
        slow = ctx.empty("slow", (3, count, *fast.shape[2:]), fast.dtype)
        for place, index in enumerate(np.linspace(0, len(clip) - 1, count)):
            slow[:, place] = fast[:, int(index)]
        return {"slow": slow, "fast": fast}


class LoadFeat(DecodeFeature):
    def __init__(self, feat_path: str) -> None:
        super().__init__()
        self.folder = feat_path

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if "data" not in sample:  # Outside a reader.
            path = sample.get("path") or feature_path(self.folder, sample["video_name"])
            [sample["data"]] = ctx.read([path])
        return super().__call__(sample, ctx)


@dataclass
class GetMatchMap:
    """The candidates follow from `GetVideoLabel`'s scales, so this only has to agree with it."""

    tscale: Count


class GetVideoLabel(ProposalLabels):
    def __init__(
        self,
        tscale: Count,
        dscale: Count,
        datatype: Literal["float16", "float32", "float64"] = "float32",
    ) -> None:
        super().__init__(tscale, dscale, datatype)
