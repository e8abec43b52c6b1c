"""Which samples make up an epoch, and how they are batched."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from asyncreader import Step
from asyncreader.config import Section

from .._shared import read
from .._shared.operators import Array
from .._shared.sampler import CountedSteps, DistributedBatchSampler, derived_seed, permutation

_LINES, _ORDER, _SCALES, _BATCHES = range(4)


class Selection:
    """`counts[i]` of the `totals[i]` samples of each part of a source."""

    def __init__(self, totals: Sequence[int], counts: Sequence[int], *, redrawn: bool) -> None:
        self._parts = list(zip([0, *itertools.accumulate(totals)], totals, counts, strict=False))
        self._ends = list(itertools.accumulate(counts))
        self._redrawn = redrawn
        self.size = sum(counts)
        self.tells_epoch = False
        """Set under PaddleOCR 3.7, whose operators learn the epoch if lines are redrawn."""

    def settings(self, epoch: int) -> list[dict[str, int]]:
        partial = any(count < total for _, total, count in self._parts)
        return [{"epoch": epoch + 1}] if self.tells_epoch and partial else []

    def indices(self, seed: int, epoch: int) -> Array:
        """In the source's order."""
        chosen = []
        for number, (start, total, count) in enumerate(self._parts):
            part = np.arange(start, start + total, dtype=np.int64)
            if count < total:
                key = derived_seed(seed, epoch if self._redrawn else 0, _LINES, number)
                part = part[permutation(total, key) < count]
            chosen.append(part)
        return chosen[0] if len(chosen) == 1 else np.concatenate(chosen)

    def draw(self, count: int, rng: np.random.Generator) -> list[int]:
        """Any samples, each part being as likely as it is in an epoch."""
        drawn = []
        for part, place in rng.random((count, 2)).tolist():
            start, total, _ = self._parts[bisect.bisect_right(self._ends, part * self.size)]
            drawn.append(start + int(place * total))
        return drawn


@dataclass(frozen=True, kw_only=True)
class BatchSampler(DistributedBatchSampler):
    """Deals out blocks as Paddle does, but its permutation follows from the seed too."""

    selection: Selection

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> CountedSteps:
        choose = functools.partial(self.selection.indices, seed, epoch)
        order = derived_seed(seed, epoch, _ORDER)
        settings = self.selection.settings(epoch)
        return self.deal(self.selection.size, order, rank, world_size, choose, settings)


class MultiScaleSampler:
    """Each step has one of several sizes, the same on all ranks, as its setting "size".

    With `aspect_ratios`, a batch holds samples of like shape and is as wide as they need.
    """

    def __init__(self, given: Section, selection: Selection, aspect_ratios: Array | None) -> None:
        given.only(
            *("name", "scales", "first_bs", "fix_bs", "divided_factor", "is_training", "max_w"),
            *("ratio_wh", "seed"),
        )
        self._selection, self._ratios = selection, aspect_ratios
        self._training = given.boolean("is_training", True)
        self._most_width = given.number("max_w", 480, minimum=1)
        self.batch_size = first = given.integer("first_bs", 128, minimum=1)
        scales = read.series(_read_scale)(given, "scales")
        area = scales[0][0] * scales[0][1]
        if self._training:
            across, down = read.sizes(given, "divided_factor", "width, height", (8, 16))
            scales = [(width // across * across, height // down * down) for width, height in scales]
            if not all(map(all, scales)):
                raise given.error(f"a scale is below divided_factor, {[across, down]}.", "scales")
        fixed = given.boolean("fix_bs", True)
        self._scales = [
            (height, width, first if fixed else max(1, first * area // (width * height)))
            for width, height in (scales if self._training else scales[:1])
        ]

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> CountedSteps:
        plan = []
        left = -(-self._selection.size // world_size)
        for height, width, rows in itertools.cycle(self._scales):
            if left <= 0:
                break
            plan.append((height, width, min(rows, left)))
            left -= rows

        def order(count: int, purpose: int) -> Array:
            return permutation(count, derived_seed(seed, epoch, purpose), self._training)

        def make() -> Iterator[Step]:
            chosen = self._selection.indices(seed, epoch)
            chosen = chosen[order(len(chosen), _ORDER)]
            if self._ratios is not None:
                chosen = chosen[np.argsort(self._ratios[chosen], kind="stable")]
            # Sorted samples would otherwise meet the same scale in every epoch.
            shapes = [plan[place] for place in order(len(plan), _SCALES)]
            ends = list(itertools.accumulate(rows for _, _, rows in shapes))
            for step in order(len(plan), _BATCHES):
                height, width, rows = shapes[step]
                places = np.arange(ends[step] - rows, ends[step]) * world_size + rank
                indices = chosen[np.minimum(places, len(chosen) - 1)]
                if self._ratios is not None:
                    ratio = min(float(self._ratios[indices].mean()), self._most_width / height)
                    width = height * max(1, round(ratio))
                yield Step(indices, places >= len(chosen), {"size": (height, width)})

        return CountedSteps(len(plan), make)


def _read_scale(scales: Section, key: str) -> tuple[int, ...]:
    if isinstance(scales[key], int):
        return (read.count(scales, key),) * 2
    return read.sizes(scales, key, "width, height")
