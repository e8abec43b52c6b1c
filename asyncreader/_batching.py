"""Batches by size: what a reader's `batching=` takes."""

from __future__ import annotations

import abc
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .base.checks import whole
from .base.errors import ConfigError, SampleError
from .core.forming import BudgetFormer, FitFormer, Former, FormingMark, PackedRows, SplitFormer
from .data.context import Context, Sample
from .data.values import as_array
from .ops import Operator


class Batching(Operator, abc.ABC):
    """It is also the chain's last step, so that a sample that fits no batch fails alone."""

    uses_globals = False
    copies_much = True
    records_at_once: int
    """In a step of the plan. Saved states depend on it."""

    def __init__(self, fields: str | Sequence[str], window: int) -> None:
        self.fields = (fields,) if isinstance(fields, str) else tuple(fields)
        if not self.fields or not all(isinstance(name, str) for name in self.fields):
            raise ConfigError(f"{type(self).__name__} takes a field's name or several: {fields!r}")
        self.window = whole("window", window, 1)

    @abc.abstractmethod
    def former(
        self, start: FormingMark, batch_size: int | None, key: tuple[Any, ...]
    ) -> Former: ...

    def _array(self, sample: Sample, name: str) -> Any:
        if name not in sample:
            raise SampleError(f"{self!r} needs {name!r}, but the sample has {list(sample)}.")
        array = np.asarray(as_array(sample[name]))
        if not array.ndim or array.dtype.kind not in "biufc":
            raise SampleError(
                f"{self!r} needs a list or an array of numbers in {name!r}, not "
                f"{type(sample[name]).__name__}."
            )
        return array


class Pack(Batching):
    """Fills rows of `length` with the integers in `fields`, which are equally long in a sample.

    A batch has those fields, "positions" and "segments", as int64 (batch_size, length). With
    `split`, a sample that does not fit goes on in the next row. Without, each stays whole, and
    `window` of them are fitted together at a time. `fill` pads, and may be a dict by field.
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
        fill: int | Mapping[str, int] = 0,
    ) -> None:
        super().__init__(fields, window)
        self.length, self.split = whole("length", length, 1), bool(split)
        fills = fill if isinstance(fill, Mapping) else dict.fromkeys(self.fields, fill)
        are_whole = all(isinstance(value, numbers.Integral) for value in fills.values())
        if not (are_whole and set(fills) <= set(self.fields)):
            raise ConfigError(f"fill must be an integer, or one for some of the fields: {fill!r}")
        if taken := {"positions", "segments"}.intersection(self.fields):
            raise ConfigError(
                f"Pack makes {taken.pop()!r} itself, so give that field another name."
            )
        self._rows = PackedRows(self.fields, self.length, [fills.get(n, 0) for n in self.fields])

    def __repr__(self) -> str:
        how = "" if self.split else f", split=False, window={self.window}"
        return f"Pack({', '.join(map(repr, self.fields))}, {self.length}{how})"

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        packed, lengths = {}, set()
        for name in self.fields:
            array = self._array(sample, name)
            if array.ndim != 1 or (array.size and array.dtype.kind not in "biu"):
                found = f"{array.dtype}{list(array.shape)}"
                raise SampleError(f"{self!r} packs a row of integers, but {name!r} is {found}.")
            packed[name] = array.astype(np.int64, copy=False).tobytes()
            lengths.add(len(array))
        if len(lengths) > 1:
            raise SampleError(f"{self!r} needs fields of one length, not of {sorted(lengths)}.")
        if not self.split and (length := lengths.pop()) > self.length:
            raise SampleError(f"its {length:,} values do not fit {self!r}. Cut it, or allow split")
        return packed

    def former(self, start: FormingMark, batch_size: int | None, key: tuple[Any, ...]) -> Former:
        assert batch_size is not None
        if self.split:
            return SplitFormer(start, batch_size, self._rows)
        return FitFormer(start, batch_size, self.window, self._rows)


class Buckets(Batching):
    """Batches samples of similar length, so that rows × the longest is at most `budget`.

    The length is that of the first of `fields`. Each is padded with `fill` to its longest in the
    batch, beside a field such as "audio_length". `window` samples are sorted at a time.
    """

    records_at_once = 64

    def __init__(
        self, fields: str | Sequence[str], budget: int, *, window: int = 1024, fill: float = 0
    ) -> None:
        super().__init__(fields, window)
        self.budget, self.fill = whole("budget", budget, 1), fill
        if not isinstance(fill, numbers.Real):
            raise ConfigError(f"fill must be a number, not {fill!r}.")

    def __repr__(self) -> str:
        return f"Buckets({', '.join(map(repr, self.fields))}, {self.budget}, window={self.window})"

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        sample = sample | {name: self._array(sample, name) for name in self.fields}
        if (length := len(sample[self.fields[0]])) > self.budget:
            raise SampleError(f"its length, {length:,}, is over the budget of {self!r}")
        return sample

    def former(self, start: FormingMark, batch_size: int | None, key: tuple[Any, ...]) -> Former:
        return BudgetFormer(
            start, self.window, self.fields, self.budget, batch_size, self.fill, key
        )
