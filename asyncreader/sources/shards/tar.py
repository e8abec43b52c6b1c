"""The members of one tar archive, read forwards.

The headers are parsed here because `tarfile` takes damage for the end of the archive, cannot go on
after it, and sets no limit on extended headers or sparse maps that holds on every Python. Every
read is exact, and the end is believed only at an end marker with nothing but padding after it.
"""

from __future__ import annotations

import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...base.errors import SampleError
from ...storage.compression import compression_of, unpack

_BLOCK = 512
_END = bytes(_BLOCK)
_PIECE_BYTES = 1 << 20
_MAX_HEADER_BYTES = 1 << 20  # For all that describes one member.
# More than any tar pads with: an unfinished download into a file of the final size.
_MAX_PADDING_BYTES = (1 << 20) + 2 * _BLOCK
_FILES = (b"0", b"\0", b"7", b"S")
_WITHOUT_CONTENT = (b"1", b"2", b"3", b"4", b"5", b"6")  # Links, devices, folders and pipes.
_NOT_MEMBERS = (b"5", b"D", b"V")  # Folders, and the archive's label.
_EXTENDED = (b"x", b"X", b"g", b"L", b"K")
_SPARSE = b"GNU.sparse."
_BLANK_CHECKSUM = 8 * ord(" ")  # What the field counts for in its own sum.

Runs = list[tuple[int, int]]


@dataclass(slots=True)
class TarMember:
    """`offset` is where its first header starts, in the archive as unpacked.

    `runs` are the places and lengths of the stored bytes, if the file is sparse. A member with a
    `problem` cannot be read. Of one that is `damaged`, even the name may be wrong.
    """

    name: str
    offset: int
    size: int = 0
    runs: Runs | None = None
    problem: str | None = None
    damaged: bool = False


class _Corrupt(Exception):
    """Nothing more can be read from the archive."""


class Archive:
    """An archive, plain or compressed. Damage past mending raises `SampleError`."""

    def __init__(self, file: io.BufferedReader[Any]) -> None:
        self._position = self._content_end = self._header_bytes = 0
        self._file: Any = file
        self._errors: tuple[type[Exception], ...] = (EOFError, _Corrupt)
        head = file.peek(_BLOCK)[:_BLOCK]
        self._packed = None if _is_header(head) else compression_of(head)
        if self._packed:
            self._file, errors = unpack(self._packed, file)
            self._errors += errors

    def members(self, offset: int = 0) -> Iterator[TarMember]:
        """Every member from the one at `offset`. Call `read` on one before taking the next."""
        try:
            self._content_end = offset
            if offset and not self._packed:
                self._position = self._file.seek(offset)
            yield from self._members()
        except self._errors as error:
            raise self._explain(error) from None

    def read(self, member: TarMember) -> bytes:
        try:
            if member.runs is None:
                return self._take(member.size)
            content = bytearray(member.size)
            for start, length in member.runs:
                content[start : start + length] = self._take(length)
            return bytes(content)
        except self._errors as error:
            raise self._explain(error) from None

    def _members(self) -> Iterator[TarMember]:
        found = b""  # A header that the search after a damaged one has already taken.
        damaged_at = None
        while True:
            if not found:
                self._skip_to(self._content_end)
            offset, self._header_bytes = self._position - len(found), 0
            block, found = found or self._take(_BLOCK), b""
            extended: dict[bytes, bytes] = {}
            try:
                while _type(block) in _EXTENDED:
                    self._read_extended(block, extended)
                    block = self._take_header(_BLOCK)
                member = self._member(block, extended, offset)
            except ValueError:
                if block == _END and self._position == offset + _BLOCK:
                    return self._check_end()
                if not offset and self._position == _BLOCK and not _resembles_header(block):
                    raise SampleError("is not a tar archive", stage="read") from None
                found = self._find_header()
                if found and block[156:157] in _EXTENDED:  # It describes the member that follows.
                    damaged_at = offset
                    continue
                yield TarMember(_name(block, extended), offset, damaged=True)
                if not found:
                    return
            else:
                if member is not None and damaged_at is not None:
                    yield TarMember(member.name, damaged_at, damaged=True)
                elif member is not None:
                    yield member
            damaged_at = None

    def _read_extended(self, block: bytes, extended: dict[bytes, bytes]) -> None:
        size, kind = _number(block[124:136]), block[156:157]
        content = self._take_header(size + -size % _BLOCK)[:size]
        if kind == b"L":
            extended.setdefault(b"path", content.partition(b"\0")[0])
        elif kind in (b"x", b"X"):
            _parse_pax(content, extended)

    def _member(self, block: bytes, extended: dict[bytes, bytes], offset: int) -> TarMember | None:
        kind, name = block[156:157], _name(block, extended)
        size = _whole(extended[b"size"]) if b"size" in extended else _number(block[124:136])
        stored = 0 if kind in _WITHOUT_CONTENT else size
        numbers = self._old_sparse_map(block) if kind == b"S" else None
        self._content_end = self._position + stored + -stored % _BLOCK
        if kind in _NOT_MEMBERS or name.endswith("/"):
            return None
        if kind not in _FILES:
            return TarMember(name, offset, problem="is a link, or otherwise not a plain file")
        if numbers is not None:
            size = _number(block[483:495])
        elif not extended:
            return TarMember(name, offset, size)
        elif _SPARSE + b"map" in extended:
            numbers = [_whole(number) for number in extended[_SPARSE + b"map"].split(b",")]
            size = _whole(extended.get(_SPARSE + b"size", b""))
        elif _SPARSE + b"realsize" in extended:
            start = self._position
            numbers, size = self._new_sparse_map(), _whole(extended[_SPARSE + b"realsize"])
            stored -= self._position - start
        else:
            return TarMember(name, offset, size)
        runs = [run for run in zip(numbers[::2], numbers[1::2], strict=True) if run[1]]
        if sum(length for _, length in runs) != stored or any(sum(run) > size for run in runs):
            return TarMember(name, offset, problem="has a sparse map that does not fit it")
        return TarMember(name, offset, size, runs)

    def _old_sparse_map(self, block: bytes) -> list[int]:
        fields, more = bytearray(block[386:482]), block[482]
        while more:
            block = self._take_header(_BLOCK)
            fields += block[:504]
            more = block[504]
        return [_number(bytes(fields[at : at + 12])) for at in range(0, len(fields), 12)]

    def _new_sparse_map(self) -> list[int]:
        """It comes before the content: a count, and then two lines for each run."""
        blocks = [self._take_header(_BLOCK)]
        count, lines = 2 * _whole(blocks[0].partition(b"\n")[0]), blocks[0].count(b"\n")
        while lines <= count:
            blocks.append(self._take_header(_BLOCK))
            lines += blocks[-1].count(b"\n")
        return [_whole(line) for line in b"".join(blocks).split(b"\n")[1 : count + 1]]

    def _find_header(self) -> bytes:
        """The next sound header, or nothing if the archive ends as it should before one."""
        zeros = 0
        while len(block := self._file.read(_BLOCK)) == _BLOCK:
            self._position += _BLOCK
            zeros = zeros + _BLOCK if block == _END else 0
            if not zeros and _is_header(block):
                return bytes(block)
        if not zeros:
            raise EOFError
        _check_padding(zeros)
        return b""

    def _check_end(self) -> None:
        """Reads to the last byte, which is also what makes a decompressor compare its checksum."""
        padding = 0
        while piece := self._file.read(_PIECE_BYTES):
            padding += len(piece)
            if piece.count(0) != len(piece):
                raise _Corrupt("there is more after the end marker")
            _check_padding(padding)

    def _take(self, size: int) -> bytes:
        content: bytes = self._file.read(size)
        self._position += len(content)
        if len(content) < size:
            raise EOFError
        return content

    def _take_header(self, size: int) -> bytes:
        self._header_bytes += size
        if self._header_bytes > _MAX_HEADER_BYTES:
            raise _Corrupt(f"a member's headers claim more than {_MAX_HEADER_BYTES:,} bytes")
        return self._take(size)

    def _skip_to(self, position: int) -> None:
        while (left := position - self._position) > 0:
            self._take(left if left < _PIECE_BYTES else _PIECE_BYTES)

    def _explain(self, error: Exception) -> Exception:
        place = f"byte {self._position:,}{' once unpacked' if self._packed else ''}"
        if isinstance(error, EOFError):
            return SampleError(f"the shard is cut short, near {place}", stage="read")
        return SampleError(f"the shard is corrupt before {place}: {error}", stage="read")


