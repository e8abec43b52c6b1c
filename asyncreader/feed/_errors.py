"""Errors that name the slot and the sample."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..data.stack import RowError


class FeedError(RowError, ValueError):
    """Samples do not fit their slots.

    `slot` is the slot's name, if one slot is at fault, and `rows` are the positions in the batch
    of the samples at fault. The message starts with the slot and the first of those samples.
    """

    def __init__(self, reason: str, *, slot: str | None = None, rows: Sequence[int] = ()) -> None:
        where = [] if slot is None else [f"slot {slot!r}"]
        where += [f"sample {row} of the batch" for row in rows[:1]]
        super().__init__(f"{', '.join(where)}: {reason}" if where else reason, rows=tuple(rows))
        self.slot = slot

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self),), self.__dict__


class FeedTypeError(FeedError, TypeError):
    """A value of the wrong kind, such as a number in place of a sequence."""


class FeedOverflowError(FeedError, OverflowError):
    """A number that the slot's dtype cannot hold."""
