"""Forms batches after the steps, from samples in order: by count, by packing, or by a budget.

A former numbers the samples that it is given. Its `mark` says from which of them a new one must be
given them again, to go on with the same batches.
"""

from __future__ import annotations

import abc
import bisect
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..base.errors import ReaderError
from ..data.context import Sample
from ..order import permute
from .columns import Columns
from .padding import padded_columns

_CHECK_PRIME = 2**31 - 1

TOKEN_BYTES = 8
"""A field to be packed comes as the bytes of 64-bit values, which are the quickest to send."""

# Padding follows from how many batches are cut from a window. These leave about 5 %.
_LEAST_WINDOW, _WINDOW_BATCHES = 1024, 40


class FormingMark(NamedTuple):
    sample: int = 0
    used: int = 0  # Tokens of that sample, or rows or batches of the window that it begins.
    window: int = 0  # How many came before that one.
    size: int = 0  # Of that window, once it has been arranged. It may have been cut short.
    check: int = 0  # Of the indices of the records whose tokens or outputs those were.


class FormedBatch(NamedTuple):
    indices: list[int]  # For each row, of the record that it begins with.
    fields: Columns


_Indexed = tuple[int, Sample]  # With its record's index.


class Former(abc.ABC):
    """It makes *outputs*, of which `each` are one batch."""

    def __init__(self, start: FormingMark, each: int) -> None:
        self._each, self._outputs = each, deque[tuple[FormingMark, Any]]()
        self._open = start  # Of the output that is being made.
        self._next = start.sample
        self.had_left = set[int]()  # Samples that it is given again only to arrange the others.

    @property
    def mark(self) -> FormingMark:
        """Of the first output that has not been taken."""
        return self._outputs[0][0] if self._outputs else self._open

    @abc.abstractmethod
    def add(self, index: int, sample: Sample) -> None: ...

    def flush(self, *, is_final: bool) -> None:  # noqa: B027 (some hold only outputs)
        """Makes outputs of all that it holds. Unless `is_final`, more may follow."""

    def take(self, *, short: bool = False) -> list[Any] | None:
        """The outputs of the next batch, if that is full or may be `short`."""
        count = min(self._each, len(self._outputs))
        if count < self._each and not (count and short):
            return None
        return [self._outputs.popleft()[1] for _ in range(count)]

    def waiting(self) -> Callable[[int], bool]:
        """Tells of a sample's number whether any of it has yet to be taken."""
        return self.mark.sample.__le__

    def has_content(self, sample: Sample) -> bool:
        return True

    @abc.abstractmethod
    def batch_of(self, outputs: list[Any]) -> FormedBatch:
        """It may copy much, and changes nothing, so it may run on any thread."""


class CountFormer(Former):
    def add(self, index: int, sample: Sample) -> None:
        self._outputs.append((self._open, (index, sample)))
        self._open = FormingMark(self._open.sample + 1)

    def batch_of(self, outputs: list[_Indexed]) -> FormedBatch:
        return FormedBatch([index for index, _ in outputs], _columns([s for _, s in outputs]))


