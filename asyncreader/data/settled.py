"""What a reader's `on_settled` is told."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple, TypeAlias

from ..base.errors import SampleError

SettledOutcome: TypeAlias = Literal["delivered", "failed", "rejected", "unused"]


class Settled(NamedTuple):
    """What became of a record that was taken from the source. A failed one has its `error`."""

    key: Any
    outcome: SettledOutcome
    error: SampleError | None = None
