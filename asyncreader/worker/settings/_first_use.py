"""Tells, from a function's bytecode, what it sets up on first use."""

from __future__ import annotations

import dis
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import NamedTuple

_LOAD_ATTRIBUTE = "LOAD_ATTR", "LOAD_METHOD"
_FILLING = "append", "extend", "setdefault", "update"


class Writes(NamedTuple):
    """The names under which one function stores values."""

    globals: set[str]  # Assigned.
    flags: set[str]  # The globals that it tests, and sets to True or False.
    filled: set[str]  # The globals that it puts items into.
    parts: set[str]  # Attributes and keys that it both reads and assigns or fills.

    @classmethod
    def of(cls, code: CodeType) -> Writes:
        steps = [one for inner in nested(code) for one in dis.get_instructions(inner)]

        def named(*opnames: str) -> set[str]:
            return {one.argval for one in steps if one.opname in opnames}

        # `cache[key] = ...` and `cache.append` begin in the source where `cache` does.
        fills = {
            _start(one)
            for one in steps
            if one.opname == "STORE_SUBSCR"
            or (one.opname in _LOAD_ATTRIBUTE and one.argval in _FILLING)
        }
        filled = [one for one in steps if _start(one) in fills]
        flags = {
            store.argval
            for load, store in itertools.pairwise(steps)
            if store.opname == "STORE_GLOBAL" and type(load.argval) is bool
        }
        parts = named("STORE_ATTR") & named(*_LOAD_ATTRIBUTE)
        parts |= {one.argval for one in filled if one.opname in _LOAD_ATTRIBUTE}
        parts |= {
            key.argval
            for key, store in itertools.pairwise(steps)
            if store.opname == "STORE_SUBSCR" and key.opname == "LOAD_CONST"
        }
        return cls(
            named("STORE_GLOBAL"),
            flags & named("LOAD_GLOBAL"),
            {one.argval for one in filled if one.opname == "LOAD_GLOBAL"},
            parts,
        )


def nested(code: CodeType) -> Iterator[CodeType]:
    if code.co_name == "__annotate__":  # Python 3.14 stores a key for each annotated field there.
        return
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def _start(instruction: dis.Instruction) -> object:
    where = instruction.positions
    return where and (where.lineno, where.col_offset)
