"""Pads samples' arrays to the longest of a batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..base.arrays import Array
from ..data.context import Sample
from .columns import Columns


def padded_columns(
    samples: Sequence[Sample], indices: Sequence[int], fills: Mapping[str, float]
) -> Columns:
    """Each field of `fills`, and its lengths. A `ValueError` names samples by their `indices`."""
    columns: Columns = {}
    for name, fill in fills.items():
        arrays = [sample[name] for sample in samples]
        # An empty list has neither the others' type nor their shape.
        filled = [
            (index, array) for index, array in zip(indices, arrays, strict=True) if len(array)
        ]
        first_index, first = filled[0] if filled else (indices[0], arrays[0])
        dtype = _dtype_for({first.dtype, *(array.dtype for _, array in filled)}, fill)
        lengths = columns[f"{name}_length"] = np.array(list(map(len, arrays)), np.int64)
        for index, array in filled:
            if array.shape[1:] != first.shape[1:]:
                raise ValueError(
                    f"{name!r} may vary in its first axis only, but has shape {first.shape} in "
                    f"sample {first_index} and {array.shape} in sample {index}"
                )
            if array.dtype != dtype and _is_rounded(array, dtype):
                raise ValueError(
                    f"sample {index}'s integers in {name!r} would be rounded to {dtype}"
                )
        column = columns[name] = np.empty((len(arrays), lengths.max(), *first.shape[1:]), dtype)
        for row, array in zip(column, arrays, strict=True):
            if length := len(array):
                row[:length] = array
            row[length:] = fill
    return columns


def _dtype_for(dtypes: set[np.dtype[Any]], fill: float) -> np.dtype[Any]:
    """Wide enough for the fill too, as -100 among uint16 tokens."""
    dtype: np.dtype[Any] = np.result_type(*dtypes)
    if dtype.kind in "fc":
        return dtype
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not float(fill).is_integer():
        return np.dtype(np.float64)
    return dtype if low <= fill <= high else np.promote_types(dtype, np.int64)


def _is_rounded(array: Array, dtype: np.dtype[Any]) -> bool:
    return array.dtype.kind in "iu" and array.astype(dtype).tolist() != array.tolist()
