"""The numbers of the augmentation policies: which steps there are, and how strong each is."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

Amount: TypeAlias = Callable[[float, int], float]
"""From a level, where 10 is full strength, and a sign to a step's argument."""


@dataclass(frozen=True)
class Recipe:
    amounts: Mapping[str, Amount]
    fill: tuple[int, ...] = (128, 128, 128)
    filters: Mapping[str, str] = field(default_factory=dict)
    """By kind of step. Where none is given it is "nearest"."""
    shifts_in_pixels: bool = False
    """Otherwise a translation is a share of the side."""
    step_chance: float = 1
    top_level: float = np.inf


def _signed(most: float, around: float = 0) -> Amount:
    return lambda level, sign: around + most * (level / 10) * sign


def _whole(most: int, start: int = 0) -> Amount:
    return lambda level, _: start + int(most * (level / 10))


def _rising(level: float, sign: int) -> float:
    return 1.8 * (level / 10) + 0.1


def _table(values: Any, *, signed: bool = False, around: float = 0) -> Amount:
    amounts: list[float] = values.tolist()
    return lambda level, sign: around + amounts[int(level)] * (sign if signed else 1)


def _amounts(shear: Amount, translate: Amount, enhance: Amount, **others: Amount) -> Any:
    return {
        **dict.fromkeys(("shear_x", "shear_y"), shear),
        **dict.fromkeys(("translate_x", "translate_y"), translate),
        **dict.fromkeys(("color", "contrast", "brightness", "sharpness"), enhance),
        **dict.fromkeys(("autocontrast", "equalize", "invert"), _whole(0)),
        **others,
    }


_SHEAR, _SHIFT, _TURN, _AROUND_ONE = _signed(0.3), _signed(150 / 331), _signed(30), _signed(0.9, 1)
_BICUBIC = dict.fromkeys(("shear", "translate", "rotate"), "bicubic")


def _timm(enhance: Amount, posterize: Amount, solarize: Amount) -> Recipe:
    amounts = _amounts(
        _SHEAR,
        _signed(0.45),
        enhance,
        rotate=_TURN,
        posterize=posterize,
        solarize=solarize,
        solarize_add=_whole(110),
    )
    fill = (124, 116, 104)
    return Recipe(amounts, fill, _BICUBIC, step_chance=0.5, top_level=10)


RECIPES = {
    "plain": Recipe(
        _amounts(
            _SHEAR,
            _SHIFT,
            _AROUND_ONE,
            rotate=lambda level, _: 30 * (level / 10),
            posterize=_whole(4),
            solarize=lambda level, _: 256 * (level / 10),
        ),
        filters={"shear": "bicubic"},
    ),
    "v2": Recipe(
        _amounts(
            _SHEAR,
            _signed(100),
            _rising,
            rotate=_TURN,
            posterize=_whole(4),
            solarize=_whole(256),
            solarize_add=_whole(110),
            cutout=_whole(40),
        ),
        shifts_in_pixels=True,
    ),
    "v3": Recipe(
        _amounts(
            _SHEAR,
            _SHIFT,
            _AROUND_ONE,
            rotate=_TURN,
            posterize=_whole(-4, 8),
            solarize=lambda level, _: 255 * (1 - level / 10),
        ),
        fill=(0, 0, 0),
        filters=_BICUBIC,
    ),
    "timm": _timm(_rising, _whole(4), _whole(256)),
    "timm-increasing": _timm(_AROUND_ONE, _whole(-4, 4), _whole(-256, 256)),
    "tables": Recipe(
        _amounts(
            _table(np.linspace(0, 0.3, 10), signed=True),
            _table(np.linspace(0, 150 / 331, 10), signed=True),
            _table(np.linspace(0, 0.9, 10), signed=True, around=1),
            rotate=_table(np.linspace(0, 30, 10)),
            posterize=_table(np.linspace(8, 4, 10).round()),
            solarize=_table(np.linspace(256, 0, 10)),
            cutout=_table(np.linspace(0, 20, 10).round()),
        ),
        filters={"shear": "bicubic"},
    ),
}
VARIANTS = [name for name in RECIPES if name != "tables"]

TIMM_WEIGHTS = {
    "rotate": 0.3,
    **dict.fromkeys(("shear_x", "shear_y"), 0.2),
    **dict.fromkeys(("translate_x", "translate_y"), 0.1),
    **dict.fromkeys(("autocontrast", "color", "sharpness"), 0.025),
    **dict.fromkeys(("equalize", "solarize", "solarize_add", "contrast", "brightness"), 0.005),
}

# The ImageNet policy of arXiv:1805.09501. Each step is (name, probability, level).
SUB_POLICIES = (
    (("posterize", 0.4, 8), ("rotate", 0.6, 9)),
    (("solarize", 0.6, 5), ("autocontrast", 0.6, 5)),
    (("equalize", 0.8, 8), ("equalize", 0.6, 3)),
    (("posterize", 0.6, 7), ("posterize", 0.6, 6)),
    (("equalize", 0.4, 7), ("solarize", 0.2, 4)),
    (("equalize", 0.4, 4), ("rotate", 0.8, 8)),
    (("solarize", 0.6, 3), ("equalize", 0.6, 7)),
    (("posterize", 0.8, 5), ("equalize", 1.0, 2)),
    (("rotate", 0.2, 3), ("solarize", 0.6, 8)),
    (("equalize", 0.6, 8), ("posterize", 0.4, 6)),
    (("rotate", 0.8, 8), ("color", 0.4, 0)),
    (("rotate", 0.4, 9), ("equalize", 0.6, 2)),
    (("equalize", 0.0, 7), ("equalize", 0.8, 8)),
    (("invert", 0.6, 4), ("equalize", 1.0, 8)),
    (("color", 0.6, 4), ("contrast", 1.0, 8)),
    (("rotate", 0.8, 8), ("color", 1.0, 2)),
    (("color", 0.8, 8), ("solarize", 0.8, 7)),
    (("sharpness", 0.4, 7), ("invert", 0.6, 8)),
    (("shear_x", 0.6, 5), ("equalize", 1.0, 9)),
    (("color", 0.4, 0), ("equalize", 0.6, 3)),
    (("equalize", 0.4, 7), ("solarize", 0.2, 4)),
    (("solarize", 0.6, 5), ("autocontrast", 0.6, 5)),
    (("invert", 0.6, 4), ("equalize", 1.0, 8)),
    (("color", 0.6, 4), ("contrast", 1.0, 8)),
    (("equalize", 0.8, 8), ("equalize", 0.6, 3)),
)
