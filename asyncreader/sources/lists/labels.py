"""Turns a list's labels into numbers."""

from __future__ import annotations

import contextlib
import itertools
import re
import unicodedata
from array import array
from collections.abc import Sequence

import numpy as np

from ...base.errors import ConfigError
from ...base.text import excerpt
from .images import class_numbers
from .layout import NAME_END, BadLine
from .lines import whole_number

_REMEMBERED = 1 << 16
_NUMERIC = re.compile(r"[+\-−]?[.,]?\d[\d.,' ]*([eE][+-]?\d+)?%?")
_NOT_CLASSES = {
    "a missing value": re.compile(r"^(NaN|[Nn]/[Aa]|NULL|<NA>|\\N|#N/A|#[A-Z/0]+[!?])$"),
    "several labels": re.compile(r"^[\[(]?\d+([|;, ]+\d+)+[\])]?$"),
    "a file": re.compile(rf"{NAME_END.pattern}|\.(xml|json|txt|mat|csv)$"),
}


class Labels:
    """The first label decides whether they are numbers or class names."""

    def __init__(self, path: str, classes: Sequence[str] | None = None) -> None:
        self._path = path
        self._given = None if classes is None else class_numbers(classes)
        self._values = array("q")
        self._known: dict[str, int] = {}
        self._spellings: dict[str, str] = {}
        self._first = ("", 0)
        self._named = False

    def extend(self, texts: list[str], numbers: Sequence[int]) -> None:
        if not self._values:
            self._first = texts[0], numbers[0]
            self._named = texts[0] in (self._given or ()) or not _NUMERIC.fullmatch(texts[0])
        if not self._named and len(self._known) > _REMEMBERED:
            self._known.clear()
        with contextlib.suppress(KeyError):
            return self._values.fromlist(list(map(self._known.__getitem__, texts)))
        for text in itertools.filterfalse(self._known.__contains__, texts):
            try:
                self._known[text] = self._number_name(text) if self._named else self._number(text)
            except BadLine as error:
                where = f"{self._path}:{numbers[texts.index(text)]}"
                raise ConfigError(f"{where}: the label {excerpt(text)} {error}") from None
        self._values.fromlist(list(map(self._known.__getitem__, texts)))

    def _number(self, text: str) -> int:
        if (value := whole_number(text)) is not None:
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
        # Each of these, taken for a class, would shift the numbers of the others.
        likeness = next((kind for kind, form in _NOT_CLASSES.items() if form.search(text)), None)
        folded = unicodedata.normalize("NFKC", text).casefold().rstrip(".")
        first = self._spellings.setdefault(folded if len(folded) > 1 else text, text)
        if unicodedata.normalize("NFC", first) != unicodedata.normalize("NFC", text):
            likeness = f"another spelling of {excerpt(first)}"
        if likeness:
            raise BadLine(
                f"looks like {likeness}. Correct it or, if it is a class of its own, list all "
                "classes in `classes`."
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
        renumbered = np.array(list(map(class_numbers(classes).get, spelt)), np.int64)
        values = np.frombuffer(self._values, np.int64)
        renumbered.take(values, out=values, mode="clip")  # The default mode would make a copy.
        return self._values, classes
