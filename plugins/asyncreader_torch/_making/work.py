"""Makes one batch of a map-style data set: fetches its samples, and collates them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import Subset, TensorDataset

from asyncreader.internal import Failure

from .buffers import BatchBuffers
from .collate import default_collate, is_default
from .errors import Raised
from .generators import Generators, global_generators, number, own_generators, restore, states_of
from .messages import ALL_SAMPLES, COLLATING, BatchResult, MapTask


class BatchContext(NamedTuple):
    """What differs between a worker and the script's own process."""

    begin: Callable[[int], object]  # Announces an item.
    caught: Callable[[BaseException], object]  # Raises it again if it is no sample's failure.
    buffers: BatchBuffers | None = None

    def failure(self, error: BaseException, stage: str, result: BatchResult) -> Failure:
        self.caught(error)
        result.raised, result.cause = Raised.of(error), error
        return Failure.of(error, stage)


@dataclass
class DatasetWork:
    """A loader's data set and options, as they were when its workers started."""

    dataset: Any
    collate_fn: Callable[[Any], Any]
    batched: bool

    @functools.cached_property
    def collates_by_default(self) -> bool:
        return self.batched and is_default(self.collate_fn)

    def own_generators(self, *, only_of_transforms: bool = False) -> Generators:
        roots = {"dataset": self.dataset, "collate_fn": self.collate_fn}
        return own_generators(roots, only_of_transforms=only_of_transforms)

    def _finish(self, result: BatchResult, samples: Any, context: BatchContext) -> BatchResult:
        context.begin(COLLATING)
        try:
            if self.collates_by_default and type(samples) is list:
                result.batch = default_collate(samples, context.buffers)
            else:
                result.batch = self.collate_fn(samples if self.batched else samples[0])
            result.has_batch = True
        except BaseException as error:
            result.error = context.failure(error, "batch", result)
        return result


