"""Text files as people save them, for lists, configs and annotations alike."""

from __future__ import annotations

import codecs
import io
import json
import logging
import os
import stat
from collections.abc import Iterator
from typing import TypeAlias

from .errors import ConfigError

AnyPath: TypeAlias = str | os.PathLike[str]

# Small enough that no single call on a piece holds the GIL for more than a millisecond or so.
PIECE_BYTES = 1 << 17

# What cannot be decoded becomes a NUL, which no text holds, so that its line can be told.
_AS_NUL = "asyncreader.nul"
codecs.register_error(_AS_NUL, lambda error: ("\0", getattr(error, "end", 0)))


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
    line = 1
    try:
        with open(path, "rb") as file:
            marked = json.detect_encoding(file.peek(4))
            name = marked if marked in ("utf-8-sig", "utf-16", "utf-32") else encoding or "utf-8"
            with io.TextIOWrapper(file, name, _AS_NUL) as text:
                while piece := text.read(PIECE_BYTES):
                    line += piece.partition("\0")[0].count("\n")
                    if "\0" in piece:
                        raise UnicodeError
                    # Joining files with `cat` leaves their marks in the middle.
                    yield piece.replace("\ufeff", "")
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeError:
        raise ConfigError(
            f"{path}:{line}: this is not {name.upper().removesuffix('-SIG')} text. Save the file "
            'as UTF-8, or name its encoding with the `encoding` option, such as "gbk", "cp1252" '
            'or "utf-16-le".'
        ) from None
    except (LookupError, TypeError, ValueError):
        raise ConfigError(f"{path}: encoding={encoding!r} is not a known text encoding.") from None


def warn(message: str) -> None:
    logging.getLogger("asyncreader").warning(message)


def excerpt(value: object) -> str:
    """A value for a message: short, and with control characters escaped."""
    text = repr(value[:200] if isinstance(value, str) else value)
    return text if len(text) <= 100 else f"{text[:96]}..."
