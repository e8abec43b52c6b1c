"""From the values in a config to the arguments of core operators."""

from __future__ import annotations

import re
import warnings
from typing import Annotated, Any, TypeAlias

from asyncreader import ConfigError
from asyncreader.config import Section, Unsupported

_OPENCV = ("nearest", "bilinear", "bicubic", "area", "lanczos")
_PILLOW = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""Each name is at the place of its integer code."""

EITHER_FILTER = ("bilinear", "bicubic")
_TIMM_PART = re.compile(r"(m|n|inc|w)(\d{1,9})|(mstd)(\d{1,9}\.?\d*|\.\d+)", re.ASCII)


def _chance(given: Section, key: str) -> float:
    """PaddleClas writes "always" as any number from 1 up."""
    return min(given.number(key, minimum=0), 1)


Chance: TypeAlias = Annotated[float, _chance]


def is_pillow(backend: str) -> bool:
    if backend.lower() not in ("cv2", "pil"):
        warnings.warn(f"The backend {backend!r} is not cv2 or pil. Using cv2.", stacklevel=2)
    return backend.lower() == "pil"


def resampling(interpolation: Any, backend: str, *, legacy: bool = False) -> dict[str, Any]:
    """The `interpolation` and `antialias` of a core resize."""
    pillow = is_pillow(backend)
    names = _PILLOW if pillow else _OPENCV
    chosen: Any = "bilinear"
    if isinstance(interpolation, str) and not legacy:
        given = Section({"interpolation": interpolation.lower()})
        chosen = given.choice("interpolation", [*names, "random"])
    elif interpolation is not None:
        code = Section({"interpolation": interpolation}).integer("interpolation")
        if code in range(len(names)):
            chosen = names[code]
        elif code > 0 or not legacy:
            raise ConfigError(f"interpolation must be from 0 to {len(names) - 1}, not {code}.")
    return {"interpolation": EITHER_FILTER if chosen == "random" else chosen, "antialias": pillow}


def affine_filter(interpolation: str) -> str:
    if interpolation.lower() in ("lanczos", "hamming"):
        raise ConfigError(f"Pillow cannot shear or rotate with {interpolation}. Use bicubic.")
    return "bicubic" if interpolation.lower() == "bicubic" else "bilinear"


def timm_options(config_str: str) -> dict[str, Any]:
    """The `RandAugment` options that a string such as `rand-m9-mstd0.5-inc1` spells."""
    head, *parts = config_str.split("-")
    if head != "rand":
        raise Unsupported(f"config_str must start with 'rand': {config_str!r} is not supported.")
    values = {}
    for part in parts:
        match = _TIMM_PART.fullmatch(part)
        if match is None or (match[1] == "w" and int(match[2])):
            raise ConfigError(
                f"config_str has the unknown part {part!r}. "
                "Known: m<integer>, n<integer>, mstd<number>, inc0, inc1, w0."
            )
        values[match[1] or match[3]] = float(match[2] or match[4])
    return {
        "num_layers": int(values.get("n", 2)),
        "magnitude": values.get("m", 10),
        "magnitude_std": values.get("mstd", 0),
        "variant": "timm-increasing" if values.get("inc") else "timm",
        "weighted": "w" in values,
    }
