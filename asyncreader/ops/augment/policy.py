"""Policy augmentation: a few steps, drawn for each sample from a fixed set."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...base.arrays import Array
from ...base.errors import ConfigError
from ...data.context import Context
from ..base import arguments as check
from ..base.builtin import ImageOperator, below, require_rgb
from . import steps as _steps
from .recipes import RECIPES, SUB_POLICIES, TIMM_WEIGHTS, VARIANTS


class Policy(ImageOperator):
    """Runs the steps that a subclass draws. Recipes go by name, so that it pickles plainly."""

    _hole: int

    def __init__(
        self, recipe: str, p: float, fill: Any, corners: Any, interpolation: Any = None
    ) -> None:
        self._recipe = recipe
        self._names = list(RECIPES[recipe].amounts)
        self.p = check.number("p", p, 0, 1)
        self.fill = RECIPES[recipe].fill if fill is None else _colour("fill", fill)
        self.corners = self.fill if corners is None else _colour("corners", corners)
        self._filters: list[str] = []
        if interpolation is not None:
            names = interpolation if check.is_series(interpolation) else [interpolation]
            self._filters = [check.one_of("interpolation", name, _steps.FILTERS) for name in names]

    def _draw(self, rng: np.random.Generator) -> Iterator[tuple[str, float]]:
        """Each step's name and level."""
        raise NotImplementedError

    def _pixels(self, image: Array, ctx: Context) -> Array:
        require_rgb(image, self)
        rng = ctx.rng
        if self.p < 1 and rng.random() >= self.p:
            return image
        for name, level in self._draw(rng):
            image = self._step(image, name, level, 1 if rng.random() < 0.5 else -1, rng)
        return image

    def _step(
        self, image: Array, name: str, level: float, sign: int, rng: np.random.Generator
    ) -> Array:
        recipe = RECIPES[self._recipe]
        amount = recipe.amounts[name](level, sign)
        if name in _steps.TONES:
            return _steps.TONES[name](image, amount)
        if name == "cutout":
            half = int(amount)
            y, x = (below(rng, side + 1) for side in image.shape[:2])
            image = image.copy()
            image[max(0, y - half) : y + half, max(0, x - half) : x + half] = self._hole
            return image
        kind, _, axis = name.partition("_")
        filters = self._filters or [recipe.filters.get(kind, "nearest")]
        resample = filters[below(rng, len(filters))]
        if kind == "rotate":
            return _steps.rotate(image, amount, resample, self.corners)
        vertical = axis == "y"
        if kind == "shear":
            return _steps.slide(image, vertical, amount, 0, resample, self.fill)
        if not recipe.shifts_in_pixels:
            amount *= image.shape[0 if vertical else 1]
        return _steps.slide(image, vertical, 0, amount, resample, self.fill)


class RandAugment(Policy):
    """With probability `p`, applies `num_layers` steps drawn with replacement.

    `variant` chooses the steps and what `magnitude` means to each: "plain", "v2", "v3", "timm" or
    "timm-increasing". It also sets the defaults of `fill` and `interpolation`. `magnitude_std`
    adds normal noise for each step. `weighted` draws as timm's "w0" does, without replacement.
    """

    def __init__(
        self,
        num_layers: int = 2,
        magnitude: float = 5,
        *,
        variant: str = "plain",
        p: float = 1,
        fill: int | Sequence[int] | None = None,
        corners: int | Sequence[int] | None = None,
        interpolation: str | Sequence[str] | None = None,
        magnitude_std: float = 0,
        weighted: bool = False,
    ) -> None:
        super().__init__(
            check.one_of("variant", variant, VARIANTS), p, fill, corners, interpolation
        )
        self.num_layers = check.whole("num_layers", num_layers, 0)
        self.magnitude = check.number("magnitude", magnitude, 0)
        self.magnitude_std = check.number("magnitude_std", magnitude_std, 0)
        self._hole = self.fill[0]
        self._weights: list[float] | None = None
        if weighted:
            if not variant.startswith("timm"):
                raise ConfigError(f"Only timm's variants have weights, not {variant!r}.")
            check.number("With weights, num_layers", num_layers, 0, len(TIMM_WEIGHTS))
            self._weights = [TIMM_WEIGHTS.get(name, 0) for name in self._names]

    def _draw(self, rng: np.random.Generator) -> Iterator[tuple[str, float]]:
        recipe, count = RECIPES[self._recipe], len(self._names)
        picks: Any
        if self._weights is None:
            picks = [below(rng, count) for _ in range(self.num_layers)]
        else:
            picks = rng.choice(count, self.num_layers, replace=False, p=self._weights)
        for pick in picks:
            if rng.random() < recipe.step_chance:
                level = self.magnitude + self.magnitude_std * rng.standard_normal()
                yield self._names[pick], min(max(level, 0), recipe.top_level)


class AutoAugment(Policy):
    """With probability `p`, applies a sub-policy: two steps, each with a chance and a level.

    `policy` "imagenet" has the 25 learned sub-policies. "random" makes one up for each sample:
    any step or a black cutout, a chance of one half, and a level from 1 to 9.
    """

    _hole = 0

    def __init__(
        self,
        policy: str = "imagenet",
        *,
        p: float = 1,
        fill: int | Sequence[int] = 128,
        corners: int | Sequence[int] | None = None,
    ) -> None:
        super().__init__("tables", p, fill, corners)
        self.policy = check.one_of("policy", policy, ("imagenet", "random"))

    def _draw(self, rng: np.random.Generator) -> Iterator[tuple[str, float]]:
        steps: Sequence[tuple[str, float, int]]
        if self.policy == "imagenet":
            steps = SUB_POLICIES[below(rng, len(SUB_POLICIES))]
        else:
            names = self._names
            steps = [(names[below(rng, len(names))], 0.5, 1 + below(rng, 9)) for _ in range(2)]
        return ((name, level) for name, chance, level in steps if rng.random() < chance)


def _colour(name: str, fill: Any) -> tuple[int, ...]:
    values = check.per_channel(name, fill)
    if len(values) not in (1, 3) or not all(value in range(256) for value in values):
        raise check.refuse(name, "one or three whole numbers from 0 to 255", fill)
    return tuple(map(int, values)) * (3 // len(values))
