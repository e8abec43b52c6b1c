"""Splits a list's lines into a name and its values. Extensions tell where a name ends."""

from __future__ import annotations

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass

from ...base.text import excerpt
from .formats import MEDIA
from .lines import whole_number

SPACE = " "
JOINED = "the line names two files. Were two lists joined without a newline between them?"

_SUFFIX = rf"\.(?!\d\b)(?:{'|'.join(MEDIA)}|np[yz]|pkl|wav)(?:\?[^\s,;\"?]*+)?"
NAME_END = re.compile(rf"(?i){_SUFFIX}(?=[\"']?(?:[\s,;|]|$))")
ANY_SUFFIX = re.compile(r"\.(?=\d?[^\W\d_])\w{1,5}(?![\w./-])")
_NAME_AND_MORE = re.compile(rf"(?i){_SUFFIX}[\s,;|]++\S")
_QUOTED = re.compile(r"\"((?:[^\"]|\"\")*)\"(?!\")|'(.*?)'(?=\s|$)")
TOTAL = re.compile(r"\"?((?i:total)|合计|总计):?\"?[\s,;|]++[\d\s,;.\"]*+")
# Lines that need `Layout.split`. Looking for a mark is quicker than the pattern, so it goes first.
_MARKS = (*"#`'计", "otal", "OTAL")
_UNUSUAL = re.compile(r"[#`'](?<![\w/.].)|(otal|OTAL|计)[\s:,;|\"]")
_MORE_THAN_A_NAME = re.compile(r"\.\w\w++[^\t./-]")


class BadLine(Exception):
    """Why a line does not fit the layout. The caller knows the file and the line."""


def split_fields(text: str, delimiter: str) -> list[str]:
    """As `csv` reads them. `SPACE` stands for any run of white space."""
    if '"' not in text or len(delimiter) > 1:
        return text.split(None if delimiter == SPACE else delimiter)
    try:
        fields = next(csv.reader([text + "\n"], delimiter=delimiter, skipinitialspace=True))
    except (csv.Error, ValueError) as error:
        raise BadLine(f"the quoted fields cannot be read ({error}).") from None
    if "\n" in fields[-1]:
        raise BadLine("a quotation mark is not closed.")
    return fields


def cells(line: str, delimiter: str) -> list[str]:
    return [_unquote(field.strip()) for field in split_fields(line, delimiter)]


def end_of_name(line: str) -> int:
    return max((match.end() for match in NAME_END.finditer(line)), default=0)


def is_note(line: str) -> bool:
    """A spreadsheet's empty row, a code fence, or what is plainly a comment."""
    return not line.strip(' \t,;"#') or line.startswith(("```", "# ", "##"))


def _unquote(text: str) -> str:
    quoted = _QUOTED.fullmatch(text) if text[:1] in ('"', "'") else None
    return text if quoted is None else (quoted[2] or (quoted[1] or "").replace('""', '"')).strip()


