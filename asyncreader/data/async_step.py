"""Steps that are awaited on the caller's loop, and how they cut a chain into segments."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..base.checks import seconds, whole
from ..base.errors import ConfigError
from .context import Context, Sample


class Async:
    """A coroutine function `(sample, ctx)` as a step. It may stand anywhere among the transforms.

    It runs on the caller's event loop, for up to `concurrency` samples at once, and is never
    pickled. A call that raises, or takes over `timeout` seconds, is tried `retries` more times.
    With no `timeout`, the reader's `sample_timeout` holds.
    """

    def __init__(
        self,
        function: Callable[[Sample, Context], Any],
        *,
        concurrency: int = 64,
        retries: int = 0,
        timeout: float | None = None,
    ) -> None:
        if not callable(function) or is_of_kind(function, inspect.isgeneratorfunction):
            raise ConfigError(f"Async takes a coroutine function, not {function!r}.")
        self.function = function
        self.concurrency = whole("concurrency", concurrency, 1)
        self.retries = whole("retries", retries)
        self.timeout = seconds("timeout", timeout)

    def __call__(self, sample: Sample, ctx: Context) -> Any:
        return self.function(sample, ctx)

    def __repr__(self) -> str:
        return f"Async({getattr(self.function, '__qualname__', None) or repr(self.function)})"


def is_async(op: Any) -> bool:
    kinds = inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return isinstance(op, Async) or any(is_of_kind(op, kind) for kind in kinds)


def is_of_kind(op: Any, kind: Callable[[Any], bool]) -> bool:
    while isinstance(op, functools.partial):
        op = op.func
    return kind(op) or kind(type(op).__call__)


def segments_of(chain: Sequence[Any]) -> list[list[Any]]:
    """What workers run: before the first async step, and after each. Any may be empty."""
    segments: list[list[Any]] = [[]]
    for op in chain:
        if isinstance(op, Async):
            segments.append([])
        else:
            segments[-1].append(op)
    return segments
