"""The orders that only classification has."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from asyncreader import Step
from asyncreader.config import Section

from .._shared import read
from .._shared.operators import Array
from .._shared.sampler import CountedSteps, derived_seed, permutation
from ._errors import SampleNumException

_REPEATED_MULTIPLE = 256


def _count(samples: int, batch_size: int, drop_last: bool) -> int:
    return samples // batch_size if drop_last else -(-samples // batch_size)


def _share(order: Array, rank: int, world_size: int, rows: int) -> tuple[Any, Any]:
    """Every `world_size`th item, topped up to `rows` from their start, and which are top-up."""
    own = order[rank::world_size]
    return np.resize(own if len(own) else order[:1], rows), np.arange(rows) >= len(own)


@dataclass(frozen=True)
class ShardSampler:
    """The 2020 order: one shuffle fixes the shards, and in training each epoch shuffles its own.

    If not `fixed`, the first shuffle is new each epoch too.
    """

    batch_size: int
    train: bool
    shuffle: bool
    drop_last: bool
    fixed: bool

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> CountedSteps:
        rows = self.batch_size
        samples = _count(size, world_size, self.train)
        count = _count(samples, rows, self.drop_last)
        if self.train and not count:
            raise SampleNumException(
                f"Each trainer has {samples} samples, which is fewer than its batch of {rows}."
            )

        def make() -> Iterator[Step]:
            indices, padding = self.shard(size, epoch, seed, rank, world_size)
            if self.train and self.shuffle:
                indices = indices[permutation(samples, derived_seed(seed, epoch, rank))]
            for start in range(0, count * rows, rows):
                yield Step(indices[start : start + rows], padding[start : start + rows])

        return CountedSteps(count, make)

    def shard(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> Any:
        if not self.fixed or seed >= 1 << 32:
            seed = derived_seed(seed, 0 if self.fixed else epoch)
        order = permutation(size, seed, self.shuffle)
        return _share(order, rank, world_size, _count(size, world_size, self.train))


@dataclass(frozen=True)
class RASampler:
    """Repeated augmentation: each chosen sample comes `repeats` times, spread over the ranks."""

    batch_size: int
    shuffle: bool
    drop_last: bool
    repeats: int

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> CountedSteps:
        rows = self.batch_size
        samples = (size - size % _REPEATED_MULTIPLE) // world_size
        count = _count(samples, rows, self.drop_last)
        if not count:
            raise SampleNumException(
                f"RASampler rounds the {size} samples down to a multiple of {_REPEATED_MULTIPLE}, "
                f"which leaves {samples} for each rank and no batch of {rows}."
            )

        def make() -> Iterator[Step]:
            order = permutation(size, epoch, self.shuffle)
            for start in range(0, count * rows, rows):
                places = np.arange(start, min(start + rows, samples)) * world_size + rank
                yield Step(order[places // self.repeats])

        return CountedSteps(count, make)


class MultiScaleSampler:
    """Each step has its own side and batch size, by a plan that all ranks and epochs share.

    The last batch is topped up, perhaps with most of its rows. They are padding unless batches
    are `mixed`, since a mix would turn them all into copies of one row.
    """

    def __init__(self, given: Section, first_bs: int, seed: int, *, mixed: bool) -> None:
        # Not the seed that `steps` gets, which may differ between ranks.
        self._seed = given.integer("seed", seed, minimum=0)
        self._shuffle, self._mixed = given.boolean("shuffle", True), mixed
        scales = read.series(read.count)(given, "scales")
        self.shapes = [(scales[0], first_bs)]
        """(side, batch size)"""
        if given.boolean("is_training", True):
            factor = given.integer("divided_factor", 32, minimum=1)
            sides = [scale - scale % factor for scale in scales]
            if not all(sides):
                raise given.error(f"the scale {min(scales)} is below divided_factor.")
            pixels = scales[0] ** 2 * first_bs
            self.shapes = [(side, max(1, pixels // side**2)) for side in sides]

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> CountedSteps:
        seed = self._seed
        samples = -(-size // world_size)
        sizes = np.array([rows for _, rows in self.shapes])
        draws = np.random.RandomState(derived_seed(seed)).randint(
            len(sizes), size=samples // sizes.min() + 1, dtype=np.int64
        )
        ends = np.cumsum(sizes[draws])
        count = int(np.searchsorted(ends, samples)) + 1

        def make() -> Iterator[Step]:
            order = permutation(size, derived_seed(seed, epoch, 1), self._shuffle)
            indices, padding = _share(order, rank, world_size, ends[count - 1])
            for draw, end in itertools.islice(zip(draws, ends, strict=True), count):
                side, rows = self.shapes[draw]
                part = slice(end - rows, end)
                marked = None if self._mixed else padding[part]
                yield Step(indices[part], marked, {"size": (side, side)})

        return CountedSteps(count, make)
