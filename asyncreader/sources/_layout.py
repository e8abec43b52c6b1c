"""The splitting of an image list's lines into names and labels. No I/O.

File name extensions tell where a name with spaces or commas in it ends.
"""

from __future__ import annotations

import csv
import re
from dataclasses import dataclass
from typing import TypeAlias

from .._text import excerpt
from ._images import EXTENSIONS
from ._lines import whole_number
from ._table import CUT, columns_of

SPACE = " "

_OTHER_FILES = ("heic", "dcm", "npy", "npz", "pkl", "mp4", "avi", "mkv", "mov", "webm", "wav")
_SUFFIX = rf"\.(?:{'|'.join(EXTENSIONS + _OTHER_FILES)})(?:\?[^\s,;\"?]*+)?"
NAME_END = re.compile(rf"{_SUFFIX}(?=[\"']?(?:[\s,;|]|$))", re.IGNORECASE)
_QUOTED = re.compile(r"\"((?:[^\"]|\"\")*)\"(?!\")|'(.*?)'(?=\s|$)")
_TOTAL = re.compile(r"\"?(total|合计|总计):?\"?[\s,;|]++[\d\s,;.\"]*+", re.IGNORECASE)

# These search whole pieces, so they are loose and cheap. A hit sends the piece to `Layout.split`.
_FILLER_MARKS = (*'#`,;"计', "otal", "OTAL")
_MAYBE_FILLER = re.compile(
    r"\n(?=[#`,;\"Tt合总 \t])[ \t]*(?:[#`,;]|\"[\s,;\"]|\"?(?i:total|合计|总计)\b)"
)
_MAYBE_MORE = re.compile(r"\.\w{3,4}[^\w\n./-]")
_MAYBE_EXTRA = re.compile(r"\n[+-]?\d\S*[^\S\n]")
_MAYBE_SUFFIX = re.compile(r"\.\w{3,4}\b")

_Columns: TypeAlias = tuple[int, int | None]


class BadLine(Exception):
    """Why a line does not fit the layout. The caller knows the file and the line."""


@dataclass(frozen=True)
class Layout:
    delimiter: str | None
    """`SPACE` stands for any run of white space. None: each line is just a name."""

    titles: int = 0
    """Leading rows that are not samples."""

    header: str | None = None
    columns: _Columns | None = None
    """The columns of the name and the label, if a header puts them in an unusual place."""

    ignore_extra: bool = False

    @property
    def labelled(self) -> bool:
        return self.delimiter is not None and (self.columns is None or self.columns[1] is not None)

    def split_all(self, lines: list[str]) -> tuple[list[str], list[str]] | None:
        """What `split` gives, several times faster, or None if a line needs a closer look."""
        # Where tabs delimit, a leading one stands after an empty column.
        text = "\n".join(lines if self.columns else map(str.strip, lines))
        edged = f"\n{text}\n"
        if any(mark in text for mark in _FILLER_MARKS) and _MAYBE_FILLER.search(edged):
            return None
        if self.header and self.header in text and self.header in map(str.strip, lines):
            return None
        if "'" in text and any(f"{before}'" in edged for before in f'\n\t "{self.delimiter}'):
            return None
        if self.delimiter is None:
            odd = any(mark in edged for mark in ('"', "\t", ",\n", ";\n"))
            return None if odd or _MAYBE_MORE.search(text) else (text.split("\n"), [])
        columns = self._by_delimiter(text, self.delimiter) or self._by_suffix(text)
        return columns if columns and all(columns[0]) and all(columns[1]) else None

    def _by_delimiter(self, text: str, delimiter: str) -> tuple[list[str], list[str]] | None:
        if delimiter == SPACE and '"' not in text:
            text = text.replace("\t", SPACE)
        pairs_only = delimiter == SPACE and not (self.columns or self.ignore_extra)
        if pairs_only and text.partition("\n")[0].count(SPACE) > 1:
            return None
        table = columns_of(text.replace(delimiter, CUT))
        name, label = self.columns or (0, 1)
        if not table or label is None or len(table) <= max(name, label):
            return None
        if self.columns:
            plain = delimiter != SPACE or all(map(all, table))
        else:
            rest = "\n".join(set().union(*table[1:]))
            extra = len(table) > 2 if delimiter == SPACE else any(map(any, table[2:]))
            numbered = extra and self.ignore_extra and "".join(table[1]).isdecimal()
            plain = not NAME_END.search(rest) and (numbered or not extra)
        return (table[name], table[label]) if plain else None

    def _by_suffix(self, text: str) -> tuple[list[str], list[str]] | None:
        """For names or labels with spaces in them."""
        if self.delimiter != SPACE or self.columns or '"' in text:
            return None
        for suffix in filter(NAME_END.match, set(_MAYBE_SUFFIX.findall(text))):
            text = text.replace(suffix + SPACE, suffix + CUT)
        table = columns_of(text)
        if not table or len(table) != 2:
            return None
        labels = "\n" + "\n".join(set(table[1]))
        if _MAYBE_EXTRA.search(labels) or NAME_END.search(labels):
            return None
        return table[0], table[1]

    def split(self, line: str) -> tuple[str, str] | None:
        """A line's name and label (empty if it has none), or None if it is not a sample."""
        if is_filler(line.strip()) or line.strip() == self.header:
            return None
        if self.delimiter is None:
            return _only_name(line.strip()), ""
        if self.columns:
            fields = split_fields(line, self.delimiter)
            name, label = (
                fields[at] if at is not None and at < len(fields) else "" for at in self.columns
            )
        else:
            name, label = self._split_pair(line.strip(), self.delimiter)
        if not name:
            raise BadLine("the line names no file.")
        return name, label

    def _split_pair(self, line: str, delimiter: str) -> tuple[str, str]:
        if delimiter == SPACE:
            name, label = _split_at_spaces(line, first_number=self.ignore_extra)
            rest = label.split()
            if len(rest) < 2 or whole_number(rest[0]) is None:
                return name, _unquote(label)
        else:
            fields = split_fields(line, delimiter)
            while len(fields) > 1 and not fields[-1]:
                fields.pop()
            name, *rest = fields
            if len(rest) > 1 and '"' not in line and not NAME_END.search(name):
                # The name may hold the delimiter unquoted, as in `Paris, France.jpg,3`.
                end = end_of_name(line)
                before, found, after = line[end:].partition(delimiter)
                if end and found and not before.strip():
                    name, rest = line[:end], split_fields(after.rstrip(delimiter), delimiter)
            if len(rest) < 2:
                return name, "".join(rest)
        if self.ignore_extra:
            return name, rest[0]
        raise BadLine(
            f"there are {len(rest)} fields after {excerpt(name)}, so the label is unclear. Pass "
            "ignore_extra=True to take the first, or add a header that says `path` and `label`."
        )


