"""What a list's first lines show: its layout, and which of them are titles."""

from __future__ import annotations

import re
from dataclasses import replace
from itertools import takewhile
from statistics import mode

from ...base.text import excerpt, warn
from .layout import ANY_SUFFIX, NAME_END, SPACE, BadLine, Layout, cells, end_of_name, is_note
from .lines import line_error, whole_number

_MAX_TITLES = 20
_UNCLEAR = "this may be a title or a sample. If it is a title, put `# ` before it."
_AFTER_NAME = re.compile(r"[\"']? *([\t,;|])|[\"']?\s")
_BEFORE_NUMBER = re.compile(r"([\t,;| ]) {0,8}\"?[+-]?\d[\d.e+]{0,40}\"?$")
_PATH_TITLE = re.compile(r"(?i)((image|img|video|file|path|name|url|id)s?[ _-]?){1,3}")
_LABEL_TITLE = re.compile(r"(?i)(label|class|category|target|类别)e?s?([ _-]?(id|idx|index|name))?")
_COUNT_TITLE = re.compile(r"(?i)frames|count|len")
_ROW_TITLES = ("id", "index")
_WORDS = re.compile(r"[^\d./\\]*")
_CAPTION = re.compile(r"[\w ]+: ")  # As in `Source: example.com`, which ends like a file's name.


def find_layout(path: str, head: dict[int, str], given: Layout) -> tuple[Layout, int]:
    """`given` completed from lines by number, and the number of the last title or 0."""
    rows = {number: line for number, line in head.items() if not is_note(line.strip())}
    layout, samples = _from_samples(given, list(rows.values()))
    numbers = [*rows, *(max(head, default=0) + step for step in (1, 2))]
    leading = [*takewhile(lambda at: not _names_file(layout, rows[at]), rows)][:_MAX_TITLES]
    header = max((at for at in leading if _is_header(rows[at], samples)), default=0)
    try:
        for at in leading:
            apart = at < header or numbers[1] - at > numbers[2] - numbers[1]
            titled = at == header or (at < header and layout.suffix)
            if not (titled or _is_title(layout, rows[at], samples, apart, f"{path}:{at}")):
                break
            numbers.pop(0)
        start = numbers[0]
        above = (at for at in head if at < start and re.search(r"\w", head[at]))
        at = header if 0 < header < start else max(above, default=0)
        if at and start in head:
            layout = _from_header(layout, head[at], head[start], given.delimiter)
    except BadLine as error:
        raise line_error(path, at, head[at], error) from None
    return layout, max((at for at in rows if at < start), default=0)


def _from_samples(given: Layout, rows: list[str]) -> tuple[Layout, dict[str, str]]:
    """The layout of the rows that are surely samples, and their labels by name."""
    ending = NAME_END if (known := any(map(NAME_END.search, rows))) else ANY_SUFFIX
    samples = [row for row in rows if ending.search(row) and (known or not _CAPTION.match(row))]
    suffix = ending.findall(samples[0])[0] if samples else ""
    if not samples or 2 * len(samples) < len(rows) - min(rows.index(samples[0]), _MAX_TITLES):
        samples, suffix = rows[1:] or rows, ""
    marks = [_delimiter_of(row.strip().rstrip(",;\t "), given.ignore_extra) for row in samples]
    if SPACE in marks or given.counts:
        marks = [SPACE if mark == "\t" else mark for mark in marks]
    # In a tie, a line without its label is likelier than a label in a list that has none.
    found = mode([*filter(None, marks), *(mark for mark in marks if not mark)] or [None])
    if rows and not known and given.finds(rows[-1].strip()):
        found = None
    elif given.delimiter and not known and all(given.delimiter in row for row in samples):
        found = given.delimiter
    delimiter = (found and (given.delimiter or found)) or (SPACE if given.counts else None)
    layout = replace(given, delimiter=delimiter, suffix=suffix)
    pairs = dict(map(layout.name_and_label, samples))
    numbers = sum(whole_number(text) is not None for text in pairs.values())
    numbered = bool(given.counts) or 2 * numbers >= sum(map(bool, pairs.values())) > 0
    width = mode([*(len(layout.any_fields(row)) for row in samples), 2])
    return replace(layout, numbered=numbered, width=max(width, 2)), pairs


def _delimiter_of(row: str, ignore_extra: bool) -> str | None:
    """What follows the name or, without an extension to go by, precedes the last number."""
    if first := NAME_END.search(row):
        following = _AFTER_NAME.match(row, first.end() if ignore_extra else end_of_name(row))
        return following and (following[1] or SPACE)
    number = _BEFORE_NUMBER.search(row)
    return number[1] if number else next((mark for mark in "\t,;| " if mark in row), None)


