"""Operator lists outside a reader."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from asyncreader import Context


def run_operators(
    sample: Mapping[str, Any], operators: Iterable[Callable[..., Any]] | None
) -> dict[str, Any] | None:
    """Runs them on a copy of the dict, with fresh random draws. None: one rejected the sample."""
    ctx = Context(secrets.randbits(128))
    result: dict[str, Any] | None = dict(sample)
    for operator in operators or ():
        result = operator(result, ctx)
        if result is None:
            break
    return result
