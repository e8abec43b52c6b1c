"""Augmentation of word images."""

from __future__ import annotations

import cv2
import numpy as np

from asyncreader import Context
from asyncreader.config import Section

from .._shared.operators import Array, Op, Sample
from .._shared.read import chance, sizes
from . import _warps

_GAUSSIAN = cv2.getGaussianKernel(5, 1, cv2.CV_32F)
_LEAST_SIDE = 20  # Smaller images are neither cropped nor warped.


def _crop(image: Array, rng: np.random.Generator) -> Array:
    if min(image.shape[:2]) < _LEAST_SIDE:
        return image
    rows = int(rng.integers(1, 9))
    return image[rows:] if rng.random() < 0.5 else image[:-rows]


def _blur(image: Array, rng: np.random.Generator) -> Array:
    return cv2.sepFilter2D(image, -1, _GAUSSIAN, _GAUSSIAN)


def _hsv(image: Array, rng: np.random.Generator) -> Array:
    """Scaling V by under 0.1 % and truncating takes off one level or none."""
    hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
    if rng.random() < 0.5:
        hsv[..., 2] -= hsv[..., 2] > 0
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)


def _jitter(image: Array, rng: np.random.Generator) -> Array:
    shifts = range(1, int(rng.random() * min(image.shape[:2]) / 100))
    out = image.copy() if shifts else image
    for shift in shifts:
        out[shift:, shift:] = image[:-shift, :-shift]
    return out


def _noise(image: Array, rng: np.random.Generator) -> Array:
    """Adding noise of σ = 0.158 and truncating takes one level off half of the values."""
    words = rng.bit_generator.random_raw(image.size // 64 + 1)
    bits = np.unpackbits(words.view(np.uint8), count=image.size).reshape(image.shape)
    noisy: Array = image - np.minimum(image, bits)
    return noisy


def _reverse(image: Array, rng: np.random.Generator) -> Array:
    return ~image


_STEPS = {
    "crop_prob": _crop,
    "blur_prob": _blur,
    "hsv_aug_prob": _hsv,
    "jitter_prob": _jitter,
    "noise_prob": _noise,
    "reverse_prob": _reverse,
}


class BaseDataAugmentation(Op):
    def __init__(self, given: Section) -> None:
        self._steps = [(chance(given, key, 0.4), step) for key, step in _STEPS.items()]

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        image, rng = self.image(sample), ctx.rng
        for probability, step in self._steps:
            if rng.random() < probability:
                image = step(image, rng)
        sample["image"] = image
        return sample


def _bend(image: Array, rng: np.random.Generator) -> Array:
    height, width = image.shape[:2]
    if min(height, width) >= _LEAST_SIDE:
        for points in (_warps.distort, _warps.stretch, _warps.perspective):
            image = _warps.warp(image, *points(height, width, rng))
    return image


class RecAug(BaseDataAugmentation):
    def __init__(self, given: Section) -> None:
        super().__init__(given)
        self._steps.insert(0, (chance(given, "tia_prob", 0.4), _bend))


class RecConAug(Op):
    """Joins extra samples on at the right, for as long as text and width fit."""

    def __init__(self, given: Section) -> None:
        self.prob = chance(given, "prob", 0.5)
        self.ext_data_num = given.integer("ext_data_num", 1, minimum=0)
        self._height, self._width, _ = sizes(given, "image_shape", "height, width, 3", (32, 320, 3))
        self._most_characters = given.integer("max_text_length", 25, minimum=1)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if ctx.rng.random() >= self.prob:
            return sample
        image, label = self.image(sample), self.text(sample)
        for extra in sample.get("ext_data", ()):
            pair, joined = (image, self.image(extra)), label + self.text(extra)
            ratios = [each.shape[1] / each.shape[0] for each in pair]
            if len(joined) > self._most_characters or sum(ratios) > self._width / self._height:
                break
            parts = [
                cv2.resize(each, (max(1, round(ratio * self._height)), self._height))
                for each, ratio in zip(pair, ratios, strict=True)
            ]
            image, label = np.concatenate(parts, axis=1), joined
        sample["image"], sample["label"] = image, label
        return sample
