"""Unnesting and stacking, without a Python call per element.

These functions work on a whole column and do not know which sample is at fault when they raise.
"""

from __future__ import annotations

import array
import math
from collections.abc import Callable, Mapping, Sequence, Set
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data.ragged import refuse_overflow

_PLAIN = frozenset({list, tuple})


class NotASequence(TypeError):
    """A field is nested less deeply than its slot says."""


def unnest(
    column: Sequence[Any], level: int, dtype: np.dtype[Any], exact: bool
) -> tuple[NDArray[Any], list[NDArray[np.int64]]]:
    """A new array of the rows that lie below `level` levels, and the lengths at each level."""
    if np.ma.MaskedArray in set(map(type, column)) and any(map(np.ma.is_masked, column)):
        raise ValueError("a slot cannot hold a mask: fill the masked values first")
    lengths = []
    sequences: Sequence[Any] = column if level else [column]
    for depth in range(level):
        if depth:
            sequences = list(chain.from_iterable(sequences))
        lengths.append(_measure(sequences, depth))
    if exact:
        _refuse_other_kinds(sequences, dtype)
    # NumPy only warns when it makes an integer of an array's NaN, or infinity of a number.
    whole = dtype.kind in "iu"
    with np.errstate(invalid="raise" if whole else "ignore", over="raise" if exact else None):
        return _join(sequences, dtype, exact and whole), lengths


def _refuse_other_kinds(sequences: Sequence[Any], dtype: np.dtype[Any]) -> None:
    """By the first element. NumPy would drop imaginary parts, and take "0" for true."""
    first: Any = next(filter(len, sequences), None)
    while type(first) in _PLAIN and first:
        first = first[0]
    kind = np.asarray(first).dtype.kind
    if kind == "c" or (kind == "U" and dtype.kind == "b"):
        what = "complex numbers" if kind == "c" else "text"
        raise TypeError(f"{dtype} cannot hold {what}. Convert the field first")


def _measure(sequences: Sequence[Any], depth: int) -> NDArray[np.int64]:
    for kind in set(map(type, sequences)):
        if issubclass(kind, str | Mapping | Set) or not hasattr(kind, "__len__"):
            raise NotASequence(f"found {kind.__name__} at depth {depth}")
    try:
        return np.fromiter(map(len, sequences), np.int64, len(sequences))
    except TypeError as error:
        raise NotASequence(f"found an array without axes at depth {depth}") from error


def _join(sequences: Sequence[Any], dtype: np.dtype[Any], checked: bool) -> NDArray[Any]:
    """Stack the rows of all sequences. An empty sequence has no rows, so its shape is ignored."""
    filled = list(filter(len, sequences))
    kinds = set(map(type, filled))
    if not filled:
        return np.empty(0, dtype)
    if kinds <= _PLAIN:
        return _stack(filled, dtype, checked)
    if kinds != {np.ndarray} or any(rows.dtype.hasobject for rows in filled):
        filled = [_as_array(rows, dtype, checked) for rows in filled]

    def joined(dtype: np.dtype[Any]) -> NDArray[Any]:
        # Left alone, concatenate would keep the layout of transposed inputs.
        out = np.empty((sum(map(len, filled)), *filled[0].shape[1:]), dtype)
        return np.concatenate(filled, out=out, casting="unsafe")

    if checked and not all(np.can_cast(given, dtype) for given in {rows.dtype for rows in filled}):
        return _unchanged(joined, dtype)
    return joined(dtype)


def _unchanged(make: Callable[[np.dtype[Any]], NDArray[Any]], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Integers, of which NumPy has cut no fraction off and wrapped none around."""
    rows, given = make(dtype), make(np.dtype(np.float64))
    if (changed := given[rows != given]).size:
        kind = OverflowError if (value := float(changed[0])).is_integer() else ValueError
        raise kind(f"{dtype} cannot hold {value:.12g}. Round or cast it first, if that is meant")
    return rows


def _as_array(rows: Any, dtype: np.dtype[Any], checked: bool) -> NDArray[Any]:
    if hasattr(rows, "__array__") and not (found := np.asarray(rows)).dtype.hasobject:
        return found
    return _stack([rows], dtype, checked)


def _stack(sequences: list[Any], dtype: np.dtype[Any], checked: bool) -> NDArray[Any]:
    """np.array of the sequences' rows; faster for nested lists, whose shape it need not find."""
    shape = [sum(map(len, sequences))]
    inner = sequences
    while type(first := next(iter(inner[0]))) in _PLAIN and first:
        inner = list(chain.from_iterable(inner))
        if not set(map(type, inner)) <= _PLAIN or set(map(len, inner)) != {len(first)}:
            break
        shape.append(len(first))
    if type(first) is int and dtype.kind in "iu" and (ids := _read_ids(inner, dtype)) is not None:
        return ids.reshape(shape)
    refuse_overflow(chain.from_iterable(sequences), dtype)

    def stacked(dtype: np.dtype[Any]) -> NDArray[Any]:
        # Anything is true or false, so for bool np.fromiter would take a list for a number.
        if type(first) in (int, float) and dtype.kind != "b":
            return np.fromiter(chain.from_iterable(inner), dtype, math.prod(shape)).reshape(shape)
        return np.array(list(chain.from_iterable(sequences)), dtype, order="C")

    return _unchanged(stacked, dtype) if checked else stacked(dtype)


def _read_ids(lists: list[Any], dtype: np.dtype[Any]) -> NDArray[Any] | None:
    """The lists' elements, if all are integers that fit; otherwise NumPy must decide.

    An unsigned array.array reads Python integers three times as fast as NumPy or a signed one.
    """
    for code in "Qq":
        buffer = array.array(code)
        try:
            for elements in lists:
                buffer.fromlist(elements)
        except (TypeError, OverflowError):
            continue
        ids, limits = np.frombuffer(buffer, code), np.iinfo(dtype)
        if int(ids.max()) <= limits.max and (code == "Q" or int(ids.min()) >= limits.min):
            return ids.view(np.int64).astype(dtype, copy=False)
    return None
