"""The one way in which lists are read."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from .._checks import whole
from .._errors import ConfigError
from .._text import AnyPath, as_path, decode_pieces, excerpt
from ._compact import LineNumbers, Strings, fingerprint

MAX_LINE_BYTES = 1 << 24
_RUN = 2048

_NUMBER = re.compile(r"[+-]?(\d{1,40}(\.\d{0,40})?(e[+-]?\d{1,2})?|\d{1,20},00?)", re.IGNORECASE)
# One locale's three is another's three thousand.
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}\.000")


class Piece(NamedTuple):
    """A run of non-blank lines."""

    lines: list[str]
    numbers: Sequence[int]


def read_pieces(path: str, encoding: str | None, max_line_bytes: int) -> Iterator[Piece]:
    max_line_bytes = whole("max_line_bytes", max_line_bytes, 1)
    number, rest = 1, ""
    for text in decode_pieces(path, encoding):
        if "\n" not in text and len(rest) <= max_line_bytes:
            rest += text
            continue
        lines = (rest + text).split("\n")
        if 4 * max(map(len, lines)) > max_line_bytes:
            _check_lengths(lines, path, number, max_line_bytes)
        rest = lines.pop()
        yield from _without_blanks(lines, number)
        number += len(lines)
    _check_lengths([rest], path, number, max_line_bytes)
    yield from _without_blanks([rest], number)


def _check_lengths(lines: list[str], path: str, first: int, limit: int) -> None:
    for number, line in enumerate(lines, first):
        if 4 * len(line) > limit and len(line.encode("utf-8", "surrogatepass")) > limit:
            raise ConfigError(
                f"{path}:{number}: the line is longer than {limit:,} bytes. "
                "If this really is a list, raise `max_line_bytes`."
            )


def _without_blanks(lines: list[str], first: int) -> Iterator[Piece]:
    numbers: Sequence[int] = range(first, first + len(lines))
    if not all(map(str.strip, lines)):
        numbers = [number for number, line in enumerate(lines, first) if line.strip()]
        lines = list(filter(str.strip, lines))
    if lines:
        yield Piece(lines, numbers)


def whole_number(text: str) -> int | None:
    """The 64-bit integer that `3`, `3.0` or `3.0e+00` spells, or None."""
    if text.isdecimal() and len(text) < 19:
        return int(text)
    text = text.strip()
    if not _NUMBER.fullmatch(text) or _GROUPED.fullmatch(text):
        return None
    value, denominator = Decimal(text.replace(",", ".")).as_integer_ratio()
    return value if denominator == 1 and value.bit_length() < 64 else None


class Lines(Sequence[str]):
    """The non-blank lines of a text file, kept compactly. Only the line endings are removed."""

    def __init__(
        self, path: AnyPath, *, encoding: str | None = None, max_line_bytes: int = MAX_LINE_BYTES
    ) -> None:
        self.path = as_path(path, "A list")
        self._strings = Strings()
        self._numbers = LineNumbers()
        for lines, numbers in read_pieces(self.path, encoding, max_line_bytes):
            self._strings.extend(lines)
            self._numbers.extend(numbers)
        self._range = range(len(self._strings))

    def __len__(self) -> int:
        return len(self._range)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [self._strings.get(each) for each in self._range[index]]
        return self._strings.get(self._range[index])

    def __iter__(self) -> Iterator[str]:
        for start in range(0, len(self), _RUN):
            yield from self._strings.run(start, start + _RUN)

    def __repr__(self) -> str:
        return f"<Lines: {len(self):,} of {self.path}>"

    def line_number(self, index: int) -> int:
        """As an editor counts: from 1, blank lines included."""
        return self._numbers.get(index)

    def locate(self, index: int) -> str:
        return f"{self.path}:{self.line_number(index)}"

    def fingerprint(self) -> str:
        return fingerprint(self._strings.blob)

    def error(self, index: int, reason: str) -> ConfigError:
        """An error to raise, which names the file and quotes the line."""
        return ConfigError(f"{self.locate(index)}: {reason} The line is {excerpt(self[index])}.")

    def integers(
        self, *columns: int, delimiter: str | None = None, fields: int | None = None
    ) -> NDArray[np.int64]:
        """Those columns of every line, as an array [lines, columns]. `3.0` is read as 3.

        Lines are split as by `str.split(delimiter)`, and must have exactly `fields` fields if
        that is given. Negative columns count from the end.
        """
        if delimiter == "":
            raise ConfigError(f"{self.path}: the delimiter must not be empty.")
        least = max((column + 1 if column >= 0 else -column for column in columns), default=0)
        result = np.empty((len(self), len(columns)), np.int64)
        for start in range(0, len(self), _RUN):
            rows = [line.split(delimiter) for line in self._strings.run(start, start + _RUN)]
            counts = list(map(len, rows))
            wrong = {count for count in set(counts) if count < least or count != (fields or count)}
            if wrong:
                at = min(map(counts.index, wrong))
                between = "spaces" if delimiter is None else repr(delimiter)
                raise self.error(
                    start + at,
                    f"expected {fields or f'at least {least}'} fields separated by {between}, "
                    f"but found {counts[at]}.",
                )
            for place, column in enumerate(columns):
                texts = [row[column] for row in rows]
                known = {text: whole_number(text) for text in set(texts)}
                values = list(map(known.__getitem__, texts))
                if None in known.values():
                    at = values.index(None)
                    raise self.error(start + at, f"{excerpt(texts[at])} is not a whole number.")
                result[start : start + _RUN, place] = np.array(values, np.int64)
        return result
