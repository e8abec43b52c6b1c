"""Numbers that configs spell as arithmetic, such as `1./255.`."""

from __future__ import annotations

import math
import numbers
import operator
import re
from collections.abc import Callable

from .._errors import ConfigError
from .._text import excerpt

_MAX_LENGTH = 200
_TOKEN = re.compile(r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?|\*\*|//|\S")
_LEVELS: tuple[dict[str, Callable[[float, float], float]], ...] = (
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": operator.truediv, "//": operator.floordiv},
)


def arithmetic(value: object) -> float:
    """A number as it is, or the value of a string of numbers, `+ - * / // **` and brackets.

    The result is what Python would give, an `int` included, but nothing is run as code.
    """
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    try:
        if isinstance(value, str) and len(value) <= _MAX_LENGTH:
            tokens = ["", *reversed(_TOKEN.findall(value))]
            result = _binary(tokens, 0)
            if tokens == [""]:
                return result
    except ZeroDivisionError:
        raise ConfigError(f"{excerpt(value)} divides by zero.") from None
    except OverflowError:
        raise ConfigError(f"{excerpt(value)} is too large.") from None
    except (ValueError, RecursionError):
        pass
    raise ConfigError(f"{excerpt(value)} is not a number, nor plain arithmetic such as 1.0/255.0.")


def _binary(tokens: list[str], level: int) -> float:
    if level == len(_LEVELS):
        return _power(tokens)
    result = _binary(tokens, level + 1)
    while tokens[-1] in _LEVELS[level]:
        result = _finite(_LEVELS[level][tokens.pop()](result, _binary(tokens, level + 1)))
    return result


def _power(tokens: list[str]) -> float:
    token = tokens.pop()
    if token in ("+", "-"):
        return _power(tokens) * (-1 if token == "-" else 1)
    if token == "(":
        base = _binary(tokens, 0)
        if tokens.pop() != ")":
            raise ValueError
    else:
        base = int(token) if token.isdecimal() else _finite(float(token))
    if tokens[-1] != "**":
        return base
    tokens.pop()
    exponent = _power(tokens)
    math.pow(base, exponent)  # Refuses a huge or complex result before an exact one is worked out.
    return _finite(base**exponent)


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise OverflowError
    return value
