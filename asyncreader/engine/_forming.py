"""The last stage of a pass whose batches are formed after the steps.

Its cursor is the plan's before the step that has the oldest record still held, with a
`FormingPlace`. A resume runs the steps from that record on, and passes over what had left.
"""

from __future__ import annotations

import bisect
import itertools
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import anyio
import numpy as np

from ..aio.threads import Notifier, in_thread
from ..base.errors import NothingLeft, SampleError
from ..core.chunk import Chunk, Holds, OpenStep
from ..core.chunk_state import ChunkState
from ..core.columns import has_large, samples_in
from ..core.failure import Loss
from ..core.forming import CountFormer, Former, FormingMark
from ..core.grouping import Group, losses_in
from ..core.limits import Losses
from ..data.context import Sample
from ..data.several import SEVERAL
from ..order import Cursor, FormingPlace, Planned
from ..sources.internal import Drained
from ._accounts import PassAccounts
from ._engine import Engine
from ._mix import Assembly
from ._outbox import Delivery
from ._pipeline import Inbox
from ._plan import PassPlan, PassRequest

_MOST_BARREN_ROWS = 100_000  # With epoch_steps, the rounds may never give a sample.


class _HeldRecords(NamedTuple):
    """Of one chunk."""

    firsts: Sequence[int]  # The number of each one's first sample.
    stop: int
    positions: list[int]
    before: Cursor  # Their step.
    since: float


