"""The one way in which lists are read."""

from __future__ import annotations

import functools
import itertools
import re
from array import array
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import overload

import numpy as np
from numpy.typing import NDArray

from ...base.checks import whole
from ...base.errors import ConfigError
from ...base.text import AnyPath, as_path, decode_pieces, excerpt
from ...storage.urls import redact
from .compact import LineNumbers, Strings, fingerprint

MAX_LINE_BYTES = 1 << 24

# Not `3.000`: one locale's three is another's three thousand.
_NUMBER = re.compile(r"[+-]?(?![1-9]\d{0,2}\.000$)\d{1,40}(\.\d{0,40})?([eE][+-]?\d{1,2})?")


def read_pieces(
    path: str, encoding: str | None = None, limit: int = MAX_LINE_BYTES
) -> Iterator[tuple[list[str], Sequence[int]]]:
    """Runs of non-blank lines, with their numbers."""
    first, rest, limit = 1, "", whole("max_line_bytes", limit, 1)
    for text in itertools.chain(decode_pieces(path, encoding), ["\n"]):
        lines = (rest + text).split("\n")
        if max(map(len, lines)) > limit // 4:  # A character has four bytes at most.
            for number, line in enumerate(lines, first):
                if len(line.encode("utf-8", "surrogatepass")) > limit:
                    raise ConfigError(
                        f"{path}:{number}: the line is longer than {limit:,} bytes. "
                        "If this really is a list, raise `max_line_bytes`."
                    )
        rest = lines.pop()
        numbers: Sequence[int] = range(first, first := first + len(lines))
        if not all(map(str.strip, lines)):
            numbers = list(itertools.compress(numbers, map(str.strip, lines)))
            lines = list(filter(str.strip, lines))
        if lines:
            yield lines, numbers


def whole_number(text: str) -> int | None:
    """The 64-bit integer that `3`, `3.0` or `3.0e+00` spells, or None."""
    if text.isdecimal() and len(text) < 19:
        return int(text)
    if not _NUMBER.fullmatch(text.strip()):
        return None
    value, denominator = Decimal(text).as_integer_ratio()
    return value if denominator == 1 and value.bit_length() < 64 else None


def line_error(path: str, number: int, line: str, reason: object) -> ConfigError:
    return ConfigError(redact(f"{path}:{number}: {reason} The line is {excerpt(line)}."))


def runs_of(lines: Lines) -> Iterator[tuple[int, str]]:
    return lines._strings.runs()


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

    def __len__(self) -> int:
        return len(self._strings)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        found = range(len(self))[index]
        get = self._strings.get
        return list(map(get, found)) if isinstance(found, range) else get(found)

    def __iter__(self) -> Iterator[str]:
        for _, run in self._strings.runs():
            yield from run.split("\0")[:-1]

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
        return line_error(self.path, self.line_number(index), self[index], reason)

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
        between = "spaces" if delimiter is None else repr(delimiter)
        expected = f"expected {fields or f'at least {least}'} fields separated by {between}"
        values, number = array("q"), functools.lru_cache(1 << 14)(whole_number)
        for index, line in enumerate(self):
            row = line.split(delimiter)
            if len(row) < least or len(row) != (fields or len(row)):
                raise self.error(index, f"{expected}, but found {len(row)}.")
            for column in columns:
                if (value := number(row[column])) is None:
                    raise self.error(index, f"{excerpt(row[column])} is not a whole number.")
                values.append(value)
        return np.frombuffer(values, np.int64).reshape(len(self), len(columns))
