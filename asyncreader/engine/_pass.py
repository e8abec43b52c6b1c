"""One pass over the source: starts steps as the window allows, and delivers them in order."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
from collections.abc import AsyncGenerator, Coroutine
from typing import Any

from .._batch import Batch
from .._errors import ReaderError
from .._threads import all_of, cancel_all, post
from ..order import Cursor, Order, draw
from ._conveyor import Conveyor, nothing_read
from ._forecast import GROUP_ROWS
from ._gather import Gatherer
from ._outbox import Delivery, Outbox
from ._parts import Parts
from ._rows import Row, Sheet
from ._steps import sequence_steps, stream_steps
from ._window import Window

_MOST_FILLER_TRIES = 2048

_Made = tuple[list[Row], Batch | Exception | None]


class Pass:
    def __init__(
        self,
        parts: Parts,
        order: Order | None,
        epoch: int,
        start: Cursor,
        outbox: Outbox,
        home: asyncio.AbstractEventLoop | None,
    ) -> None:
        self._parts, self._outbox = parts, outbox
        self._options = options = parts.options
        self._conveyor = Conveyor(parts, give_up=True)
        self._window = Window(parts)
        # A stream has no other sample to choose, so the next ones fill the batch.
        self._refills = order is None and options.on_error == "replace"
        self._gathers = options.by_sample or self._refills
        self._trickles = order is None and self._gathers and options.world_size == 1
        self._whole_epoch = order is not None and start == Cursor() and options.world_size == 1
        self._steps: AsyncGenerator[list[Row], None] = (
            stream_steps(parts, epoch, home, trickle=self._trickles)
            if order is None
            else sequence_steps(order, epoch, start)
        )
        self._made: asyncio.Queue[asyncio.Task[_Made] | Delivery] = asyncio.Queue()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._errors = 0
        self._last_error: Exception | None = None
        self._last_good: tuple[int, Any] | None = None

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._outbox.on_taken = functools.partial(post, loop, self._window.release)
        self._gatherer = Gatherer(self._options.max_wait, self._emit)
        try:
            with self._parts.meter.busy("pass"):
                self._spawn(self._conveyor.serve())
                self._spawn(self._feed())
                while not (delivery := await self._next()).last:
                    self._outbox.put(delivery)
                    del delivery  # Only the consumer may keep a batch alive.
                self._outbox.put(delivery)
        except Exception as error:
            self._outbox.put(Delivery(error=error, last=True))
        finally:
            self._gatherer.drain()
            await cancel_all(self._tasks)
            del self._gatherer  # It refers to us, and a cycle would hold memory.
            while not self._made.empty():
                self._made.get_nowait()

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self._made.put_nowait(Delivery(error=error, last=True))

    async def _feed(self) -> None:
        ending = Delivery(last=True)
        gathering: set[asyncio.Task[None]] = set()
        previous = None
        priorities = itertools.count()
        try:
            async with contextlib.aclosing(self._steps) as steps:
                async for rows in steps:
                    capacity, priority = rows[0].plan.capacity, next(priorities)
                    admitted = self._window.issue(len(rows), capacity)
                    if not self._gathers:
                        self._made.put_nowait(self._spawn(self._step(rows, admitted, priority)))
                    else:
                        for group in _split(rows, 1 if self._options.by_sample else GROUP_ROWS):
                            task = self._spawn(self._gather(group, admitted, priority, previous))
                            gathering.add(task)
                            task.add_done_callback(gathering.discard)
                            previous = task if self._options.ordered else None
                    del rows
                    await self._window.room(capacity)
        except Exception as error:
            ending.error = error
        if gathering:
            await asyncio.wait(gathering)
        for rows in self._gatherer.drain():
            dropped = self._trickles and self._options.drop_last
            self._emit([row for row in rows if not (dropped and row.good)])
        self._made.put_nowait(ending)

    async def _prepare(
        self, rows: list[Row], sheet: Sheet | None, admitted: asyncio.Event, priority: int
    ) -> None:
        await self._conveyor.load(rows)
        await admitted.wait()
        await self._conveyor.settle(rows, sheet, priority)

    async def _step(self, rows: list[Row], admitted: asyncio.Event, priority: int) -> _Made:
        direct = self._parts.shares_memory and self._parts.finisher.collate is None
        sheet = Sheet(len(rows)) if direct else None
        try:
            groups = _split(rows, GROUP_ROWS)
            await all_of([self._prepare(group, sheet, admitted, priority) for group in groups])
        except Exception as error:
            return rows, error
        return await self._batch(rows, sheet, priority)

    async def _gather(
        self,
        rows: list[Row],
        admitted: asyncio.Event,
        priority: int,
        previous: asyncio.Task[None] | None,
    ) -> None:
        await self._prepare(rows, None, admitted, priority)
        if previous is not None and not previous.done():
            await asyncio.wait([previous])
        for row in rows:
            if self._refills and not row.good:
                self._emit([row])
            else:
                self._gatherer.add(row, row.plan.kind)

    def _emit(self, rows: list[Row]) -> None:
        if rows:
            self._made.put_nowait(self._spawn(self._batch(rows, None, 0)))

    async def _batch(self, rows: list[Row], sheet: Sheet | None, priority: int) -> _Made:
        if self._options.on_error == "raise" and any(row.error for row in rows):
            return rows, None
        try:
            return rows, await self._conveyor.batch(rows, sheet, priority)
        except Exception as error:
            return rows, error
        finally:
            for row in rows:
                row.keep = row.scratch = None

    async def _next(self) -> Delivery:
        made = await self._made.get()
        if isinstance(made, Delivery):
            # However few they are: no policy should turn a wrong root into an empty epoch.
            hopeless = self._whole_epoch and self._conveyor.nothing_was_read
            if made.error is None and hopeless and self._last_error:
                made.error = nothing_read(self._errors, self._last_error)
            return made
        rows, batch = await made
        failures = [row.error for row in rows if row.error is not None]
        rejected = [row.rejected for row in rows if row.rejected is not None]
        error = self._verdict(failures) or (batch if isinstance(batch, Exception) else None)
        if error is not None or isinstance(batch, Exception):
            return Delivery(None, failures, rejected, error=error, last=True)
        if self._options.world_size > 1:
            good = next((row for row in rows if row.good), None)
            if good is None:
                batch = await self._filler(rows[0])
            else:
                self._last_good = good.index, good.key
        return Delivery(batch, failures, rejected, rows[-1].plan.after, len(rows))

    def _verdict(self, failures: list[Any]) -> Exception | None:
        if not failures:
            return None
        self._errors, self._last_error = self._errors + len(failures), failures[-1]
        if self._options.on_error == "raise":
            first: Exception = failures[0]
            return first
        if self._errors <= self._options.max_errors:
            return None
        error = ReaderError(
            f"{self._errors} samples have failed in this epoch, more than max_errors="
            f"{self._options.max_errors:.0f}. The last was {failures[-1]}"
        )
        error.__cause__ = failures[-1]
        return error

    async def _filler(self, empty: Row) -> Batch:
        """One invalid row of any sample that works, so that this rank takes the step too."""
        plan, size, seed = empty.plan, self._parts.source.size, self._options.seed
        if size is None:
            keys = iter([self._last_good, *plan.others] if self._last_good else plan.others)
        else:
            first = draw(size, "filler", seed, plan.epoch, empty.position)
            stride = max(1, size // _MOST_FILLER_TRIES)
            indices = ((first + n * stride) % size for n in range(min(size, _MOST_FILLER_TRIES)))
            keys = ((index, index) for index in indices)
        attempts, count = itertools.count(1), 1
        while rows := [
            Row(plan, 0, index, key, empty.position, padding=True)
            for index, key in itertools.islice(keys, count)
        ]:
            for row in rows:
                row.attempt = next(attempts)  # Other draws, in case rejection is random.
            await self._conveyor.load(rows, urgent=True)
            await self._conveyor.settle(rows, None, 0)
            batch = await self._conveyor.batch([row for row in rows if row.good][:1], None, 0)
            if batch is not None:
                return batch
            count = min(GROUP_ROWS, count * 2)
        raise ReaderError(
            "A step was left empty, and no sample that was tried gives a row to keep the ranks "
            f"in step. The last error was: {self._last_error or 'none, all were rejected'}"
        )


def _split(rows: list[Row], most: int) -> list[list[Row]]:
    size = -(-len(rows) // -(-len(rows) // most))
    return [rows[first : first + size] for first in range(0, len(rows), size)]