class FormStage:
    """A row's credit comes back when it enters. The stage waits for the consumer by itself."""

    def __init__(
        self,
        engine: Engine,
        request: PassRequest,
        plan: PassPlan,
        holds: Holds,
        losses: Losses,
        accounts: PassAccounts,
        give_credit: Callable[[int], None],
    ) -> None:
        self._engine, self._request, self._plan, self._holds = engine, request, plan, holds
        self._resources, self._options = engine.resources, engine.resources.options
        self._losses, self._give_credit = losses, give_credit
        self._start = start = request.start.forming or FormingPlace(request.epoch)
        self._held = deque[_HeldRecords]()
        self._tickets: dict[int, range] = {}  # With the numbers of their samples.
        # Of the first record's samples, so many had left.
        self._first, self._samples = 0, start.mark[0]
        self._before, self._position = request.start, start.position  # Of the next record.
        self._batches = start.batches
        self._barren_rows = self._waiting = 0
        self._failed = list(start.failed)
        self._unreported: list[Loss] = []
        self._accounts = accounts
        self._changed = Notifier()
        options, mark = self._options, FormingMark(*start.mark)
        key = "buckets", options.seed, start.first_epoch, options.rank
        self._former: Former = (
            CountFormer(mark, options.batch_size)
            if options.batching is None
            else options.batching.former(mark, options.most_rows, key)
        )
        self._steps_an_epoch = options.epoch_steps or math.inf
        self.any_batch = False

    def taken(self, _: int) -> None:
        self._waiting -= 1
        self._changed.notify()

    async def run(
        self, inbox: Inbox[Group], plan_error: Callable[[], Exception | None]
    ) -> Delivery:
        """Takes runs of rows in their order. Returns the last delivery."""
        error = None
        try:
            while (group := await self._next_group(inbox)) is not None:
                await self._enter(*group)
                await self._deliver_ready(short=False)
            # What a source has given before an error is no whole window, so it waits for a resume.
            if isinstance(plan_error(), Drained | None):
                self._former.flush(is_final=plan_error() is None)
                drops = self._options.drop_last and self._options.most_rows is not None
                await self._deliver_ready(short=not drops)
        except Exception as raised:
            error = raised
        return self._delivery(error=error, last=True)

    async def _next_group(self, inbox: Inbox[Group]) -> Group | None:
        """Meanwhile it delivers what has waited for `max_wait`."""
        max_wait = self._options.max_wait
        if max_wait is not None and self._held and not inbox.statistics().current_buffer_used:
            with anyio.move_on_after(self._held[0].since + max_wait - time.monotonic()):
                return await anext(inbox, None)
            self._former.flush(is_final=False)
            await self._deliver_ready(short=True)
        return await anext(inbox, None)

    async def _enter(self, chunk: Chunk) -> None:
        if chunk.error is not None:
            raise chunk.error
        step = chunk.step
        positions = step.plan.positions[chunk.rows].tolist()
        losses = [
            loss
            for loss, position in zip(chunk.losses or (), positions, strict=False)
            if loss is not None and not self._start.has_told(position, loss.failure.rejected)
        ]
        self._unreported += losses
        if error := self._losses.add(len(chunk), losses):
            raise error
        self._barren_rows += len(chunk)
        if chunk.is_good:
            self._add(chunk, positions, await self._samples_of(chunk))
        else:
            found = zip(chunk.failures or (), positions, strict=True)
            self._failed += (position for failure, position in found if not failure.rejected)
        self._first = self._samples
        self._position = positions[-1] + 1
        if chunk.rows[-1] == len(step.plan.indices) - 1:
            self._before = self._plan.cursor_after([chunk], None) or self._before
        chunk.release()
        self._give_credit(len(chunk))
        if self._options.epoch_steps and self._barren_rows > _MOST_BARREN_ROWS:
            raise NothingLeft(
                f"{self._barren_rows:,} records in a row gave no sample, or only empty ones, so "
                "the source cannot fill epoch_steps."
            )

    def _add(self, chunk: Chunk, positions: list[int], samples: list[Sample]) -> None:
        indices, first = chunk.indices.tolist(), self._first
        edges: Sequence[int] = range(first, first + len(samples) + 1)
        if self._options.yields:
            counts = [len(each[SEVERAL]) for each in samples]
            edges = list(itertools.accumulate(counts, initial=first))
            indices = np.repeat(indices, counts).tolist()
            samples = [one for each in samples for one in each[SEVERAL]]
        add, skipped = self._former.add, self._samples - first
        for index, sample in zip(indices[skipped:], samples[skipped:], strict=True):
            add(index, sample)
        if any(map(self._former.has_content, samples)):
            self._barren_rows = 0
        if (stop := edges[-1]) > self._samples:
            self._samples = stop
            self._held.append(
                _HeldRecords(edges[:-1], stop, positions, self._before, time.monotonic())
            )
        if tickets := chunk.step.tickets:
            for row, edge in zip(chunk.rows.tolist(), itertools.pairwise(edges), strict=True):
                if row in tickets:
                    self._tickets[tickets[row]] = range(*edge)

    async def _samples_of(self, chunk: Chunk) -> list[Sample]:
        arguments = chunk.fields or {}, len(chunk), self._resources.arena.memory
        is_large = any(map(has_large, arguments[0].values()))
        return await in_thread(samples_in, *arguments) if is_large else samples_in(*arguments)

    async def _deliver_ready(self, *, short: bool) -> None:
        any_taken = False
        while outputs := self._former.take(short=short):
            any_taken = True
            await self._deliver(await self._batch_of(outputs))
        # Losses are told in a lull too, and the cursor moves past records that gave nothing.
        if not any_taken and (self._unreported or self._barren_rows):
            await self._deliver(None)

    async def _batch_of(self, outputs: list[Any]) -> Any:
        try:
            if self._options.batching is not None and not self._options.batching.copies_much:
                indices, fields = self._former.batch_of(outputs)
            else:
                indices, fields = await in_thread(self._former.batch_of, outputs)
        except ValueError as error:
            raise SampleError(f"a batch cannot be formed: {error}", stage="batch") from None
        plan = Planned.of(indices, len(indices))
        # It keys the draws of a mix.
        plan.positions = np.full(
            len(indices), self._batches * self._options.world_size + self._options.rank
        )
        epoch = self._start.first_epoch + int(self._batches // self._steps_an_epoch)
        step = OpenStep(plan, self._holds, epoch, is_formed=True)
        chunk = Chunk(step, np.arange(len(indices)), plan.indices, ChunkState.GOOD, fields=fields)
        if not self._engine.mix.complete_at_once(assembly := Assembly([chunk])):
            await self._engine.mix.complete(assembly)
        self._unreported += (losses := [loss for _, loss in losses_in(assembly.chunks)])
        if failure := self._losses.add(0, losses) or assembly.error:
            raise failure
        return assembly.take_batch()

    async def _deliver(self, batch: Any) -> None:
        await self._changed.until(lambda: self._waiting < self._options.prefetch)
        self._waiting += 1
        self._batches += batch is not None
        self.any_batch |= batch is not None
        self._request.outbox.put(self._delivery(batch=batch, after=self._cursor()))
        if batch is not None and not self._batches % self._steps_an_epoch:
            self._losses.log_total("In this epoch")
            self._losses.begin_epoch()

    def _delivery(self, **more: Any) -> Delivery:
        losses, self._unreported = self._unreported, []
        tickets = self._finished_tickets() if self._tickets else []
        return Delivery.of(losses, self._resources.error_for, tickets=tickets, **more)

    def _finished_tickets(self) -> list[int]:
        """Those whose samples had all left before a resume have been told already."""
        is_waiting, had_left, finished = self._former.waiting(), self._former.had_left, []
        for ticket, numbers in list(self._tickets.items()):
            if not any(map(is_waiting, reversed(numbers))):
                del self._tickets[ticket]
                if numbers and had_left.issuperset(numbers):
                    self._accounts.forget(ticket)
                else:
                    finished.append(ticket)
        return finished

    def _cursor(self) -> Cursor:
        mark, held, start = self._former.mark, self._held, self._start
        while held and held[0].stop <= mark.sample:
            held.popleft()
        first, position, before = self._first, self._position, self._before
        if held:
            firsts, _, positions, before, _ = held[0]
            oldest = bisect.bisect(firsts, mark.sample) - 1
            first, position = firsts[oldest], positions[oldest]
        self._failed = [each for each in self._failed if each >= position]
        place = FormingPlace(
            start.first_epoch,
            self._batches,
            position,
            max(start.told, self._position),
            (mark.sample - first, *mark[1:]),
            tuple(self._failed),
        )
        return before._replace(forming=place, stream_ahead=self._plan.stream_ahead)
