"""Shuffles a stream within a window."""

from __future__ import annotations

import numbers
from typing import Any

from ...base.errors import ConfigError
from .iteration import CompositeStream
from .member_of import member_of
from .members import BufferMember


class ShuffleBuffer(CompositeStream):
    """Shuffles a stream by holding `size` records and giving out a random one at a time.

    `source` is a sequence, an iterable or an async iterable of records, finite or endless. Each
    record comes out once, at most `size - 1` places early, so the buffer should span the runs of
    similar records in the source. It holds them whole, bytes included. For a sequence,
    `Reader(shuffle=True)` is better: it shuffles fully and holds nothing.

    The order follows from `seed`, the reader's seed and the round. If the source raises, the
    records in the buffer come out first. Iterating directly, with `for` or `async for`, gives
    round 0.
    """

    def __init__(self, source: Any, size: int, *, seed: int = 0) -> None:
        if not isinstance(size, numbers.Integral) or size < 1:
            raise ConfigError(f"A shuffle buffer's size must be 1 or more records: {size!r}")
        self._member = BufferMember(sources=[member_of(source)], size=int(size), seed=seed)
