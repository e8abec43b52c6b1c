"""Pasting another scene's words into this one."""

from __future__ import annotations

import math

import cv2
import numpy as np
from PIL import Image

from asyncreader import Context
from asyncreader.config import Section

from .._shared.operators import Array, Op, Sample
from ._polygons import meeting, padded

_MOST_OBJECTS = 30
_TRIES = 50


def _sides(quad: Array) -> tuple[int, int]:
    top, right, bottom, left = np.linalg.norm(quad - np.roll(quad, -1, axis=0), axis=1)
    return int(max(top, bottom)), int(max(left, right))


def _corners(width: int, height: int) -> Array:
    return np.array([(0, 0), (width, 0), (width, height), (0, height)], np.float32)


def cut_patch(image: Array, quad: Array) -> Array:
    """The quadrilateral as a rectangle, laid on its side if it is tall."""
    width, height = _sides(quad)
    patch = cv2.warpPerspective(
        image,
        cv2.getPerspectiveTransform(quad, _corners(width, height)),
        (width, height),
        flags=cv2.INTER_CUBIC,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return np.rot90(patch) if height / width >= 1.5 else patch


def _rotate(patch: Array, degrees: int) -> tuple[Array, Array]:
    """The patch on a transparent canvas that holds it, and its corners there."""
    height, width = patch.shape[:2]
    canvas = Image.fromarray(patch).convert("RGBA").rotate(degrees, expand=True)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    corners = (_corners(width, height) - (width / 2, height / 2)) @ [(cos, -sin), (sin, cos)]
    return np.asarray(canvas), corners - corners.min(0)


class CopyPaste(Op):
    ext_data_num = 1

    def __init__(self, given: Section) -> None:
        self._ratio = given.number("objects_paste_ratio", 0.2, minimum=0)
        self._limited = given.boolean("limit_paste", True)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        image, rng = self.image(sample).copy(), ctx.rng
        height, width = image.shape[:2]
        polygons = np.asarray(self.field(sample, "polys"), np.float64)
        texts = []
        for extra in sample.get("ext_data", [])[:1]:
            quads = np.asarray(self.field(extra, "polys"), np.float32)
            count = max(1, min(_MOST_OBJECTS, int(self._ratio * len(quads))))
            for chosen in rng.permutation(np.flatnonzero(~extra["ignore_tags"]))[:count]:
                sides = _sides(quads[chosen])
                if min(sides) < 1 or max(sides) > math.hypot(height, width):
                    continue
                patch = cut_patch(self.image(extra), quads[chosen])
                if (pasted := self._paste(image, patch, polygons, rng)) is not None:
                    polygons = np.concatenate([polygons, [padded(pasted, polygons.shape[1])]])
                    texts.append(extra["texts"][chosen])
        sample["image"], sample["polys"] = image, np.clip(polygons, 0, (width, height))
        sample["texts"] = [*self.field(sample, "texts"), *texts]
        tags = self.field(sample, "ignore_tags")
        sample["ignore_tags"] = np.concatenate([tags, np.zeros(len(texts), bool)])
        return sample

    def _paste(
        self, image: Array, patch: Array, present: Array, rng: np.random.Generator
    ) -> Array | None:
        """The patch's polygon in the image, if there was room for it."""
        canvas, corners = _rotate(patch, int(rng.integers(360)))
        rows, columns = canvas.shape[:2]
        room = (image.shape[1] - columns, image.shape[0] - rows)
        if min(room) < 0:
            return None
        places = rng.integers(0, room, (_TRIES, 2), endpoint=True)
        if self._limited:
            places = places[~meeting(present, places, places + corners.max(0)).any(1)]
        if not len(places):
            return None
        left, top = places[0]
        target = image[top : top + rows, left : left + columns]
        np.copyto(target, canvas[..., :3], where=canvas[..., 3:] > 0)
        placed: Array = corners + places[0]
        return placed
