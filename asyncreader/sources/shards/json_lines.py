"""JSON Lines files, local or remote, as a stream."""

from __future__ import annotations

import codecs
import io
import json
import zlib
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...base.errors import ConfigError, SampleError
from ...base.text import AnyPath, as_path, excerpt
from ...data.context import Sample
from ...storage.compression import compression_of, unpack
from ...storage.options import Storage
from ...storage.root import Root
from ...storage.urls import is_url, redact
from .._protocol import Refusal
from ..lists.lines import MAX_LINE_BYTES
from .open_shard import Entry, Place
from .shards import File, Patterns, Shards, root_beside

_KINDS = {list: "an array", str: "a string", bool: "true or false", type(None): "null"}


class JSONLines(Shards):
    """A record for each line of UTF-8 files, plain or compressed, that holds a JSON object.

    `files` is a path, a URL or a pattern, or several. A record's "path" names the file that the
    reader reads into "data". It starts from `root`, which by default is the folder of the file that
    holds the line. A bad line fails alone, when a reader reads its "data".

    With `follow`, one local file is read as it is written, and the stream never ends. `shuffle`
    and `interleave` are as for `TarShards`.
    """

    _suffixes = (".jsonl", ".ndjson", ".json")

    def __init__(
        self,
        files: Patterns,
        *,
        root: AnyPath | None = None,
        follow: bool = False,
        shuffle: bool = False,
        interleave: int = 1,
        storage: Storage | None = None,
    ) -> None:
        super().__init__(files, shuffle, interleave, storage)
        if follow and (len(self._paths) > 1 or is_url(self._paths[0])):
            raise ConfigError("follow=True needs one local file, since it never gets past it.")
        self._root = None if root is None else Root(as_path(root, "root"))
        self._follow = bool(follow)

    def _entries(self, file: File, path: str, start: Place) -> Iterator[Entry]:
        """A place's note is the number of lines before it."""
        text: Any = file
        damage: tuple[type[Exception], ...] = ()
        if compression := compression_of(file.peek(1), redact(path)):
            text, damage = unpack(compression, file)
        root, name = self._root or root_beside(path), redact(path)
        number, offset, line_number = start.number, start.offset, start.note or 0
        try:
            _check_encoding(text.peek(4))
            text.seek(offset)
            for line, length in _lines(text):
                place, offset = Place(number, offset, line_number), offset + length
                line_number += 1
                # Joining files with `cat` leaves their marks in the middle.
                if (line := line.removeprefix(codecs.BOM_UTF8)).strip() or length > MAX_LINE_BYTES:
                    record = _record(line, length, root)
                    if isinstance(record, str):
                        record = {"path": f"{name}:{line_number}", "data": Refusal(record)}
                    yield place, zlib.crc32(line.strip()), record
                    number += 1
        except damage as error:
            reason = f"it cannot be unpacked after line {line_number:,}: {error}"
            raise SampleError(reason, stage="read") from None


def _check_encoding(head: bytes) -> None:
    if not (found := json.detect_encoding(head[:4])).startswith("utf-8"):
        reason = f"it is {found.upper()} text, and JSON Lines must be UTF-8. Save it as that"
        raise SampleError(reason, stage="read")


def _lines(file: Any) -> Iterator[tuple[bytes, int]]:
    """Each line and its length. Of one that is over the limit, only the start is kept."""
    # Latin-1 has a character for each byte, and a text file knows every kind of line ending.
    with io.TextIOWrapper(file, "latin-1", newline="") as text:
        while line := text.readline(MAX_LINE_BYTES + 1):
            length, last = len(line), line
            while length > MAX_LINE_BYTES and last and not last.endswith(("\n", "\r")):
                length += len(last := text.readline(MAX_LINE_BYTES))
            yield line.encode("latin-1"), length


def _record(line: bytes, length: int, root: Root) -> Sample | str:
    """Or what is wrong with the line."""
    if length > MAX_LINE_BYTES:
        return f"the line is longer than {MAX_LINE_BYTES:,} bytes"
    try:
        record: Sample = _DECODER.decode(text := line.decode().rstrip())
    except UnicodeDecodeError as error:
        return f"the line is not UTF-8 text, at byte {error.start + 1}. Save the file as UTF-8"
    except json.JSONDecodeError as error:
        return redact(
            f"the line is not JSON, at column {error.pos + 1}: {error.msg}. Each line must hold "
            f"one whole object and nothing else. The line is {excerpt(text)}"
        )
    except (ValueError, RecursionError) as error:
        return f"the line cannot be read: {error}"
    if not isinstance(record, dict):
        return f"the line holds {_KINDS.get(type(record), 'a number')}, not a JSON object"
    if isinstance(named := record.get("path"), str) and "data" not in record:
        record["path"] = root.join(named)
    return record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {excerpt(repeated)} is given twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
