"""A text file that names images and their labels."""

from __future__ import annotations

import itertools
import os
import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence

import numpy as np

from .._errors import ConfigError
from .._text import AnyPath, as_path, excerpt
from ._compact import LineNumbers, Strings
from ._detect import detect, with_header
from ._images import Images, Root, class_numbers
from ._layout import BadLine, Layout
from ._lines import Piece, read_pieces, whole_number
from ._urls import is_url, redact

_PROBES = 64
_RUN = 1 << 16
_NUMERIC = re.compile(r"[+\-−]?[.,]?\d[\d.,' ]*([eE][+-]?\d+)?%?")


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

        names, labels = Strings(), _Labels(self.path, classes)
        self._numbers = LineNumbers()
        all_relative = True
        pieces = read_pieces(self.path, encoding, max_line_bytes)
        layout, rest = self._open(pieces, delimiter, ignore_extra, roots)
        for piece in rest:
            found, texts, numbers = self._split(layout, piece)
            text = "\n" + "\n".join(found)
            if "\\" in text:
                text = text.replace("\\", "/")
                found = text[1:].split("\n")
            all_relative = all_relative and "\n/" not in text and ":" not in text
            names.extend(found)
            self._numbers.extend(numbers)
            if layout.labelled:
                labels.extend(texts, numbers)
        if not names:
            raise ConfigError(f"{self.path} lists no images.")

        best = self._choose_root(roots, names, check_root)
        values, found_classes = labels.finish() if layout.labelled else (None, None)
        super().__init__(best, names, values, found_classes, all_relative=all_relative)

    def locate(self, index: int) -> str:
        """The file and line that name this sample."""
        return f"{self.path}:{self._numbers.get(index)}"

    def _open(
        self, pieces: Iterator[Piece], delimiter: str | None, ignore_extra: bool, roots: list[Root]
    ) -> tuple[Layout, Iterator[Piece]]:
        # A last line without a newline is a piece of its own, so one piece may not be enough.
        head = list(itertools.islice(pieces, 2))
        lines = [line for piece in head for line in piece.lines]
        numbers = [number for piece in head for number in piece.numbers]

        def exists(name: str) -> bool:
            return any(not root.remote and os.path.isfile(root.join(name)) for root in roots)

        layout = detect(lines, delimiter, ignore_extra, exists)
        titles = layout.titles
        try:
            layout = with_header(layout, lines)
        except BadLine as error:
            raise self._error(numbers[titles - 1], lines[titles - 1], error) from None
        return layout, itertools.chain([Piece(lines[titles:], numbers[titles:])], pieces)

    def _split(self, layout: Layout, piece: Piece) -> tuple[list[str], list[str], Sequence[int]]:
        if piece.lines and (plain := layout.split_all(piece.lines)):
            return *plain, piece.numbers
        names, labels, numbers = [], [], []
        labelled = layout.labelled
        for line, number in zip(*piece, strict=True):
            try:
                pair = layout.split(line)
                if pair and labelled and not pair[1]:
                    between = "a space" if layout.delimiter == " " else repr(layout.delimiter)
                    raise BadLine(f"the label is missing: expected a name, {between} and a label.")
            except BadLine as error:
                raise self._error(number, line, error) from None
            if pair:
                names.append(pair[0])
                labels.append(pair[1])
                numbers.append(number)
        return names, labels, numbers

    def _error(self, number: int, line: str, reason: BadLine) -> ConfigError:
        return ConfigError(redact(f"{self.path}:{number}: {reason} The line is {excerpt(line)}."))

    def _choose_root(self, roots: list[Root], names: Strings, check: bool) -> Root:
        if roots[0].remote or (len(roots) == 1 and not check):
            return roots[0]
        spread = np.linspace(0, len(names) - 1, min(len(names), _PROBES)).round()
        probes = [names.get(int(index)) for index in spread]

        def found(root: Root, step: int = 1) -> Iterator[bool]:
            return (is_url(name) or os.path.exists(root.join(name)) for name in probes[::step])

        best = roots[0] if all(found(roots[0])) else max(roots, key=lambda root: sum(found(root)))
        if not check or any(found(best)):
            return best
        if os.path.isdir(best.name):
            problem = (
                f"none of the {len(probes)} listed files that were tried is there, "
                f"such as {best.join(probes[0][:255])!r} ({self.locate(0)})"
            )
        else:
            problem = "it is not a folder" if os.path.exists(best.name) else "it does not exist"
        nearby = map(Root, _nearby(best.name, self.path))
        better = next((root for root in nearby if any(found(root, -8))), None)
        advice = f"They are in {better.name}." if better else "Pass the images' folder as `root`."
        if not better and not probes[0].isascii():
            advice += " If that name looks garbled, set `encoding`."
        raise ConfigError(f"{best.name} is not the root of {self.path}: {problem}. {advice}")


