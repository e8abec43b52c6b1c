"""From folders, and names with braces and wildcards, to the shards that they mean."""

from __future__ import annotations

import contextlib
import fnmatch
import os
import posixpath
import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

from ..base.errors import ConfigError, SampleError
from .compression import without_compression
from .folders import Folders, LocalFolders, RemoteFolders, is_clutter
from .options import Storage
from .urls import is_url, redact

_MAX_NAMES = 1_000_000
_MAX_PATTERN_BYTES = 1 << 28  # Its names, all together.
_MAX_BRACES = 64
_LONG_NUMBER = re.compile(r"(?:\{|\.\.)-?[0-9]{21}")
_WILDCARD = re.compile(r"[*?\[]")
_FOLDER_SUFFIXES = (".parquet", ".json")  # Spark's tables are folders that are named like files.
_TABLE_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi"}
_DESCRIPTIONS = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json")


def find_shards(
    patterns: Iterable[str], storage: Storage | None, suffixes: Sequence[str] = ()
) -> list[str]:
    """The shards that the patterns name, in the same order on every machine.

    A folder stands for its files, at every depth, that have one of the format's `suffixes`.
    """
    shards = []
    with RemoteFolders(storage) as remote:
        here, there = _Matcher(LocalFolders(), suffixes), _Matcher(remote, suffixes)
        for pattern in patterns:
            for name in _expand(pattern if is_url(pattern) else os.path.expanduser(pattern)):
                try:
                    matches = there.match_url(name) if is_url(name) else here.match_path(name)
                except SampleError as error:
                    raise ConfigError(f"{redact(name)}: its folder {error.reason}") from None
                if not matches:
                    raise ConfigError(f"No shard is found at {redact(name)}")
                shards += sorted(matches)
    return shards


def needs_listing(pattern: str, suffixes: Sequence[str] = ()) -> bool:
    """Whether `find_shards` may ask a server about it, and so needs the right `Storage`."""
    if not is_url(pattern) or _is_web(pattern):
        return False
    return any(_WILDCARD.search(url) or _may_be_folder(url, suffixes) for url in _expand(pattern))


def partition_values(path: str) -> dict[str, str | None]:
    """What the folders such as `year=2024` that lie right above a file say, outermost first."""
    if _is_web(path):
        path = unquote(path.partition("?")[0])
    values: dict[str, str | None] = {}
    for folder in reversed((path if is_url(path) else path.replace(os.sep, "/")).split("/")[:-1]):
        key, equals, value = folder.partition("=")
        if not (key and equals):
            break
        values.setdefault(
            unquote(key), None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        )
    return dict(reversed(values.items()))


