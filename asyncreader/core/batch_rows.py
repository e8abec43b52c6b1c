"""A batch's rows, which its chunks may hold in any order."""

from __future__ import annotations

from typing import Any

import numpy as np

from .chunk import Chunk, single_out
from .columns import Buffers, InBuffer, select


class BatchRows:
    """In the order in which they were planned."""

    def __init__(self, chunks: list[Chunk]) -> None:
        self.chunks = chunks = sorted(chunks, key=lambda chunk: chunk.start)
        numbers = np.concatenate([chunk.step.first + chunk.rows for chunk in chunks])
        in_order = len(chunks) == 1 or (numbers[1:] > numbers[:-1]).all()
        self.order: list[int] | None = None if in_order else numbers.argsort().tolist()
        self.indices = self._arranged(np.concatenate([chunk.indices for chunk in chunks]))
        self.valid = self._arranged(~np.concatenate([c.step.plan.padding[c.rows] for c in chunks]))

    def __len__(self) -> int:
        return len(self.indices)

    def single_out(self, row: int) -> tuple[Chunk, list[Chunk]]:
        return single_out(self.chunks, row if self.order is None else self.order[row])

    def held(self) -> list[Any]:
        return [item for chunk in self.chunks for item in chunk.held()]

    def whole_buffers(self) -> Buffers:
        """The fields whose buffer holds just these rows, each in its place."""
        whole = {}
        for name in self.chunks[0].fields or ():
            columns: list[Any] = [(chunk.fields or {}).get(name) for chunk in self.chunks]
            if all(type(c) is InBuffer and c.buffer == columns[0].buffer for c in columns):
                rows = self._arranged([row for column in columns for row in column.rows])
                if rows == list(range(columns[0].buffer.shape[0])):
                    whole[name] = columns[0].buffer
        return whole

    def _arranged(self, column: Any) -> Any:
        return column if self.order is None else select(column, self.order)
