"""Multigrid training. Its shapes travel with each step, so no worker is ever restarted."""

from __future__ import annotations

import itertools
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from asyncreader.config import Section, load

from .._shared.read import natural, positive, series, with_literals
from .._shared.sampler import CountedSteps, DistributedBatchSampler, permutation
from ._clip import CROP, FRAMES, STEP
from ._pipeline import entries_of


class Phase(NamedTuple):
    """The shape of the epochs from the last phase's end up to `end_epoch`, which is not in it."""

    batch_factor: int
    num_frames: int
    crop: int
    end_epoch: int


def long_cycle(config: str | os.PathLike[str] | Mapping[str, Any]) -> list[Phase]:
    """The schedule of a multigrid config, for a trainer that adapts its model to each shape."""
    return Multigrid(with_literals(load(config))).schedule()


class Multigrid:
    def __init__(self, config: Section) -> None:
        self._config, self._grid = config, config.section("MULTIGRID")
        self.short, self.long = self._grid.boolean("SHORT_CYCLE"), self._grid.boolean("LONG_CYCLE")
        self._frames = self._parameter("DecodeSampler", "num_frames")
        self._crop = self._parameter("MultiCrop", "target_size")
        factors = series(positive, 2)(self._grid, "short_cycle_factors") if self.short else []
        self._short_crops = [self._crop * factor for factor in factors]

    def _parameter(self, operator: str, key: str) -> int:
        chain = self._config.section("PIPELINE").section("train")
        for entry in entries_of(chain):
            if entry.get("name") == operator or operator in entry:
                given = entry.section(operator) if operator in entry else entry
                return given.integer(key, minimum=1)
        raise chain.error(f"multigrid needs a {operator}.")

    def _batch_factor(self, frames: int, crop: float) -> int:
        return round(self._frames * self._crop**2 / (frames * crop**2))

    def _shapes(self) -> list[tuple[int, int, int]]:
        shapes = []
        for item in self._grid.sections("long_cycle_factors"):
            time, space = series(positive, 2)(item, "value")
            frames, crop = round(self._frames * time), round(self._crop * space)
            if not (frames and crop and self._batch_factor(frames, crop)):
                raise item.error("it leaves no frames, no pixels or no samples in a batch.")
            shapes.append((self._batch_factor(frames, crop), frames, crop))
        if not shapes:
            raise self._grid.error("it is empty.", "long_cycle_factors")
        return shapes

    def schedule(self) -> list[Phase]:
        rate = self._config.section("OPTIMIZER").section("learning_rate")
        steps = series(natural)(rate, "steps")
        if len(steps) < 2 or steps != sorted(steps) or steps[0] == steps[-1]:
            raise rate.error("the long cycle needs two or more rising epochs.", "steps")
        epochs = rate.integer("max_epoch", minimum=steps[-1])
        shapes, shares = self._shapes(), []
        for factor, frames, _ in shapes:
            factors = [*(self._batch_factor(frames, crop) for crop in self._short_crops), factor]
            shares.append(sum(factors) / len(factors))
        total = sum(shares)
        weights = [
            (b - a) * share / total for a, b in itertools.pairwise(steps) for share in shares
        ]
        tail = (epochs - steps[-1]) * shares[-1] * len(shapes) * (steps[-1] - steps[0])
        weights.append(tail / (total * steps[-1]))
        scale = epochs * self._grid.number("epoch_factor", minimum=0) / sum(weights)
        ends = itertools.accumulate(weight * scale for weight in weights)
        order = [*shapes * (len(steps) - 1), shapes[-1]]
        return [Phase(*shape, round(end)) for shape, end in zip(order, ends, strict=True)]

    def sampler(
        self, batch_size: int, *, train: bool, short: bool, limit: int | None, **order: Any
    ) -> MultigridSampler:
        """Outside training, the long cycle only sets the batch size."""
        stages = []
        for phase in self.schedule() if self.long else [Phase(1, self._frames, self._crop, 0)]:
            base = batch_size * phase.batch_factor
            crops = self._short_crops if short else []
            sizes = [base * max(1, round((phase.crop / crop) ** 2)) for crop in crops]
            settings = {FRAMES: phase.num_frames, CROP: phase.crop} if train and self.long else {}
            stages.append(MultigridShape((*sizes, base), settings, phase.end_epoch))
        return MultigridSampler(stages, limit=limit, **order)


class MultigridShape(NamedTuple):
    """With several `batch_sizes`, steps go round them."""

    batch_sizes: Sequence[int]
    settings: Mapping[str, int]
    end_epoch: int = 0


@dataclass(frozen=True)
class MultigridSampler:
    """With `limit`, an epoch is at most that many batches of entries chosen at random."""

    stages: Sequence[MultigridShape]
    shuffle: bool = True
    drop_last: bool = True
    limit: int | None = None

    def steps(self, size: int, epoch: int, seed: int, rank: int, world_size: int) -> CountedSteps:
        stage = next((each for each in self.stages if epoch < each.end_epoch), self.stages[-1])
        sizes = stage.batch_sizes
        used = size if self.limit is None else min(size, self.limit * sum(sizes) * world_size)
        cycle = [{STEP: step} for step in range(len(sizes))] if len(sizes) > 1 else [{}]
        settings = [{**stage.settings, **step} for step in cycle]
        choose = (lambda: permutation(size, epoch)) if used < size else None
        sampler = DistributedBatchSampler(sizes, self.shuffle, self.drop_last)
        return sampler.deal(used, epoch, rank, world_size, choose, settings)
