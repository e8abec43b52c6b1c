"""Typed slots, which check and convert the fields of a batch."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..base.errors import ConfigError, explain
from ..data.ragged import Ragged
from ..data.stack import field_names, stack_column
from ..ops import Operator
from ._errors import FeedError, FeedOverflowError, FeedTypeError
from ._rows import NotASequence, unnest

_DTYPES = ("bool", "uint8", "int32", "int64", "float16", "float32", "float64")
_BAD_VALUE = (TypeError, ValueError, ArithmeticError)


@dataclass(frozen=True, init=False)
class Slot:
    """What one field of a batch must be.

    `shape` is that of the whole batch, or of all its rows if the field is nested; a negative or
    None entry is free, and `()` takes any shape. `level` counts the levels of varying length.
    """

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    level: int

    def __init__(
        self, name: str, shape: Iterable[int | None], dtype: DTypeLike, level: int = 0
    ) -> None:
        if not isinstance(name, str):
            raise ConfigError(f"a slot's name is a string, not {name!r}")
        try:
            sizes = tuple(-1 if size is None else max(operator.index(size), -1) for size in shape)
        except TypeError:
            raise ConfigError(
                f"slot {name!r}: a shape is a list of integers such as [-1, 3], not {shape!r}"
            ) from None
        if not isinstance(level, int | np.integer) or level < 0:
            raise ConfigError(f"slot {name!r}: the level is an integer from 0 up, not {level!r}")
        vars(self).update(name=name, shape=sizes, dtype=_as_dtype(name, dtype), level=int(level))


def _as_dtype(name: str, given: DTypeLike) -> np.dtype[Any]:
    try:
        # np.dtype(None) is float64, which nobody asked for.
        if given is not None and (found := np.dtype(given).name) in _DTYPES:
            return np.dtype(found)
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"slot {name!r}: the dtype {given!r} is not one of {', '.join(_DTYPES)}")


class Feeder:
    """Turns samples into one new array for each slot, or a `Ragged` for a nested slot.

    A number that its slot cannot hold is an error. With `exact=False` it is cast as NumPy casts.
    """

    def __init__(self, slots: Iterable[Slot], *, exact: bool = True) -> None:
        if not isinstance(slots, Iterable) or isinstance(slots, str | Mapping):
            raise ConfigError(f"slots must be a list of feed.Slot, not {slots!r}")
        self.slots, self._exact = tuple(slots), exact
        names = set()
        for slot in self.slots:
            if not isinstance(slot, Slot):
                raise ConfigError(f"slots must be a list of feed.Slot, but one is {slot!r}")
            if slot.name in names:
                raise ConfigError(f"two slots are named {slot.name!r}")
            names.add(slot.name)

    def feed(self, samples: Iterable[Sequence[Any] | Mapping[str, Any]]) -> dict[str, Any]:
        """Convert one batch. A sample has a field for each slot, in slot order or by name."""
        rows: list[Any] = list(samples)
        if not set(map(type, rows)) <= {tuple, list} or set(map(len, rows)) != {len(self.slots)}:
            rows = [self._fields(sample, row) for row, sample in enumerate(rows)]
        return {
            slot.name: _convert(slot, list(map(operator.itemgetter(position), rows)), self._exact)
            for position, slot in enumerate(self.slots)
        }

    def _fields(self, sample: Any, row: int) -> Sequence[Any]:
        names = [slot.name for slot in self.slots]
        if isinstance(sample, Mapping):
            for name in names:
                if name not in sample:
                    raise FeedError(f"no such field among {list(sample)}", slot=name, rows=[row])
            return [sample[name] for name in names]
        is_array = isinstance(sample, np.ndarray) and sample.ndim > 0
        if isinstance(sample, str | bytes) or not (is_array or isinstance(sample, Sequence)):
            raise FeedTypeError(
                f"a sample is a tuple, list or dict of fields, not {type(sample).__name__}",
                rows=[row],
            )
        if len(sample) != len(names):
            raise FeedError(f"its field count is {len(sample)}, for the slots {names}", rows=[row])
        return list(sample)


class SlotCollate(Operator):
    """A reader's collate function: slots convert their fields, and the others are stacked."""

    uses_globals = False

    def __init__(self, slots: Iterable[Slot]) -> None:
        self._feeder = Feeder(slots)

    def __call__(self, samples: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
        fields = self._feeder.feed(samples)
        for name in field_names(samples) if samples else ():
            if name not in fields:
                fields[name] = stack_column(name, [sample[name] for sample in samples])
        return fields


def _convert(slot: Slot, column: list[Any], exact: bool) -> NDArray[Any] | Ragged:
    try:
        rows, lengths = unnest(column, slot.level, slot.dtype, exact)
    except _BAD_VALUE as error:
        raise _blame(slot, column, error, exact) from error
    try:
        rows = _fit(rows, slot)
    except ValueError as error:
        # All rows have one shape, so the first sample that has any shows the fault.
        culprit = _first_with_rows(lengths) if len(rows) else []
        raise FeedError(str(error), slot=slot.name, rows=culprit) from None
    return Ragged(rows, lengths) if lengths else rows


def _fit(rows: NDArray[Any], slot: Slot) -> NDArray[Any]:
    shape = slot.shape
    if rows.ndim == len(shape):
        if all(size in (-1, found) for size, found in zip(shape, rows.shape, strict=True)):
            return rows
        problem = "differs from"
    elif not shape or shape.count(-1) > 1:
        return rows
    else:
        try:
            fitted = rows.reshape(shape)
        except ValueError:
            problem = "cannot be reshaped to"
        else:
            # Other slots, and this one's lengths, count on the number of rows.
            if len(fitted) == len(rows) or (shape[0] != -1 and not slot.level):
                return fitted
            problem = f"would go from {len(rows)} rows to {len(fitted)} if reshaped to"
    raise ValueError(f"the batch's shape {list(rows.shape)} {problem} the slot's {list(shape)}")


def _first_with_rows(lengths: list[NDArray[np.int64]]) -> list[int]:
    position = 0
    for level in reversed(lengths):
        position = int(np.searchsorted(level.cumsum(), position, side="right"))
    return [position]


def _blame(slot: Slot, column: list[Any], error: Exception, exact: bool) -> FeedError:
    """Convert a failed column again, sample by sample, to find the one at fault."""
    first: tuple[int, tuple[int, ...]] | None = None
    for row, field in enumerate(column):
        try:
            rows, _ = unnest([field], slot.level, slot.dtype, exact)
        except _BAD_VALUE as cause:
            return _describe(slot, cause, [row])
        if len(rows):
            first = first or (row, rows.shape[1:])
            if rows.shape[1:] != first[1]:
                advice = "Make them equal, or raise the slot's level"
                return FeedError(
                    f"rows differ in shape: {list(rows.shape[1:])} here, but {list(first[1])} in "
                    f"sample {first[0]}. {advice}",
                    slot=slot.name,
                    rows=[row, first[0]],
                )
    return _describe(slot, error, [])


def _describe(slot: Slot, cause: Exception, rows: list[int]) -> FeedError:
    if isinstance(cause, NotASequence):
        reason = f"level {slot.level} needs a sequence, but {cause}"
    else:
        reason = f"cannot convert to an array of {slot.dtype}: {explain(cause)}"
    if isinstance(cause, OverflowError):
        return FeedOverflowError(reason, slot=slot.name, rows=rows)
    kind = FeedTypeError if isinstance(cause, TypeError) else FeedError
    return kind(reason, slot=slot.name, rows=rows)