def _nearby(root: str, list_path: str) -> Iterator[str]:
    """Folders that the user may have meant."""
    yield from (os.path.dirname(list_path), "", os.path.dirname(root.rstrip(os.sep)))
    try:
        with os.scandir(root) as entries:
            yield from [entry.path for entry in itertools.islice(entries, 50) if entry.is_dir()]
    except (OSError, ValueError):
        return


class _Labels:
    """Turns a list's labels into numbers. The first decides whether they are numbers or names."""

    def __init__(self, path: str, classes: Sequence[str] | None) -> None:
        self._path = path
        self._given = None if classes is None else class_numbers(classes)
        self._values = array("q")
        self._known: dict[str, int] = {}
        self._spellings: dict[str, str] = {}
        self._first = ("", 0)
        self._named = False

    def extend(self, texts: list[str], numbers: Sequence[int]) -> None:
        if texts and not self._values:
            self._first = texts[0], numbers[0]
            self._named = texts[0] in (self._given or ()) or not _NUMERIC.fullmatch(texts[0])
        try:
            values = list(map(self._known.__getitem__, texts))
        except KeyError:
            self._learn(texts, numbers)
            values = list(map(self._known.__getitem__, texts))
        self._values.fromlist(values)

    def _learn(self, texts: list[str], numbers: Sequence[int]) -> None:
        if not self._named and len(self._known) > _RUN:
            self._known.clear()
        known = self._known
        for text in dict.fromkeys(texts):
            if text not in known:
                try:
                    known[text] = self._number_name(text) if self._named else self._number(text)
                except BadLine as error:
                    where = f"{self._path}:{numbers[texts.index(text)]}"
                    raise ConfigError(f"{where}: the label {excerpt(text)} {error}") from None

    def _number(self, text: str) -> int:
        value = whole_number(text)
        if value is not None:
            return value
        if _NUMERIC.fullmatch(text):
            raise BadLine("is not plainly a whole number. Write it as digits alone.")
        raise self._mixed("a number")

    def _number_name(self, text: str) -> int:
        if self._given is not None:
            for spelling in (text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))):
                if spelling in self._given:
                    return self._given[spelling]
            raise BadLine("is not in `classes`.")
        if _NUMERIC.fullmatch(text):
            raise self._mixed("a class name")
        # One class in two spellings would shift the numbers of all the others.
        folded = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        first = self._spellings.setdefault(folded if len(folded) > 1 else text, text)
        if unicodedata.normalize("NFC", first) != unicodedata.normalize("NFC", text):
            raise BadLine(
                f"looks like another spelling of {excerpt(first)}. Correct it or, if they are "
                "different classes, list all classes in `classes`."
            )
        return len(self._known)

    def _mixed(self, kind: str) -> BadLine:
        text, number = self._first
        return BadLine(
            f"is not {kind}, as {excerpt(text)} on line {number} is. Correct one of them or, if "
            "all are class names, list them in `classes`."
        )

    def finish(self) -> tuple[array[int], list[str] | None]:
        if self._given is not None or not self._named:
            return self._values, None if self._given is None else list(self._given)
        spelt = [unicodedata.normalize("NFC", name) for name in self._known]
        classes = sorted(set(spelt))
        order = class_numbers(classes)
        renumbered = np.array([order[name] for name in spelt])
        values = np.frombuffer(self._values, np.int64)
        for start in range(0, len(values), _RUN):
            values[start : start + _RUN] = renumbered[values[start : start + _RUN]]
        return self._values, classes
