"""From the values in a config to the arguments of core operators."""

from __future__ import annotations

import inspect
import re
import warnings
from collections.abc import Callable, Collection
from typing import Any

from asyncreader import ConfigError
from asyncreader.config import Section, arithmetic

_OPENCV = ("nearest", "bilinear", "bicubic", "area", "lanczos")
_PILLOW = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")
"""Each name is at the place of its integer code."""

EITHER_FILTER = ("bilinear", "bicubic")
_TIMM_PART = re.compile(r"(m|n|inc|w)(\d{1,9})|(mstd)(\d{1,9}\.?\d*|\.\d+)", re.ASCII)


def typed(factory: Callable[..., Any], hidden: Collection[str] = ()) -> Callable[..., Any]:
    """The factory without the `hidden` parameters, reading each value as it is annotated.

    Null stands for the default, unless the annotation allows None. Numbers may be arithmetic.
    """
    signature = inspect.signature(factory)
    parameters = {name: p for name, p in signature.parameters.items() if name not in hidden}

    def call(**values: Any) -> Any:
        given, arguments = Section(values), {}
        for key, value in values.items():
            kind = parameters[key].annotation if key in parameters else "Any"
            if kind == "Any" or (value is None and kind.endswith("None")):
                arguments[key] = value
            elif value is not None or parameters[key].default is inspect.Parameter.empty:
                arguments[key] = _read(given, key, kind.removesuffix(" | None"))
        return factory(**arguments)

    call.__signature__ = signature.replace(parameters=[*parameters.values()])  # type: ignore[attr-defined]
    return call


def _read(given: Section, key: str, kind: str) -> Any:
    getters: dict[str, Callable[[str], Any]] = {
        "bool": given.boolean,
        "int": given.integer,
        "float": given.number,
        "str": given.string,
    }
    if kind in getters:
        return getters[kind](key)
    value = given.require(key)
    with given.blame(key):
        return numbers(value)


def numbers(value: Any) -> Any:
    """A number or a list of them, with arithmetic worked out."""
    if isinstance(value, str) or not hasattr(value, "__len__"):
        return arithmetic(value)
    return [arithmetic(item) for item in value]


def height_first(key: str, value: Any, least: int = 1) -> tuple[int, int]:
    """From one number or [width, height]."""
    sides = value if isinstance(value, list) else [value, value]
    if len(sides) != 2 or any(side % 1 or side < least for side in sides):
        raise ConfigError(
            f"{key} must be a whole number of at least {least}, or two with the horizontal one "
            f"first, not {value!r}."
        )
    return int(sides[1]), int(sides[0])


def chance(key: str, value: float) -> float:
    """PaddleClas writes "always" as any number from 1 up."""
    if value < 0:
        raise ConfigError(f"{key} is a probability, and cannot be {value}.")
    return min(value, 1)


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
        raise ConfigError(f"config_str must start with 'rand': {config_str!r} is not supported.")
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
