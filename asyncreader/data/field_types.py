"""The types of a stream's fields, where they are known before its batches are formed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

FieldTypes: TypeAlias = dict[str, type | None]
"""One of `_KINDS`, `object` for any other or a mix, or None where only nulls were seen."""

FIRST_RECORDS = 1000
"""How many records the fields are learnt from, where no schema tells them."""

MOST_FIELDS = 1000
"""With more, the keys are data."""

_KINDS = {int, np.uint64, float, bool, str, bytes}


def common_type(kinds: Iterable[type | None]) -> type | None:
    found = set(kinds) - {None, type(None)}
    if len(found) > 1 and found <= {int, np.uint64, float}:
        return float if float in found else np.uint64
    return object if len(found) > 1 or not found <= _KINDS else next(iter(found), None)


def joined_types(each: Iterable[Mapping[str, type | None]]) -> FieldTypes:
    """Every field that any of them has, with a type that holds all its values."""
    kinds: dict[str, set[type | None]] = {}
    for types in each:
        for name, kind in types.items():
            kinds.setdefault(name, set()).add(kind)
    return {name: common_type(found) for name, found in kinds.items()}


def types_in(record: Mapping[str, Any]) -> FieldTypes:
    return {
        name: np.uint64 if type(value) is int and 1 << 63 <= value < 1 << 64 else type(value)
        for name, value in record.items()
    }
