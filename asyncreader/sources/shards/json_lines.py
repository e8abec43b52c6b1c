"""JSON Lines files, local or remote, as a stream."""

from __future__ import annotations

import codecs
import contextlib
import itertools
import json
import os
import re
import urllib.parse
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...base.errors import ConfigError, SampleError
from ...base.text import AnyPath, as_path, excerpt
from ...data.context import Sample
from ...data.field_types import FIRST_RECORDS, MOST_FIELDS, FieldTypes, joined_types, types_in
from ...storage.compression import compression_of, unpack
from ...storage.options import Storage
from ...storage.root import Root
from ...storage.urls import is_url, redact
from .._protocol import PlainRecord
from ..lists.lines import MAX_LINE_BYTES
from ..streams.access import StreamAccess
from ..streams.records import RecordBlock, RecordFormat
from ..streams.slices import RecordPlace
from .columns import ColumnChoice, RecordFields, TableColumns
from .shards import BLOCK_BYTES, File, Patterns, ShardFormat, Shards, check_open_paths, root_beside

_KINDS = {list: "an array", str: "a string", bool: "true or false", type(None): "null"}
_FOLLOW_SECONDS = 0.02
_FIRST_BYTES = 4 << 20  # The most from which the fields are learnt.


class JSONLines(Shards):
    """A record for each line of UTF-8 files, plain or compressed, that holds a JSON object.

    `files` is a path, a URL, a folder or a pattern, or several. A bad line fails alone.
    `columns` names the keys to keep, or maps each to its type. A key that a line lacks is None.

    A record's "path" is data like any other, unless files are asked for: by a decoder among the
    reader's transforms, by a `root`, or by `open_paths=True`. It then names the file that the
    reader reads into "data", starting from `root` or else from the folder of the line's own file.

    With `follow`, one local file is read as it is written, and the stream never ends. A path in it
    must lie under the root. `shuffle` and `interleave` are as for `TarShards`.
    """

    _suffixes = (".jsonl", ".ndjson", ".json")

    def __init__(
        self,
        files: Patterns,
        *,
        columns: ColumnChoice = None,
        root: AnyPath | None = None,
        open_paths: bool | None = None,
        follow: bool = False,
        shuffle: bool = False,
        interleave: int = 1,
        storage: Storage | None = None,
    ) -> None:
        if check_open_paths(open_paths) is None and root is not None:
            open_paths = True
        start = None if root is None else Root(as_path(root, "root"))
        format_ = _JsonLinesFiles(start, open_paths, bool(follow), TableColumns(columns))
        super().__init__(format_, files, shuffle, interleave, storage)
        if follow and (len(paths := self._member.paths) != 1 or is_url(paths[0])):
            raise ConfigError("follow=True needs one local file, since it never gets past it.")


@dataclass
class _JsonLinesFiles(ShardFormat):
    """A place's note is the number of lines before it."""

    root: Root | None
    open_paths: bool | None
    follows: bool
    columns: TableColumns

    kind = "JSONLines"

    def identity(self) -> dict[str, Any]:
        return {"columns": self.columns.identity()}

    def first_types(self, file: File, path: str) -> FieldTypes:
        text, damage = _unpacked(file, compression_of(file.peek(1)))
        lines = itertools.chain.from_iterable(run for run, _ in _runs_of_lines(text, False))
        first, size = [], 0
        with contextlib.suppress(*damage):
            for line in itertools.islice(lines, FIRST_RECORDS):
                if isinstance(record := _object_in(line.removeprefix(codecs.BOM_UTF8)), dict):
                    first.append(types_in(record))
                if (size := size + len(line)) > _FIRST_BYTES:
                    break
        types = joined_types(first)
        return {} if len(types) > MOST_FIELDS and self.columns.names is None else types

    def blocks(
        self, file: File, path: str, start: RecordPlace, access: StreamAccess
    ) -> Iterator[RecordBlock]:
        name, fields = redact(path), self.columns.of_shard(path)
        text, damage = _unpacked(file, compression_of(file.peek(1), name))
        opens = access.decodes_files if self.open_paths is None else self.open_paths
        root = self.root or root_beside(path) if opens else None
        number, offset, before = start.number, start.offset, start.note or 0
        try:
            _check_encoding(text.peek(4))
            text.seek(offset)
            for lines, length in _runs_of_lines(text, self.follows):
                if not length:
                    yield RecordBlock(start, ())
                    access.wait(bool, _FOLLOW_SECONDS)
                    continue
                contents, line_numbers = _without_blanks(lines, before + 1)
                if contents:
                    format_ = _JsonLine(name, number, line_numbers, fields, root, self.follows)
                    format_.record_bytes = length // len(contents)
                    yield RecordBlock(
                        RecordPlace(number, offset, before, start.size), contents, format_
                    )
                number, offset, before = (
                    number + len(contents),
                    offset + length,
                    before + len(lines),
                )
        except damage as error:
            reason = f"it cannot be unpacked after line {before:,}: {error}"
            raise SampleError(reason, stage="read") from None


