"""The last stage of a pass whose batches are formed after the steps.

Its cursor is the plan's before the step that has the oldest record still held, with a
`FormingPlace`. A resume runs the steps from that record on, and passes over what had left.
"""

from __future__ import annotations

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


class _HeldRecord(NamedTuple):
    first: int  # The number of its first sample.
    stop: int
    position: int
    before: Cursor  # Its step.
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
        self._held = deque[_HeldRecord]()
        self._tickets: dict[int, range] = {}  # With the numbers of their samples.
        # Of the first record's samples, so many had left.
        self._first, self._samples = 0, start.mark[0]
        self._before, self._position = request.start, start.position  # Of the next record.
        self._batches = start.batches
        self._barren_rows = self._waiting = 0
        self._lost = set(start.lost)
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
        # One that was lost before a resume stays so, and is not reported again.
        found = zip(chunk.losses or (), positions, strict=False)
        losses = [loss for loss, position in found if loss and position not in self._lost]
        self._unreported += losses
        if error := self._losses.add(len(chunk), losses):
            raise error
        self._barren_rows += len(chunk)
        if chunk.is_good:
            samples, now = await self._samples_of(chunk), time.monotonic()
            rows = zip(chunk.rows.tolist(), chunk.indices.tolist(), positions, samples, strict=True)
            for row, index, position, sample in rows:
                given = sample[SEVERAL] if self._options.yields else (sample,)
                numbers = self._add(index, position, () if position in self._lost else given, now)
                if row in step.tickets:
                    self._tickets[step.tickets[row]] = numbers
        else:
            self._lost.update(positions)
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

    def _add(self, index: int, position: int, samples: Sequence[Sample], now: float) -> range:
        """Returns the numbers of that record's samples."""
        first = self._first
        for sample in samples[self._samples - first :]:
            self._former.add(index, sample)
            self._samples += 1
            if self._barren_rows and self._former.has_content(sample):
                self._barren_rows = 0
        if (stop := self._samples) > first:
            self._held.append(_HeldRecord(first, stop, position, self._before, now))
        self._first = stop
        return range(first, stop)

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
        assembly = await self._engine.mix.complete(Assembly([chunk]))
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
        is_waiting = self._former.waiting() if self._tickets else bool
        tickets = [one for one, its in self._tickets.items() if not any(map(is_waiting, its))]
        for ticket in tickets:
            del self._tickets[ticket]
        return Delivery.of(losses, self._resources.error_for, tickets=tickets, **more)

    def _cursor(self) -> Cursor:
        mark, held = self._former.mark, self._held
        while held and held[0].stop <= mark.sample:
            held.popleft()
        oldest = held[0] if held else _HeldRecord(self._first, 0, self._position, self._before, 0)
        self._lost = {position for position in self._lost if position >= oldest.position}
        mark = mark._replace(sample=mark.sample - oldest.first)
        start, lost = self._start.first_epoch, tuple(sorted(self._lost))
        place = FormingPlace(start, self._batches, oldest.position, tuple(mark), lost)
        return oldest.before._replace(forming=place)
