"""Label files as a source."""

from __future__ import annotations

import bisect
import hashlib
import itertools
import json
import os
from collections.abc import Sequence

import numpy as np

from asyncreader import ConfigError, Context, SampleError, sources

from ._operator import Array, Op, Sample

_PROBES = 64


class LabelFiles:
    """The lines of all files as `{"path", "label"}`. A malformed one fails when it is read."""

    def __init__(self, files: Sequence[sources.Lines], root: str, delimiter: str) -> None:
        self._files, self._root, self._delimiter = files, root, delimiter
        self._starts = [0, *itertools.accumulate(map(len, files))]
        self.has_alternatives = any(line[0] == "[" for lines in files for line in lines)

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
        ratios = []
        for lines in self._files:
            sides = lines.integers(2, 3, delimiter=self._delimiter, fields=4)
            for place in np.flatnonzero((sides < 1).any(1)):
                raise lines.error(int(place), "width and height must be positive.")
            ratios.append(sides[:, 0] / sides[:, 1])
        return np.concatenate(ratios)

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
                return
            missing = missing or (
                f"{lines.locate(place)}: {os.path.abspath(paths[0])} does not exist, nor does any "
                f"other image that was looked for. Is data_dir ({self._root}) right?"
            )
        if missing or malformed:
            raise ConfigError(missing or malformed)

    def _place(self, index: int) -> tuple[sources.Lines, int]:
        index = range(len(self))[index]
        which = bisect.bisect_right(self._starts, index) - 1
        return self._files[which], index - self._starts[which]

    def _parse(self, line: str) -> tuple[list[str], str]:
        name, *rest = line.split(self._delimiter, 2)
        if not rest or not name:
            raise SampleError(
                f"expected an image, the delimiter {self._delimiter!r} and a label, "
                f"but the line is {line[:100]!r}",
                stage="read",
            )
        names = _alternatives(name) if name[0] == "[" else [name]
        return [os.path.join(self._root, each.replace("\\", "/")) for each in names], rest[0]


def _alternatives(name: str) -> list[str]:
    try:
        names: list[str] = json.loads(name)
    except (ValueError, RecursionError):
        return [name]
    if set(map(type, names)) != {str}:
        raise SampleError(f"{name[:100]} is not a list of one or more paths", stage="read")
    return names


class Open(Op):
    """Turns a record into the sample that operators expect: the file's bytes are "image"."""

    deterministic = True

    def __init__(self, *, chooses: bool) -> None:
        self.deterministic = not chooses

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if paths := sample.get("alternatives"):
            path = paths[ctx.rng.integers(len(paths))]
            [data] = ctx.read([path])
        else:
            path, data = sample.get("path"), sample["data"]
        return {"image": data, "label": sample["label"], "img_path": path, "filename": path}
