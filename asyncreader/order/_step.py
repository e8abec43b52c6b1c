"""The sampler protocol."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from numpy.typing import NDArray


class Step(NamedTuple):
    """One batch of one rank.

    `padding` marks rows that only keep ranks in step: a boolean mask, or a count of trailing
    rows. `settings` reach the step's transforms as `ctx.settings`. `spares` are the indices that
    may replace a failed sample, such as those of its length bucket.
    """

    indices: Sequence[int] | NDArray[Any]
    padding: Sequence[bool] | NDArray[Any] | int | None = None
    settings: Mapping[str, Any] | None = None
    spares: Sequence[int] | NDArray[Any] | None = None


class Sampler(Protocol):
    def steps(
        self, size: int, epoch: int, seed: int, rank: int, world_size: int, /
    ) -> Iterable[Step | Sequence[int]]:
        """This rank's steps. The same arguments must give the same steps, or resuming fails."""
