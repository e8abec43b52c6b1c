"""How an image list is laid out, and the splitting of its lines. No I/O.

File name extensions anchor the guess: they tell where a name with spaces or commas ends, and
which leading rows are titles rather than samples.
"""

from __future__ import annotations

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from .._text import excerpt
from ._images import EXTENSIONS
from ._lines import whole_number

SPACE = " "
_SAMPLED_LINES = 200
_MAX_TITLE_ROWS = 20

_OTHER_FILES = ("heic", "dcm", "npy", "npz", "pkl", "mp4", "avi", "mkv", "mov", "webm", "wav")
_SUFFIX = rf"\.(?:{'|'.join(EXTENSIONS + _OTHER_FILES)})(?:\?[^\s,;\"]*)?"
_NAME_END = re.compile(rf"{_SUFFIX}(?=[\"']?(?:[\s,;|]|$))", re.IGNORECASE)
_NEXT_DELIMITER = re.compile(r"[\"']? *([\t,;|])")
_LAST_NUMBER = re.compile(r"([\t,;| ]) {0,8}\"?[+-]?\d[\d.e+]{0,40}\"?[\s,;]{0,20}$")
_QUOTED = re.compile(r"\"((?:[^\"]|\"\")*)\"(?!\")|'(.*?)'(?=\s|$)")
_PATH_TITLE = re.compile(
    r"((image|img|file)s?[ _-]?)?(path|name|file|filename|image|img|url|id)s?", re.IGNORECASE
)
_LABEL_TITLE = re.compile(
    r"(label|class|category|target)(s|es)?([ _-]?(id|idx|index|name))?", re.IGNORECASE
)


class BadLine(Exception):
    """Why a line does not fit the layout. The caller knows the file and the line."""


@dataclass(frozen=True)
class Layout:
    delimiter: str | None
    """`SPACE` stands for any run of white space. None: each line is just a name."""

    titles: int = 0
    """Leading rows that are not samples."""

    header: str | None = None
    columns: tuple[int, int | None] | None = None
    """The columns of the name and the label, if a header puts them in an unusual place."""

    ignore_extra: bool = False

    @property
    def labelled(self) -> bool:
        return self.delimiter is not None and (self.columns is None or self.columns[1] is not None)

    def split_all(self, lines: list[str]) -> tuple[list[str], list[str]] | None:
        """Names and labels if no line needs a closer look: several times faster than `split`."""
        lines = list(map(str.strip, lines))
        text = "\n" + "\n".join(lines)
        if self.columns or "\n#" in text or "\n'" in text or self.header in lines:
            return None
        delimiter = self.delimiter
        if delimiter is None:
            return None if '"' in text or "\t" in text else (lines, [])
        if delimiter == SPACE and "\t" in text:
            return None
        if '"' in text:
            fields = _unquote_pairs(lines, delimiter)
        elif text.count(delimiter) == len(lines) and all(delimiter in line for line in lines):
            fields = text[1:].replace(delimiter, "\n").split("\n")
        else:
            return None
        fields = list(map(str.strip, fields))
        if not fields or not all(fields) or (delimiter == SPACE and _ends_names(fields[1::2])):
            return None
        return fields[::2], fields[1::2]

    def split(self, line: str) -> tuple[str, str] | None:
        """A line's name and label (empty if it has none), or None if it is not a sample."""
        if not line.strip(' \t,;"') or line.strip() == self.header or _is_comment(line):
            return None
        if self.delimiter is None:
            name, rest = _split_at_spaces(line.strip().rstrip(",;"))
            if rest and (_NAME_END.search(name) or "\t" in line.strip()):
                raise BadLine("the line has a label, but the list's first lines have none.")
            return (line.strip() if rest else name), ""
        if self.columns:
            fields = _fields(line, self.delimiter)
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
            fields = _fields(line, delimiter)
            while len(fields) > 1 and not fields[-1]:
                fields.pop()
            name, *rest = fields
            if len(rest) > 1 and '"' not in line and not _NAME_END.search(name):
                # The name may hold the delimiter unquoted, as in `Paris, France.jpg,3`.
                end = _end_of_name(line)
                before, found, after = line[end:].partition(delimiter)
                if end and found and not before.strip():
                    name, rest = line[:end], _fields(after.rstrip(delimiter), delimiter)
            if len(rest) < 2:
                return name, "".join(rest)
        if self.ignore_extra:
            return name, rest[0]
        raise BadLine(
            f"there are {len(rest)} fields after {excerpt(name)}, so the label is unclear. Pass "
            "ignore_extra=True to take the first, or add a header that says `path` and `label`."
        )


def _ends_names(labels: list[str]) -> bool:
    """Whether a supposed label is the end of an unlabelled name with a space in it."""
    text = "\n".join(labels)
    return "." in text and bool(_NAME_END.search(text))


def _is_comment(line: str) -> bool:
    return line.startswith("#") and (line[1:2] in " #" or not _NAME_END.search(line))


def _unquote(text: str) -> str:
    quoted = _QUOTED.fullmatch(text) if text[:1] in ('"', "'") else None
    return text if quoted is None else (quoted[2] or (quoted[1] or "").replace('""', '"')).strip()


