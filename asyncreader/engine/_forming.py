"""The last stage of a pass whose batches are formed after the steps.

Its cursor is the plan's before the step that has the oldest sample still held, with a
`FormingPlace`. A resume runs the steps from there again, and passes over what had left.
"""

from __future__ import annotations

import bisect
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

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
from ._accounts import PassAccounts
from ._engine import Engine
from ._mix import Assembly
from ._outbox import Delivery
from ._pipeline import Inbox
from ._plan import PassPlan, PassRequest

_MOST_BARREN_ROWS = 100_000  # With epoch_steps, the rounds may never give a sample.


class _EnteredStep(NamedTuple):
    first: int  # The number of its first sample.
    before: Cursor
    lost: list[int]  # Positions.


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
        self._steps = deque([_EnteredStep(0, request.start, [])])  # The last is yet to come.
        self._samples, self._batches = 0, start.batches
        self._barren_rows = self._waiting = 0
        self._known_lost = set(start.lost)
        self._unreported: list[Loss] = []
        self._accounts = accounts
        self._tickets = deque[tuple[int, int]]()  # Each with the number after its last sample.
        self._changed = Notifier()
        options, mark = self._options, FormingMark(*start.mark)
        key = "buckets", options.seed, start.first_epoch, options.rank
        self._former: Former = (
            CountFormer(mark, options.batch_size)
            if options.batching is None
            else options.batching.former(mark, options.most_rows, key)
        )
        self.any_batch = False

    def taken(self, _: int) -> None:
        self._waiting -= 1
        self._changed.notify()

    def next_start(self) -> Cursor | None:
        if self._options.epoch_steps is None:
            return self._plan.next_start()
        cursor = self._cursor()
        return cursor._replace(forming=cursor.forming and cursor.forming._replace(batches=0))

    async def run(self, inbox: Inbox[Group], has_failed: Callable[[], bool]) -> Delivery:
        """Takes the plan's steps in order. Returns the last delivery."""
        error = None
        try:
            while not self.is_done() and (group := await anext(inbox, None)) is not None:
                await self._enter(group)
                await self._deliver_ready()
            # What a source has given before an error is no whole window, so it waits for a resume.
            if not (self.is_done() or has_failed()):
                self._former.end()
                await self._deliver_ready()
        except Exception as raised:
            error = raised
        return self._delivery(error=error, last=True)

    def is_done(self) -> bool:
        return self._batches == self._options.epoch_steps

    async def _enter(self, group: Group) -> None:
        if error := next((chunk.error for chunk in group if chunk.error), None):
            raise error
        step, rows = group[0].step, sum(map(len, group))
        positions, entered = step.plan.positions.tolist(), self._steps[-1]
        # One that was lost before a resume stays so, and is not reported again.
        fresh = [each for each in group if not each.is_good]
        entered.lost.extend(positions[row] for chunk in fresh for row in chunk.rows.tolist())
        losses = [
            loss
            for row, loss in losses_in(fresh)
            if positions[row - step.first] not in self._known_lost
        ]
        self._unreported += losses
        if error := self._losses.add(rows, losses):
            raise error
        before = self._samples
        for row, index, sample in await self._samples_of([c for c in group if c.is_good]):
            if positions[row] in self._known_lost:
                entered.lost.append(positions[row])
                continue
            for each in sample[SEVERAL] if self._options.yields else (sample,):
                if self._samples >= self._start.mark[0]:
                    self._former.add(index, each)
                self._samples += 1
            if row in step.tickets:
                self._tickets.append((self._samples, step.tickets[row]))
        after = self._plan.cursor_after(group, None)
        self._steps.append(_EnteredStep(self._samples, after or entered.before, []))
        for chunk in group:
            chunk.release()
        self._give_credit(rows)
        self._barren_rows = 0 if self._samples > before else self._barren_rows + rows
        if self._options.epoch_steps and self._barren_rows > _MOST_BARREN_ROWS:
            raise NothingLeft(
                f"{self._barren_rows:,} records in a row gave no sample, so the source cannot "
                "fill epoch_steps."
            )

    async def _samples_of(self, good: Group) -> list[tuple[int, int, Sample]]:
        """With their rows and indices, in the order of the rows."""
        found: list[tuple[int, int, Sample]] = []
        memory = self._resources.arena.memory
        for chunk in good:
            arguments = chunk.fields or {}, len(chunk), memory
            is_large = any(map(has_large, arguments[0].values()))
            samples = (
                await in_thread(samples_in, *arguments) if is_large else samples_in(*arguments)
            )
            found += zip(chunk.rows.tolist(), chunk.indices.tolist(), samples, strict=True)
        return found if len(good) == 1 else sorted(found, key=lambda each: each[0])

    async def _deliver_ready(self) -> None:
        any_taken, drop_last = (
            False,
            self._options.drop_last and self._options.most_rows is not None,
        )
        while not self.is_done() and (outputs := self._former.take(drop_last=drop_last)):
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
        step = OpenStep(plan, self._holds, self._request.epoch, is_formed=True)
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

    def _delivery(self, **more: Any) -> Delivery:
        losses, self._unreported = self._unreported, []
        tickets = []
        while self._tickets and self._tickets[0][0] <= self._former.mark.sample:
            tickets.append(self._tickets.popleft()[1])
        return Delivery.of(losses, self._resources.error_for, tickets=tickets, **more)

    def _cursor(self) -> Cursor:
        mark, steps = self._former.mark, self._steps
        for _ in range(bisect.bisect(steps, mark.sample, key=lambda step: step.first) - 1):
            steps.popleft()
        oldest = steps[0]
        lost = {position for step in steps for position in step.lost}
        lost |= {position for position in self._known_lost if position >= oldest.before.position}
        mark = mark._replace(sample=mark.sample - oldest.first)
        place = FormingPlace(
            self._start.first_epoch, self._batches, tuple(mark), tuple(sorted(lost))
        )
        return oldest.before._replace(forming=place)
