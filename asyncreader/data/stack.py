"""The default way from samples to a batch's fields."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..base.errors import ReaderError
from .ragged import Ragged, Rows

_NUMBERS = (int, float, complex, np.number, np.bool_)
_DTYPES: dict[object, Any] = {int: np.int64, float: np.float64, bool: bool, np.uint64: np.uint64}
_CHEAP_COPY_BYTES = 1 << 20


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


def stack_column(name: str, values: Sequence[Any], *, nulls: bool = False) -> Any:
    """Numbers and arrays become one array, and `Rows` a Ragged; anything else stays a list.

    With `nulls`, a None among them changes nothing of that: its row is left blank.
    """
    kinds = set(map(type, values))
    if nulls and type(None) in kinds and len(kinds) > 1:
        return _around_nulls(name, values)
    if Rows in kinds and all(shapes := list(map(shape_of, values))):
        return _ragged(name, values, shapes)
    if any(issubclass(kind, np.ndarray) for kind in kinds):
        check_shapes(name, [shape_of(value) for value in values])
        masked = any(issubclass(kind, np.ma.MaskedArray) for kind in kinds)
        column = np.ma.stack(values) if masked else np.array(values)
        if (row := _first_rounded(column, values)) is not None:
            raise RowError(
                f"{name!r} cannot be stacked: as {column.dtype}, which the other samples need, its "
                "integers would be rounded. Give all samples one dtype",
                (row, 0) if row else (0, len(values) - 1),
            )
        return column
    if not all(issubclass(kind, _NUMBERS) for kind in kinds):
        return list(values)
    column = np.array(values)
    if column.dtype.kind == "f" and all(issubclass(kind, int | np.integer) for kind in kinds):
        # NumPy rounds them if some are beyond int64.
        whole = [int(value) for value in values]
        return np.array(whole, np.uint64) if min(whole) >= 0 else list(values)
    exact = column.dtype != object and (len(kinds) == 1 or _first_rounded(column, values) is None)
    return column if exact else list(values)


def as_type(name: str, column: Any, kind: type | None, *, converts: bool) -> Any:
    """A stacked column as its field's type demands, where its values could not show that.

    Unless it `converts`, only nulls are given that type.
    """
    if type(column) is list and kind in _DTYPES:
        if all(value is None for value in column):
            return _blank((len(column),), np.dtype(_DTYPES[kind]))
        column = stack_column(name, column, nulls=True)
    if not (converts and isinstance(column, np.ndarray) and column.ndim == 1):
        return column
    if kind is object:
        return column.tolist()
    if column.dtype != np.int64 or kind not in (float, np.uint64):
        return column
    values = np.ma.filled(column, 0)
    if (converted := values.astype(_DTYPES[kind])).tolist() != values.tolist():
        return column
    if not np.ma.is_masked(column):
        return converted
    masked = np.ma.masked_array(converted, np.ma.getmask(column))
    return masked.filled(np.nan) if kind is float else masked


def _around_nulls(name: str, values: Sequence[Any]) -> Any:
    rows = [row for row, value in enumerate(values) if value is not None]
    if isinstance(first := values[rows[0]], Rows):
        return stack_column(name, [first[:0] if value is None else value for value in values])
    try:
        present = stack_column(name, [values[row] for row in rows])
    except RowError as error:
        raise RowError(str(error), [rows[row] for row in error.rows]) from None
    if not isinstance(present, np.ndarray):
        return list(values)
    shape = len(values), *present.shape[1:]
    column = _blank(shape, present.dtype, masked=isinstance(present, np.ma.MaskedArray))
    column[rows] = present
    return column


def _blank(shape: tuple[int, ...], dtype: np.dtype[Any], *, masked: bool = False) -> Any:
    """Under a mask lies -1 where it can, which is no class even if the mask gets lost."""
    if dtype.kind in "fc":
        values = np.full(shape, np.nan, dtype)
        return np.ma.masked_array(values, True) if masked else values
    values = np.full(shape, -1, dtype) if dtype.kind == "i" else np.zeros(shape, dtype)
    return np.ma.masked_array(values, True)


def _ragged(name: str, values: Sequence[Any], shapes: Sequence[Any]) -> Ragged:
    # An empty list says nothing of its rows' shape or dtype, so only the others count.
    filled = [row for row, shape in enumerate(shapes) if shape[0]] or [0]
    for row in filled:
        if shapes[row][1:] != shapes[filled[0]][1:]:
            raise RowError(
                f"{name!r} cannot be batched: it has shape {shapes[filled[0]]} in one sample and "
                f"{shapes[row]} in another. Masks of several sizes need ops.PadBatch",
                (filled[0], row),
            )
    rows = np.concatenate([np.asarray(values[row]) for row in filled])
    return Ragged(on_cache_line(rows), [[shape[0] for shape in shapes]])


def _first_rounded(column: Any, values: Sequence[Any]) -> int | None:
    """The first row whose integers did not survive being stacked with floats."""
    if column.dtype.kind in "fc":
        for row, value in enumerate(map(np.asarray, values)):
            wide = value.dtype.kind in "iu" and value.itemsize == 8
            if wide and value.tolist() != np.asarray(column[row]).tolist():
                return row
    return None


def on_cache_line(value: Any) -> Any:
    """JAX adopts an array without a copy only if it starts on a 64-byte boundary."""
    if type(value) is not np.ndarray or value.dtype.hasobject or value.nbytes > _CHEAP_COPY_BYTES:
        return value
    if value.__array_interface__["data"][0] % 64 == 0:
        return value
    room = np.empty(value.nbytes + 64, np.uint8)
    copy = np.ndarray(value.shape, value.dtype, room, -room.__array_interface__["data"][0] % 64)
    copy[...] = value
    return copy
