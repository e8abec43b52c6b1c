"""From replies to the bytes of a file: undoing an encoding, and joining a dropped download."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple

from .failures import Cause, RequestFailed

_PIECE_BYTES = 1 << 20
_GZIP, _ZLIB = 16 + zlib.MAX_WBITS, zlib.MAX_WBITS
_WINDOWS = {"gzip": _GZIP, "x-gzip": _GZIP, "deflate": _ZLIB}
# Upload tools leave these in an object's metadata, though its bytes are as they were.
_NO_ENCODING = {"", "identity", "aws-chunked", "none", "binary", "7bit", "8bit", "utf-8", "utf8"}
CHANGED = "it changed on the server while it was being read"


class Version(NamedTuple):
    """What a reply says of the whole object. `size` counts the bytes as sent, still encoded."""

    size: int | None
    etag: str | None
    modified: float | None
    encoding: str


class Reply(NamedTuple):
    """A body that begins at byte `start` of the object. `read` gives no bytes at its end."""

    version: Version
    start: int
    read: Callable[[], Awaitable[bytes]]
    close: Callable[[], None]
    next_page: str | None = None


def _encodings(header: str) -> list[str]:
    names = [name.strip() for name in header.lower().split(",")]
    return [name for name in names if name not in _NO_ENCODING]


class Decoder:
    """Undoes a Content-Encoding, a bounded piece at a time."""

    def __init__(self, encoding: str) -> None:
        names = _encodings(encoding)
        if len(names) > 1 or (names and names[0] not in _WINDOWS):
            raise RequestFailed(f"its Content-Encoding is {encoding[:40]!r}, not gzip or deflate")
        self._window = _WINDOWS[names[0]] if names else 0
        self._zlib = zlib.decompressobj(self._window) if names else None

    def feed(self, piece: bytes) -> Iterator[bytes]:
        if self._zlib is None:
            yield piece
            return
        while True:
            if self._zlib.eof and piece:  # gzip files may be joined end to end.
                self._zlib = zlib.decompressobj(self._window)
            try:
                plain = self._zlib.decompress(piece, _PIECE_BYTES)
            except zlib.error as error:
                raise RequestFailed(f"its Content-Encoding cannot be undone: {error}") from None
            if plain:
                yield plain
            piece = self._zlib.unused_data if self._zlib.eof else self._zlib.unconsumed_tail
            if not piece and (self._zlib.eof or not plain):
                return

    def finish(self) -> None:
        if self._zlib is not None and not self._zlib.eof:
            raise RequestFailed("its Content-Encoding cannot be undone: the data are cut short")


async def whole_body(reply: Reply, max_bytes: int) -> memoryview:
    """One of more than `max_bytes` is refused as soon as that shows."""
    size, decoder = reply.version.size, Decoder(reply.version.encoding)
    if size is not None and size > max_bytes:
        raise RequestFailed(f"its {size:,} bytes are over the limit of {max_bytes:,}")
    body: bytes | bytearray = b""
    received = 0
    while received != size and (piece := await reply.read()):
        received += len(piece)
        for plain in decoder.feed(piece):
            if max(received, len(body) + len(plain)) > max_bytes:
                raise RequestFailed(f"it is over the limit of {max_bytes:,} bytes")
            if body and isinstance(body, bytes):  # Most files come in one piece.
                body = bytearray(body)
            body += plain
    if size not in (None, received):
        raise Cause.PART.failure()
    decoder.finish()
    return memoryview(body)


class Download:
    """One object that arrives in several replies, which must all be of one version.

    Only a strong ETag proves that. Without one, each reply begins at the first byte, and what was
    delivered before is compared by its checksum.
    """

    def __init__(self) -> None:
        self.version: Version | None = None
        self.delivered = 0
        self._tagged = self._ignores_ranges = self._is_repeat = False
        self._position = self._checksum = self._repeated_checksum = 0

    @property
    def offset(self) -> int:
        """Where the next reply should begin."""
        return self.delivered if self._tagged else 0

    @property
    def plain_size(self) -> int | None:
        """The file's own size, if that is known before its end."""
        version = self.version
        return None if version is None or _encodings(version.encoding) else version.size

    @property
    def can_jump(self) -> bool:
        return self._tagged and self.plain_size is not None and not self._ignores_ranges

    def again_from(self, offset: int) -> Download:
        """Another download of the same version. Unless it `can_jump`, the offset must be 0."""
        other = copy.copy(self)
        other.delivered, other._checksum, other._is_repeat = offset, 0, self.version is not None
        return other

    @property
    def complete(self) -> bool:
        return self.version is not None and self.delivered == self.version.size

    def begin(self, reply: Reply) -> None:
        version = reply.version
        self._ignores_ranges |= reply.start < self.offset
        if self.version is not None and (self.delivered or self._is_repeat):
            if None in (self.version.size, version.size):  # A chunked reply tells no size.
                self.version = self.version._replace(size=version.size)
            if version != self.version:
                raise RequestFailed(CHANGED)
        self.version, self._position, self._repeated_checksum = version, reply.start, 0
        self._tagged = bool(version.etag) and not str(version.etag).startswith("W/")

    def fresh(self, piece: bytes) -> bytes:
        """The part of the reply's next piece that has not been delivered yet."""
        repeated = min(len(piece), self.delivered - self._position)
        self._position += len(piece)
        if not self._tagged:
            view = memoryview(piece)
            self._repeated_checksum = zlib.crc32(view[:repeated], self._repeated_checksum)
            caught_up = repeated and self._position >= self.delivered
            if caught_up and self._repeated_checksum != self._checksum:
                raise RequestFailed(CHANGED)
            self._checksum = zlib.crc32(view[repeated:], self._checksum)
        self.delivered += len(piece) - repeated
        return piece[repeated:]

    def ends_here(self) -> bool:
        """Whether the reply that has just ended was the last."""
        if self.version is None or self.version.size is not None:
            return self.complete
        if self._position < self.delivered:
            raise RequestFailed(CHANGED)
        return True
