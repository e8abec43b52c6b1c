"""Numbers that configs spell as arithmetic, such as `1./255.`."""

from __future__ import annotations

import ast
import math
import numbers
import operator
import re
import unicodedata
from collections.abc import Callable

from ..base.errors import ConfigError
from ..base.text import excerpt

_MAX_LENGTH = 200
_OPERATORS: dict[type, Callable[..., float]] = {
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Pow: operator.pow,
}
_CHARACTERS = re.compile(r"[\d\s.eE+\-*/()]+")
_LEADING_ZEROS = re.compile(
    r"(?<![\d.])0+(?=\d)"
)  # YAML leaves `08` as text, and Python refuses it.


def arithmetic(value: object) -> float:
    """A number as it is, or the value of a string of numbers, `+ - * / // **` and brackets.

    The result is what Python would give, an `int` included, but nothing is run as code.
    """
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return int(value) if isinstance(value, numbers.Integral) else float(value)
    try:
        if isinstance(value, str) and len(value) <= _MAX_LENGTH and _CHARACTERS.fullmatch(value):
            text = " ".join(unicodedata.normalize("NFKC", value).split())
            return _evaluate(ast.parse(_LEADING_ZEROS.sub("", text), mode="eval").body)
    except ZeroDivisionError:
        raise ConfigError(f"{excerpt(value)} divides by zero.") from None
    except OverflowError:
        raise ConfigError(f"{excerpt(value)} is too large.") from None
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        pass
    raise ConfigError(f"{excerpt(value)} is not a number, nor plain arithmetic such as 1.0/255.0.")


def _evaluate(node: ast.expr) -> float:
    result: float
    match node:
        case ast.Constant(int() | float() as number):
            result = number
        case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
            result = _OPERATORS[type(op)](_evaluate(operand))
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            operands = _evaluate(left), _evaluate(right)
            if isinstance(op, ast.Pow):
                math.pow(*operands)  # Refuses a huge or complex result before it is worked out.
            result = _OPERATORS[type(op)](*operands)
        case _:
            raise ValueError
    if not math.isfinite(result):
        raise OverflowError
    return result
