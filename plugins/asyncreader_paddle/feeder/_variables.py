"""Slots from Paddle's program variables, known by their attributes alone."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from asyncreader import ConfigError
from asyncreader.feed import Feeder, Slot

_SHORT_NAMES = {"fp16": "float16", "fp32": "float32", "fp64": "float64"}


class NotAVariable(ConfigError, TypeError):
    """An entry of `feed_list` that describes no slot."""


def convert_dtype(dtype: Any) -> str:
    """The NumPy name of a dtype that can be fed, given as Paddle, NumPy or a string spells it."""
    try:
        return Slot("", (), _spell(dtype)).dtype.name
    except ConfigError as error:
        raise ConfigError(str(error).removeprefix("slot '': ")) from None


def _spell(dtype: Any) -> Any:
    """Paddle's two enumerations have the members FP32 and FLOAT32."""
    name = dtype if isinstance(dtype, str) else getattr(dtype, "name", None)
    if not isinstance(name, str) or not name.isupper() or len(name) < 4:
        return dtype
    return _SHORT_NAMES.get(name.lower(), name.lower())


def build_feeder(feed_list: Iterable[Any], program: Any = None) -> Feeder:
    if not isinstance(feed_list, Iterable) or isinstance(feed_list, str):
        raise NotAVariable(f"feed_list is a list of variables, not {type(feed_list).__name__}")
    return Feeder([_as_slot(entry, program) for entry in feed_list], exact=False)


def _as_slot(entry: Any, program: Any) -> Slot:
    if isinstance(entry, Slot):
        return entry
    if isinstance(entry, str):
        entry = _look_up(entry, program)
    if not all(hasattr(entry, attribute) for attribute in ("name", "shape", "dtype")):
        raise NotAVariable(
            f"feed_list holds variables, their names or asyncreader.feed.Slot, not {entry!r}"
        )
    # The variables of Paddle 3 have no lod_level.
    return Slot(entry.name, entry.shape, _spell(entry.dtype), getattr(entry, "lod_level", 0))


def _look_up(name: str, program: Any) -> Any:
    if program is None:
        # Whoever has a default program has imported Paddle.
        if (paddle := sys.modules.get("paddle")) is None:
            raise ConfigError(f"the slot {name!r} is given by name, but there is no program")
        program = getattr(paddle, "fluid", None) or paddle.static
        program = program.default_main_program()
    for variable in program.list_vars():
        try:
            if variable.name == name:
                return variable
        except ValueError:  # Paddle 3 refuses to name an intermediate value.
            continue
    raise ConfigError(f"the program has no variable named {name!r}")
