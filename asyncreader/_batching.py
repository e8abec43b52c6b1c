"""Batches by size: what `batching=` takes."""

from __future__ import annotations

import abc
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .base.arrays import Array
from .base.checks import whole
from .base.errors import ConfigError, SampleError
from .core.forming import BudgetFormer, FitFormer, Former, FormingMark, PackedRows, SplitFormer
from .core.padding import padded_columns
from .data.context import Context, Sample
from .data.stack import stack_column
from .data.values import as_array
from .ops import Operator

_EXACT_IN_FLOATS, _MOST_INT64 = 2**53, 2**63 - 1


class Batching(Operator, abc.ABC):
    """It is also the chain's last step, so that a sample that fits no batch fails alone."""

    uses_globals = False
    copies_much = True
    records_at_once: int
    """In a step of the plan. Saved states depend on it."""

    def __init__(self, fields: str | Sequence[str], fill: float | Mapping[str, float]) -> None:
        self.fields = (fields,) if isinstance(fields, str) else tuple(fields)
        if not self.fields or not all(isinstance(name, str) for name in self.fields):
            raise ConfigError(f"{type(self).__name__} takes a field's name or several: {fields!r}")
        given = fill if isinstance(fill, Mapping) else dict.fromkeys(self.fields, fill)
        are_numbers = all(isinstance(value, numbers.Real) for value in given.values())
        if not (are_numbers and set(given) <= set(self.fields)):
            raise ConfigError(f"fill must be a number, or one for some of the fields: {fill!r}")
        self.fills = {name: given.get(name, 0) for name in self.fields}

    @abc.abstractmethod
    def former(
        self, start: FormingMark, batch_size: int | None, key: tuple[Any, ...]
    ) -> Former: ...

    def _array(self, sample: Sample, name: str) -> Array:
        if name not in sample:
            raise SampleError(f"{self!r} needs {name!r}, but the sample has {list(sample)}.")
        array = value = sample[name]
        if type(value) is not np.ndarray:
            if np.ma.is_masked(value):
                raise SampleError(f"{self!r} cannot keep the mask of {name!r}. Fill it first.")
            array = np.asarray(as_array(value))
            is_large = array.dtype.kind == "f" and (abs(array) >= _EXACT_IN_FLOATS).any()
            if is_large and isinstance(value, list | tuple) and array.tolist() != list(value):
                raise SampleError(f"no array holds all the integers in {name!r} exactly")
        if not array.ndim or array.dtype.kind not in "biufc":
            raise SampleError(
                f"{self!r} needs a list or an array of numbers in {name!r}, not "
                f"{type(value).__name__}."
            )
        found: Array = array
        return found


class Pack(Batching):
    """Fills rows of `length` with the integers in `fields`, which are equally long in a sample.

    A batch has those fields, "positions" and "segments", as int64 (batch_size, length). With
    `split`, a sample that does not fit goes on in the next row. Without, each stays whole, and
    `window` of them are fitted together at a time. `fill` pads, and may be a dict by field.
    A field that has a float there, such as a loss's weights, is packed as float64.
    """

    copies_much = False
    records_at_once = 256

    def __init__(
        self,
        fields: str | Sequence[str],
        length: int,
        *,
        split: bool = True,
        window: int = 1024,
        fill: int | Mapping[str, float] = 0,
    ) -> None:
        super().__init__(fields, fill)
        self.window = whole("window", window, 1)
        self.length, self.split = whole("length", length, 1), bool(split)
        if not isinstance(fill, Mapping | numbers.Integral):
            raise ConfigError(f"fill must be an integer, or a dict by field, not {fill!r}.")
        if taken := {"positions", "segments"}.intersection(self.fields):
            raise ConfigError(
                f"Pack makes {taken.pop()!r} itself, so give that field another name."
            )
        fills = [
            np.int64(each) if isinstance(each, numbers.Integral) else np.float64(each)
            for each in self.fills.values()
        ]
        self._dtypes = {name: each.dtype for name, each in zip(self.fills, fills, strict=True)}
        self._rows = PackedRows(self.fields, self.length, fills)

    def __repr__(self) -> str:
        how = "" if self.split else f", split=False, window={self.window}"
        return f"Pack({', '.join(map(repr, self.fields))}, {self.length}{how})"

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        packed, length = {}, None
        for name, dtype in self._dtypes.items():
            array: Any = sample.get(name)
            if type(array) is not np.ndarray or array.dtype != dtype or array.ndim != 1:
                array = self._converted(self._array(sample, name), name, dtype)
            if length is not None and len(array) != length:
                lengths = sorted([length, len(array)])
                raise SampleError(f"{self!r} needs fields of one length, not of {lengths}.")
            packed[name], length = array.tobytes(), len(array)
        if not self.split and length and length > self.length:
            raise SampleError(f"its {length:,} values do not fit {self!r}. Cut it, or allow split")
        return packed

    def _converted(self, array: Array, name: str, dtype: np.dtype[Any]) -> Array:
        if array.ndim != 1 or (array.size and not np.can_cast(array.dtype, dtype, "same_kind")):
            found = f"{array.dtype}{list(array.shape)}"
            hint = f" For floats, give fill={{{name!r}: 0.0}}." * (array.ndim == 1)
            raise SampleError(f"{self!r} packs a row of integers, but {name!r} is {found}.{hint}")
        if array.dtype == np.uint64 and int(array.max(initial=0)) > _MOST_INT64:
            raise SampleError(f"{self!r} packs int64, but {name!r} has {array.max()}.")
        return array.astype(dtype, copy=False)

    def former(self, start: FormingMark, batch_size: int | None, key: tuple[Any, ...]) -> Former:
        assert batch_size is not None
        if self.split:
            return SplitFormer(start, batch_size, self._rows)
        return FitFormer(start, batch_size, self.window, self._rows)


class Buckets(Batching):
    """Batches samples of similar length, so that rows × the longest is at most `budget`.

    The length is that of the first of `fields`. Each is padded to its longest in the batch, beside
    a field such as "audio_length". `fill` pads, and may be a dict by field. `window` samples are
    sorted at a time: by default 1,024, or as many more as fill 40 batches.
    """

    records_at_once = 64

    def __init__(
        self,
        fields: str | Sequence[str],
        budget: int,
        *,
        window: int | None = None,
        fill: float | Mapping[str, float] = 0,
    ) -> None:
        super().__init__(fields, fill)
        self.window = None if window is None else whole("window", window, 1)
        self.budget = whole("budget", budget, 1)

    def __repr__(self) -> str:
        return f"Buckets({', '.join(map(repr, self.fields))}, {self.budget}, window={self.window})"

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        sample = sample | {name: self._array(sample, name) for name in self.fields}
        if (length := len(sample[self.fields[0]])) > self.budget:
            raise SampleError(f"its length, {length:,}, is over the budget of {self!r}")
        for name in self.fields:
            if (own := f"{name}_length") in sample and sample[own] != len(sample[name]):
                raise SampleError(f"{self!r} makes {own!r} itself, so give yours another name.")
        return sample

    def collate(self, samples: list[Sample]) -> dict[str, Any]:
        """For a Batcher, whose samples agree in all but their lengths."""
        padded = padded_columns(samples, range(len(samples)), self.fills)
        others = (name for name in samples[0] if name not in padded)
        return {
            name: stack_column(name, [one[name] for one in samples]) for name in others
        } | padded

    def former(self, start: FormingMark, batch_size: int | None, key: tuple[Any, ...]) -> Former:
        return BudgetFormer(start, self.window, self.fills, self.budget, batch_size, key)
