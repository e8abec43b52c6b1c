"""Mixup and Cutmix. They work in place, with one spare row."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from ...base.arrays import Array
from ...base.errors import ConfigError
from ...data.context import Context
from ...data.ragged import Ragged
from ..base import arguments as check
from ..base.arguments import Box
from ..base.builtin import MAX_CHANNELS, BuiltIn, below
from ..base.left_behind import targets_in


@dataclass(frozen=True)
class MixDraw:
    """Row i keeps `weight` of itself and takes the rest from the unmixed row `partners[i]`.

    With a `box` (top, left, height, width) that part is pasted. Without, the rows are blended.
    """

    partners: tuple[int, ...]
    weight: float
    box: Box | None = None


class Mixer(BuiltIn):
    """Mixes the batch's "image" and "label" as a subclass's `draw` says."""

    def __init__(
        self,
        alpha: float = 0.2,
        *,
        p: float = 1,
        num_classes: int | None = None,
        channels_last: bool | None = None,
    ) -> None:
        self.alpha = check.positive("alpha", alpha)
        self.p = check.number("p", p, 0, 1)
        self.num_classes = None if num_classes is None else check.whole("num_classes", num_classes)
        self.channels_last = channels_last

    def __call__(self, batch: dict[str, Any], ctx: Context) -> dict[str, Any]:
        images = self._field(batch, "image")
        if images.ndim < 3:
            raise ConfigError(f"{self!r} needs a batch of images, not shape {images.shape}.")
        height, width = images.shape[-3:-1] if self._packed(images) else images.shape[-2:]
        self._refuse_targets(batch, (height, width))
        draw = self.draw(len(images), height, width, ctx)
        self.mix_labels(batch, draw)
        self.mix_pixels(images, draw)
        return batch

    def draw(self, rows: int, height: int, width: int, ctx: Context) -> MixDraw:
        """Everything random about one batch: one permutation and one weight."""
        rng = ctx.rng
        if self.p < 1 and rng.random() >= self.p:
            return MixDraw(tuple(range(rows)), 1.0)
        partners = tuple(rng.permutation(rows).tolist())
        return MixDraw(partners, float(rng.beta(self.alpha, self.alpha)))

    def mix_labels(self, batch: dict[str, Any], draw: MixDraw) -> None:
        """Adds "label_b" and "lam" or, with `num_classes`, makes "label" soft targets.

        Of a pair, "label" is the one with the larger share, for loops that read no other.
        """
        labels = self._field(batch, "label")
        partners = list(draw.partners)
        if self.num_classes is not None:
            targets = self._targets(labels, self.num_classes)
            others = targets[partners]
            targets *= np.float32(draw.weight)
            others *= np.float32(1 - draw.weight)
            targets += others
            batch["label"] = targets
        elif "label_b" in batch:
            raise ConfigError(
                f"{self!r} got a batch that is already mixed, and a pair cannot hold four labels. "
                "Choose between the mixes with ops.OneOf, or give each num_classes=."
            )
        else:
            pair, weight = (labels, labels[partners]), draw.weight
            batch["label"], batch["label_b"] = pair[::-1] if weight < 0.5 else pair
            batch["lam"] = np.full(len(labels), max(weight, 1 - weight), np.float32)

    def mix_pixels(self, images: Array, draw: MixDraw) -> None:
        """Mixes `images` in place."""
        if draw.box is None:
            _each_pair(images, draw.partners, lambda a, b: _blend(a, b, draw.weight))
            return
        top, left, height, width = draw.box
        box = (..., slice(top, top + height), slice(left, left + width))
        region = images[(*box, slice(None)) if self._packed(images) else box]
        _each_pair(region, draw.partners, np.copyto)

    def _refuse_targets(self, batch: dict[str, Any], size: tuple[int, int]) -> None:
        first = {
            name: v[0]
            for name, v in batch.items()
            if isinstance(v, Ragged) or getattr(v, "ndim", 0) > 1
        }
        if isinstance(self, Mixup):  # A blend has the same shares at every pixel of a class map.
            first.pop("label", None)
        if left := targets_in(first, lambda: size):
            raise ConfigError(
                f"{self!r} mixes the pixels, but not {left[0]!r}. Drop or rename the field, or "
                "mix both in an operator of your own."
            )

    def _packed(self, images: Array) -> bool:
        if self.channels_last is None:
            return images.ndim > 3 and images.shape[-1] <= MAX_CHANNELS
        return self.channels_last

    def _field(self, batch: dict[str, Any], name: str) -> Array:
        value = batch.get(name)
        if not isinstance(value, np.ndarray):
            found = f"it is a {type(value).__name__}" if name in batch else f"it has {list(batch)}"
            raise ConfigError(f'{self!r} needs an array "{name}" in the batch, but {found}.')
        return value

    def _targets(self, labels: Array, classes: int) -> Array:
        rows = len(labels)
        if labels.shape == (rows, classes) and (classes > 1 or labels.dtype.kind == "f"):
            return labels.astype(np.float32)
        if labels.size != rows or labels.dtype.kind not in "iu":
            raise ConfigError(
                f"{self!r} needs one class number or {classes} targets for each row, "
                f"not {labels.dtype} labels of shape {labels.shape}."
            )
        flat = labels.reshape(rows)
        if (wrong := flat[(flat < 0) | (flat >= classes)]).size:
            raise ConfigError(f"{self!r} got the label {wrong[0]}, outside 0 to {classes - 1}.")
        targets = np.zeros((rows, classes), np.float32)
        targets[np.arange(rows), flat] = 1
        return targets


class Mixup(Mixer):
    """Blends each image with another, by a weight from Beta(alpha, alpha)."""


class Cutmix(Mixer):
    """Pastes one box from another image. The weight is the share of the area that stays."""

    def draw(self, rows: int, height: int, width: int, ctx: Context) -> MixDraw:
        blend = super().draw(rows, height, width, ctx)
        share = math.sqrt(1 - blend.weight)
        top, box_height = _stretch(height, share, ctx)
        left, box_width = _stretch(width, share, ctx)
        weight = 1 - box_height * box_width / (height * width)
        return MixDraw(blend.partners, weight, (top, left, box_height, box_width))


def _stretch(side: int, share: float, ctx: Context) -> tuple[int, int]:
    half, centre = int(side * share) // 2, below(ctx.rng, side)
    start = max(0, centre - half)
    return start, min(side, centre + half) - start


def _each_pair(
    rows: Array, partners: tuple[int, ...], update: Callable[[Array, Array], None]
) -> None:
    """Calls `update(row, unmixed partner)`. Along a cycle only the first row needs saving."""
    spare = np.empty(rows.shape[1:], rows.dtype)
    done = [row == partner for row, partner in enumerate(partners)]
    for first in range(len(partners)):
        if done[first]:
            continue
        spare[...] = rows[first]
        row = first
        while not done[row]:
            done[row] = True
            partner = partners[row]
            update(rows[row], spare if partner == first else rows[partner])
            row = partner


def _blend(row: Array, other: Array, weight: float) -> None:
    if row.dtype.char in "Bfd" and row.flags.c_contiguous:
        flat = row.reshape(1, -1)
        cv2.addWeighted(flat, weight, other.reshape(1, -1), 1 - weight, 0, flat)
        return
    wide = np.promote_types(row.dtype, np.float32)
    mixed = row.astype(wide) * weight + other.astype(wide) * (1 - weight)
    row[...] = mixed if row.dtype.kind == "f" else np.rint(mixed)
