"""The transform stage: hands rows to workers in chunks, and sorts out what comes back."""

from __future__ import annotations

import asyncio
import dataclasses
import itertools
from dataclasses import dataclass, field
from typing import Any

from .._errors import ConfigError, ReaderError
from .._threads import all_of, resolve
from ..pool import JobError, WorkerLost
from ._messages import Chunk, Failure, Item, Mark, Space, Transformed
from ._parts import Parts
from ._rows import Row, Sheet, take

STRIKES = 4  # A worker may die for reasons of its own, but hardly this often on one sample.


@dataclass(order=True, slots=True)
class _Parcel:
    priority: int
    serial: int
    rows: list[Row] = field(compare=False)  # Those not handed out yet.
    left: int = field(compare=False)
    sheet: Sheet | None = field(compare=False)
    done: asyncio.Future[None] = field(compare=False)


def raise_for(error: JobError) -> None:
    if error.installing:
        failure: ReaderError = ConfigError(
            f"A worker cannot load the transforms or the data set: {error.reason}"
        )
    else:
        failure = ReaderError(f"A job could not be passed to a worker and back: {error.reason}")
    failure.add_note(f"In the worker:\n{error.traceback.rstrip()}")
    raise failure


class Transformer:
    """A fixed number of carriers each build a chunk at the last moment, on the latest forecast."""

    def __init__(self, parts: Parts) -> None:
        self._parts = parts
        self._parcels: asyncio.PriorityQueue[_Parcel] = asyncio.PriorityQueue()
        self._serials = itertools.count()

    async def serve(self) -> None:
        workers = self._parts.workers
        await all_of([self._carry() for _ in range(2 * workers)])

    async def run(self, rows: list[Row], sheet: Sheet | None, priority: int) -> None:
        """Rows whose worker was lost may come back still pending."""
        done = asyncio.get_running_loop().create_future()
        self._parcels.put_nowait(
            _Parcel(priority, next(self._serials), rows, len(rows), sheet, done)
        )
        await done

    async def _carry(self) -> None:
        while True:
            await self._carry_one(await self._parcels.get())

    async def _carry_one(self, parcel: _Parcel) -> None:
        if parcel.done.done():
            return
        chunks = -(-len(parcel.rows) // self._parts.chunk_rows)
        count = 1 if parcel.rows[0].alone else -(-len(parcel.rows) // chunks)
        rows, parcel.rows = parcel.rows[:count], parcel.rows[count:]
        if parcel.rows:
            self._parcels.put_nowait(parcel)
        try:
            with self._parts.meter.busy("transform"):
                await self._send(rows, parcel)
        except WorkerLost as lost:
            _strike(rows, lost)
        except Exception as error:
            resolve(parcel.done, error=error)
        parcel.left -= len(rows)
        if not parcel.left:
            resolve(parcel.done)

    async def _send(self, rows: list[Row], parcel: _Parcel) -> None:
        parts, plan, sheet = self._parts, rows[0].plan, parcel.sheet
        kind = plan.kind
        shapes = parts.forecast.shapes(kind)
        scratch, space = None, Space()
        if sheet is not None and shapes is not None:
            await sheet.open(parts.arena, shapes)
        elif parts.shares_memory and parts.forecast.sample_bytes:
            room = parts.forecast.sample_bytes * len(rows)
            scratch = await take(parts.arena, 1 << room.bit_length())
            space = Space(scratch.offset, scratch.offset + scratch.nbytes)
        loan = None
        if parts.cache and (fresh := sum(isinstance(row.wire, dict) for row in rows)):
            loan = await parts.cache.borrow(fresh)
        lane = None if loan is None else dataclasses.replace(loan.lane)
        layout = sheet.layout if sheet else {}
        result: Any = await parts.session.run(
            Chunk(plan.epoch, plan.settings, [_item(row) for row in rows], layout, space, lane),
            keep=([row.keep for row in rows], sheet, scratch, loan),
            priority=parcel.priority,
            describe=lambda item: f"transforming {rows[item].name(parts.source)}",
            timeout=parts.options.sample_timeout,
        )
        if not isinstance(result, Transformed):
            raise_for(result)
        if parts.cache and loan:
            parts.cache.commit(loan, result)
        parts.forecast.learn(kind, result)
        for row, outcome in zip(rows, result.outcomes, strict=True):
            row.outcome, row.scratch = outcome, scratch
        parts.meter.count("transform", sum(row.good for row in rows))


def _item(row: Row) -> Item:
    assert row.wire is not None
    return row.number, row.index, row.position, row.attempt, row.wire, row.answers, row.fallback


def _strike(rows: list[Row], lost: WorkerLost) -> None:
    if lost.item is None and len(rows) > 1:
        for row in rows:
            row.alone = True
        return
    row = rows[lost.item or 0]
    row.strikes += 1
    if lost.timed_out:
        reason = f"its worker {lost.reason}"
    elif row.strikes >= STRIKES:
        reason = f"its worker died on each of {STRIKES} tries; the last {lost.reason}"
    else:
        row.outcome = Mark.PENDING
        return
    row.outcome = Failure(reason, "transform", None, lost.stack or None)
