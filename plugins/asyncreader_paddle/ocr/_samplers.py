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

from .._shared import Steps, deal, permutation
from ._operator import Array, sizes

_LINES, _ORDER, _SCALES, _BATCHES = range(4)


def _seed(*key: int) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])


class Selection:
    """`counts[i]` of the `totals[i]` samples of each part of a source."""

    def __init__(self, totals: Sequence[int], counts: Sequence[int], *, redrawn: bool) -> None:
        self._parts = list(zip([0, *itertools.accumulate(totals)], totals, counts, strict=False))
        self._ends = list(itertools.accumulate(counts))
        self._redrawn = redrawn
        self.size = sum(counts)

    def indices(self, seed: int, epoch: int) -> Array:
        """In the source's order."""
        chosen = []
        for number, (start, total, count) in enumerate(self._parts):
            part = np.arange(start, start + total, dtype=np.int64)
            if count < total:
                key = _seed(seed, epoch if self._redrawn else 0, _LINES, number)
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


@dataclass(frozen=True)
class BatchSampler:
    """Deals out blocks as Paddle does, but its permutation follows from the seed too."""

    selection: Selection
    batch_size: int
    shuffle: bool
    drop_last: bool

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> Steps:
        rows = self.batch_size
        share = -(-self.selection.size // world_size)
        starts = range(0, share - (rows - 1 if self.drop_last else 0), rows)

        def make() -> Iterator[Step]:
            chosen = self.selection.indices(seed, epoch)
            places, padding = deal(
                len(chosen),
                rows,
                shuffle=self.shuffle,
                epoch=_seed(seed, epoch, _ORDER),
                rank=rank,
                world_size=world_size,
            )
            for start in starts:
                yield Step(chosen[places[start : start + rows]], padding[start : start + rows])

        return Steps(len(starts), make)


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
        scales = _read_scales(given)
        area = scales[0][0] * scales[0][1]
        if self._training:
            across, down = sizes(given, "divided_factor", "width, height", (8, 16))
            scales = [(width // across * across, height // down * down) for width, height in scales]
            if not all(map(all, scales)):
                raise given.error(f"a scale is below divided_factor, {[across, down]}.", "scales")
        fixed = given.boolean("fix_bs", True)
        self._scales = [
            (height, width, first if fixed else max(1, first * area // (width * height)))
            for width, height in (scales if self._training else scales[:1])
        ]

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> Steps:
        plan = []
        left = -(-self._selection.size // world_size)
        for height, width, rows in itertools.cycle(self._scales):
            if left <= 0:
                break
            plan.append((height, width, min(rows, left)))
            left -= rows
        return Steps(len(plan), functools.partial(self._make, plan, epoch, seed, rank, world_size))

    def _make(
        self, plan: list[tuple[int, int, int]], epoch: int, seed: int, rank: int, world_size: int
    ) -> Iterator[Step]:
        def order(count: int, purpose: int) -> Array:
            if not self._training:
                return np.arange(count)
            return permutation(count, _seed(seed, epoch, purpose))

        chosen = self._selection.indices(seed, epoch)
        chosen = chosen[order(len(chosen), _ORDER)]
        if self._ratios is not None:
            chosen = chosen[np.argsort(self._ratios[chosen], kind="stable")]
        # Sorted samples would otherwise meet the same scale in every epoch.
        plan = [plan[place] for place in order(len(plan), _SCALES)]
        ends = list(itertools.accumulate(rows for _, _, rows in plan))
        for step in order(len(plan), _BATCHES):
            height, width, rows = plan[step]
            places = np.arange(ends[step] - rows, ends[step]) * world_size + rank
            indices = chosen[np.minimum(places, len(chosen) - 1)]
            if self._ratios is not None:
                ratio = min(float(self._ratios[indices].mean()), self._most_width / height)
                width = height * max(1, round(ratio))
            yield Step(indices, places >= len(chosen), {"size": (height, width)})


def _read_scales(given: Section) -> list[tuple[int, ...]]:
    scales = given.require("scales")
    if not isinstance(scales, list | tuple) or not scales:
        raise given.error(f"must be a list of [width, height], but is {scales!r}.", "scales")
    pairs = {str(n): [s, s] if isinstance(s, int) else s for n, s in enumerate(scales)}
    listed = Section(pairs, file=given.file, path=f"{given.path}.scales")
    return [sizes(listed, key, "width, height") for key in listed]
