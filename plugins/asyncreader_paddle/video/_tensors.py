"""The operators that make a model's input, of a clip or of BMN's files."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from asyncreader import ConfigError, Context, SampleError, ops

from ..bmn.internal import DecodeFeature, ProposalLabels, feature_path
from ._clip import Clip, ClipOperator, Sample
from ._parameters import choice, flag, number, series, whole


class Image2Array(ClipOperator):
    def __init__(self, transpose: bool = True, data_format: str = "tchw") -> None:
        layout = choice("data_format", data_format, "tchw", "cthw")
        self.layout = layout if flag("transpose", transpose) else "thwc"

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        clip.to_float()
        clip.layout = self.layout


class Normalization(ClipOperator):
    def __init__(
        self,
        mean: Sequence[float],
        std: Sequence[float],
        tensor_shape: Sequence[int] = (3, 1, 1),
        inplace: bool = False,
    ) -> None:
        means = [number("mean", value) for value in series("mean", mean, (1, 3))]
        stds = [number("std", value) for value in series("std", std, (1, 3))]
        self._inplace = flag("inplace", inplace)
        self._normalize = ops.Normalize(means, stds, scale=1 if self._inplace else 1 / 255)
        self._shape = [len(means)]
        if not self._inplace:
            sides = series("tensor_shape", tensor_shape, (1, 2, 3, 4))
            self._shape = [whole("tensor_shape", side) for side in sides]
        if {len(means), len(stds)} != {math.prod(self._shape)}:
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


class PackOutput:
    def __init__(self, alpha: int) -> None:
        self._alpha = whole("alpha", alpha)

    def pack(self, clip: Clip, ctx: Context) -> Sample:
        count = len(clip) // self._alpha
        if not count:
            raise SampleError(f"PackOutput needs at least {self._alpha} frames, not {len(clip)}.")
        clip.layout = "cthw"
        fast = clip.render(ctx, "fast")
        slow = ctx.empty("slow", (3, count, *fast.shape[2:]), fast.dtype)
        for place, index in enumerate(np.linspace(0, len(clip) - 1, count)):
            slow[:, place] = fast[:, int(index)]
        return {"slow": slow, "fast": fast}


class LoadFeat(DecodeFeature):
    def __init__(self, feat_path: str) -> None:
        super().__init__()
        if not isinstance(feat_path, str | int) and not hasattr(feat_path, "__fspath__"):
            raise ConfigError(f"feat_path: must be a folder's name, but is {feat_path!r}.")
        self.folder = str(feat_path)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if "data" not in sample:  # Outside a reader.
            path = sample.get("path") or feature_path(self.folder, sample["video_name"])
            [sample["data"]] = ctx.read([path])
        return super().__call__(sample, ctx)


class GetMatchMap:
    """The candidates follow from `GetVideoLabel`'s scales, so this only has to agree with it."""

    def __init__(self, tscale: int) -> None:
        self.tscale = whole("tscale", tscale)


class GetVideoLabel(ProposalLabels):
    def __init__(self, tscale: int, dscale: int, datatype: str = "float32") -> None:
        dtype = choice("datatype", datatype, "float16", "float32", "float64")
        super().__init__(whole("tscale", tscale), whole("dscale", dscale), dtype)