def is_filler(line: str) -> bool:
    """A spreadsheet's empty row or total, or a comment."""
    if not line.strip(' \t,;"') or line.startswith("```") or _TOTAL.fullmatch(line):
        return True
    return line.startswith("#") and (line[1:2] in " #" or not NAME_END.search(line))


def _only_name(line: str) -> str:
    line = line.rstrip(",;\t ")
    name = _unquote(line)
    if not name:
        raise BadLine("the line names no file.")
    if name == line and ("\t" in line or 0 < end_of_name(line) < len(line)):
        raise BadLine("the line has a label, but the list's first lines have none.")
    return name


def _unquote(text: str) -> str:
    quoted = _QUOTED.fullmatch(text) if text[:1] in ('"', "'") else None
    return text if quoted is None else (quoted[2] or (quoted[1] or "").replace('""', '"')).strip()


def split_fields(line: str, delimiter: str) -> list[str]:
    if '"' in line and len(delimiter) == 1:
        try:
            fields = next(csv.reader([line + "\n"], delimiter=delimiter, skipinitialspace=True))
        except (csv.Error, ValueError) as error:
            raise BadLine(f"the quoted fields cannot be read ({error}).") from None
        if any("\n" in field for field in fields):
            raise BadLine("a quotation mark is not closed.")
    else:
        fields = line.split(None if delimiter == SPACE else delimiter)
    return [_unquote(field.strip()) for field in fields]


def end_of_name(line: str) -> int:
    ends = [match.end() for match in NAME_END.finditer(line)]
    return ends[-1] if ends else 0


def _split_at_spaces(line: str, *, first_number: bool = False) -> tuple[str, str]:
    """The name, which may hold spaces, and the rest."""
    quoted = _QUOTED.match(line) if line[:1] in ('"', "'") else None
    if quoted:
        return _unquote(quoted[0]), line[quoted.end() :].strip()
    if line.startswith('"'):
        raise BadLine("a quotation mark is not closed.")
    words = line.split(None, 2)
    numbered = first_number and len(words) > 2 and whole_number(words[1]) is not None
    if numbered and (NAME_END.search(words[0]) or not NAME_END.search(line)):
        return words[0], line[len(words[0]) :].strip()
    end = end_of_name(line)
    if end and not line[end : end + 1].strip():
        return line[:end], line[end:].strip()
    name, *label = line.rsplit(None, 1) or [""]
    return name, "".join(label)
