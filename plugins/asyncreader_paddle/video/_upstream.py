"""PaddleVideo's own operators, which take and give its dict of `results`."""

from __future__ import annotations

from typing import Any

import numpy as np
from PIL import Image

from asyncreader import Context

from .._shared.operators import Sample
from .._shared.upstream import Adapter, Project

PADDLEVIDEO = Project(
    "PaddleVideo",
    "paddlevideo.loader",
    {"operator": ".registry:PIPELINES", "data set": ".registry:DATASETS"},
)
RESULTS = "results"  # What its operators have added, for later ones.


class ClipFunction(Adapter):
    """Among our operators. Until Image2Array, PaddleVideo's frames are PIL images."""

    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        clip = sample["image"]
        frames = list(map(Image.fromarray, clip)) if clip.dtype == np.uint8 else clip
        names = dict.fromkeys(("filename", "frame_dir"), sample.get("path"))
        given = {**names, **sample.get(RESULTS, sample), "labels": sample.get("label")}
        if (results := self.part.run({**given, "imgs": frames}, ctx)) is None:
            return None
        if "label" in sample:
            sample["label"] = results["labels"]
        frames = results.pop("imgs")
        clip = np.stack(frames) if isinstance(frames, list) else np.asarray(frames)
        return sample | {"image": clip, RESULTS: results}


class Registered:
    """A user's transform in a pipeline that is all PaddleVideo's. It finds the clip in "image"."""

    def __init__(self, transform: Any) -> None:
        self._transform = transform

    def __call__(self, results: Sample, ctx: Context) -> Any:
        if "imgs" not in results:
            return self._transform(results, ctx)
        listed = isinstance(results["imgs"], list) and isinstance(results["imgs"][0], Image.Image)
        if sample := self._transform({**results, "image": np.stack(results["imgs"])}, ctx):
            clip = sample.pop("image")
            sample["imgs"] = list(map(Image.fromarray, clip)) if listed else clip
        return sample
