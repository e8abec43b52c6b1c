"""One tar archive, read forwards, as records in the WebDataset convention.

`tarfile` takes a damaged or missing header for the end of the archive. So every read here is
exact, and the end is believed only where there is an end marker with nothing but padding after.
"""

from __future__ import annotations

import gzip
import io
import itertools
import json
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .._context import Sample
from .._errors import SampleError
from ._protocol import Read

_PIECE_BYTES = 1 << 20
_MAX_HEADER_BYTES = 1 << 20
# More than any tar pads with: an unfinished download into a file of the final size.
_MAX_PADDING_BYTES = (1 << 20) + 2 * tarfile.BLOCKSIZE
_RESERVED = ("path", "data", "label")
_PARSERS: dict[str, tuple[str, Callable[[bytes], Any]]] = {
    "cls": ("a whole number", lambda raw: int(raw.decode("utf-8-sig"))),
    "json": ("JSON", json.loads),
    "txt": ("UTF-8 text", lambda raw: raw.decode("utf-8-sig")),
}


class _Refusal(Read):
    """Stands in for a bad sample's bytes, so that it fails alone, under the reader's policy."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __repr__(self) -> str:
        return f"<bad sample: {self.reason}>"

    def read(self) -> bytes:
        raise SampleError(self.reason, stage="read")


class _Forward:
    """The file that `tarfile` sees: no read comes back short, and no seek goes back."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file = file
        self._position = 0
        self._last = b""

    def tell(self) -> int:
        return self._position

    def take(self, size: int) -> bytes:
        self._last = self._file.read(size)
        self._position += len(self._last)
        if len(self._last) < size:
            raise EOFError
        return self._last

    def read(self, size: int) -> bytes:
        if not 0 <= size <= _MAX_HEADER_BYTES:
            raise tarfile.ReadError(f"a header claims {size:,} bytes")
        return self.take(size)

    def seek(self, position: int) -> None:
        if position < self._position:
            raise tarfile.ReadError("a header points backwards")
        while self._position < position:
            self.take(min(position - self._position, _PIECE_BYTES))

    def check_end(self) -> None:
        """Reads to the last byte, which is also what makes gzip compare its checksum."""
        if self._last != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("invalid header")
        padding = 0
        while piece := self._file.read(_PIECE_BYTES):
            padding += len(piece)
            if piece.count(0) != len(piece):
                raise tarfile.ReadError("there is more after the end marker")
            if padding > _MAX_PADDING_BYTES:
                raise tarfile.ReadError("the rest is zeros, as in an unfinished download")


def read_records(
    file: io.BufferedReader[Any], shard: str, data: Sequence[str], max_bytes: int
) -> Iterator[Sample]:
    """A record for each run of members that share a key. Damage raises `SampleError`."""
    zipped = file.peek(2)[:2] == b"\x1f\x8b"
    stream = _Forward(gzip.GzipFile(fileobj=file) if zipped else file)
    try:
        for key, run in itertools.groupby(_members(stream), lambda entry: entry[0]):
            record: Sample = {"path": f"{shard}/{key}"}
            try:
                for _, extension, member in run:
                    _add(record, extension, member, stream, max_bytes)
                record["data"] = _pop_data(record, data)
            except _BadSample as bad:
                record = {"path": record["path"], "data": _Refusal(str(bad))}
            yield record
    except (EOFError, tarfile.TarError, gzip.BadGzipFile, zlib.error, ValueError) as error:
        place = f"byte {stream.tell():,}{' once unzipped' if zipped else ''}"
        if isinstance(error, EOFError):
            reason = f"the shard is cut short, near {place}"
        elif isinstance(error, tarfile.TarError) and stream.tell() == tarfile.BLOCKSIZE:
            reason = f"is not a tar archive, plain or gzipped: {error}"
        else:
            reason = f"the shard is corrupt before {place}: {error}"
        raise SampleError(reason, stage="read") from None


class _BadSample(Exception):
    """The archive is sound, but this sample is not."""


def _members(stream: _Forward) -> Iterator[tuple[str, str, tarfile.TarInfo]]:
    """Each member that belongs to a sample, with its key and extension."""
    file: Any = stream
    archive: Any = tarfile.TarFile(fileobj=file, encoding="utf-8")
    while (member := archive.next()) is not None:
        archive.members.clear()  # It would keep every header.
        if member.size < 0:
            raise tarfile.ReadError("a member has a negative size")
        folder, slash, name = member.name.removeprefix("./").rpartition("/")
        stem, _, extension = name.partition(".")
        if stem and extension and not member.isdir():
            yield folder + slash + stem, extension.lower(), member
    stream.check_end()


def _add(
    record: Sample, extension: str, member: tarfile.TarInfo, stream: _Forward, max_bytes: int
) -> None:
    field = "label" if extension == "cls" else extension
    if not member.isfile() or member.issparse():
        raise _BadSample(f"its .{extension} member is a link, or otherwise not a plain file")
    if member.size > max_bytes:
        raise _BadSample(
            f"its .{extension} member has {member.size:,} bytes, "
            f"and max_member_bytes is {max_bytes:,}"
        )
    if extension in _RESERVED:
        raise _BadSample(f"its .{extension} member would take the place of the record's own field")
    if field in record:
        raise _BadSample(f"it has two .{extension} members")
    record[field] = raw = stream.take(member.size)
    if extension in _PARSERS:
        kind, parse = _PARSERS[extension]
        try:
            record[field] = parse(raw)
        except (ValueError, RecursionError) as error:
            raise _BadSample(f"its .{extension} member is not {kind}: {error}") from None


def _pop_data(record: Sample, extensions: Sequence[str]) -> Any:
    for extension in extensions:
        if extension in record:
            return record.pop(extension)
    if extensions:
        raise _BadSample(
            f"it has no member ending in .{', .'.join(extensions)}. Name others with data=, and "
            "keep a sample's members together (tar --sort=name)"
        )
    return None
