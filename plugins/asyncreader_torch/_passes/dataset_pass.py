"""What passes with and without workers share: their tasks, and the account of their results."""

from __future__ import annotations

import itertools
import logging
import time
import warnings
from typing import NamedTuple

from asyncreader import ConfigError, Failures, ReaderError, SampleError
from asyncreader.internal import Failure, Loss, Losses, Meter, in_the_worker, record_failures

from .._arguments import LoaderArguments, length_of, rank_and_world_size
from .._making.errors import also_as
from .._making.iterable import IterableWork
from .._making.messages import (
    ALL_SAMPLES,
    REPLAYING,
    STARTING,
    BatchResult,
    IterablePass,
    IterableTask,
    MapTask,
)
from .._making.work import MapWork
from .._order import LoaderOrder
from .names import SampleNames
from .tasks import PlannedBatch, iterable_tasks, map_tasks

logger = logging.getLogger("asyncreader.samples")

END = object()

_numbers = itertools.count()


class LoaderAccounts(NamedTuple):
    """What a loader's passes write to."""

    order: LoaderOrder
    failures: Failures
    meter: Meter


class DatasetPass:
    def __init__(self, arguments: LoaderArguments, accounts: LoaderAccounts) -> None:
        self._arguments, self._accounts, added = arguments, accounts, arguments.added
        self._beginning = beginning = accounts.order.begin(arguments)
        self._position = position = beginning.position
        self._loads = [0] * max(1, arguments.workers)  # They count only out of order.
        self._ended: set[int] = set()
        self._failed_steps: list[tuple[PlannedBatch, BatchResult]] = []
        if arguments.is_iterable:
            is_later = arguments.persistent and (
                beginning.is_seeded or position.start.lasting_seed is not None
            )
            seed = beginning.seed if is_later else 0
            self._of = IterablePass(next(_numbers), seed, position.start.pipe_seed)
            self._tasks = iterable_tasks(self._of, position, self._ended, self._loads)
        else:
            spare = added.on_error != "raise"
            self._tasks = map_tasks(beginning.steps, position, beginning.seed, spare, self._loads)
        self._error: Exception | None = None
        self._is_whole, self._batches, self._last_at = not position.is_midway, 0, time.monotonic()
        most = added.max_errors
        if most is None and added.on_error != "raise":
            most = max(10, (length_of(arguments.dataset) or 0) // 100)
        self._names = SampleNames(arguments.dataset)
        self._losses = Losses(added.on_error, most or 0, self._names.error_for, logger.log)

    def _work(self, seeds_each_batch: bool) -> MapWork | IterableWork:
        arguments, added = self._arguments, self._arguments.added
        common = arguments.dataset, arguments.collate_fn, arguments.batched
        if arguments.is_iterable:
            is_seeded = self._beginning.is_seeded
            return IterableWork(*common, arguments.batch_size, arguments.drop_last, is_seeded)
        keeps_step = rank_and_world_size()[1] > 1
        return MapWork(*common, added.on_error, keeps_step, added.speed_up, seeds_each_batch)

    def _next_task(self) -> PlannedBatch | None:
        try:
            return next(self._tasks, None)
        except Exception as error:  # The sampler's. It waits for its turn.
            self._error = error
            return None

    def _account(self, planned: PlannedBatch, result: BatchResult, asked_at: float) -> None:
        """Raises a batch's error. As in torch, the next batch can usually still be had."""
        task, position, meter = planned.task, self._position, self._accounts.meter
        if result.decoded:
            meter.decoded.update(result.decoded)
        if result.failures or result.error:
            self._report(planned, result)
        elif not result.has_batch:
            self._ended.add(planned.worker)
            return
        else:
            self._losses.rows += result.rows
        while self._failed_steps:
            self._advance(*self._failed_steps.pop(0))
        self._advance(planned, result)
        if result.has_batch:
            now, is_first = time.monotonic(), not self._batches
            meter.delivered(result.rows, now - self._last_at, now - asked_at, is_first)
            self._last_at, self._batches = now, self._batches + 1
            position.rows += result.rows
            stated = self._arguments.stated_length
            if stated is not None and isinstance(task, IterableTask) and self._batches > stated:
                warnings.warn(
                    f"Length of IterableDataset {self._arguments.dataset} was reported to be "
                    f"{stated} (when accessing len(dataloader)), but {self._batches} samples have "
                    "been fetched. Does each worker take only its own share?",
                    stacklevel=4,
                )

    def _advance(self, planned: PlannedBatch, result: BatchResult) -> None:
        position = self._position
        if isinstance(planned.task, MapTask):
            position.delivered(planned.step, planned.task.keys)
        elif result.position is not None:
            position.step = max(position.step, planned.step + 1)
            position.shares[planned.worker] = result.position.after(position.shares[planned.worker])
        self._accounts.order.advance(position)

    def _report(self, planned: PlannedBatch, result: BatchResult) -> None:
        names, task = self._names, planned.task
        keys = task.keys if isinstance(task, MapTask) else ()
        losses = [Loss(keys[item], None, failure) for item, failure in result.failures.items()]
        record_failures(self._accounts.failures, [names.error_for(loss) for loss in losses])
        if result.error is not None:
            error, ends_pass = self._error_of(planned, result, result.error)
        elif limit := self._losses.add(len(keys), losses):
            error, ends_pass = limit, self._arguments.added.on_error != "raise"
            if not ends_pass and not getattr(task, "fatal", None):
                error = also_as(error, result.raised)
        elif not result.rows and rank_and_world_size()[1] > 1:
            reason = "No sample of a step could be loaded, and the other ranks would wait for it."
            error = ReaderError(f"{reason} The last was {names.error_for(losses[-1])}")
            ends_pass = True
        else:
            return
        if ends_pass:
            raise self._fail(error)
        # A state saved now must not pass over the batch. One saved after the next batch does.
        self._failed_steps.append((planned, BatchResult(position=result.position)))
        raise error from result.cause

    def _error_of(
        self, planned: PlannedBatch, result: BatchResult, failure: Failure
    ) -> tuple[Exception, bool]:
        """The error of a batch as a whole, and whether the pass ends with it."""
        error: Exception
        if failure.stage in (STARTING, REPLAYING):
            prefix = "A worker cannot run worker_init_fn: " if failure.stage == STARTING else ""
            error = ConfigError(prefix + failure.reason)
            if failure.traceback:
                error.add_note(in_the_worker(failure.traceback))
            return also_as(error, result.raised), True
        reason = f"{self._names.describe(planned.task, ALL_SAMPLES)} failed: {failure.reason}"
        error = SampleError(reason, stage=failure.stage, traceback=failure.traceback)
        # torch goes on with what an iterable still gives after an error, which may be nothing.
        as_torch = result.position is not None and not self._beginning.is_seeded
        return also_as(error, result.raised), self._arguments.is_iterable and not as_torch

    def _fail(self, error: Exception) -> Exception:
        self._error, self._tasks = error, iter(())
        return error

    def _end(self) -> object:
        """A pass that has failed goes on raising, so that it never seems to have just ended."""
        if self._error is None:
            self._losses.log_total("In this pass")
            if self._is_whole and not self._batches:
                self._error = self._losses.nothing_delivered()
        if self._error is not None:
            raise self._error
        self._accounts.order.finish(self._position)
        return END
