"""The work stage: takes each row through the workers until it is good or lost.

A retry, a replacement or a late read stays inside the stage and keeps its row, so it needs no
credit, and the pipeline has no cycle.
"""

from __future__ import annotations

import time
from collections.abc import Callable

import anyio

from ..aio.threads import Notifier
from ..core.chunk import Chunk, OpenStep, single_out
from ..core.chunk_state import ChunkState
from ..core.job_queue import JobQueue
from ..core.limits import FirstReads, nothing_read
from ..core.retries import note_losses, replacement
from ..order import Planned
from ..pool import Job
from ._pipeline import Inbox, Outlet, put
from ._transformer import Transformer
from .reading.stage import Producers, Reads

_FINAL = ChunkState.GOOD, ChunkState.FAILED, ChunkState.BROKEN


class WorkStage:
    """`admits` says whether a chunk's turn has come, and `changed` is notified when it may have."""

    def __init__(
        self,
        producers: Producers,
        transformer: Transformer,
        changed: Notifier,
        admits: Callable[[Chunk], bool] = lambda _: True,
    ) -> None:
        self._resources, self._options = producers.resources, producers.resources.options
        self._producers, self._transformer = producers, transformer
        self._changed = changed
        self.whole_steps = False  # Each step becomes one batch.
        self.first_reads: FirstReads | None = None  # To give up if nothing can be read.
        self._queue = JobQueue(admits)
        self._running: dict[anyio.CancelScope, list[Chunk]] = {}
        self._awaiting: dict[anyio.CancelScope, list[Chunk]] = {}
        self._rows = 0  # Taken in, and not yet passed on.
        self._has_ended = False
        self._started = time.monotonic()

    async def __call__(self, inbox: Inbox[Chunk], outlet: Outlet[Chunk]) -> None:
        self._outlet = outlet
        async with anyio.create_task_group() as self._tasks:
            self._tasks.start_soon(self._take_in, inbox)
            while True:
                await self._changed.until(lambda: self._is_done() or self._can_start_job())
                if self._is_done():
                    return
                await self._start_job()

    def withdraw(self, step: OpenStep) -> None:
        """Its rows come out with no result. A job that has no others is given up."""
        step.withdrawn = True
        for scope, chunks in (self._running | self._awaiting).items():
            if all(chunk.step.withdrawn for chunk in chunks):
                scope.cancel()

    def _is_done(self) -> bool:
        return self._has_ended and not self._rows

    def _can_start_job(self) -> bool:
        # A second job for each worker hides the round trip.
        return len(self._running) < 2 * self._transformer.session.workers and self._queue.has_job()

    async def _take_in(self, inbox: Inbox[Chunk]) -> None:
        async for chunk in inbox:
            self._rows += len(chunk)
            await self._after_read(chunk)
        self._has_ended = True
        self._changed.notify()

    async def _after_read(self, chunk: Chunk) -> None:
        if (reads := self.first_reads) is not None:
            reads.any_worked |= chunk.state is ChunkState.READ
            reads.failed += sum(each.is_unreadable_file for each in chunk.failures or ())
            # A slow stream says nothing about its files.
            if chunk.failures and reads.is_hopeless(
                time.monotonic() - self._started if self._resources.source.size else 0
            ):
                first = self._resources.blame(chunk, chunk.failures[0])
                chunk.become(ChunkState.BROKEN, error=nothing_read(reads.failed, first))
        await self._route(chunk)

    async def _route(self, chunk: Chunk) -> None:
        if chunk.state is ChunkState.FAILED:
            note_losses(chunk, self._resources.path)
            try:
                if self._options.on_error == "replace" and (
                    new := replacement(chunk, self._resources.blame)
                ):
                    self._tasks.start_soon(
                        Reads(self._producers, self._tasks, self._after_read).start, new
                    )
                    return
            except Exception as error:
                chunk.become(ChunkState.BROKEN, error=error)
        if chunk.state in _FINAL or chunk.step.withdrawn:
            await put(self._outlet, chunk)
            self._rows -= len(chunk)
        elif chunk.state is ChunkState.ASKING:
            self._tasks.start_soon(self._read_late, chunk)
        elif chunk.state is ChunkState.AWAITING:
            self._awaiting[scope := anyio.CancelScope()] = [chunk]
            self._tasks.start_soon(self._await_step, chunk, scope)
        else:
            self._queue.add(chunk)
        self._changed.notify()

    async def _start_job(self) -> None:
        transformer, chunks = self._transformer, []
        rows = transformer.rows_of_jobs[self._queue.next_segment]
        for chunk in self._queue.take_job(rows, transformer.session.workers):
            if chunk.step.withdrawn:
                await self._route(chunk)
            else:
                chunks.append(chunk)
        if not chunks:
            return
        try:
            job = await transformer.prepare(chunks, whole_steps=self.whole_steps)
        except Exception as error:
            await self._route_all(chunks, error)
        else:
            self._running[scope := anyio.CancelScope()] = chunks
            self._tasks.start_soon(self._run_job, job, chunks, scope)

    async def _run_job(self, job: Job, chunks: list[Chunk], scope: anyio.CancelScope) -> None:
        slow: list[Chunk] = []

        def on_slow(item: int) -> None:
            """The other rows run elsewhere, those before it too: their results are held up."""
            row, others = single_out(chunks, item)
            slow.append(row)
            self._running[scope] = slow
            # Copies, since this job's answer will still change the state of its own chunks.
            self._tasks.start_soon(self._route_all, [c.take(slice(None)) for c in others], None)

        may_pass = self._options.by_arrival and sum(map(len, chunks)) > 1
        parts, error = chunks, None
        try:
            with scope:
                parts = await self._transformer.run(job, chunks, on_slow if may_pass else None)
        except Exception as raised:
            error = raised
        finally:
            del self._running[scope]
        await self._route_all([_only(parts, slow[0])] if slow else parts, error)

    async def _route_all(self, chunks: list[Chunk], error: Exception | None) -> None:
        self._changed.notify()
        for chunk in chunks:
            await self._route(chunk.become(ChunkState.BROKEN, error=error) if error else chunk)

    async def _await_step(self, chunk: Chunk, scope: anyio.CancelScope) -> None:
        """Only a service's request is ever withdrawn, and that is a chunk of one row."""

        async def route(part: Chunk) -> None:
            self._awaiting.pop(scope, None)
            await self._route(part)

        with scope:
            await self._producers.async_steps.run(chunk, route)
        if self._awaiting.pop(scope, None):
            await self._route(chunk)

    async def _read_late(self, chunk: Chunk) -> None:
        """Reads what its one row's transforms have asked for. They then run again."""
        keys = chunk.asks_for or []
        by_index = type(keys[0]) is int
        plan = Planned.of(keys if by_index else [int(chunk.indices[0])] * len(keys), len(keys))
        asked = OpenStep(
            plan, chunk.step.holds, chunk.step.epoch, records=None if by_index else keys
        )
        parts: list[Chunk] = []

        async def keep(part: Chunk) -> None:
            parts.append(part)
            chunk.hold(part.held())
            part.release()

        async with anyio.create_task_group() as reads:
            await Reads(self._producers, reads, keep).start_anew(asked.chunk())
        chunk.late_reads += (parts,)
        error = next((part.error for part in parts if part.error), None)
        await self._route(
            chunk.become(ChunkState.BROKEN if error else ChunkState.READ, error=error)
        )


def _only(parts: list[Chunk], row: Chunk) -> Chunk:
    """What has become of that one row."""
    part = next(part for part in parts if part.step is row.step and row.rows[0] in part.rows)
    return part.take([part.rows.tolist().index(row.rows[0])])
