"""Label files as a source."""

from __future__ import annotations

import bisect
import contextlib
import csv
import functools
import hashlib
import io
import itertools
import json
import os
import re
import unicodedata
from array import array
from collections.abc import Sequence

import numpy as np

from asyncreader import ConfigError, Context, SampleError, sources
from asyncreader.sources.listing import (
    BadLine,
    is_media,
    runs_of,
    split_fields,
    warn,
    whole_number,
    wrong_name,
)

from .._shared.operators import Array, DeterministicOp, Sample
from .._shared.read import path_in

_PROBES = 64
_LISTED = re.compile(r'\0"?\[')


class LabelFiles:
    """The lines of all files as `{"path", "label"}`. A malformed one fails when it is read."""

    def __init__(self, files: Sequence[sources.Lines], root: str, delimiter: str) -> None:
        self._files, self._root, self._delimiter = files, root, delimiter
        self._starts = [0, *itertools.accumulate(map(len, files))]
        runs = (run for lines in files for _, run in runs_of(lines))
        self.has_alternatives = any("[" in run and _LISTED.search("\0" + run) for run in runs)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        lines, place = self._place(index)
        paths, label = self._parse(lines[place])
        if len(paths) == 1:
            return {"path": paths[0], "label": label}
        return {"alternatives": paths, "label": label}

    def locate(self, index: int) -> str:
        lines, place = self._place(index)
        return lines.locate(place)

    def fingerprint(self) -> str:
        joined = "".join(lines.fingerprint() for lines in self._files)
        return hashlib.sha256(joined.encode()).hexdigest()[:32]

    def aspect_ratios(self) -> Array:
        """Width over height, from each line's third and fourth field."""
        ratios, number = array("d"), functools.cache(whole_number)
        for lines in self._files:
            for place, line in enumerate(lines):
                fields = self._fields(line)
                if len(fields) < 4 or "".join(fields[4:]).strip():
                    expected = f"4 fields separated by {self._delimiter!r}"
                    raise lines.error(place, f"expected {expected}, but found {len(fields)}.")
                width, height = number(fields[2]) or 0, number(fields[3]) or 0
                if min(width, height) < 1:
                    raise lines.error(place, "width and height must be positive whole numbers.")
                ratios.append(width / height)
        return np.frombuffer(ratios)

    def check(self, lines: sources.Lines) -> None:
        """Refuses a file in which, of lines spread over it, none names an image that exists."""
        missing = malformed = None
        for place in range(0, len(lines), len(lines) // _PROBES + 1):
            try:
                paths, _ = self._parse(lines[place])
            except SampleError as error:
                malformed = malformed or f"{lines.locate(place)}: {error}."
                continue
            if any("://" in path or os.path.exists(path) for path in paths):
                return self._warn(lines)
            cause = (
                wrong_name(self._root, self._fields(lines[place])[0])
                or wrong_name(self._root, lines[place])
                or f"{os.path.abspath(paths[0])} does not exist, nor does any other image that "
                f"was looked for. Is data_dir ({self._root}) right?"
            )
            missing = missing or f"{lines.locate(place)}: {cause}"
        raise ConfigError(missing or malformed)

    def _warn(self, lines: sources.Lines) -> None:
        """Once for each kind of line that is read as PaddleOCR reads it, but may not be meant."""
        delimiter, said = self._delimiter, set()
        for start, run in runs_of(lines):
            spaced = delimiter + " " in run or " \0" in run
            if not spaced and run.count(delimiter) == run.count("\0") and _is_as_it_looks(run):
                continue
            for place, line in enumerate(run.split("\0")[:-1], start):
                if (doubt := _doubt(self._fields(line))) and doubt not in said:
                    said.add(doubt)
                    warn(f"{lines.error(place, doubt)} Later lines may be like it.")

    def _place(self, index: int) -> tuple[sources.Lines, int]:
        index = range(len(self))[index]
        which = bisect.bisect_right(self._starts, index) - 1
        return self._files[which], index - self._starts[which]

    def _fields(self, line: str) -> list[str]:
        """A text may hold quotation marks, so only those that a CSV writer needed are undone."""
        delimiter = self._delimiter
        if len(delimiter) == 1 and (line[0] == '"' or delimiter + '"' in line):
            with contextlib.suppress(BadLine):
                fields = split_fields(line, delimiter)
                if line[0] == '"' or line == _as_csv(fields, delimiter):
                    return fields
        return line.split(delimiter)

    def _parse(self, line: str) -> tuple[list[str], str]:
        name, *rest = fields = self._fields(line)
        problem = None
        if not rest or not name:
            problem = f"expected an image, the delimiter {self._delimiter!r} and a label"
        elif _extra(fields) and not rest[0]:
            problem = f"expected one {self._delimiter!r} before the label"
        elif _extra(fields) and is_media(rest[0] if len(rest) < 6 else rest[2]):
            problem = "expected one image (were two files joined without a newline between them?)"
        if problem:
            raise SampleError(f"{problem}, but the line is {line[:100]!r}", stage="read")
        names = _alternatives(name) if name[0] == "[" else [name]
        return [path_in(self._root, each.replace("\\", "/")) for each in names], rest[0]


def _extra(fields: list[str]) -> list[str]:
    """What follows the label, unless it is a width and a height."""
    rest = list(filter(str.strip, fields[2:]))
    return [] if len(rest) == 2 and "".join(rest).replace(".", "").strip().isdecimal() else rest


def _doubt(fields: list[str]) -> str | None:
    label = "".join(fields[1:2])
    if _extra(fields):
        return "what follows the label is ignored. If it is part of the text, change `delimiter`."
    if label != label.strip(" "):
        return "the label starts or ends with a space, which counts as a character."
    if not _is_as_it_looks(label):
        return (
            "the label has a no-break space or a character that is not in its composed form. "
            "The encoders drop those unless the dictionary spells them so too."
        )
    return None


def _is_as_it_looks(text: str) -> bool:
    return "\xa0" not in text and unicodedata.is_normalized("NFC", text)


def _as_csv(fields: list[str], delimiter: str) -> str:
    csv.writer(line := io.StringIO(), delimiter=delimiter, lineterminator="").writerow(fields)
    return line.getvalue()


def _alternatives(name: str) -> list[str]:
    try:
        names: list[str] = json.loads(name)
    except (ValueError, RecursionError):
        return [name]
    if set(map(type, names)) != {str}:
        raise SampleError(f"{name[:100]} is not a list of one or more paths", stage="read")
    return names


class Open(DeterministicOp):
    """Turns a record into the sample that operators expect: the file's bytes are "image"."""

    def __init__(self, *, chooses: bool) -> None:
        self.deterministic = not chooses

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if paths := sample.get("alternatives"):
            path = paths[ctx.rng.integers(len(paths))]
            [data] = ctx.read([path])
        else:
            path, data = sample.get("path"), sample["data"]
        return {"image": data, "label": sample["label"], "img_path": path, "filename": path}
