"""From names with braces and wildcards to the shards that they mean."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import glob
import os
import re
from collections.abc import Callable, Iterable

from ..base.errors import ConfigError, SampleError
from .options import Storage
from .shard_files import ShardFiles
from .urls import is_url, redact

_MAX_NAMES = 1_000_000
_MAX_PATTERN_BYTES = 1 << 28  # Its names, all together.
_MAX_BRACES = 64
_LONG_NUMBER = re.compile(r"(?:\{|\.\.)-?[0-9]{21}")
_WILDCARD = re.compile(r"[*?\[]")


def find_shards(patterns: Iterable[str], storage: Storage | None) -> list[str]:
    """The shards that the patterns name, in the same order on every machine."""
    shards = []
    with contextlib.ExitStack() as stack:
        remote = functools.cache(
            lambda: stack.enter_context(contextlib.closing(ShardFiles(storage)))
        )
        listing = functools.cache(lambda *where, folders: remote().list(*where, folders=folders))
        for pattern in patterns:
            for name in _expand(pattern if is_url(pattern) else os.path.expanduser(pattern)):
                matches = _match_remote(name, listing) if is_url(name) else _match_local(name)
                if not matches:
                    raise ConfigError(f"No shard is found at {redact(name)}")
                shards += sorted(matches)
    return shards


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


def _match_local(pattern: str) -> list[str]:
    if os.path.isdir(pattern):
        example = os.path.join(pattern, "*.tar")
        raise ConfigError(f"{pattern} is a folder. Name the shards in it, as in {example}")
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern)
    return [os.path.abspath(match) for match in matches]


def _match_remote(pattern: str, listing: Callable[..., set[str]]) -> list[str]:
    if pattern.lower().startswith("http"):
        if "*" in pattern.partition("?")[0]:
            raise ConfigError(
                f"{redact(pattern)}: an HTTP server cannot be listed. Use a range, as in {{0..9}}."
            )
        return [pattern]
    if (wildcard := _WILDCARD.search(pattern)) is None:
        return [pattern]
    slash = pattern.rfind("/", 0, wildcard.start())
    found, parts = [pattern[:slash]], pattern[slash + 1 :].split("/")
    try:
        for depth, part in enumerate(parts, 1):
            start, folders = _WILDCARD.split(part)[0], depth < len(parts)
            if folders and start == part:
                found = [f"{folder}/{part}" for folder in found]
                continue
            found = [
                f"{folder}/{name}"
                for folder in found
                for name in listing(folder, start, folders=folders)
                if name and fnmatch.fnmatchcase(name, part)
            ]
    except SampleError as error:
        raise ConfigError(f"{redact(pattern)}: its folder {error.reason}") from None
    return found
