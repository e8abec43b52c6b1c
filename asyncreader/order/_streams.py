"""From the records of a stream, as they come, to this rank's steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from ._orders import Cursor, Planned, share_of


@dataclass(frozen=True)
class StreamOrder:
    """With `own_records`, each rank pulls a stream of its own, and `epoch_size` keeps them in step.

    Otherwise every rank pulls the whole stream, and takes its share of each run of records.
    """

    seed: int
    rank: int
    world_size: int
    batch_size: int
    drop_last: bool
    epoch_size: int | None
    own_records: bool

    @property
    def parts(self) -> int:
        """How many different streams the ranks pull."""
        return self.world_size if self.own_records else 1

    @property
    def run(self) -> int:
        """The records that this rank pulls for a full step."""
        return self.batch_size * self.world_size // self.parts

    @property
    def limit(self) -> int | None:
        """The records that this rank pulls in an epoch."""
        return None if self.epoch_size is None else self._divide(self.epoch_size, self.parts)

    def count(self) -> int | None:
        return None if self.limit is None else self._divide(self.limit, self.run)

    def identity(self) -> dict[str, Any]:
        return {"order": "a stream", "seed": self.seed, "epoch_size": self.epoch_size}

    def pulled(self, cursor: Cursor) -> int:
        return cursor.position // self.parts

    def numbers(self, first: int, count: int) -> range:
        """Over all ranks, of the records that this rank pulls from number `first` on."""
        begin = first * self.parts + (self.rank if self.own_records else 0)
        return range(begin, begin + count * self.parts, self.parts)

    def plan(self, first: int, count: int) -> tuple[Planned, list[int]]:
        """The step for a run of `count` records, and which of them it takes for each row."""
        if self.own_records:
            rows, numbers = np.arange(count), np.array(self.numbers(first, count), np.int64)
            plan = Planned(numbers, numbers, numbers >= (self.epoch_size or 0), self.batch_size)
            return plan, rows.tolist()
        places = np.array(share_of(count, self.rank, self.world_size), np.int64)
        rows = places % count
        return Planned(
            first + rows, first + places, places >= count, self.batch_size
        ), rows.tolist()

    def _divide(self, total: int, each: int) -> int:
        return total // each if self.drop_last else -(-total // each)
