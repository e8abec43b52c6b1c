"""Cuts a model's output into a row for each caller."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ...base.errors import ReaderError


def split(output: Any, count: int, row_lists: set[str], name: str = "output") -> list[Any]:
    """Arrays, tensors and lists hold rows. Dicts and tuples hold several such outputs.

    `row_lists` gathers the names of the lists that have shown that they hold rows.
    """
    if isinstance(output, Mapping):
        columns = {
            key: split(part, count, row_lists, f"{name}[{key!r}]") for key, part in output.items()
        }
        return [{key: column[row] for key, column in columns.items()} for row in range(count)]
    if isinstance(output, tuple) and any(_length(part) is not None for part in output):
        parts = [
            split(part, count, row_lists, f"{name}[{place}]") for place, part in enumerate(output)
        ]
        # Named tuples keep their names: Python's, and C's, which torch.topk returns.
        plain = type(output) if hasattr(output, "n_fields") else tuple
        make = getattr(output, "_make", plain)
        return [make(row) for row in zip(*parts, strict=True)]
    if isinstance(output, list) and name not in row_lists:
        if not all(hasattr(part, "shape") and _length(part) == count for part in output):
            row_lists.add(name)
        elif len(output) > 1:  # Taken as rows, each caller could get the others' results.
            raise ReaderError(
                f"The model's {name} is a list of {len(output)} arrays with a row for each record, "
                "so it may hold several outputs, as ONNX Runtime's does. Return tuple(outputs) if "
                "so. If each array is one record's, stack them, or put each in a dict."
            )
    if (length := _length(output)) != count:
        found = f"is {type(output).__name__}, with no" if length is None else f"has {length}"
        raise ReaderError(
            f"The model's {name} {found} rows, but its batch has {count}. Return an array, a "
            "tensor or a list with one row for each record, or a tuple or dict of those."
        )
    return [_own(output[row]) for row in range(count)]


def _length(value: Any) -> int | None:
    if isinstance(value, str | bytes) or not hasattr(value, "__getitem__"):
        return None
    if hasattr(value, "shape") and len(value.shape) == 0:
        return None
    return len(value) if hasattr(value, "__len__") else None


def _own(row: Any) -> Any:
    """A view would hold the whole batch, and change if the model fills its buffer again."""
    if type(row) is dict:
        return {key: _own(part) for key, part in row.items()}
    if type(row) is tuple:
        return tuple(map(_own, row))
    copy = getattr(row, "clone", None) or getattr(row, "copy", None)
    return copy() if copy is not None and hasattr(row, "shape") else row
