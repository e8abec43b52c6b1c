"""Forms batches of rows that settle one by one: by count, or on a deadline."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable

from ._rows import Row


class Gatherer:
    def __init__(self, max_wait: float | None, emit: Callable[[list[Row]], None]) -> None:
        self._max_wait, self._emit = max_wait, emit
        self._open: dict[Hashable, list[Row]] = {}
        self._deadlines: dict[Hashable, asyncio.TimerHandle] = {}

    def add(self, row: Row, kind: Hashable) -> None:
        """Only rows of one `kind` share a batch."""
        key = kind, row.plan.capacity
        rows = self._open.setdefault(key, [])
        rows.append(row)
        if len(rows) >= row.plan.capacity:
            self._emit(self._close(key))
        elif len(rows) == 1 and self._max_wait is not None:
            self._deadlines[key] = asyncio.get_running_loop().call_later(
                self._max_wait, lambda: self._emit(self._close(key))
            )

    def drain(self) -> list[list[Row]]:
        """The batches that are still open."""
        return [self._close(key) for key in list(self._open)]

    def _close(self, key: Hashable) -> list[Row]:
        if deadline := self._deadlines.pop(key, None):
            deadline.cancel()
        return self._open.pop(key)
