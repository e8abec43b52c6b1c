"""Finds the folder that a list's names start from, or the true reason why no file is found."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterator

from ...base.errors import ConfigError
from ...base.text import excerpt
from ...storage.root import Root
from ...storage.urls import is_url
from .compact import Strings

_PROBES = 64


def choose_root(roots: list[Root], names: Strings, path: str, first: str, *, check: bool) -> Root:
    """`first` is the file and line of the first name."""
    if roots[0].remote or (len(roots) == 1 and not check):
        return roots[0]
    spread = sorted({at * (len(names) - 1) // (_PROBES - 1) for at in range(_PROBES)})
    probes = list(map(names.get, spread))

    def found(root: Root, tried: list[str] = probes) -> int:
        return sum(is_url(name) or os.path.exists(root.join(name)) for name in tried)

    best = roots[0] if found(roots[0]) == len(probes) else max(roots, key=found)
    if not check or found(best):
        return best
    if cause := wrong_name(best.name, probes[0]):
        raise ConfigError(f"{first}: {cause} None of the listed files that were tried is there.")
    problem = "it is not a folder" if os.path.exists(best.name) else "it does not exist"
    if os.path.isdir(best.name):
        example = f"{best.join(probes[0][:255])!r} ({first})"
        problem = f"none of the {len(probes)} files that were tried is there, such as {example}"
    above = os.path.dirname(best.name)
    is_coco = os.path.basename(best.name) == "annotations"  # The images are beside that folder.
    around = map(_subfolders, [best.name, *[os.path.join(above, "images"), above] * is_coco])
    nearby = map(Root, itertools.chain([os.path.dirname(path), "", above], *around))
    better = next((root for root in nearby if found(root, probes[::-8])), None)
    advice = f"They are in {better.name}." if better else "Pass the images' folder as `root`."
    for folder in () if better else (best.name, os.path.join(best.name, "images")):
        if os.path.isfile(bare := os.path.join(folder, os.path.basename(probes[0]))):
            advice = f"That file is {bare}, so take the folders out of the names."
    if not better and not probes[0].isascii():
        advice += " If that name looks garbled, set `encoding`."
    raise ConfigError(f"{best.name} is not the root of {path}: {problem}. {advice}")


def _subfolders(folder: str) -> Iterator[str]:
    return itertools.islice(glob.iglob(os.path.join(glob.escape(folder), "*", "")), 50)


def wrong_name(root: str, name: str) -> str | None:
    """Why a missing file is the fault of its name and not of the root, if the disk shows it."""
    if name.startswith("/"):
        return f"{excerpt(name)} starts with a slash, so it is not looked for in {root}."
    for part in re.split(r"[\s,;|]+", name)[:16]:
        if os.path.isfile(os.path.join(root, part)):
            return f"{excerpt(name)} holds more than a name. Put {excerpt(part)} first."
    for whole in glob.iglob(glob.escape(os.path.join(root, os.path.splitext(name)[0])) + ".*"):
        return f"{excerpt(name)} lacks the extension of {whole}."
    return None
