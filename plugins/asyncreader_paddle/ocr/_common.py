"""The operators that every task uses."""

from __future__ import annotations

import numpy as np

from asyncreader import Context, SampleError, ops
from asyncreader.config import Section

from .._shared.operators import DeterministicOp, KeepKeys, Sample
from .._shared.read import series


class Undecodable(SampleError):
    """A reader reports the cause. Outside one, it is a rejection."""


class DecodeImage(DeterministicOp):
    def __init__(self, given: Section) -> None:
        mode = given.get("img_mode", "RGB")
        if mode == "GRAY":
            raise given.unsupported("GRAY is not supported: images have 3 channels.", "img_mode")
        self._channel_first = given.boolean("channel_first", False)
        self._decode = ops.Decode(
            order="rgb" if mode == "RGB" else "bgr",
            upright=not given.boolean("ignore_orientation", False),
            background=None,
            white="guess",
        )

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        data = self.field(sample, "image")
        if not isinstance(data, bytes | bytearray | memoryview):
            raise SampleError(f"DecodeImage needs a file's bytes, not {type(data).__name__}.")
        try:
            image = self._decode({"data": data}, ctx)["image"]
        except SampleError as error:
            if not data:
                raise
            raise Undecodable(error.reason) from error
        if self._channel_first:
            image = np.ascontiguousarray(image.transpose(2, 0, 1))
        sample["image"] = image
        return sample


def normalize_image(given: Section) -> ops.Normalize:
    statistics = {key: given[key] for key in ("mean", "std") if given.get(key) is not None}
    layout = "chw" if given.get("order", "chw") == "chw" else "hwc"
    return ops.Normalize(**statistics, scale=given.number("scale", 1 / 255), layout=layout)


def keep_keys(given: Section) -> KeepKeys:
    return KeepKeys(series(Section.string)(given, "keep_keys"))