def _names_file(layout: Layout, line: str) -> bool:
    name, label = layout.name_and_label(line)
    like_one = ANY_SUFFIX.search(name.partition(SPACE)[0]) or re.fullmatch(r"\S*[/\\]\S*", name)
    return any((like_one, name.isdigit() and label, NAME_END.search(line), layout.finds(name)))


def _is_header(line: str, samples: dict[str, str]) -> bool:
    titles = re.split(r"[\t,;|:]", line.strip())
    prose = len(titles) == 1 and len(titles := line.split()) > 2
    titles = [title.strip("\"'# ") for title in titles]
    kinds = sum(any(map(kind.fullmatch, titles)) for kind in (_PATH_TITLE, _LABEL_TITLE))
    plain = not (prose or _is_used(titles[0], titles[-1], samples)) and _WORDS.fullmatch(line)
    return kinds + bool(plain) > 1 and whole_number(titles[-1]) is None


def _is_used(name: str, label: str, samples: dict[str, str]) -> bool:
    return any(label == text != "" and name != other for other, text in samples.items())


def _is_title(layout: Layout, line: str, samples: dict[str, str], apart: bool, where: str) -> bool:
    """Of a line that names no file. `apart`: a header or a blank line parts it from the samples."""
    name, label = layout.name_and_label(line)
    used = _is_used(name, label, samples)
    fits = layout.size == 1 or (whole_number(label) is not None if layout.numbered else label)
    comment = line.startswith("#") and not layout.may_be_sample(line.strip())
    if comment or (not fits and (layout.suffix or apart)):
        return True
    stem = re.sub(r"(^|\W)\d[\d:-]*$" if layout.suffix else r" \d+$", "", name)
    words = (_WORDS.fullmatch(stem) and not layout.finds(stem)) or (apart and SPACE in name)
    words = words and not used and (layout.suffix[1:] or ".") not in name
    if fits and not layout.suffix:
        if words and label and not layout.numbered and any(map(layout.finds, samples)):
            raise BadLine(_UNCLEAR)  # A header taken for a sample would add a class.
        return False
    like_others = ANY_SUFFIX.search(name[-6:]) and not _CAPTION.match(name)
    if fits and (like_others or (SPACE not in name and (used or layout.numbered))):
        return False
    if title := bool(words and (fits or any(samples.values()))):
        warn(f"{where}: {excerpt(line)} names no file, so it is taken for a title.")
    elif fits:
        raise BadLine(_UNCLEAR)
    return title  # If not, reading it will name what it lacks.


def _from_header(layout: Layout, header: str, row: str, given: str | None) -> Layout:
    """Finds the columns where they are not just the name and then its values."""
    layout, wanted = replace(layout, header=header.strip()), layout.counts or 1
    for delimiter in [given] if given else filter(None, (layout.delimiter, *"\t,;| ")):
        try:
            titles, fields = cells(header.lstrip("# "), delimiter), cells(row, delimiter)
        except BadLine:
            continue
        named = [at for at, title in enumerate(titles) if _PATH_TITLE.fullmatch(title)]
        names = [at for at, field in enumerate(fields) if NAME_END.search(field)] or named
        matched = len(names) == 1 < len(titles) == len(fields)
        if not matched or (delimiter == SPACE and not named):
            continue
        # Only a first column without a title, which numbers the rows, is left out.
        others = [at for at in range(not titles[0], len(titles)) if titles[at] or fields[at]]
        others = [at for at in others if at != names[0]]
        labels = [at for at in others if _LABEL_TITLE.fullmatch(titles[at])]
        labels = [at for at in labels if whole_number(fields[at]) is not None] or labels
        rest = [at for at in others if at not in labels and titles[at].lower() not in _ROW_TITLES]
        counts = [at for at in rest if _COUNT_TITLE.search(titles[at])] or rest
        values = counts + labels if wanted > 1 else labels or rest
        if len(values) > wanted and layout.ignore_extra:
            continue
        if not layout.counts <= len(values) <= wanted:
            raise BadLine("the header does not tell which column is the label. Call it `label`.")
        if names + values == [0, *others] == list(range(1 + wanted)):
            return replace(layout, delimiter=delimiter)
        return replace(layout, delimiter=delimiter, columns=(*names, *values), width=len(titles))
    return layout
