"""A pass with workers: asks for its batches ahead of the consumer, and delivers them."""

from __future__ import annotations

import dataclasses
import math
import time
import weakref
from typing import Any

import anyio

from asyncreader import ReaderError

from .._arguments import LoaderArguments, rank_and_world_size
from .._delivery import pinner
from .._making.messages import BatchResult, IterableTask
from .._making.program import WorkerSetup
from .._making.work import has_getitems
from .dataset_pass import DatasetPass, LoaderAccounts
from .tasks import PlannedBatch
from .worker_queue import PassJobs, StepDelivery
from .workers import LoaderWorkers

_MOST_RESTARTS = 3


class BatchTimeout(ReaderError, RuntimeError):
    """torch raises a RuntimeError."""


class WorkerPass(DatasetPass):
    def __init__(
        self, arguments: LoaderArguments, accounts: LoaderAccounts, workers: LoaderWorkers
    ) -> None:
        super().__init__(arguments, accounts)
        self._workers, self._restarts = workers, 0
        self._asked: dict[int, PlannedBatch] = {}  # By step, until they are delivered.
        position = self._position
        self._start(position.is_midway or position.start.lasting_seed is not None)
        self._has_more()

    def _start(self, follows_others: bool) -> None:
        arguments, beginning, added = self._arguments, self._beginning, self._arguments.added
        setup = WorkerSetup(
            self._work(beginning.is_seeded),
            arguments.worker_init_fn,
            arguments.workers,
            beginning.base_seed,
            beginning.is_seeded,
            rank_and_world_size(),
            added.speed_up,
            follows_others,
        )
        self._group = self._workers.group(setup, arguments.context, arguments.persistent)
        self._jobs = PassJobs(
            arguments.in_order,
            arguments.sample_timeout,
            arguments.batched and has_getitems(arguments.dataset),
            self._names.describe,
            pinner(arguments),
        )
        self._group.serve(self._jobs)
        # torch's persistent workers make what was prefetched, and later draws depend on that.
        if beginning.is_seeded and arguments.persistent:
            weakref.finalize(self, self._group.abandon, self._jobs)

    def next(self) -> Any:
        asked_at = time.monotonic()
        while self._has_more():
            self._jobs.outbox.wait(self._arguments.timeout or math.inf)
            if (result := self._take(asked_at)).has_batch:
                return result.batch
        if not self._arguments.persistent:
            self._group.finish()
        return self._end()

    async def anext(self) -> Any:
        """Waiting and taking are separate, so a cancelled wait loses nothing."""
        asked_at = time.monotonic()
        while self._has_more():
            with anyio.move_on_after(self._arguments.timeout or None):
                await self._jobs.outbox.await_one()
            if (result := self._take(asked_at)).has_batch:
                return result.batch
        if not self._arguments.persistent:
            await self._group.afinish()
        return self._end()

    def _has_more(self) -> bool:
        if not self._group.are_ours:
            raise ReaderError("This pass began before a fork. Start a new one here.")
        ahead = self._arguments.prefetch_factor * self._group.count
        while len(self._asked) < ahead and (planned := self._next_task()) is not None:
            self._asked[planned.step] = planned
            self._loads[planned.worker] += not self._arguments.in_order
            self._group.submit(self._jobs, planned)
        return bool(self._asked)

    def _take(self, asked_at: float) -> BatchResult:
        if (delivery := self._jobs.outbox.take()) is None:
            raise BatchTimeout(f"DataLoader timed out after {self._arguments.timeout} seconds")
        if not isinstance(delivery, StepDelivery):
            assert isinstance(delivery.error, Exception)
            if not self._group.lost_template or self._restarts == _MOST_RESTARTS:
                raise self._fail(delivery.error)
            self._restart()
            return BatchResult()
        planned, self._restarts = self._asked.pop(delivery.step), 0
        self._loads[planned.worker] -= not self._arguments.in_order
        try:
            self._account(planned, delivery.result, asked_at)
        finally:
            self._has_more()
        return delivery.result

    def _restart(self) -> None:
        """The process that forks workers was killed, and only this thread may fork another."""
        self._restarts += 1
        self._group.close()
        while self._failed_steps:
            self._advance(*self._failed_steps.pop(0))
        self._start(follows_others=True)
        known = dict(enumerate(self._position.shares))
        for step, planned in list(self._asked.items()):
            if isinstance(task := planned.task, IterableTask):
                if planned.worker in self._ended:
                    del self._asked[step]
                    continue
                task = dataclasses.replace(task, position=known.pop(planned.worker, None))
            self._group.submit(self._jobs, planned._replace(task=task))
        self._jobs.positions |= known

    def _fail(self, error: Exception) -> Exception:
        self._asked.clear()
        self._group.abandon(self._jobs)
        return super()._fail(error)
