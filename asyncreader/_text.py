"""Text files as people save them, for lists, configs and annotations alike."""

from __future__ import annotations

import codecs
import io
import os
import stat
from collections.abc import Iterator
from typing import TypeAlias

from ._errors import ConfigError

AnyPath: TypeAlias = str | os.PathLike[str]

# Small enough that no single call on a piece holds the GIL for more than a millisecond or so.
PIECE_BYTES = 1 << 17

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)


def as_path(path: object, what: str) -> str:
    if not isinstance(path, str | os.PathLike):
        raise ConfigError(f"{what} must be a path, not {type(path).__name__}.")
    return os.path.expanduser(os.fsdecode(path))


def size_of(path: str) -> int:
    """The size of a regular file. Anything else is refused unopened, since opening may block."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        start = "" if os.path.isabs(path) else f" (the working directory is {os.getcwd()})"
        raise ConfigError(f"{path} does not exist{start}.") from None
    except (OSError, ValueError) as error:
        raise unreadable(path, error) from None
    if not stat.S_ISREG(status.st_mode):
        kinds = {stat.S_IFDIR: "a folder", stat.S_IFIFO: "a pipe", stat.S_IFSOCK: "a socket"}
        kind = kinds.get(stat.S_IFMT(status.st_mode), "a device")
        raise ConfigError(f"{path} is {kind}, but a regular file is needed.")
    return status.st_size


def unreadable(path: str, error: Exception) -> ConfigError:
    return ConfigError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.")


def decode_pieces(path: str, encoding: str | None) -> Iterator[str]:
    """The file's text in pieces, with every kind of line ending turned into a newline.

    A byte-order mark decides the encoding, then `encoding`, then UTF-8.
    """
    size_of(path)
    try:
        with open(path, "rb") as file:
            raw = file.read(PIECE_BYTES)
            name = next((name for mark, name in _MARKS if raw.startswith(mark)), encoding)
            yield from _decode(file, raw, path, name or "utf-8")
    except OSError as error:
        raise unreadable(path, error) from None


def _decode(file: io.BufferedReader, raw: bytes, path: str, encoding: str) -> Iterator[str]:
    try:
        "".encode(encoding)  # Unlike a lookup, this also refuses codecs that are not for text.
        decoder = codecs.getincrementaldecoder(encoding)()
    except (LookupError, TypeError, ValueError):
        raise ConfigError(f"{path}: encoding={encoding!r} is not a known text encoding.") from None
    newlines = io.IncrementalNewlineDecoder(None, translate=True)
    line = 1
    while True:
        state = decoder.getstate()
        try:
            text = newlines.decode(decoder.decode(raw, not raw), not raw)
        except UnicodeError as error:
            decoder.setstate(state)
            decoder.errors = "ignore"
            if isinstance(error, UnicodeDecodeError):
                good = raw[: max(0, len(raw) - len(error.object) + error.start)]
                line += newlines.decode(decoder.decode(good), True).count("\n")
            raise _not_text(path, line, encoding) from None
        if "\0" in text:
            raise _not_text(path, line + text.count("\n", 0, text.index("\0")), encoding)
        # Joining files with `cat` leaves their marks in the middle.
        yield text.replace("\ufeff", "")
        if not raw:
            return
        line += text.count("\n")
        raw = file.read(PIECE_BYTES)


def _not_text(path: str, line: int, encoding: str) -> ConfigError:
    return ConfigError(
        f"{path}:{line}: this is not {encoding.upper()} text. Save the file as UTF-8, or name its "
        'encoding with the `encoding` option, such as "gbk", "cp1252" or "utf-16-le".'
    )


def excerpt(value: object) -> str:
    """A value for a message: short, and with control characters escaped."""
    text = repr(value[:200] if isinstance(value, str) else value)
    return text if len(text) <= 100 else f"{text[:96]}..."