def _unpacked(file: File, compression: str | None) -> tuple[Any, tuple[type[Exception], ...]]:
    return (file, ()) if compression is None else unpack(compression, file)


def _check_encoding(head: bytes) -> None:
    if head.startswith(b"PK\3\4"):
        reason = "it is a zip archive. Unpack it, or compress it with gzip or Zstandard instead"
        raise SampleError(reason, stage="read")
    if not (found := json.detect_encoding(head[:4])).startswith("utf-8"):
        reason = f"it is {found.upper()} text, and JSON Lines must be UTF-8. Save it as that"
        raise SampleError(reason, stage="read")


def _runs_of_lines(file: Any, follows: bool) -> Iterator[tuple[list[bytes], int]]:
    """Whole lines and the bytes that they took up. A followed file gives none while it is quiet.

    Of a line that is over the limit, only the start is kept.
    """
    begun, length, was_return = bytearray(), 0, False
    while (piece := file.read1(BLOCK_BYTES)) or follows:
        if not piece:
            yield [], 0
            continue
        # A line's ending may be a carriage return and a line feed in two pieces.
        start = 1 if was_return and piece.startswith(b"\n") else 0
        was_return, length = piece.endswith(b"\r"), length + len(piece)
        lines = piece[start:].splitlines()
        rest = lines.pop() if lines and not piece.endswith((b"\n", b"\r")) else b""
        if lines:
            lines[0] = bytes(begun) + lines[0]
            yield lines, length - len(rest)
            begun, length = bytearray(), len(rest)
        if len(begun) <= MAX_LINE_BYTES:
            begun += rest
    if begun:
        yield [bytes(begun)], length


def _without_blanks(lines: list[bytes], first: int) -> tuple[list[bytes], Sequence[int]]:
    """With the number of each line."""
    # A line that begins with a brace is not blank, and in most files all do.
    if min(lines)[:1] == max(lines)[:1] == b"{":
        return lines, range(first, first + len(lines))
    # Joining files with `cat` leaves their marks in the middle.
    bare = (line.removeprefix(codecs.BOM_UTF8) for line in lines)
    kept = [(line, n) for n, line in enumerate(bare, first) if line and not line.isspace()]
    return [line for line, _ in kept], [number for _, number in kept]


@dataclass
class _JsonLine(RecordFormat):
    shard: str
    first: int  # The number of the block's first record.
    line_numbers: Sequence[int]
    fields: RecordFields
    root: Root | None  # If paths are to be opened.
    is_confined: bool

    @property
    def in_workers(self) -> bool:  # type: ignore[override]
        return self.root is None

    def name(self, number: int, content: bytes) -> str:
        return f"{self.shard}:{self.line_numbers[number - self.first]}"

    def checksum(self, content: bytes) -> int:
        return zlib.crc32(content.strip())

    def parse(self, number: int, content: bytes) -> Sample:
        if isinstance(record := _object_in(content), str):
            raise SampleError(record, stage="read")
        record = self.fields(record)
        if self.root is None:
            return PlainRecord(record) if "path" in record else record
        if isinstance(named := record.get("path"), str) and record.get("data") is None:
            record["path"] = self.root.join(named)
            if self.is_confined and not _lies_under(self.root, named):
                reason = f"its path, {excerpt(named)}, does not lie under {self.root.name}"
                raise SampleError(redact(reason), stage="read")
        return record


def _lies_under(root: Root, name: str) -> bool:
    """Whoever can make a request can write to a log, so it is not trusted as a list is."""
    if root.remote:
        # A whole URL is sent as it is written, and the server decodes it.
        segments = re.split(r"[/\\?#;]", urllib.parse.unquote(name) if is_url(name) else name)
        return root.join(name).startswith(root.prefix) and ".." not in segments
    if is_url(name) or "\0" in name:
        return False
    folder = os.path.join(os.path.realpath(root.name), "")
    return os.path.realpath(root.join(name)).startswith(folder)


def _object_in(line: bytes) -> Sample | str:
    """Or what is wrong with the line."""
    if len(line) > MAX_LINE_BYTES:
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
    return record


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {excerpt(repeated)} is given twice")
    return found


_DECODER = json.JSONDecoder(object_pairs_hook=_without_repeats)
