"""Backpressure: how far reading and transforming may run ahead of the consumer."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class Credits:
    """Counts rows from their planning until the consumer takes their batch.

    Bounded streams alone would not do: chunks that finish early wait for their turn outside them.
    A retry or a replacement keeps its row, and so needs no new credit.
    """

    prefetch: int
    workers: int
    read_ahead: int
    awaited: int = 0  # Rows that async steps need beyond those.
    issued: int = 0
    consumed: int = 0

    def issue(self, rows: int) -> int:
        """Returns the number of the first."""
        self.issued += rows
        return self.issued - rows

    def may_work(self, first: int, capacity: int, job_rows: int) -> bool:
        """Room for `prefetch` finished batches, and two jobs for each worker."""
        limit = self.prefetch * capacity + 2 * self.workers * min(capacity, job_rows)
        return first - self.consumed < limit + self.awaited

    def may_plan(self, capacity: int, job_rows: int) -> bool:
        return self.may_work(self.issued - self.read_ahead, capacity, job_rows)
