"""The order of Paddle's `DistributedBatchSampler`, with its padding marked."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import asyncreader as ar

from .operators import Array


def derived_seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


def permutation(size: int, seed: int, shuffle: bool = True) -> Array:
    """NumPy has frozen this stream, so it is Paddle's order in every version."""
    order = np.random.RandomState(seed).permutation(size) if shuffle else np.arange(size)
    return order.astype(np.int64, copy=False)


@dataclass(frozen=True)
class CountedSteps:
    """Steps whose number is known without working out their order."""

    count: int
    make: Callable[[], Iterator[ar.Step]]

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[ar.Step]:
        return self.make()


@dataclass(frozen=True)
class DistributedBatchSampler:
    """As upstream, the order follows from the epoch alone, and not from the seed.

    Given several batch sizes, steps go round them, and ranks take a round each in turn.
    """

    batch_size: int | Sequence[int]
    shuffle: bool = False
    drop_last: bool = False

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> CountedSteps:
        return self.deal(size, epoch, rank, world_size)

    def deal(
        self,
        size: int,
        seed: int,
        rank: int,
        world_size: int,
        choose: Callable[[], Array] | None = None,
        settings: Sequence[Mapping[str, Any]] = (),
    ) -> CountedSteps:
        """Over the first `size` samples or those that `choose` gives, with each size's settings."""
        sizes, drop_last = np.ravel(self.batch_size).tolist(), self.drop_last
        share, block = -(-size // world_size), sum(sizes)
        rounds, rest = divmod(share, block)
        spans = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
        count = rounds * len(sizes) + sum(b <= rest if drop_last else a < rest for a, b in spans)

        def make() -> Iterator[ar.Step]:
            total, whole = share * world_size, rounds * block * world_size
            order = permutation(total, seed, self.shuffle)
            blocks = order[:whole].reshape(-1, world_size, block)[:, rank]
            own = np.concatenate([blocks.ravel(), np.split(order[whole:], world_size)[rank]])
            padding = own >= size
            own[padding] %= max(size, 1)
            indices = own if choose is None else choose()[own]
            for number in range(count):
                done, step = divmod(number, len(sizes))
                rows = slice(*(done * block + edge for edge in spans[step]))
                yield ar.Step(indices[rows], padding[rows], settings[step] if settings else None)

        return CountedSteps(count, make)
