"""Splitting many lines at once, with no Python step or container for each line."""

from __future__ import annotations

CUT = "\0"
"""Marks where a line is to be split. No list holds this character."""

_CONTENT = bytes(set(range(256)) - set(b'\0\n"'))


def columns_of(text: str) -> list[list[str]] | None:
    """The cells by column, if all lines have equally many and only whole cells are quoted."""
    skeleton = text.encode("utf-8", "surrogatepass").translate(None, _CONTENT) + b"\n"
    quotes = skeleton.count(b'"')
    skeleton = skeleton.replace(b'""', b"")
    width = skeleton.index(b"\n") + 1
    if skeleton != (b"\0" * (width - 1) + b"\n") * (len(skeleton) // width):
        return None
    text = text.replace(CUT, "\n")
    if quotes:
        edged = f"\n{text}\n"
        if not 2 * edged.count('\n"') == 2 * edged.count('"\n') == quotes:
            return None
        text = text.replace('"', "")
    cells = list(map(str.strip, text.split("\n")))
    return [cells[column::width] for column in range(width)]
