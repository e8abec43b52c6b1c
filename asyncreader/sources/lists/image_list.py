"""A text file that names images and their labels."""

from __future__ import annotations

import bisect
import itertools
import os
from collections.abc import Callable, Sequence
from typing import Any

from ...base.errors import ConfigError
from ...base.text import AnyPath, as_path, excerpt, warn
from ...storage.root import Root
from ...storage.urls import is_url
from .compact import LineNumbers, Strings
from .head import find_layout
from .images import Images
from .labels import Labels
from .layout import TOTAL, BadLine, Layout
from .lines import line_error, read_pieces
from .roots import choose_root
from .splits import check_numbering

_SAMPLED_LINES = 200


class ListFile:
    """A list's `names`, their line `numbers`, and the `values` that follow them, by column."""

    def __init__(
        self, path: str, given: Layout, column: Callable[[str], Any] = Labels, *reading: Any
    ) -> None:
        pieces = read_pieces(path, *reading)
        self.names, self.numbers, self.all_relative = Strings(), LineNumbers(), True
        # A last line without a newline is a piece of its own, so one piece may not be enough.
        head = list(itertools.islice(pieces, 2))
        first = (row for lines, numbers in head for row in zip(numbers, lines, strict=True))
        layout, last = find_layout(path, dict(itertools.islice(first, _SAMPLED_LINES)), given)
        self.values = [column(path) for _ in range(layout.size - 1)]
        for lines, numbers in itertools.chain(head, pieces):
            titles = bisect.bisect_right(numbers, last)
            table, numbers = _split(path, layout, lines[titles:], numbers[titles:])
            if numbers:
                text = "\0".join(table[0]).replace("\\", "/")
                self.all_relative &= "\0/" not in "\0" + text and ":" not in text
                self.names.extend([text])
                self.numbers.extend(numbers)
                for labels, texts in zip(self.values, table[1:], strict=True):
                    labels.extend(texts, numbers)


def _split(
    path: str, layout: Layout, lines: list[str], numbers: Sequence[int]
) -> tuple[list[list[str]], Sequence[int]]:
    if lines and (table := layout.split_all(lines)):
        return table, numbers
    rows = {}
    for line, number in zip(lines, numbers, strict=True):
        try:
            if row := layout.split(line):
                rows[number] = row
            elif TOTAL.fullmatch(line.strip()):
                warn(f"{path}:{number}: {excerpt(line)} names no file, so it is taken for a total.")
        except BadLine as error:
            raise line_error(path, number, line, error) from None
    return list(map(list, zip(*rows.values(), strict=True))), list(rows)


class ImageList(Images):
    """The images that a text file lists, one a line: a name, then a label if there are labels.

    Names start from `root`, a folder or a URL: by default the list's folder, or the working
    directory if the files are there. Labels are whole numbers, or class names, which are
    numbered in sorted order or in that of `classes`.
    """

    def __init__(
        self,
        path: AnyPath,
        root: AnyPath | None = None,
        *,
        delimiter: str | None = None,
        encoding: str | None = None,
        classes: Sequence[str] | None = None,
        ignore_extra: bool = False,
        check_root: bool = True,
        max_line_bytes: int = 1 << 16,
    ) -> None:
        self.path = as_path(path, "A list")
        if is_url(self.path):
            raise ConfigError("The list must be a local file; only its `root` may be a URL.")
        if delimiter is not None and not (isinstance(delimiter, str) and delimiter.strip("\r\n")):
            raise ConfigError(f"{self.path}: {excerpt(delimiter)} cannot be a delimiter.")
        folders = [os.path.dirname(self.path), ""] if root is None else [as_path(root, "`root`")]
        roots = [Root(folder) for folder in folders]

        def exists(name: str) -> bool:
            return any(os.path.isfile(root.join(name)) for root in roots)

        lookup = None if roots[0].remote else exists
        given = Layout(delimiter, ignore_extra=ignore_extra, exists=lookup)
        listed = ListFile(self.path, given, lambda p: Labels(p, classes), encoding, max_line_bytes)
        if not listed.names:
            raise ConfigError(f"{self.path} lists no images.")
        self._numbers = listed.numbers
        best = choose_root(roots, listed.names, self.path, self.locate(0), check=check_root)
        labels, found = listed.values[0].finish() if listed.values else (None, None)

        def classes_of(other: str) -> list[str] | None:
            columns = ListFile(other, given, Labels, encoding, max_line_bytes).values
            return columns[0].finish()[1] if columns else None

        if classes is None and found:
            check_numbering(self.path, found, classes_of)
        super().__init__(best, listed.names, labels, found, all_relative=listed.all_relative)

    def locate(self, index: int) -> str:
        """The file and line that name this sample."""
        return f"{self.path}:{self._numbers.get(index)}"
