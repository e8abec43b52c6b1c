"""The resizes that end a chain: of words to a fixed height, and of scenes for evaluation."""

from __future__ import annotations

import math

import cv2
import numpy as np

from asyncreader import Context, SampleError, ops
from asyncreader.config import Section

from .._shared.operators import Array, DeterministicOp, Op, Sample
from .._shared.read import sizes

_HALF = np.float32(0.5)
_TO_UNIT = (np.arange(256, dtype=np.float32) / np.float32(255) - _HALF) / _HALF


def _planes(image: Array, height: int, used: int, width: int, pad: float, ctx: Context) -> Array:
    """Float32 (3, height, width) from -1 to 1, of which the image takes `used` columns."""
    out = ctx.empty("image", (3, height, width), np.float32)
    for plane, target in zip(cv2.split(cv2.resize(image, (used, height))), out, strict=True):
        cv2.LUT(plane, _TO_UNIT, target[:, :used])
    out[:, :, used:] = pad
    return out


def _width_at(height: int, image: Array) -> int:
    return int(math.ceil(height * (image.shape[1] / image.shape[0])))  # noqa: RUF046


def _image_shape(given: Section, rest: str) -> tuple[int, ...]:
    channels, *shape = sizes(given, "image_shape", f"3, height, {rest}")
    if channels != 3:
        raise given.unsupported(f"images have 3 channels, not {channels}.", "image_shape")
    return tuple(shape)


def _fit(image: Array, height: int, width: int, padding: bool, ctx: Context) -> Sample:
    """Scales to a height, and pads or squeezes to a width."""
    used = min(width, _width_at(height, image)) if padding else width
    return {"image": _planes(image, height, used, width, 0, ctx), "valid_ratio": used / width}


class MultiScaleResize(Op):
    """To the size that the sampler chose for the step."""

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if "size" not in ctx.settings:
            raise SampleError('MultiScaleDataSet needs a sampler that sets "size" for each step.')
        height, width = ctx.settings["size"]
        return sample | _fit(self.image(sample), height, width, True, ctx)


class ClsResizeImg(DeterministicOp):
    def __init__(self, given: Section) -> None:
        self._height, self._width = _image_shape(given, "width")

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        sample["image"] = _fit(self.image(sample), self._height, self._width, True, ctx)["image"]
        return sample


class SVTRRecResizeImg(DeterministicOp):
    def __init__(self, given: Section) -> None:
        self._height, self._width = _image_shape(given, "width")
        self._padding, self._widens = given.boolean("padding", True), False

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        image, height, width = self.image(sample), self._height, self._width
        if self._widens:
            width = int(height * max(width / height, image.shape[1] / image.shape[0]))
        return sample | _fit(image, height, width, self._padding or self._widens, ctx)


class RecResizeImg(SVTRRecResizeImg):
    def __init__(self, given: Section) -> None:
        super().__init__(given)
        has_dictionary = given.get("character_dict_path", "") is not None
        inferring = given.boolean("infer_mode", False) and has_dictionary
        self._widens = given.boolean("eval_mode", False) or inferring


class SARRecResizeImg(DeterministicOp):
    def __init__(self, given: Section) -> None:
        self._height, self._least, self._most = _image_shape(given, "least width, most width")
        ratio = given.number("width_downsample_ratio", 0.25)
        if not 0 < ratio <= 1:
            raise given.error("must be above 0 and at most 1.", "width_downsample_ratio")
        self._divisor = int(1 / ratio)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        image, height, divisor = self.image(sample), self._height, self._divisor
        wanted = max(self._least, divisor * round(_width_at(height, image) / divisor))
        used = min(wanted, self._most)
        sample["image"] = _planes(image, height, used, self._most, -1, ctx)
        sample["valid_ratio"] = used / self._most
        sample["resized_shape"] = np.array([3, height, used], np.int64)
        sample["pad_shape"] = np.array([3, height, self._most], np.int64)
        return sample


class DetResizeForTest(DeterministicOp):
    def __init__(self, given: Section) -> None:
        self._rule, self._side = "min", 736.0
        self._most = given.number("max_side_limit", 4000, minimum=1)
        if given.get("image_shape") is not None:
            self._shape = sizes(given, "image_shape", "height, width")
            self._rule = "height" if given.boolean("keep_ratio", False) else "shape"
        elif given.get("limit_side_len") is not None:
            self._side = given.number("limit_side_len", minimum=1)
            self._rule = given.choice("limit_type", ("min", "max", "resize_long"), "min")
        elif given.get("resize_long") is not None:
            self._rule, self._side = "long, to 128", given.number("resize_long", minimum=1)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        image = self.image(sample)
        source = image.shape[:2]
        if sum(source) < 64:
            image = np.pad(image, [*((0, max(0, 32 - side)) for side in source), (0, 0)])
        height, width = image.shape[:2]
        rows, columns = self._output_size(height, width)
        resize = ops.Resize((rows, columns), antialias=False)
        sample["image"] = resize({"image": image}, ctx)["image"]
        sample["shape"] = np.array([*source, rows / height, columns / width], np.float64)
        return sample

    def _output_size(self, height: int, width: int) -> tuple[int, ...]:
        rule = self._rule
        if rule == "shape":
            return self._shape
        if rule == "height":
            return self._shape[0], 32 * math.ceil(width * self._shape[0] / height / 32)
        scale = self._side / (min(height, width) if rule == "min" else max(height, width))
        scale = max(1, scale) if rule == "min" else min(1, scale) if rule == "max" else scale
        scaled = int(height * scale), int(width * scale)
        if rule == "long, to 128":
            return tuple(128 * max(1, math.ceil(side / 128)) for side in scaled)
        if max(scaled) > self._most:
            scale = self._most / max(scaled)
            scaled = int(scaled[0] * scale), int(scaled[1] * scale)
        return tuple(32 * max(1, round(side / 32)) for side in scaled)
