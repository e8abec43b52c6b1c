"""From good chunks to a batch: stacks or collates, mixes, and moves it to a device.

No worker is involved if nothing is to be mixed, and the batch is small or every sample in its row.
"""

from __future__ import annotations

import functools
from typing import Any

from ..base.errors import SampleError
from ..core.batch_rows import BatchRows
from ..core.chunk import Chunk, Hold
from ..core.chunk_state import ChunkState
from ..core.columns import Stored, has_large, views_of
from ..core.failure import Failure
from ..core.retries import MOST_DEATHS, WorkerLost
from ..core.sizing import Forecast
from ..data.batch import Batch
from ..data.stack import RowError, as_type, on_cache_line, stack_column
from ..feed.internal import DeviceStage, NotTaken
from ..memory import Lease, nbytes_of
from ..ops.internal import DECODED_FIELDS, keeps_fields, may_keep
from ..pool import Job, Session
from ..worker import Finished, Finisher, FinishJob, Refused
from ._resources import Resources

_SMALL_BATCH_BYTES = 1 << 20


class Redo(Exception):
    """These chunks, which hold the same rows, must go through the work stage again."""

    def __init__(self, chunks: list[Chunk], *, after_death: bool = False) -> None:
        self.chunks, self.after_death = chunks, after_death


