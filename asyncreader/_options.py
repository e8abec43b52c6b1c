"""The options that a Reader and a Batcher give the engine."""

from __future__ import annotations

import functools
import inspect
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .base.checks import byte_count, seconds, whole
from .base.errors import ConfigError
from .data.async_step import Async, is_async
from .data.context import Collate, Mix, Transform
from .data.several import yields
from .storage.options import Storage


class DefaultSeconds(float):
    """A time limit that the user did not ask for, and so holds only where it can be enforced."""


@dataclass(kw_only=True)
class Options:
    """Takes the values as users give them, and keeps them in the types shown."""

    transforms: Sequence[Transform]
    batch_size: int
    max_file_bytes: int
    mix: Sequence[Mix] = ()
    collate: Collate | None = None
    seed: int = 0
    drop_last: bool = False
    prefetch: int = 2
    read_concurrency: int = 64
    ordered: bool = True
    max_wait: float | None = None
    rank: int = 0
    world_size: int = 1
    on_error: str = "raise"
    max_errors: float = math.inf
    sample_timeout: float | None = None
    batching: Any = None  # A `Batching`, which is the last of the transforms too.
    most_rows: int | None = None  # The user's `batch_size`, which a budget can do without.
    epoch_steps: int | None = None
    keep_step: bool = True
    is_service: bool = False  # It groups by itself, also under `batching`.
    pads_in_collate: bool = False  # A Batcher's `collate` is that of its `batching`.
    tells_outcomes: bool = False  # There is an `on_settled`.
    cache_bytes: int = 0
    fuse: bool = True
    device: Any = None
    storage: Storage | None = None
    allow_paths: bool = True
    allows_nulls: bool = False  # A sample may lack a field, or have None in it.
    wants_files: str | None = None  # The field into which the first transform decodes "data".
    decodes_files: bool = False  # One of them decodes a file, so a record's "path" names one.

    def __post_init__(self) -> None:
        self.transforms = tuple(
            Async(op) if is_async(op) and not isinstance(op, Async) else op
            for op in callables("transforms", self.transforms)
        )
        self.mix = callables("mix", self.mix)
        for op in [*_inner(self.transforms), *self.mix, *filter(None, [self.collate])]:
            if is_async(op) or yields(op):
                raise ConfigError(
                    f"{op!r} is async or yields, so it must be a step of its own in the list."
                )
        for name in ("batch_size", "prefetch", "read_concurrency"):
            setattr(self, name, whole(name, getattr(self, name), 1))
        self.max_wait = seconds("max_wait", self.max_wait, zero=True)
        if not isinstance(self.sample_timeout, DefaultSeconds):
            self.sample_timeout = seconds("sample_timeout", self.sample_timeout)
        self.max_file_bytes = byte_count("max_file_bytes", self.max_file_bytes)
        self.device = None if self.device == "cpu" else self.device
        if self.max_errors != math.inf:
            self.max_errors = whole("max_errors", self.max_errors)
        if self.collate is not None and not callable(self.collate):
            raise ConfigError(
                f"collate must be a function of a list of samples, not {self.collate!r}."
            )
        if self.on_error not in ("raise", "skip", "replace"):
            raise ConfigError(
                f"on_error must be 'raise', 'skip' or 'replace', not {self.on_error!r}."
            )
        if not isinstance(self.allow_paths, bool):  # The text "false" must not allow it.
            raise ConfigError(f"allow_paths must be True or False, not {self.allow_paths!r}.")

    @functools.cached_property
    def yields(self) -> bool:
        return any(map(yields, self.transforms))

    @property
    def forms_batches(self) -> bool:
        """After the steps, so that their number depends on the data."""
        return (self.batching is not None and not self.is_service) or self.yields

    @property
    def spans_epochs(self) -> bool:
        """One pass goes on from epoch to epoch, so that no record takes its steps twice."""
        return self.forms_batches and self.epoch_steps is not None

    @property
    def records_at_once(self) -> int:
        """In a step of the plan."""
        return self.batch_size if self.batching is None else int(self.batching.records_at_once)

    @property
    def has_async_steps(self) -> bool:
        return any(map(is_async, self.transforms))

    @property
    def by_arrival(self) -> bool:
        """Batches are formed of whichever samples are ready, so none may wait behind another."""
        return not self.ordered or self.max_wait is not None


def _inner(operators: Sequence[Any]) -> Iterator[Any]:
    """Those that others wrap, at any depth."""
    for op in operators:
        yield from (inner := getattr(op, "operators", ()))
        yield from _inner(inner)


def callables(name: str, given: Any) -> tuple[Any, ...]:
    """A list of operators. One alone stands for a list of it."""
    if given is None:
        return ()
    listed = (given,) if callable(given) or not hasattr(given, "__iter__") else tuple(given)
    for place, op in enumerate(listed):
        if isinstance(op, type):
            raise ConfigError(f"{name}[{place}] is the class {op.__name__}: write {op.__name__}().")
        if not callable(op):
            raise ConfigError(f"{name}[{place}] is {op!r}, which cannot be called.")
        if not _takes_two(op):
            raise ConfigError(
                f"{name}[{place}], {op!r}, must take two arguments, the second being ctx. "
                "Wrap a function of the image alone in ops.Apply."
            )
    return listed


def _takes_two(op: Any) -> bool:
    try:
        # A torch module's own signature accepts anything.
        signature = inspect.signature(
            op.function if isinstance(op, Async) else getattr(op, "forward", op),
            follow_wrapped=False,
        )
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(None, None)
    except TypeError:
        return False
    return True