def _expand(pattern: str) -> list[str]:
    if "{" not in pattern or os.path.isfile(pattern):
        return [pattern]
    import bracex

    shown = redact(pattern)[:200]
    if pattern.count("{") > _MAX_BRACES:
        raise ConfigError(f"{shown} has more than {_MAX_BRACES} pairs of braces.")
    if _LONG_NUMBER.search(pattern):
        raise ConfigError(f"A range in {shown} has a number of more than 20 digits.")
    limit = max(1, min(_MAX_NAMES, _MAX_PATTERN_BYTES // len(pattern)))
    try:
        # Backslashes separate folders on Windows, and escape nothing here.
        return bracex.expand(pattern.replace("\\", "\\\\"), limit=limit)
    except bracex.ExpansionLimitException:
        raise ConfigError(f"{shown} names more than {limit:,} shards.") from None


class _Matcher:
    """Finds the shards of names that have no braces."""

    def __init__(self, folders: Folders, suffixes: Sequence[str]) -> None:
        self._folders, self._suffixes = folders, suffixes
        self._kinds_of_files: set[tuple[str, str]] = set()

    def match_path(self, pattern: str) -> set[str]:
        if os.path.isdir(pattern):
            matches = self._in_folder(os.path.join(pattern, "").replace(os.sep, "/"))
        elif os.path.exists(pattern):
            matches = {pattern}
        else:
            parts, folder = pattern.replace(os.sep, "/").split("/"), ""
            # A folder that is there is meant, even if its name has brackets.
            while len(parts) > 1 and os.path.isdir(f"{folder}{parts[0]}/"):
                folder += f"{parts.pop(0)}/"
            matches = self._match(folder, parts) if pattern else set()
        return {os.path.abspath(match) for match in matches}

    def match_url(self, pattern: str) -> set[str]:
        if _is_web(pattern):
            if "*" in pattern.partition("?")[0]:
                raise ConfigError(
                    f"{redact(pattern)}: an HTTP server cannot be listed. "
                    "Use a range, as in {0..9}."
                )
            return {pattern}
        if wildcard := _WILDCARD.search(pattern):
            cut = pattern.rfind("/", 0, wildcard.start()) + 1
            return self._match(pattern[:cut], pattern[cut:].split("/"))
        if pattern.endswith("/") or pattern.count("/") == 2:
            return self._in_folder(pattern.removesuffix("/") + "/")
        # One file among like names shows what the others are, which saves a request for each.
        kind = posixpath.dirname(pattern), posixpath.splitext(pattern)[1]
        if _may_be_folder(pattern, self._suffixes) and kind not in self._kinds_of_files:
            # Reading a file needs no right to list, and will report any other trouble.
            with contextlib.suppress(SampleError):
                if self._folders.tree(f"{pattern}/", _is_plain):
                    return self._in_folder(f"{pattern}/")
            self._kinds_of_files.add(kind)
        return {pattern}

    def _match(self, top: str, parts: list[str]) -> set[str]:
        """Lists only the folders that can match."""
        parts = [part for part in parts[:-1] if part] + parts[-1:]
        folders = [top]
        for depth, part in enumerate(parts):
            if "**" in part:
                return {path for folder in folders for path in self._deep(folder, parts[depth:])}
            start = _WILDCARD.split(part)[0]
            if depth == len(parts) - 1:
                break
            if start == part:
                folders = [f"{folder}{part}/" for folder in folders]
            else:
                folders = [p for p in self._named(folders, part, start) if p.endswith("/")]
        found = self._named(folders, part, start) if part else folders
        files = {path for path in found if not path.endswith("/")}
        # Beside files, a folder is taken only if it is named like a shard.
        tables = [p for p in found if p.endswith("/") and (not files or self._has_suffix(p[:-1]))]
        return files.union(*(self._in_folder(table, needed=False) for table in tables))

    def _named(self, folders: list[str], part: str, start: str) -> list[str]:
        return [
            folder + name
            for folder in folders
            for name in self._folders.list(folder, start)
            if _fits(name, part)
        ]

    def _deep(self, folder: str, parts: list[str]) -> set[str]:
        """`parts` begin with one that has `**`."""
        if parts == ["**", ""]:
            return self._in_folder(folder, needed=False)
        parts = [each for part in parts for each in _spelt_out(part, folder)]
        tree = self._tree(folder, [part for part in parts if part != "**"])
        files = {path for path in tree if _path_fits(_names(path), parts)}
        # A folder that is named like a shard stands for its shards here too.
        inside = {
            path
            for path in tree - files
            if self._has_suffix(path)
            and any(
                _path_fits(_names(path)[:depth], parts)
                and all(map(_is_plain, _names(path)[depth:]))
                for depth, name in enumerate(_names(path)[:-1], 1)
                if parts[-1] == "" or self._has_suffix(name[:-1])
            )
        }
        return {folder + path for path in files | inside}

    def _in_folder(self, folder: str, *, needed: bool = True) -> set[str]:
        names = {path for path in self._tree(folder, []) if all(map(_is_plain, _names(path)))}
        shards = {
            name
            for name in names
            if self._has_suffix(name) and posixpath.basename(name) not in _DESCRIPTIONS
        }
        shown = redact(folder)
        if needed and names and not shards:
            raise ConfigError(
                f"The folder {shown} has no file that ends in {' or '.join(self._suffixes)}, only "
                f"such as {min(names)}. If those are shards, name them, as in {shown}**/*"
            )
        plain_json = {name for name in shards if without_compression(name).endswith(".json")}
        if self._suffixes and plain_json and plain_json != shards:
            other = min(shards - plain_json)
            raise ConfigError(
                f"The folder {shown} has both {other} and {min(plain_json)}, which may not be a "
                f"shard. Name those that are, as in {shown}**/*{_ending(other)}"
            )
        return {folder + name for name in shards}

    def _tree(self, folder: str, parts: list[str]) -> set[str]:
        """The files in it, but not all of those in hidden folders that none of `parts` names."""
        tree = self._folders.tree(
            folder, lambda name: _is_plain(name) or any(_fits(name, part) for part in parts)
        )
        for log, kind in _TABLE_LOGS.items():
            if any(f"/{log}/" in f"/{path}" for path in tree):
                raise ConfigError(
                    f"{redact(folder)} holds a {kind} table, where files may hold rows that were "
                    "deleted. List its current files with its own library, and pass those."
                )
        return {path for path in tree if not path.endswith("/")}

    def _has_suffix(self, name: str) -> bool:
        return not self._suffixes or without_compression(name).endswith(tuple(self._suffixes))


def _is_web(pattern: str) -> bool:
    return is_url(pattern) and pattern[:4].lower() == "http"


def _is_plain(name: str) -> bool:
    return not is_clutter(name)


def _may_be_folder(url: str, suffixes: Sequence[str]) -> bool:
    named_as_shard = without_compression(url).endswith(tuple(suffixes))
    return not named_as_shard or url.lower().endswith(_FOLDER_SUFFIXES)


def _names(path: str) -> list[str]:
    """Its folders, each with its "/", and its file."""
    return re.findall(r"[^/]+/?", path)


def _ending(path: str) -> str:
    return path[len(posixpath.splitext(without_compression(path))[0]) :]


def _spelt_out(part: str, folder: str) -> list[str]:
    """`**.jsonl`, as Hugging Face's cards have it, is `**/*.jsonl`."""
    if part == "**" or "**" not in part:
        return [part]
    if not part.startswith("**") or "**" in part[2:]:
        raise ConfigError(f"In {redact(folder)}{part}, ** must begin a name, as in **/*.jsonl")
    return ["**", part[1:]]


def _fits(name: str, part: str) -> bool:
    """Clutter is matched only by a part that asks for it, such as `.*` or `*.tmp`."""
    asked_for = is_clutter(part)
    return fnmatch.fnmatchcase(name.removesuffix("/"), part) and (asked_for or _is_plain(name))


def _path_fits(names: list[str], parts: list[str]) -> bool:
    """`**` stands for any folders, or none."""
    reached = {0}  # How many names the parts so far can have matched.
    for number, part in enumerate(filter(None, parts), 1):
        if part != "**":
            reached = {at + 1 for at in reached if at < len(names) and _fits(names[at], part)}
            continue
        for at, name in enumerate(names):
            if at in reached and _is_plain(name) and (name.endswith("/") or number == len(parts)):
                reached.add(at + 1)
    return len(names) in reached
