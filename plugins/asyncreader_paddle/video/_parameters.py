"""Reading operators' entries and parameters, with the errors that the rest of a config gets."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

from asyncreader import ConfigError
from asyncreader.config import Section


def entries_of(chain: Section) -> list[Section]:
    """A pipeline's keys mean nothing, and each holds an operator or a list of them."""
    entries = []
    for key, value in chain.items():
        is_list = isinstance(value, list | tuple | None)
        entries += chain.sections(key, required=False) if is_list else [chain.section(key)]
    return entries


def whole(name: str, value: Any, least: int = 1) -> int:
    return Section({name: value}).integer(name, minimum=least)


def number(name: str, value: Any) -> float:
    return Section({name: value}).number(name)


def positive(name: str, value: Any) -> float:
    if not 0 < (result := number(name, value)) < math.inf:
        raise ConfigError(f"{name}: must be above 0, but is {value}.")
    return result


def flag(name: str, value: Any) -> bool:
    return Section({name: value}).boolean(name, False)


def choice(name: str, value: Any, *known: str) -> str:
    return Section({name: value}).choice(name, known)


def series(name: str, value: Any, lengths: Collection[int] = ()) -> list[Any]:
    if not isinstance(value, list | tuple) or not value or (lengths and len(value) not in lengths):
        count = " or ".join(map(str, lengths)) or "some"
        raise ConfigError(f"{name}: must be a list of {count} numbers, but is {value!r}.")
    return list(value)


def positives(name: str, value: Any, *lengths: int) -> list[float]:
    return [positive(name, item) for item in series(name, value, lengths)]


def width_and_height(name: str, value: Any) -> tuple[int, int]:
    sides = series(name, value, [2]) if isinstance(value, list | tuple) else [value, value]
    return whole(name, sides[0]), whole(name, sides[1])