class SplitFormer(Former):
    """Fills each row wholly. A sample that does not fit goes on in the next."""

    def __init__(self, start: FormingMark, each: int, layout: PackedRows) -> None:
        super().__init__(start, each)
        self._layout, self._skip, self._skipped_index = (
            layout,
            start.used * TOKEN_BYTES,
            start.check,
        )
        self._field, self._row = layout.fields[0], list[_Indexed]()
        self._room = layout.length * TOKEN_BYTES

    def add(self, index: int, sample: Sample) -> None:
        size = len(sample[self._field])
        if 0 < size < self._room and self._row:  # As most short ones are.
            self._row.append((index, sample))
            self._room, self._next = self._room - size, self._next + 1
            return
        done, self._skip = self._skip * (index == self._skipped_index), 0  # It may fail this time.
        while done < size:
            stop = min(size, done + self._room)
            part = sample if stop - done == size else {n: v[done:stop] for n, v in sample.items()}
            self._row.append((index, part))
            self._room, done = self._room - (stop - done), stop
            if not self._room:
                within = FormingMark(self._next, done // TOKEN_BYTES, check=index)
                self._close_row(within if done < size else FormingMark(self._next + 1))
        self._next += 1
        if not self._row:
            self._open = FormingMark(self._next)

    def has_content(self, sample: Sample) -> bool:
        return bool(sample[self._layout.fields[0]])

    def flush(self, *, is_final: bool) -> None:
        if self._row:
            self._close_row(FormingMark(self._next))

    def batch_of(self, outputs: list[list[_Indexed]]) -> FormedBatch:
        return self._layout.batch_of(outputs)

    def _close_row(self, following: FormingMark) -> None:
        self._outputs.append((self._open, self._row))
        self._open, self._row, self._room = following, [], self._layout.length * TOKEN_BYTES


class WindowFormer(Former):
    """Arranges a window of samples at a time."""

    def __init__(self, start: FormingMark, each: int, window: int) -> None:
        super().__init__(start, each)
        self._size, self._window = window, list[_Indexed]()
        self._numbers = deque[list[int]]()  # Of the samples in each output.

    def add(self, index: int, sample: Sample) -> None:
        self._window.append((index, sample))
        if len(self._window) == self._open.size if self._open.size else self._is_full(sample):
            self._close_window()

    def _is_full(self, last: Sample) -> bool:
        return len(self._window) == self._size

    def flush(self, *, is_final: bool) -> None:
        # One that has been arranged before gives the same outputs only when it is whole again.
        if self._window and (is_final or not self._open.size):
            self._close_window()

    def waiting(self) -> Callable[[int], bool]:
        arranged, unarranged = set[int]().union(*self._numbers), self._open.sample
        return lambda number: number >= unarranged or number in arranged

    def take(self, *, short: bool = False) -> list[Any] | None:
        for _ in (outputs := super().take(short=short)) or ():
            self._numbers.popleft()
        return outputs

    def _close_window(self) -> None:
        start, window, self._window = self._open, self._window, []
        numbers = {id(each): number for number, each in enumerate(window, start.sample)}
        outputs = self._arranged(window, start.window)
        checks = list(itertools.accumulate(outputs, _check, initial=0))
        if checks[start.used : start.used + 1] != [start.check]:
            raise ReaderError(
                "The records that the state held have not given the same samples again, so going "
                "on would repeat some and lose others. If one has failed by chance, load the state "
                "once more. Otherwise begin another epoch."
            )
        self.had_left.update(numbers[id(each)] for gone in outputs[: start.used] for each in gone)
        for used, output in enumerate(outputs[start.used :], start.used):
            mark = start._replace(used=used, size=len(window), check=checks[used])
            self._outputs.append((mark, output))
            self._numbers.append([numbers[id(each)] for each in output])
        self._open = FormingMark(start.sample + len(window), 0, start.window + 1)

    @abc.abstractmethod
    def _arranged(self, window: list[_Indexed], number: int) -> list[list[_Indexed]]: ...


def _check(before: int, output: list[_Indexed]) -> int:
    """It does not depend on their order, nor on which of the outputs has which."""
    return (before + sum(pow(index + 2, 3, _CHECK_PRIME) for index, _ in output)) % _CHECK_PRIME


class FitFormer(WindowFormer):
    """Puts each sample, longest first, into the fullest row that has room for it."""

    def __init__(self, start: FormingMark, each: int, window: int, layout: PackedRows) -> None:
        super().__init__(start, each, window)
        self._layout = layout

    def has_content(self, sample: Sample) -> bool:
        return bool(sample[self._layout.fields[0]])

    def batch_of(self, outputs: list[list[_Indexed]]) -> FormedBatch:
        return self._layout.batch_of(outputs)

    def _arranged(self, window: list[_Indexed], number: int) -> list[list[_Indexed]]:
        sizes = [len(sample[self._layout.fields[0]]) // TOKEN_BYTES for _, sample in window]
        rows: list[list[int]] = []
        rooms: list[tuple[int, int]] = []  # With their rows' numbers, ascending.
        for place in sorted(filter(sizes.__getitem__, range(len(window))), key=lambda n: -sizes[n]):
            if (best := bisect.bisect_left(rooms, (sizes[place], 0))) < len(rooms):
                room, row = rooms.pop(best)
            else:
                room, row = self._layout.length, len(rows)
                rows.append([])
            rows[row].append(place)
            bisect.insort(rooms, (room - sizes[place], row))
        # In their order of arrival, or each window would run from long samples to short.
        return [[window[place] for place in row] for row in sorted(map(sorted, rows))]


class BudgetFormer(WindowFormer):
    """Sorts by the first field's length, cuts batches within the budget, and shuffles those."""

    def __init__(
        self,
        start: FormingMark,
        window: int | None,
        fills: dict[str, float],
        budget: int,
        most_rows: int | None,
        key: tuple[int | str, ...],
    ) -> None:
        super().__init__(start, 1, window or _LEAST_WINDOW)
        self._grows, self._taken = window is None, 0
        self._fills, self._field, self._budget = fills, next(iter(fills)), budget
        self._most_rows, self._key = most_rows or budget, key

    def _is_full(self, last: Sample) -> bool:
        if not self._grows:
            return super()._is_full(last)
        share = max(len(last[self._field]), self._budget // self._most_rows, 1)
        self._taken = share + self._taken * (len(self._window) > 1)
        return len(self._window) >= self._size and self._taken >= _WINDOW_BATCHES * self._budget

    def batch_of(self, outputs: list[list[_Indexed]]) -> FormedBatch:
        indices, samples = zip(*outputs[0], strict=True)
        padded = padded_columns(samples, indices, self._fills)
        return FormedBatch(list(indices), _columns(samples, padded))

    def _arranged(self, window: list[_Indexed], number: int) -> list[list[_Indexed]]:
        batches: list[list[_Indexed]] = [[]]
        for each in sorted(window, key=lambda each: len(each[1][self._field])):
            rows = len(batches[-1]) + 1
            if rows * len(each[1][self._field]) > self._budget or rows > self._most_rows:
                batches.append([])
            batches[-1].append(each)
        order = permute(np.arange(len(batches), dtype=np.int64), len(batches), *self._key, number)
        return [batches[place] for place in order.tolist()]


class PackedRows(NamedTuple):
    fields: Sequence[str]
    length: int
    fills: Sequence[np.int64 | np.float64]  # Each of its field's type.

    def batch_of(self, rows: list[list[_Indexed]]) -> FormedBatch:
        """It joins bytes, which for short samples is several times as fast as NumPy's calls."""
        ramp, first = memoryview(np.arange(self.length, dtype=np.int64).tobytes()), self.fields[0]
        numbers = np.arange(max(map(len, rows)) + 1, dtype=np.int64).view("V8").tolist()
        pieces: dict[str, list[Any]] = {n: [] for n in (*self.fields, "positions", "segments")}
        for row in rows:
            sizes = [len(sample[first]) for _, sample in row]
            gap = self.length - sum(sizes) // TOKEN_BYTES
            for name, fill in zip(self.fields, self.fills, strict=True):
                pieces[name] += [*[sample[name] for _, sample in row], fill.tobytes() * gap]
            pieces["positions"] += [*[ramp[:size] for size in sizes], numbers[0] * gap]
            segments = [numbers[n] * (size // TOKEN_BYTES) for n, size in enumerate(sizes, 1)]
            pieces["segments"] += [*segments, numbers[0] * gap]
        dtypes = [*(fill.dtype for fill in self.fills), np.int64, np.int64]
        fields: Columns = {
            name: np.frombuffer(bytearray().join(each), dtype).reshape(len(rows), self.length)
            for (name, each), dtype in zip(pieces.items(), dtypes, strict=True)
        }
        return FormedBatch([row[0][0] for row in rows], fields)


def _columns(samples: Sequence[Sample], ready: Columns | None = None) -> Columns:
    """A field that only some have is None in the others. Arrays that are alike are stacked."""
    columns: Columns = {}
    for name in dict.fromkeys(name for sample in samples for name in sample):
        if name not in (ready or ()):
            values: list[Any] = [sample.get(name) for sample in samples]
            are_arrays = all(type(value) is np.ndarray and value.ndim for value in values)
            are_alike = are_arrays and len({(value.shape, value.dtype) for value in values}) == 1
            columns[name] = np.stack(values) if are_alike else values
    return columns | (ready or {})
