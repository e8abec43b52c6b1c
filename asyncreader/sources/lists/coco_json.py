"""The JSON of a COCO file.

The standard library parses it: faster parsers refuse the NaN that Python's own tools write, and
pass over a repeated key.
"""

from __future__ import annotations

import contextlib
import itertools
import json
import marshal
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ...base.errors import ConfigError
from ...base.text import decode_pieces, excerpt

_CATEGORIES = re.compile(r'"categories"\s*:\s*(?=\[\s*\{)')
_CATEGORY_PIECES = 256  # 32 million characters.


class CocoJson:
    def __init__(self, path: str, encoding: str | None) -> None:
        self._path, self._packed = path, bytearray()
        text = "".join(decode_pieces(path, encoding))
        try:
            self._parts = json.loads(text, object_pairs_hook=self._object)
        except json.JSONDecodeError as error:
            place = f"{path}:{error.lineno}: not valid JSON at column {error.colno}"
            there = text[error.pos : error.pos + 20]
            met = f"it has {excerpt(there)}" if there else "the file ends"
            raise ConfigError(f"{place}, where {met}: {error.msg.removesuffix(' at')}.") from None
        except ConfigError:
            raise
        except (RecursionError, ValueError) as error:
            raise ConfigError(f"{path}: not valid JSON: {error}.") from None
        if not isinstance(self._parts, dict):
            raise ConfigError(
                f'{path} must hold one object with "images", "annotations" and "categories". '
                "A list of results is not an instance file."
            )

    def __contains__(self, key: str) -> bool:
        return key in self._parts

    def entries(self, key: str) -> Iterator[Any]:
        if not isinstance(listed := self._parts.get(key), list):
            keys = excerpt(list(self._parts))
            raise ConfigError(f'{self._path} needs a list of "{key}". Its keys are {keys}.')
        packed = memoryview(self._packed)
        return (marshal.loads(packed[e[0] :]) if type(e) is tuple else e for e in listed)

    def _object(self, pairs: list[tuple[str, Any]]) -> Any:
        """An annotation gives way to a tuple of its place in `_packed`.

        There it takes a fraction of the memory, in one block that the system gets back.
        """
        if len(entry := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            where = f" with the id {excerpt(entry['id'])}" if "id" in entry else ""
            raise ConfigError(f"{self._path}: an object{where} has {excerpt(key)} twice.")
        if "image_id" not in entry or "category_id" not in entry:
            return entry
        start = len(self._packed)
        self._packed += marshal.dumps(entry)
        return (start,)


def find_categories(path: str, encoding: str | None) -> list[Any]:
    """The list alone, or an empty one. Parsing all of COCO's training file takes many seconds."""
    pieces, text = decode_pieces(path, encoding), ""
    for piece in pieces:
        if found := _CATEGORIES.search(text := text[-1000:] + piece):
            text += "".join(itertools.islice(pieces, _CATEGORY_PIECES))
            with contextlib.suppress(RecursionError, ValueError):
                return list(json.JSONDecoder().raw_decode(text, found.end())[0])
    return []
