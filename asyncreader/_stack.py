"""The default way from samples to a batch's fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ._errors import ReaderError

_NUMBERS = (int, float, complex, np.number, np.bool_)


class RowError(ReaderError):
    """Some samples of a batch are at fault. A reader adds their names, given their `rows`."""

    def __init__(self, message: str, rows: Sequence[int] = ()) -> None:
        super().__init__(message)
        self.rows = tuple(rows)


def field_names(samples: Sequence[Mapping[str, Any]]) -> list[str]:
    first = samples[0].keys()
    for row, sample in enumerate(samples):
        if sample.keys() != first:
            odd = ", ".join(sorted(map(repr, sample.keys() ^ first)))
            raise RowError(f"only one of two samples in a batch has the field {odd}", (0, row))
    return list(first)


def check_shapes(name: str, shapes: Sequence[tuple[int, ...] | None]) -> None:
    """`None` stands for a value that is no array."""
    for row, shape in enumerate(shapes):
        if shape != shapes[0]:
            one, other = ("no array" if s is None else f"shape {s}" for s in (shapes[0], shape))
            raise RowError(
                f"{name!r} cannot be stacked: it has {one} in one sample and {other} in another. "
                "Add a resize, crop or pad before batching, or pass collate=",
                (0, row),
            )


def shape_of(value: Any) -> tuple[int, ...] | None:
    if isinstance(value, np.ndarray):
        return tuple(value.shape)
    return () if isinstance(value, _NUMBERS) else None


def stack_column(name: str, values: Sequence[Any]) -> Any:
    """Numbers and arrays become one array; anything else stays a list."""
    kinds = set(map(type, values))
    if any(issubclass(kind, np.ndarray) for kind in kinds):
        check_shapes(name, [shape_of(value) for value in values])
        return np.array(values)
    if all(issubclass(kind, _NUMBERS) for kind in kinds):
        column = np.array(values)
        if column.dtype != object:
            return column
    return list(values)