def _check_padding(size: int) -> None:
    if size > _MAX_PADDING_BYTES:
        raise _Corrupt("the rest is zeros, as in an unfinished download")


def _type(block: bytes) -> bytes:
    """The header's type. Raises ValueError if its checksum is wrong."""
    # Adler's low half is one more than the sum of the bytes, which half a block cannot overflow.
    total = (zlib.adler32(block[:256]) & 0xFFFF) + (zlib.adler32(block[256:]) & 0xFFFF) - 2
    total += _BLANK_CHECKSUM - sum(field := block[148:156])
    stated = _number(field)
    # Some old tars add the bytes up as signed numbers.
    if stated != total and stated != total - 256 * sum(byte > 127 for byte in block):
        raise ValueError
    return block[156:157]


def _is_header(block: bytes) -> bool:
    try:
        return len(block) == _BLOCK and bool(_type(block))
    except ValueError:
        return False


def _resembles_header(block: bytes) -> bool:
    return block[257:262] == b"ustar" or bool(re.fullmatch(rb"[0-7]{6}\0 ", block[148:156]))


def _name(block: bytes, extended: dict[bytes, bytes]) -> str:
    name = extended and (extended.get(_SPARSE + b"name") or extended.get(b"path"))
    if not name:
        name = block[:100].partition(b"\0")[0]
        if block[345] and block[257:263] == b"ustar\0":
            name = block[345:500].partition(b"\0")[0] + b"/" + name
    return name.decode("utf-8", "surrogateescape")


def _number(field: bytes) -> int:
    if (digits := field.rstrip(b"\0 ")).isdigit():  # As nearly all tars write it.
        return int(digits, 8)
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    return _whole(field.partition(b"\0")[0].strip() or b"0", 8)


def _whole(digits: bytes, base: int = 10) -> int:
    if not digits.isdigit() or len(digits) > 20:
        raise ValueError
    return int(digits, base)


def _parse_pax(content: bytes, extended: dict[bytes, bytes]) -> None:
    """Its records are `length key=value` and a newline."""
    at, sparse = 0, []
    while at < len(content) and content[at]:
        space = content.index(b" ", at)
        end = at + _whole(content[at:space])
        key, equals, value = content[space + 1 : end - 1].partition(b"=")
        if not equals or end <= space or content[end - 1 : end] != b"\n":
            raise ValueError
        if key in (_SPARSE + b"offset", _SPARSE + b"numbytes"):  # The oldest form repeats them.
            sparse.append(value)
        extended[key], at = value, end
    if sparse:
        extended[_SPARSE + b"map"] = b",".join(sparse)
