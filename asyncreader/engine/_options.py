"""A reader's options, once they have been checked."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .._context import Mix, Sample, Transform
from .._errors import ConfigError
from ..sources import Storage
from ..sources._protocol import MAX_FILE_BYTES

Collate: TypeAlias = Callable[[list[Sample]], Mapping[str, Any]]


@dataclass(frozen=True, kw_only=True)
class Options:
    transforms: Sequence[Transform]
    batch_size: int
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
    cache_bytes: int = 0
    fuse: bool = True
    device: Any = None
    storage: Storage | None = None
    max_file_bytes: int = MAX_FILE_BYTES

    @property
    def by_sample(self) -> bool:
        """Batches are formed of whichever samples are ready, so none may wait behind another."""
        return not self.ordered or self.max_wait is not None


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
        signature = inspect.signature(getattr(op, "forward", op), follow_wrapped=False)
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(None, None)
    except TypeError:
        return False
    return True
