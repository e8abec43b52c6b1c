"""The JSON of a COCO file, parsed an entry at a time, so that they are never all objects at once.

msgspec does the work. It cannot see a repeated key, and refuses the NaN that Python writes. So any
text that may hold one goes to the standard library, which also tells the line of a syntax error.
"""

from __future__ import annotations

import contextlib
import json
import mmap
from collections import Counter
from collections.abc import Iterator
from typing import Any

import msgspec

from ...base.errors import ConfigError
from ...base.text import decode_pieces, excerpt, size_of

_PARTS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ENTRIES = msgspec.json.Decoder(list[msgspec.Raw])
_DECLINED = (msgspec.DecodeError, UnicodeError, RecursionError)


class CocoJson:
    """With `glance`, a large file is not copied, and a repeated top-level key may go unseen."""

    def __init__(self, path: str, encoding: str | None, *, glance: bool = False) -> None:
        self._path = path
        self._parts = (glance and not encoding and self._mapped()) or self._read(encoding)

    def __contains__(self, key: str) -> bool:
        return key in self._parts

    def entries(self, key: str) -> Iterator[Any]:
        listed = self._parts.get(key)
        if isinstance(listed, msgspec.Raw):
            with contextlib.suppress(msgspec.ValidationError):
                listed = _ENTRIES.decode(listed)
        if not isinstance(listed, list):
            keys = excerpt(list(self._parts))
            raise ConfigError(f'{self._path} needs a list of "{key}". Its keys are {keys}.')
        for entry in listed:
            yield self._entry(bytes(entry)) if isinstance(entry, msgspec.Raw) else entry

    def _entry(self, text: bytes) -> Any:
        try:
            entry = msgspec.json.decode(text)
            # Every key has a colon after it. With none to spare, no key was overwritten.
            if type(entry) is dict and text.count(b":") == len(entry):
                return entry
        except _DECLINED:
            pass
        return self._by_standard_library(text, self._without_repeats)

    def _mapped(self) -> dict[str, Any] | None:
        size_of(self._path)
        with contextlib.suppress(OSError, ValueError, *_DECLINED), open(self._path, "rb") as file:
            return _PARTS.decode(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return None

    def _read(self, encoding: str | None) -> dict[str, Any]:
        text = bytearray()
        for piece in decode_pieces(self._path, encoding):
            text += piece.encode()
        with contextlib.suppress(*_DECLINED):
            parts = _PARTS.decode(text)
            if _colons(text) == len(parts) + sum(map(_colons, parts.values())):
                return parts
        document = self._by_standard_library(text, self._compact)
        if not isinstance(document, dict):
            raise ConfigError(
                f'{self._path} must hold one object with "images", "annotations" and '
                '"categories". A list of results is not an instance file.'
            )
        return document

    def _by_standard_library(self, text: bytes | bytearray, on_object: Any) -> Any:
        try:
            return json.loads(text.decode(), object_pairs_hook=on_object)
        except json.JSONDecodeError as error:
            place = f"{self._path}:{error.lineno}: not valid JSON at column {error.colno}"
            there = error.doc[error.pos : error.pos + 20]
            met = f"it has {excerpt(there)}" if there else "the file ends"
            raise ConfigError(f"{place}, where {met}: {error.msg.removesuffix(' at')}.") from None
        except ConfigError:
            raise
        except (RecursionError, ValueError) as error:
            raise ConfigError(f"{self._path}: not valid JSON: {error}.") from None

    def _without_repeats(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(entry := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            where = f" with the id {excerpt(entry['id'])}" if "id" in entry else ""
            raise ConfigError(f"{self._path}: an object{where} has {excerpt(key)} twice.")
        return entry

    def _compact(self, pairs: list[tuple[str, Any]]) -> Any:
        """An annotation goes back to text, which takes a fraction of the memory."""
        entry = self._without_repeats(pairs)
        if "segmentation" not in entry or "image_id" not in entry:
            return entry
        return msgspec.Raw(json.dumps(entry, default=lambda raw: json.loads(bytes(raw))))


def _colons(text: Any) -> int:
    view, step = memoryview(text), 1 << 20
    return sum(bytes(view[at : at + step]).count(b":") for at in range(0, len(view), step))
