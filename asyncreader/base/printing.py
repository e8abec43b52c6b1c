"""Text from users' files on its way to a log or a terminal, where it must stay text."""

from __future__ import annotations

import logging
import unicodedata

NAME_LENGTH = 300
_LINE_LENGTH = 4000


def printable(text: str) -> str:
    """With control characters, direction overrides and undecodable bytes spelt out."""
    if text.isprintable():
        return text
    return "".join(
        c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text
    )


def one_line(text: str, most: int = _LINE_LENGTH) -> str:
    """Printable, and without its middle if it has over `most` characters."""
    if len(text) > most:
        half = most // 2 - 20
        text = f"{text[:half]}[...{len(text) - 2 * half:,} characters...]{text[-half:]}"
    return printable(text)


def indented(lines: str) -> str:
    """A stack or a traceback, none of whose lines can pass for a message of its own."""
    return "\n".join(f"  {one_line(line)}" for line in lines.rstrip().split("\n"))


def _clean(record: logging.LogRecord) -> bool:
    """A message is one line. `extra={"lines": text}` puts more below it."""
    record.msg, record.args = one_line(record.getMessage()), ()
    if lines := getattr(record, "lines", None):
        record.msg += f"\n{indented(lines)}"
    return True


for _name in ("asyncreader", "asyncreader.samples"):
    logging.getLogger(_name).addFilter(_clean)