@dataclass
class MapWork(DatasetWork):
    on_error: str
    keeps_step: bool  # Other ranks would wait for ever if a step were left out.
    speed_up: bool
    seeds_each_batch: bool  # So that it does not matter who makes it.
    seeds_next_batch: bool = False  # Or it would repeat the draws of an earlier worker.

    @functools.cached_property
    def all_at_once(self) -> bool:
        return self.batched and has_getitems(self.dataset)

    @functools.cached_property
    def _generators(self) -> Generators:
        return global_generators() | self.own_generators()

    @functools.cached_property
    def _seeders(self) -> list[tuple[Callable[[int], Any], int]]:
        return [(one.seed, number(path)) for path, one in self._generators.items()]

    def rows_to_lend(self, task: Any) -> int:
        return len(task.keys) if self.collates_by_default else 0

    def make(self, task: MapTask, context: BatchContext) -> BatchResult:
        if self.seeds_each_batch or self.seeds_next_batch:
            self.seeds_next_batch, of_batch = False, task.seed
            for seed, salt in self._seeders:
                seed(of_batch ^ salt)
        if self._is_table and (columns := _rows_of(self.dataset.tensors, task.keys)):
            return BatchResult(columns, True, len(task.keys))
        result = BatchResult()
        fetch = self._at_once if self.all_at_once else self._one_by_one
        samples = fetch(task, result, context)
        is_lost = result.error or (result.failures and not result.rows)
        return result if is_lost else self._finish(result, samples, context)

    @functools.cached_property
    def _is_table(self) -> bool:
        return self.speed_up and self.collates_by_default and is_table(self.dataset)

    def _at_once(self, task: MapTask, result: BatchResult, context: BatchContext) -> Any:
        """If it fails, going one by one finds out which sample is at fault."""
        if task.one_by_one:
            return self._one_by_one(task, result, context)
        context.begin(ALL_SAMPLES)
        if context.buffers is not None:
            context.buffers.begin_all_rows()
        try:
            samples, result.rows = self.dataset.__getitems__(task.keys), len(task.keys)
            return samples
        except BaseException as error:
            failure = context.failure(error, "transform", result)
        if self.on_error != "raise" or self.seeds_each_batch:
            return self._one_by_one(task, result, context)
        before = states_of(self._generators)  # torch would not search, so that must draw nothing.
        self._one_by_one(task, found := BatchResult(), context)
        restore(self._generators, before)
        # With other draws, the search may meet another error.
        if found.failures and (type(found.cause) is type(result.cause) or task.fatal):
            result.failures, result.raised, result.cause = found.failures, found.raised, found.cause
        else:
            result.error = failure
        return None

    def _one_by_one(self, task: MapTask, result: BatchResult, context: BatchContext) -> Any:
        samples, bad, (begin, _, buffers) = [], dict(task.fatal), context
        dataset = _OneAtATime(self.dataset) if self.all_at_once else self.dataset
        for item, key in enumerate(task.keys):
            if item not in bad:
                begin(item)
                if buffers is not None:
                    buffers.begin_row(item)
                try:
                    samples.append(dataset[key])
                    continue
                except BaseException as error:
                    bad[item] = context.failure(error, "transform", result)
            result.failures[item] = bad[item]
            if self.on_error == "raise":
                return None
        if buffers is not None:
            buffers.begin_row(-1)
        keys = task.keys
        if result.failures:
            items = [item for item in range(len(keys)) if item not in bad]
            for row in result.failures:
                wanted = self.on_error == "replace" or (self.keeps_step and not samples)
                if wanted and (found := _replacement(task, row, dataset, bad, context)):
                    items.insert(row, found[0])
                    samples.insert(row, found[1])
            keys = [task.key(item) for item in items]
        result.rows = len(samples)
        return self._together(keys, result, context) if self.all_at_once else samples

    def _together(self, keys: Any, result: BatchResult, context: BatchContext) -> Any:
        """What `__getitems__` gives may be a batch already, so single results cannot be joined."""
        context.begin(ALL_SAMPLES)
        try:
            return self.dataset.__getitems__(keys) if result.rows or not result.failures else None
        except BaseException as error:
            result.error, result.rows = context.failure(error, "batch", result), 0
            return None


@dataclass
class _OneAtATime:
    dataset: Any

    def __getitem__(self, key: Any) -> Any:
        return self.dataset.__getitems__([key])


def has_getitems(dataset: Any) -> bool:
    while type(dataset) is Subset:  # Its own only passes the call on.
        dataset = dataset.dataset
    return bool(getattr(dataset, "__getitems__", None))


def is_table(dataset: Any) -> bool:
    """Whether indexing each of its tensors once gives the batch."""
    return (
        type(dataset) is TensorDataset
        and TensorDataset.__getitem__.__module__ == TensorDataset.__module__
        and all(type(t) is torch.Tensor and t.layout is torch.strided for t in dataset.tensors)
        # Stacking may keep the channels of such rows last.
        and all(not t.requires_grad and (t.ndim < 5 or t.is_contiguous()) for t in dataset.tensors)
    )


def _rows_of(tensors: Any, keys: Any) -> list[Any] | None:
    try:
        rows = torch.from_numpy(np.array([*map(operator.index, keys)], np.int64))
        return [tensor[rows].contiguous() for tensor in tensors] if len(rows) else None
    except Exception:  # Going one by one names the key.
        return None


def _replacement(
    task: MapTask,
    row: int,
    dataset: Any,
    bad: dict[int, Failure],
    context: BatchContext,
) -> tuple[int, Any] | None:
    """An item and its sample. It is among the sampler's own choice, which may be a split."""
    count, first = len(task.keys) + len(task.spares), number("spare", task.seed, row)
    for item in ((first + n) % count for n in range(count)):
        if item not in bad:
            context.begin(item)
            try:
                return item, dataset[task.key(item)]
            except BaseException as error:  # It is reported in its own turn.
                bad[item] = context.failure(error, "transform", BatchResult())
    return None
