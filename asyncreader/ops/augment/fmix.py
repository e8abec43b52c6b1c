"""FMix (arXiv:2002.12047): mixing through a mask of smooth random blobs."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from ...base.arrays import Array
from ...data.context import Context
from ..base import arguments as check
from .mix import MixDraw, Mixer, _each_pair


@dataclass(frozen=True)
class _MaskDraw(MixDraw):
    pasted: Array = field(kw_only=True)
    """(height, width), true where the partner shows."""


class FMix(Mixer):
    """Keeps the pixels where a noise image is highest, and takes the rest from another image.

    Their share is drawn from Beta(alpha, alpha) or, with `reformulate`, Beta(alpha + 1, alpha).
    The noise's spectrum falls as 1 / frequency ** `decay_power`.
    """

    def __init__(
        self,
        alpha: float = 1,
        *,
        decay_power: float = 3,
        reformulate: bool = False,
        p: float = 1,
        num_classes: int | None = None,
        channels_last: bool | None = None,
    ) -> None:
        super().__init__(alpha, p=p, num_classes=num_classes, channels_last=channels_last)
        self.decay_power = check.number("decay_power", decay_power, 0)
        self.reformulate = bool(reformulate)

    def draw(self, rows: int, height: int, width: int, ctx: Context) -> MixDraw:
        rng = ctx.rng
        if self.p < 1 and rng.random() >= self.p:
            return MixDraw(tuple(range(rows)), 1.0)
        partners = tuple(rng.permutation(rows).tolist())
        area = height * width
        kept = round(area * rng.beta(self.alpha + self.reformulate, self.alpha))
        frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
        strength = np.maximum(frequency * max(height, width), 1) ** -self.decay_power
        real, imaginary = rng.standard_normal((2, *strength.shape))
        noise = np.fft.irfft2((real + 1j * imaginary) * strength, (height, width))
        pasted = np.zeros((height, width), bool)
        pasted.flat[np.argsort(noise, axis=None, kind="stable")[: area - kept]] = True
        return _MaskDraw(partners, kept / area, pasted=pasted)

    def mix_pixels(self, images: Array, draw: MixDraw) -> None:
        if isinstance(draw, _MaskDraw):
            where = draw.pasted[..., None] if self._packed(images) else draw.pasted
            _each_pair(images, draw.partners, lambda a, b: np.copyto(a, b, where=where))
