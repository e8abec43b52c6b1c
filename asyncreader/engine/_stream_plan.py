"""The steps of a pass over a stream, and the cursor after each batch."""

from __future__ import annotations

import math
from typing import Any

from .._options import Options
from ..aio.threads import Notifier
from ..base.errors import NothingLeft
from ..core.chunk import Chunk, Holds, OpenStep
from ..core.grouping import Group
from ..data.batch import Batch
from ..order import Cursor
from ..sources.internal import Record, StreamProgress, StreamSource
from ._plan import PassPlan, PassRequest, PlannedSteps
from .reading.stream import OpenStream, StreamKeeper

_MOST_LOST_IN_A_ROW = 100_000  # Or an epoch's worth. Its rounds may never give a record that works.
_EARLIER_FILLERS = 32


class StreamPlan(PassPlan):
    def __init__(
        self,
        request: PassRequest,
        source: StreamSource,
        keeper: StreamKeeper,
        holds: Holds,
        options: Options,
    ) -> None:
        self._request, self._source, self._keeper, self._holds = request, source, keeper, holds
        self._order, self._cursor = source.order, request.start
        # A stream has no other sample to choose, so the next ones fill the batch.
        self.refills = options.on_error == "replace"
        # In a lull, a step that waits until it is full would hold up a batch or an outcome.
        is_awaited = options.forms_batches or options.tells_outcomes
        is_prompt = options.by_arrival or (is_awaited and source.shape.may_keep_waiting)
        self.as_they_come = (is_prompt or self.refills) and options.world_size == 1
        mark: StreamProgress = request.start.stream
        self._first_position, self._lost_before = request.start.position, mark.lost
        self._extends = self.refills and not (mark.at and mark.at.version_2_draws is not None)
        self._settled = self._lost = self._lost_in_a_row = self._delivered = 0  # Rows.
        self._changed = Notifier()
        self._fills = options.world_size > 1 and options.keep_step and not options.forms_batches
        self._last_good: tuple[int, Record] | None = None
        self._may_look_back = bool(self._first_position) and not source.shape.may_keep_waiting
        self._stream: OpenStream

    async def steps(self) -> PlannedSteps:
        request, order, position = self._request, self._order, self._first_position
        self._stream, self._first_record = await self._keeper.stream_at(
            self._source, request.order_epoch, request.start.stream, request.loop, self.as_they_come
        )
        self._filler_index = request.start.stream.filler_index
        # It would keep the records of a shuffle buffer for the whole pass.
        request.start = request.start._replace(stream=None)
        stream = self._stream
        request.on_drain = stream.drain
        if request.is_draining:
            stream.drain()
        while most := min(order.run, await self._end_beyond(position) - position):
            self._forget_delivered()
            wanted = order.records_for(int(most))
            least = 1 if self.as_they_come else wanted
            records = await stream.read(first := self._number_at(position), least, wanted)
            if len(records):
                self.latest_round, of_that_round = stream.round_from(first)
                # Where timing cuts the steps, it must not decide a record's round.
                records = records[:of_that_round] if self.as_they_come else records
            is_short = len(records) < least
            count = int(most) if order.parts > 1 else len(records)
            if is_short and (not len(records) or order.drop_last or order.parts > 1):
                break
            # A short step is shared otherwise, and the other ranks stop elsewhere or not at all.
            if is_short and self._source.is_shared and stream.error is not None:
                break
            # This rank may have no record left for the epoch's last step, only padding.
            if not len(records := records if wanted else await stream.read(first, 1, 1)):
                break
            if self._source.shape.has_mixture and (at := stream.progress(first + len(records)).at):
                self.stream_ahead = at.members
            plan, rows = order.plan(position, count)
            plan.after, position = Cursor(position + count), position + count
            step = OpenStep(plan, self._holds, request.order_epoch)
            step.records = records[rows]
            yield step
        if most and stream.error is not None:
            raise stream.error

    def settled(self, chunk: Chunk) -> bool:
        self._settled += len(chunk)
        self._lost += 0 if chunk.is_good else len(chunk)
        self._lost_in_a_row = 0 if chunk.is_good else self._lost_in_a_row + len(chunk)
        self._changed.notify()
        return True

    def cursor_after(self, chunks: Group, batch: Batch | None) -> Cursor | None:
        if self._fills and (good := [chunk for chunk in chunks if chunk.is_good]):
            self.keep_as_filler(min(good, key=lambda chunk: chunk.start))
        if not self.as_they_come:
            position = max(chunk.step.plan.after.position for chunk in chunks)  # type: ignore[union-attr]
        elif batch is None and self.refills:  # Earlier rows may still wait for their batch.
            return None
        else:
            position = 1 + max(int(chunk.step.plan.positions[chunk.rows[-1]]) for chunk in chunks)
        self._delivered += sum(map(len, chunks))
        if position <= self._cursor.position:  # Without order, a later batch has come first.
            return None
        number = self._number_at(position)
        if number == self._number_at(self._cursor.position):  # The step was padding alone.
            mark: StreamProgress = self._cursor.stream
            mark = StreamProgress(mark.at, mark.run, mark.delivered, mark.live)
        else:
            mark = self._stream.progress(number)
        if self._extends:
            mark.lost = self._lost_before + position - self._first_position - self._delivered
        if self._order.parts > 1 and (filler := self._latest_good()):
            mark.filler_index, mark.filler = filler
        self._cursor = Cursor(position, stream=mark)
        return self._cursor

    def keep_as_filler(self, chunk: Chunk) -> None:
        self._last_good = int(chunk.indices[0]), tuple(chunk.step.record(chunk.rows[0]))

    async def fillers(self, empty: Chunk, start: int, stop: int) -> list[tuple[int, Any]]:
        """The last record that worked, then those from this step on, then the epoch's first."""
        order, after = self._order, empty.step.plan.after
        assert after is not None
        known = list(filter(None, [self._latest_good()]))
        position = after.position - 1 - (after.position - 1 - self._first_position) % order.run
        skip = max(0, start - len(known))
        count = stop - len(known) - skip
        records = await self._stream.read(self._number_at(position) + skip, count, count)
        first = position + order.part + skip * order.parts
        indices = range(first, first + len(records) * order.parts, order.parts)
        found = [*known[start:], *zip(indices, map(tuple, records), strict=True)]
        if found or not self._may_look_back:
            return found
        # A state that all ranks share names no record that worked, and the rest may all be bad.
        self._may_look_back, epoch = False, self._request.order_epoch
        records = await self._keeper.first_records(self._source, epoch, _EARLIER_FILLERS)
        return list(enumerate(map(tuple, records)))

    def next_start(self) -> Cursor:
        cursor = self._cursor
        if self._order.epoch_size is None:
            cursor = Cursor(stream=StreamProgress(self._stream.at_end))
        return self._source.following(self._request.epoch + 1, cursor)

    def _number_at(self, position: int) -> int:
        return self._first_record + self._order.records_for(position - self._first_position)

    def _latest_good(self) -> tuple[int, Record] | None:
        restored = None if self._filler_index is None else self._stream.filler
        return self._last_good or (restored and (self._filler_index, restored))

    async def _end_beyond(self, position: int) -> float:
        """The epoch's end. Where rows are refilled, it moves on by one for each that is lost."""
        if (end := self._order.end(self._first_position - self._lost_before)) is None:
            return math.inf
        if self._extends:
            end, planned = end + self._lost_before, position - self._first_position
            await self._changed.until(
                lambda: position < end + self._lost or self._settled == planned
            )
            if self._lost_in_a_row > max(end, _MOST_LOST_IN_A_ROW):
                raise NothingLeft(
                    f"{self._lost_in_a_row:,} samples in a row failed or were rejected, so the "
                    "stream cannot fill epoch_size."
                )
            end += self._lost
        self._stream.limit = self._number_at(end)
        return max(end, position)

    def _forget_delivered(self) -> None:
        mark: StreamProgress | None = self._request.delivered().stream
        if mark is not None and mark.live is not None and mark.live[0] is self._stream.token:
            self._stream.forget_before(mark.live[1])