def _unquote_pairs(lines: list[str], delimiter: str) -> list[str]:
    """Two fields for each line, or nothing."""
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except (csv.Error, TypeError, ValueError):
        return []
    if len(rows) != len(lines) or set(map(len, rows)) != {2}:
        return []
    return [field for row in rows for field in row]


def _fields(line: str, delimiter: str) -> list[str]:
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


def _end_of_name(line: str) -> int:
    ends = [match.end() for match in _NAME_END.finditer(line)]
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
    if numbered and (_NAME_END.search(words[0]) or not _NAME_END.search(line)):
        return words[0], line[len(words[0]) :].strip()
    end = _end_of_name(line)
    if end and not line[end : end + 1].strip():
        return line[:end], line[end:].strip()
    name, *label = line.rsplit(None, 1) or [""]
    return name, "".join(label)


def _vote(line: str) -> str | None:
    """The delimiter that this line seems to use."""
    line = line.strip().rstrip(",;\t ")
    if end := _end_of_name(line):
        if following := _NEXT_DELIMITER.match(line, end):
            return following[1]
        return SPACE if line[end:].strip("\"' ") else None
    if number := _LAST_NUMBER.search(line):
        return number[1]
    return next((mark for mark in "\t,;" if mark in line), SPACE if SPACE in line else None)


def _from_header(layout: Layout, header: str, row: str, given: str | None) -> Layout:
    """Finds the columns where they are not just the name and then the label."""
    layout = replace(layout, header=header.strip())
    for delimiter in filter(None, (given,) if given else (layout.delimiter, *"\t,;| ")):
        try:
            titles, fields = _fields(header.lstrip("# "), delimiter), _fields(row, delimiter)
        except BadLine:
            continue
        names = [at for at, field in enumerate(fields) if _NAME_END.search(field)]
        names = names or [at for at, title in enumerate(titles) if _PATH_TITLE.fullmatch(title)]
        if len(titles) != len(fields) or len(titles) < 2 or len(names) != 1:
            continue
        if delimiter == SPACE and not any(map(_PATH_TITLE.fullmatch, titles)):
            continue
        others = [at for at, title in enumerate(titles) if title and at != names[0]]
        labels = [at for at in others if _LABEL_TITLE.fullmatch(titles[at])]
        labels = [at for at in labels if whole_number(fields[at]) is not None] or labels
        labels = labels or [at for at in others if titles[at].lower() not in ("id", "index")]
        if len(labels) > 1 and layout.ignore_extra:
            continue
        if len(labels) > 1:
            raise BadLine("the header does not tell which column is the label. Call it `label`.")
        if (names, labels, others) == ([0], [1], [1]):
            return replace(layout, delimiter=delimiter)
        return replace(layout, delimiter=delimiter, columns=(names[0], (*labels, None)[0]))
    return layout


def detect(
    lines: Sequence[str], delimiter: str | None, ignore_extra: bool, exists: Callable[[str], bool]
) -> Layout:
    """Works out the layout from a list's first lines. `with_header` completes it."""
    lines = lines[:_SAMPLED_LINES]
    rows = [line for line in lines if line.strip(' \t,;"') and not _is_comment(line)]
    named = [row for row in rows if _NAME_END.search(row)]
    # Titles aside, does every row show an extension?
    anchored = bool(named) and len(rows) - rows.index(named[0]) == len(named)
    votes = Counter(map(_vote, named if anchored else rows[1:] or rows))
    if SPACE in votes and "\t" in votes:
        votes[SPACE] += votes.pop("\t")
    if delimiter is None or delimiter == SPACE or set(votes) == {None}:
        # A line without its label is a likelier slip than a label in a list that has none.
        delimiter = max(votes, key=lambda mark: (votes[mark], mark is not None), default=None)
        if not named and rows and exists(rows[-1].strip()):
            delimiter = None
    layout = Layout(delimiter, ignore_extra=ignore_extra)
    pairs = [_try_split(layout, line) for line in lines]
    numbered = [bool(pair and whole_number(pair[1]) is not None) for pair in pairs]
    all_numbered = any(numbered) and all(
        number or not pair
        for number, pair in list(zip(numbered, pairs, strict=True))[numbered.index(True) :]
    )

    for titles, line in enumerate(lines[: _MAX_TITLE_ROWS + 1]):
        if line not in rows:
            continue
        name = (pairs[titles] or (line, ""))[0]
        if _NAME_END.search(line) or exists(name):
            break
        if _PATH_TITLE.fullmatch(name) and not numbered[titles]:
            continue
        if anchored:
            if "/" in name and SPACE not in name:
                break
        elif numbered[titles] or not all_numbered or "/" in name:
            break
    else:
        titles = len(lines) if len(lines) <= 1 else 0
    return replace(layout, titles=titles)


def with_header(layout: Layout, lines: Sequence[str], delimiter: str | None) -> Layout:
    if not 0 < layout.titles < len(lines):
        return layout
    return _from_header(layout, lines[layout.titles - 1], lines[layout.titles], delimiter)


def _try_split(layout: Layout, line: str) -> tuple[str, str] | None:
    try:
        return replace(layout, ignore_extra=True).split(line)
    except BadLine:
        return None
