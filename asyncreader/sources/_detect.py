"""Works out an image list's layout from its first lines. No I/O."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from ._layout import NAME_END, SPACE, BadLine, Layout, end_of_name, is_filler, split_fields
from ._lines import whole_number

_SAMPLED_LINES = 200
_MAX_TITLE_ROWS = 20

_NEXT_DELIMITER = re.compile(r"[\"']? *([\t,;|])")
_LAST_NUMBER = re.compile(r"([\t,;| ]) {0,8}\"?[+-]?\d[\d.e+]{0,40}\"?[\s,;]{0,20}$")
_PATH_TITLE = re.compile(
    r"((image|img|file)s?[ _-]?)?(path|name|file|filename|image|img|url|id)s?", re.IGNORECASE
)
_LABEL_TITLE = re.compile(
    r"(label|class|category|target)(s|es)?([ _-]?(id|idx|index|name))?", re.IGNORECASE
)


def _vote(line: str, ignore_extra: bool) -> str | None:
    """The delimiter that this line seems to use."""
    line = line.strip().rstrip(",;\t ")
    if first := NAME_END.search(line):
        end = first.end() if ignore_extra else end_of_name(line)
        if following := _NEXT_DELIMITER.match(line, end):
            return following[1]
        return SPACE if line[end:].strip("\"' ") else None
    if number := _LAST_NUMBER.search(line):
        return number[1]
    return next((mark for mark in "\t,;" if mark in line), SPACE if SPACE in line else None)


def _from_header(layout: Layout, header: str, row: str) -> Layout:
    """Finds the columns where they are not just the name and then the label."""
    layout = replace(layout, header=header.strip())
    for delimiter in filter(None, (layout.delimiter, *"\t,;| ")):
        try:
            titles, fields = (
                split_fields(header.lstrip("# "), delimiter),
                split_fields(row, delimiter),
            )
        except BadLine:
            continue
        names = [at for at, field in enumerate(fields) if NAME_END.search(field)]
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
    rows = [line for line in lines if not is_filler(line.strip())]
    named = [row for row in rows if NAME_END.search(row)]
    # Titles aside, does every row show an extension?
    anchored = bool(named) and len(rows) - rows.index(named[0]) == len(named)
    samples = named if anchored else rows[1:] or rows
    # A space is what configs give when nobody has chosen, so it binds no more than None.
    if delimiter in (None, SPACE) or not any(delimiter in row for row in samples if delimiter):
        delimiter = _elect(samples, ignore_extra)
        if not named and rows and exists(rows[-1].strip()):
            delimiter = None
    layout = Layout(delimiter, ignore_extra=ignore_extra)
    return replace(layout, titles=_count_titles(layout, lines, anchored, exists))


def _elect(rows: list[str], ignore_extra: bool) -> str | None:
    votes = Counter(_vote(row, ignore_extra) for row in rows)
    if SPACE in votes and "\t" in votes:
        votes[SPACE] += votes.pop("\t")
    # A line without its label is a likelier slip than a label in a list that has none.
    return max(votes, key=lambda mark: (votes[mark], mark is not None), default=None)


def _count_titles(
    layout: Layout, lines: Sequence[str], anchored: bool, exists: Callable[[str], bool]
) -> int:
    """In doubt a row is a sample: one that is not will be reported, but a title is never seen."""
    pairs = [_try_split(layout, line) or (line.strip(), "") for line in lines]
    numbered = any(whole_number(label) is not None for _, label in pairs)
    for at, line in enumerate(lines[:_MAX_TITLE_ROWS]):
        name, label = pairs[at]
        if is_filler(line.strip()):
            continue
        if NAME_END.search(line) or exists(name) or ("/" in name and SPACE not in name):
            return at
        if whole_number(label) is not None:
            title = anchored and SPACE in name
        elif label and any(label == other for row, other in pairs[at + 1 :] if row != name):
            title = False
        else:
            title = anchored or numbered or bool(_PATH_TITLE.fullmatch(name))
        if not title:
            return at
    return len(lines) if len(lines) <= _MAX_TITLE_ROWS else 0


def with_header(layout: Layout, lines: Sequence[str]) -> Layout:
    if not 0 < layout.titles < len(lines):
        return layout
    return _from_header(layout, lines[layout.titles - 1], lines[layout.titles])


def _try_split(layout: Layout, line: str) -> tuple[str, str] | None:
    try:
        return replace(layout, ignore_extra=True).split(line)
    except BadLine:
        return None
