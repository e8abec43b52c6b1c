"""Strings that spell Python literals, as PaddleClas and PaddleVideo read them."""

from __future__ import annotations

import ast
import re
from typing import Any

from asyncreader.config import Section

_MAX_LENGTH = 1000
# Only such text reaches Python's parser, which prints warnings about other text, such as `1if`.
_NUMBER = r"(?:0[xXoObB][\da-fA-F_]+|(?:\d[\d_]*+\.?\d*+|\.\d++)(?:[eE][+-]?\d++)?)(?![\w.])"
_LITERAL = re.compile(
    rf"""(?:{_NUMBER}|(?:None|True|False)\b|'[^'\\]*'|"[^"\\]*"|[-+()\[\]{{}},:\s])++""", re.ASCII
)


def literal(value: Any) -> Any:
    """What a string such as `None`, `1e-4` or `(1, 2)` spells. Anything else stays as it is."""
    if not isinstance(value, str) or len(value) > _MAX_LENGTH or not _LITERAL.fullmatch(value):
        return value
    try:
        return ast.literal_eval(value)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return value


def with_literals(config: Section) -> Section:
    """The config with `literal` applied to the values of nested maps, but not inside lists."""
    return Section(_convert(dict(config)), file=config.file, path=config.path)


def _convert(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _convert(item) for key, item in value.items()}
    return literal(value)
