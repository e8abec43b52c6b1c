"""PaddleClas's own operators among ours. Theirs pass on arrays, PIL images, tensors or dicts."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from asyncreader import Context

from .._shared.operators import DeterministicOp, Op, Sample
from .._shared.upstream import Adapter, Chain, Project

PADDLECLAS = Project(
    "PaddleClas", "ppcls.data", {"operator": ".preprocess", "data set": "", "sampler": ""}
)
_OTHERS = "other fields"  # Beside "img", where a data set gives its operators a dict.


def _as_sample(value: Any) -> Sample:
    if isinstance(value, Mapping):
        return {_OTHERS: dict(value), **_as_sample(value["img"])}
    return {"data" if isinstance(value, bytes) else "image": value}


def _as_value(sample: Sample, image: Any) -> Any:
    return {**sample[_OTHERS], "img": image} if _OTHERS in sample else image


@dataclass(eq=False, repr=False)
class ImageFunction(Adapter):
    """`pillow` says that PaddleClas's form of the operator before it gives a PIL image."""

    pillow: bool

    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        image = sample.pop("image") if "image" in sample else sample.pop("data")
        given = _as_value(sample, Image.fromarray(image) if self.pillow else image)
        result = self.part.run(given, ctx)
        return None if result is None else sample | _as_sample(result)


class AsArray(DeterministicOp):
    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if not isinstance(image := sample.get("image"), np.ndarray | None):
            sample["image"] = np.array(image)
        return sample


class KeepsPillow(Op):
    """For our flip, since PaddleClas's gives a PIL image if it gets one."""

    def __init__(self, flip: Any) -> None:
        self._flip = flip

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        pillow = isinstance(sample.get("image"), Image.Image)
        sample = dict(self._flip(AsArray()(sample, ctx), ctx))
        return sample | {"image": Image.fromarray(sample["image"])} if pillow else sample


class ImageChain(Chain):
    def __call__(self, value: Any) -> Any:
        sample = super().__call__(_as_sample(value))
        return sample and _as_value(sample, sample.get("image", sample.get("data")))
