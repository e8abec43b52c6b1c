"""How a source tells the read stage what to read. Provisional.

A record's `"data"` decides:

- absent: the file or URL in `"path"` is read, if there is one;
- a `Read`: it is called on a read thread, and its bytes take its place;
- anything else, `None` included: nothing is read, and a transform may open `"path"` itself.

A sequence may also have `locate(index) -> str`, the list line for messages, and
`fingerprint() -> str`, which tells a saved state whether the data are the same (so it must not
depend on where they are mounted). A stream may have `at_epoch(epoch, seed)`, which gives the
iterable for the round of that number, and `state_dict()` and `load_state_dict(state)`, with which
it resumes.
"""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, NamedTuple, Self

from ..base.errors import SampleError

MAX_FILE_BYTES = 1 << 30


class Read(abc.ABC):
    """Bytes that are not a whole file, such as a value in a database."""

    @abc.abstractmethod
    def read(self) -> bytes:
        """Blocks until the bytes are there. Called from several threads at once."""

    def __deepcopy__(self, memo: object) -> Self:
        """A reader copies records, but not this, which may hold a connection."""
        return self


class Refusal(Read):
    """Stands in for a bad record's bytes, so that it fails alone, under the reader's policy."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def __repr__(self) -> str:
        return f"<bad sample: {self.reason}>"

    def read(self) -> bytes:
        raise SampleError(self.reason, stage="read")


class PlainRecord(dict[str, Any]):
    """A record whose "path" is data like any other, and names no file to read."""


class Unparsed(NamedTuple):
    """A field's bytes, which the worker parses. `problem` says what it means if that fails."""

    parser: Callable[[bytes], Any]
    raw: bytes
    problem: str

    def parse(self) -> Any:
        try:
            return self.parser(self.raw)
        except (ValueError, RecursionError) as error:
            raise SampleError(f"{self.problem}: {error}", stage="read") from None