@dataclass(frozen=True)
class Layout:
    delimiter: str | None  # None: each line is just a name.
    counts: int = 0  # How many whole numbers follow the name, where a format fixes that.
    ignore_extra: bool = False
    exists: Callable[[str], bool] | None = None  # None for files on a server.
    suffix: str = ""  # The first sample's extension, if most samples have one.
    numbered: bool = True
    width: int = 2  # The fields of most lines.
    header: str | None = None
    columns: tuple[int, ...] = ()  # Of the name and its values, if a header moves them.

    @property
    def size(self) -> int:
        return len(self.columns) or 1 + (self.counts or (self.delimiter is not None))

    def finds(self, name: str) -> bool:
        """Also if only the extension was forgotten."""
        return self.exists is not None and (self.exists(name) or self.exists(name + self.suffix))

    def split_all(self, lines: list[str]) -> list[list[str]] | None:
        """The columns of lines so plain and alike that they can be split as one long line."""
        delimiter = self.delimiter or "\t"
        text = f"{delimiter}\0{delimiter}".join([*lines, ""])
        if any(mark in text for mark in _MARKS) and _UNUSUAL.search(text):
            return None
        if self.header and self.header in text and self.header in map(str.strip, lines):
            return None
        pairs = delimiter == SPACE and self.suffix and self.width == 2 and not self.columns
        if pairs and '"' not in text and text.count(SPACE) > 3 * len(lines):
            text, delimiter = "\t\0\t".join([*lines, ""]), "\t"
            for suffix in filter(NAME_END.match, set(re.findall(r"\.\w{2,4} ", text))):
                text = text.replace(suffix, suffix[:-1] + "\t")
        try:
            fields = split_fields(text.removesuffix(delimiter), delimiter)
        except BadLine:
            return None
        step, wanted = len(fields) // len(lines), self.columns or range(self.size)
        if max(wanted) >= step - 1 or fields[step - 1 :: step] != ["\0"] * len(lines):
            return None
        table = [fields[at::step] for at in wanted]
        if delimiter != SPACE or '"' in text:
            table = [list(map(str.strip, column)) for column in table]
        values = "\n".join(["", *set().union(*table[1:])])
        rest = range(self.width if self.columns else self.size, step - 1)
        extra = "\n".join(set().union(*(fields[at::step] for at in rest))).strip()
        doubts = (
            (self.columns or not self.ignore_extra) if extra else rest and delimiter == SPACE,
            NAME_END.search(f"{values}\n{extra}"),
            re.search(r"[^\d\n]" if extra or self.counts else r"\n[+-]?\d\S*[^\S\n]", values),
            not self.delimiter and any(mark in text for mark in ',;"'),
            not self.delimiter and _MORE_THAN_A_NAME.search(text),
        )
        return table if all(map(all, table)) and not any(doubts) else None

    def split(self, line: str) -> list[str] | None:
        """A line's name and values, or None if it cannot be a sample."""
        if not self.may_be_sample(line.strip()):
            return None
        fields, wanted = self._fields(line), self.columns or range(self.size)
        name, *values = (fields[at] if at < len(fields) else "" for at in wanted)
        second = len(fields) - self.width + wanted[0]  # Where a second list's first name would be.
        twice = second >= max(self.width - 1, wanted[0] + 1) and "." in name
        if twice and NAME_END.search(fields[second]):
            raise BadLine(JOINED)
        if not name:
            raise BadLine("the line names no file.")
        if not all(values):
            raise BadLine(("" if self.counts else "the label is missing: ") + self._expected())
        surplus = fields[self.width if self.columns else self.size :] and not self.ignore_extra
        if surplus and (self.counts or self.columns not in ((), (0, 1))):
            raise BadLine(self._expected())
        if surplus and not self.columns:
            raise BadLine(
                f"there are {len(fields) - 1} fields after {excerpt(name)}, so the label is "
                "unclear. Pass ignore_extra=True to take the first, or add a header that says "
                "`path` and `label`."
            )
        for value in values if self.counts else ():
            if whole_number(value) is None:
                raise BadLine(f"{excerpt(value)} is not a whole number.")
        quoted = line.lstrip()[0] in "\"'"
        if not quoted and (doubt := self._doubt(name)) and not self.finds(name):
            raise BadLine(f"{doubt} If {excerpt(name)} is one name, put it in quotes.")
        return [name, *values]

    def any_fields(self, line: str) -> list[str]:
        """Of any line, however wrong."""
        try:
            return self._fields(line)
        except BadLine:
            return [line.strip()]

    def name_and_label(self, line: str) -> tuple[str, str]:
        name, *values = self.any_fields(line)
        return name, "".join(values[self.size - 2 : self.size - 1])

    def _expected(self) -> str:
        between = "spaces" if self.delimiter == SPACE else repr(self.delimiter)
        count = self.width if self.columns else self.size
        return f"expected {count} fields separated by {between}."

    def _doubt(self, name: str) -> str | None:
        """Why the name may have taken in other fields."""
        if (first := _NAME_AND_MORE.search(name)) and NAME_END.search(name, first.end() + 1):
            return JOINED
        _, spaced, last = name.rpartition(SPACE)
        open_ended = spaced and self.delimiter == SPACE and not ANY_SUFFIX.search(last)
        return self._expected() if open_ended and (self.counts or last[:1].isdigit()) else None

    def may_be_sample(self, line: str) -> bool:
        name = self.any_fields(line)[0] if line.startswith("#") else None
        if is_note(line) or line == self.header:
            return name is not None and self.finds(name)
        if name:
            like_others = not self.suffix and line[-1].isdigit()
            return any((like_others, ANY_SUFFIX.search(name), end_of_name(line), self.finds(name)))
        if not (total := TOTAL.fullmatch(line)) or self.finds(total[1]):
            return True
        if self.numbered and not (self.exists or self.suffix) and any(map(str.isdigit, line)):
            raise BadLine("this may be a total or a sample. If it is a total, put `# ` before it.")
        return False

    def _fields(self, line: str) -> list[str]:
        if self.delimiter is None:
            line = line.strip().rstrip(",;\t ")
            if _unquote(line) == line and ("\t" in line or 0 < end_of_name(line) < len(line)):
                raise BadLine("the line has a label, but the list's first lines have none.")
            return [_unquote(line)]
        # Where a header orders the columns, a leading tab may stand after an empty one.
        line = line if self.columns else line.strip()
        if self.delimiter == SPACE and not self.columns:
            return self._words(line)
        fields = cells(line, self.delimiter)
        if fields[2:] and not (self.columns or '"' in line or NAME_END.search(fields[0])):
            # The name may hold the delimiter unquoted, as in `Paris, France.jpg,3`.
            before, found, after = line[(end := end_of_name(line)) :].partition(self.delimiter)
            if end and found and not before.strip():
                fields = [line[:end], *cells(after, self.delimiter)]
        while fields[1:] and not fields[-1]:
            fields.pop()
        return fields

    def _words(self, line: str) -> list[str]:
        """The name and a class name may hold spaces."""
        words, end = line.split(), end_of_name(line)
        numbered = self.ignore_extra and words[2:] and whole_number(words[1]) is not None
        if quoted := _QUOTED.match(line):
            end = quoted.end()
        elif line.startswith('"'):
            raise BadLine("a quotation mark is not closed.")
        elif numbered and (not end or NAME_END.search(words[0])):
            return words
        elif not end or line[end : end + 1].strip():
            return list(map(_unquote, line.rsplit(None, self.size - 1)))
        rest = line[end:].split()
        if rest and not self.counts and whole_number(_unquote(rest[0])) is None:
            rest = [line[end:].strip()]
        return list(map(_unquote, [line[:end], *rest]))
