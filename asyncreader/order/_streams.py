"""From the records of a stream, as they come, to this rank's steps."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._orders import Planned, share_of


@dataclass(frozen=True)
class StreamOrder:
    """An epoch's records have positions, over all ranks, and each step takes the next run of them.

    With several `parts`, a rank's own records have every nth position, and `epoch_size` keeps the
    ranks in step. Otherwise every rank reads the whole stream, and takes its share of each run.
    """

    seed: int
    rank: int
    world_size: int
    batch_size: int
    drop_last: bool
    epoch_size: int | None
    parts: int

    @property
    def part(self) -> int:
        return self.rank % self.parts

    @property
    def run(self) -> int:
        """The positions of a full step."""
        return self.batch_size * self.world_size

    def count(self) -> int | None:
        return None if (end := self.end(0)) is None else -(-end // self.run)

    def end(self, position: int) -> int | None:
        """Of an epoch that goes on from there."""
        if self.epoch_size is None:
            return None
        return self.epoch_size - (self.epoch_size - position) % self.run * self.drop_last

    def identity(self) -> dict[str, Any]:
        return {"order": "a stream", "seed": self.seed, "epoch_size": self.epoch_size}

    def records_for(self, positions: int) -> int:
        """How many this rank reads for that many positions, counted from the start of a step."""
        return len(range(self.part, positions, self.parts))

    def plan(self, first: int, count: int) -> tuple[Planned, NDArray[np.int64]]:
        """The step for those positions, and which of the records that it reads each row takes."""
        if self.parts > 1:
            rows = np.arange(-(-count // self.parts), dtype=np.int64)
            places = self.part + self.parts * rows
            plan = Planned(first + places, first + places, places >= count, self.batch_size)
            return plan, rows % max(1, self.records_for(count))
        share = share_of(count, self.rank, self.world_size)
        places = np.arange(share.start, share.stop, dtype=np.int64)
        rows = places % count
        plan = Planned(first + rows, first + places, places >= count, self.batch_size)
        return plan, rows
