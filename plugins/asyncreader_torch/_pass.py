"""One pass over a data set: asks for its batches ahead of the consumer, and delivers them."""

from __future__ import annotations

import contextlib
import logging
import math
import time
import weakref
from collections import deque
from typing import TYPE_CHECKING, Any

import anyio
from torch.utils.data import IterableDataset

from asyncreader import ReaderError, SampleError
from asyncreader.internal import Loss, Losses

from ._delivery import pinner
from ._generators import Borrowed, seed_worker
from ._lane import Pending, Terms
from ._order import length_of, rank_and_world_size
from ._tasks import Names, iterable_tasks, map_tasks
from ._transport import Rooms
from ._work import ALL_SAMPLES, Made, Task
from ._workers import Workers

if TYPE_CHECKING:
    from ._dataset_reader import DatasetReader

logger = logging.getLogger("asyncreader.samples")

END = object()


class TimedOut(ReaderError, RuntimeError):
    """torch raises a RuntimeError."""


class DatasetPass:
    """What passes with and without workers share: their tasks, and the account of results."""

    def __init__(self, loader: Any, reader: DatasetReader, lanes: int) -> None:
        self._loader, self._reader, self._lanes = loader, reader, lanes
        self._iterable = isinstance(loader.dataset, IterableDataset)
        self._place, self._base_seed, seed, steps = reader.order.begin(loader)
        self._ended_lanes: set[int] = set()
        if self._iterable:
            seed = seed if loader.persistent_workers else 0
            self._tasks = iterable_tasks(self._place.step, seed, lanes, self._ended_lanes)
        else:
            self._tasks = map_tasks(steps, self._place, seed, loader.on_error != "raise")
        self._error: Exception | None = None
        self._length = length_of(loader.dataset if self._iterable else loader)
        self._is_whole, self._is_first, self._last_at = not self._place.step, True, time.monotonic()
        most = loader.max_errors
        if most is None:
            most = max(10, (length_of(loader.dataset) or 0) // 100)
        self._names = Names(loader.dataset)
        self._losses = Losses(loader.on_error, most, self._names.error_for, logger.log)

    def _next_task(self) -> tuple[int, Task] | None:
        try:
            return next(self._tasks, None)
        except Exception as error:  # The sampler's. It waits for its turn.
            self._error = error
            return None

    def _has_more(self) -> bool:
        raise NotImplementedError

    def _account(self, step: int, task: Task, made: Made, asked_at: float) -> None:
        if made.failures or made.error:
            self._report(task, made)
        elif not made.has_batch:
            self._ended_lanes.add(step % self._lanes)
            return
        else:
            self._losses.rows += made.rows
        place, order, meter = self._place, self._reader.order, self._reader.meter
        place.step, place.keys = step + 1, task.keys
        order.place, order.has_begun = place, True
        if made.decoded:
            meter.decoded.update(made.decoded)
        if made.has_batch:
            now = time.monotonic()
            meter.delivered(made.rows, now - self._last_at, now - asked_at, self._is_first)
            self._last_at, self._is_first, place.rows = now, False, place.rows + made.rows
        # Lightning stops at the length, and its checkpoint must then name the next epoch.
        is_last = self._length == (place.rows if self._iterable else place.step)
        if is_last and (self._iterable or not self._has_more()):
            order.finish(place)

    def _report(self, task: Task, made: Made) -> None:
        """As in torch, the next batch can still be had after a sample's error."""
        names = self._names
        losses = [Loss(task.keys[item], None, failure) for item, failure in made.failures.items()]
        self._reader.failures._add([names.error_for(loss) for loss in losses], 0)
        if (failure := made.error) is not None:
            reason = f"{names.describe(task, ALL_SAMPLES)} failed: {failure.reason}"
            error = SampleError(reason, stage=failure.stage, traceback=failure.traceback)
            raise (self._fail(error) if self._iterable else error) from made.cause
        if limit := self._losses.add(len(task.keys), losses):
            if self._loader.on_error == "raise":
                raise limit from made.cause
            raise self._fail(limit)
        if not made.rows and rank_and_world_size()[1] > 1:
            reason = "No sample of a step could be loaded, and the other ranks would wait for it."
            raise self._fail(ReaderError(f"{reason} The last was {names.error_for(losses[-1])}"))

    def _fail(self, error: Exception) -> Exception:
        self._error, self._tasks = error, iter(())
        return error

    def _end(self) -> object:
        """A pass that has failed goes on raising, so that it never seems to have just ended."""
        if self._error is None:
            self._losses.log_total("In this pass")
            if self._is_whole and self._is_first:
                self._error = self._losses.nothing_delivered()
        if self._error is not None:
            raise self._error
        self._reader.order.finish(self._place)
        return END


class WorkerPass(DatasetPass):
    def __init__(self, loader: Any, reader: DatasetReader, workers: Workers) -> None:
        super().__init__(loader, reader, workers.count)
        shipment, describe = reader.shipment(loader, workers), self._names.describe
        self._terms = Terms(
            shipment, self._base_seed, loader.sample_timeout, describe, pinner(loader)
        )
        self._workers, self._pending = workers, deque[Pending]()
        self._ahead = max(1, loader.prefetch_factor or 2) * workers.count
        self._abandon = weakref.finalize(self, workers.abandon, self._terms)

    def next(self) -> Any:
        asked_at, changed = time.monotonic(), self._terms.changed
        while self._has_more():
            changed.wait(self._pending[0].has_begun)
            changed.wait(self._pending[0].is_settled, self._loader.timeout or math.inf)
            if (made := self._take(asked_at)).has_batch:
                return made.batch
        return self._end()

    async def anext(self) -> Any:
        """Waiting and taking are separate, so a cancelled wait loses nothing."""
        await anyio.lowlevel.checkpoint()
        asked_at, changed = time.monotonic(), self._terms.changed
        while self._has_more():
            await changed.until(self._pending[0].has_begun)
            with anyio.move_on_after(self._loader.timeout or None):
                await changed.until(self._pending[0].is_settled)
            if (made := self._take(asked_at)).has_batch:
                return made.batch
        return self._end()

    def _has_more(self) -> bool:
        while len(self._pending) < self._ahead and (found := self._next_task()) is not None:
            self._workers.submit(pending := Pending(*found, self._terms), found[0] % self._lanes)
            self._pending.append(pending)
        return bool(self._pending)

    def _take(self, asked_at: float) -> Made:
        head = self._pending[0]
        if (made := head.outcome) is None:
            raise TimedOut(f"DataLoader timed out after {self._loader.timeout} seconds")
        if isinstance(made, Exception):
            raise self._fail(made)
        self._pending.popleft()
        self._account(head.step, head.task, made, asked_at)
        self._has_more()
        return made

    def _fail(self, error: Exception) -> Exception:
        self._pending.clear()
        self._abandon()
        return super()._fail(error)


class InlinePass(DatasetPass):
    """Makes each batch on the consumer's thread, and leaves its generators as they were."""

    def __init__(self, loader: Any, reader: DatasetReader) -> None:
        super().__init__(loader, reader, 1)
        self._work, self._rooms, self._pin = reader.work(loader)[0], Rooms(), pinner(loader)
        self._upcoming: tuple[int, Task] | None = None
        with Borrowed() if self._iterable else contextlib.nullcontext():
            if self._iterable:
                seed_worker(self._base_seed)
            generators = self._work.prepare(self._base_seed)
        self._borrowed = Borrowed(generators, goes_on=self._iterable)

    def next(self) -> Any:
        asked_at = time.monotonic()
        while (found := self._upcoming or self._next_task()) is not None:
            self._upcoming = found  # Ctrl-C must not lose it.
            with self._borrowed:
                made = self._work.make(found[1], bool, self._rooms)
            self._upcoming = None
            self._account(*found, made, asked_at)
            if made.has_batch:
                return made.batch if self._pin is None else self._pin(made.batch)
        return self._end()

    async def anext(self) -> Any:
        await anyio.lowlevel.checkpoint()
        return self.next()

    def _has_more(self) -> bool:
        self._upcoming = self._next_task()
        return self._upcoming is not None