class Assembler:
    def __init__(
        self,
        resources: Resources,
        forecast: Forecast,
        finisher: Finisher,
        session: Session,
        device: DeviceStage | None,
    ) -> None:
        self._resources, self._meter, self._forecast = resources, resources.meter, forecast
        self.finisher, self._session, self._device = finisher, session, device
        self._spilled_bytes = 0  # What recent calls of collate or mix made anew.
        self._has_own_collate = finisher.collate is not None and may_keep(finisher.collate)
        # Other code may drop a field or change its type, on purpose.
        self._keeps_fields = (
            all(map(keeps_fields, resources.options.transforms))
            and finisher.collate is None
            and not resources.options.forms_batches
            and not (finisher.mix and may_keep(finisher.mix))
        )

    def at_once(self, chunks: list[Chunk]) -> Batch | None:
        """The batch, if it needs neither a worker nor a device. It raises as `assemble` does."""
        if self.finisher.has_work or self._device is not None:
            return None
        rows = BatchRows(chunks)
        fields = self._stack_here(self._job(rows, in_place=True), rows)
        return None if fields is None else _batch(self._stacked(fields, rows, []), rows)

    async def assemble(self, chunks: list[Chunk], hold: Hold, deaths: int) -> Batch:
        """Raises `Redo`, or a SampleError for the batch as a whole, which no policy skips.

        `hold` gets the memory that is taken. `deaths` is how many workers it has killed so far.
        """
        rows, finisher = BatchRows(chunks), self.finisher
        job = self._job(rows, in_place=finisher.collate is None and finisher.tail is None)
        if finisher.has_work or (fields := self._stack_here(job, rows)) is None:
            fields = await self._finish(job, rows, hold, deaths)
        fields = self._stacked(fields, rows, hold.items)
        if self._device is not None:
            fields = await self._to_device(self._device, fields, job, rows)
        return _batch(fields, rows)

    def _job(self, rows: BatchRows, *, in_place: bool) -> FinishJob:
        job = FinishJob.of(rows, in_place=in_place)
        if self.finisher.allows_nulls and not self._has_own_collate:
            job.fill_in()
        return job

    def _stack_here(self, job: FinishJob, rows: BatchRows) -> dict[str, Any] | None:
        columns, memory = job.columns_in_place(), self._resources.arena.memory
        # A small copy costs less than the trip to a worker. A device wants the arena's pages.
        small = self._device is None and len(rows) * self._forecast.row_bytes <= _SMALL_BATCH_BYTES
        if columns is None and small and (joined := job.columns()):
            columns = {n: views_of(c, memory) if has_large(c) else c for n, c in joined.items()}
        if columns is None:
            return None
        stack = functools.partial(stack_column, nulls=self.finisher.allows_nulls)
        try:
            return {n: stack(n, c) if type(c) is list else c for n, c in columns.items()}
        except RowError as error:
            raise self._blame(rows, Failure(str(error), "batch"), error.rows) from None

    def _stacked(
        self, fields: dict[str, Any], rows: BatchRows, more: list[Lease]
    ) -> dict[str, Any]:
        self._meter.count("batch", len(rows))
        fields = _exported(fields, [*rows.held(), *more])
        if self.finisher.allows_nulls and not self._has_own_collate:
            types, keeps = self._resources.field_types, self._keeps_fields
            for name, kind in types.items():
                if name in fields or (keeps and name != "data" and name not in DECODED_FIELDS):
                    column = fields[name] if name in fields else [None] * len(rows)
                    fields[name] = as_type(name, column, kind, converts=keeps)
        return fields

    async def _finish(
        self, job: FinishJob, rows: BatchRows, hold: Hold, deaths: int
    ) -> dict[str, Any]:
        resources, finisher, count = self._resources, self.finisher, len(rows)
        stage, timeout = "mix" if finisher.mix else "batch", resources.options.sample_timeout

        def describe(_: int) -> str:
            return f"collating or mixing the batch of {resources.name(rows.chunks[0])}"

        with self._meter.busy(stage):
            room = self._spilled_bytes
            if finisher.collate is None:
                job.targets |= await resources.buffers(finisher.missing_targets(job), count, hold)
            elif self._forecast.row_bytes:  # Padding makes each sample as large as the largest.
                room = max(room, count * (self._forecast.row_bytes + 64))
            job.scratch = await resources.scratch(room, hold)
            result: Finished | Refused | WorkerLost = await self._session.run(
                Job(
                    self._session,
                    job,
                    -1,
                    [*rows.held(), *hold.items],
                    describe,
                    timeout and timeout * count,
                    repeatable=False,  # Mixing is done in place.
                )
            )
        if isinstance(result, WorkerLost):
            if not result.timed_out and deaths + 1 < MOST_DEATHS:
                raise Redo(_undone(rows.chunks), after_death=True)
            reason = f"the worker that collated or mixed it {result.reason}"
            raise self._blame(rows, Failure(reason, stage, None, result.stack), ())
        if isinstance(result, Refused):
            if len(result.rows) != 1:
                raise self._blame(rows, result.failure, result.rows)
            culprit, others = rows.single_out(result.rows[0])  # As when a value fits no slot.
            raise Redo([*culprit.failing({0: result.failure}), *others])
        self._spilled_bytes = max(int(self._spilled_bytes * 0.9), result.spilled_bytes)
        self._meter.worker_seconds += result.seconds
        self._meter.count("mix", count if finisher.mix else 0)
        return result.fields

    async def _to_device(
        self, device: DeviceStage, fields: dict[str, Any], job: FinishJob, rows: BatchRows
    ) -> dict[str, Any]:
        ctx = job.context(self.finisher.seed)
        try:
            with self._meter.busy("device"):
                fields = await device.deliver(fields, rows.valid.copy(), ctx, rows.held())
        except RowError as error:
            raise self._blame(rows, Failure(str(error), "batch"), error.rows) from None
        except NotTaken as declined:
            singles = [rows.single_out(row)[0] for row in range(len(rows))]
            for row in declined.rows:
                singles[row].become(ChunkState.READ).fallback = True
            raise Redo(singles) from None
        self._meter.count("device", len(rows))
        return fields

    def _blame(self, rows: BatchRows, failure: Failure, places: tuple[int, ...]) -> SampleError:
        culprits = [rows.single_out(place)[0] for place in places]
        if len(culprits) > 1:
            names = " and ".join(map(self._resources.name, culprits))
            failure = failure._replace(reason=f"{failure.reason}. The samples are {names}.")
        elif not culprits:
            failure = failure._replace(reason=f"the batch that it begins failed: {failure.reason}")
        return self._resources.blame(culprits[-1] if culprits else rows.chunks[0], failure)


def _batch(fields: dict[str, Any], rows: BatchRows) -> Batch:
    fields = {name: on_cache_line(value) for name, value in fields.items()}
    return Batch(fields, rows.indices, rows.valid, settings=rows.chunks[0].step.plan.settings)


def _undone(chunks: list[Chunk]) -> list[Chunk]:
    if chunks[0].step.is_formed:  # The worker had copies.
        return chunks
    return [chunk.take(slice(None)).become(ChunkState.READ) for chunk in chunks]


def _exported(fields: dict[str, Any], leases: list[Lease]) -> dict[str, Any]:
    """With arrays in place of addresses. From here on, they alone keep their memory."""

    def export(stored: Stored) -> Any:
        start, end = stored.offset, stored.offset + nbytes_of(stored.shape, stored.dtype)
        lease = next(one for one in leases if one.offset <= start <= end <= one.offset + one.nbytes)
        return lease.export(*stored)

    return {
        name: export(value) if type(value) is Stored else value for name, value in fields.items()
    }
