"""Checks of operators' arguments, and the small value types that they share."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from ...base.errors import ConfigError
from ...data.context import Context

Box: TypeAlias = tuple[int, int, int, int]
"""(top, left, height, width)"""


@dataclass(frozen=True)
class Setting:
    """Stands for a size that the sampler sets per step: `ctx.settings[name]`, or `default`."""

    name: str
    default: int | tuple[int, int]

    def get(self, ctx: Context) -> Any:
        return ctx.settings.get(self.name, self.default)


SizeLike: TypeAlias = int | tuple[int, int] | list[int] | Setting
Size: TypeAlias = tuple[int, int] | Setting


def refuse(name: str, wanted: str, value: object) -> ConfigError:
    return ConfigError(f"{name} must be {wanted}, not {value!r}.")


def is_series(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise refuse(name, f"a whole number of at least {least}", value)
    return int(value)


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise refuse(name, "a finite number", value)
    if not low <= float(value) <= high:
        wanted = f"at least {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise refuse(name, wanted, value)
    return float(value)


def positive(name: str, value: Any) -> float:
    if number(name, value) <= 0:
        raise refuse(name, "above 0", value)
    return float(value)


def per_channel(name: str, value: Any) -> tuple[float, ...]:
    values = value if is_series(value) else [value]
    if not len(values):
        raise refuse(name, "a number, or one for each channel", value)
    return tuple(number(name, item) for item in values)


def span(name: str, value: Any, low: float = 0, high: float = math.inf) -> tuple[float, float]:
    if not is_series(value) or len(value) != 2:
        raise refuse(name, "a pair (low, high)", value)
    start, stop = (number(name, item, low, high) for item in value)
    if start > stop:
        raise refuse(name, "a pair (low, high) with low <= high", value)
    return start, stop


def log_span(name: str, value: Any) -> tuple[float, float]:
    start, stop = span(name, value)
    return math.log(positive(name, start)), math.log(stop)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise refuse(name, "one of " + ", ".join(map(repr, choices)), value)
    return value


def pair(name: str, value: Any, least: int = 1) -> tuple[int, int]:
    if not is_series(value):
        side = whole(name, value, least)
        return side, side
    if len(value) != 2:
        raise refuse(name, "a whole number, or a pair with the vertical one first", value)
    return whole(name, value[0], least), whole(name, value[1], least)


def size_or_setting(name: str, value: Any) -> Size:
    if isinstance(value, Setting):
        pair(f"The default of {name}", value.default)
        return value
    return pair(name, value)


def current(size: Size, ctx: Context) -> tuple[int, int]:
    if isinstance(size, tuple):
        return size
    return pair(f"The setting {size.name!r}", size.get(ctx))


def dtype(value: Any, *names: str) -> np.dtype[Any]:
    try:
        name = np.dtype(value).name
    except (TypeError, ValueError):
        name = value
    return np.dtype(one_of("dtype", name, names))
