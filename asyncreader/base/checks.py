"""Checks of the arguments that several front doors take."""

from __future__ import annotations

import numbers
import re

from .errors import ConfigError

_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {"ki": 2**10, "mi": 2**20, "gi": 2**30, "ti": 2**40}


def whole(name: str, value: object, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ConfigError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def seconds(name: str, value: object, *, zero: bool = False) -> float | None:
    if value is None:
        return None
    if isinstance(value, numbers.Real) and (float(value) > 0 or (zero and value == 0)):
        return float(value)
    raise ConfigError(f"{name} must be a positive number of seconds, or None, not {value!r}.")


def byte_count(name: str, value: object) -> int:
    if not isinstance(value, str):
        return whole(name, value, 1)
    match = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([kmgt]i?)?b?\s*", value.lower())
    if match is None:
        raise ConfigError(f"{name} must be a size such as '8GB' or '512MiB', not {value!r}.")
    return whole(name, int(float(match[1]) * _UNITS[match[2] or ""]), 1)
