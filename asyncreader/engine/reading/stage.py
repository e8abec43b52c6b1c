"""The read stage: from a chunk's indices to its records, and its files in the arena."""

from __future__ import annotations

import functools
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

import anyio
import numpy as np
from anyio.abc import TaskGroup

from ...aio.threads import in_thread
from ...core.chunk import Chunk
from ...core.chunk_state import ChunkState
from ...core.retries import retry_reads
from ...core.sizing import ReadSizer
from ...core.stalls import Stall
from ...memory import Packer
from ...sources.internal import worker_bytes
from ...worker import RecordPacker
from .._awaiting import AsyncSteps
from .._pipeline import Inbox, Outlet, put
from .._resources import Resources
from .downloads import Downloader
from .thread_reads import FileRead, ReadNeed, RecordRead, ThreadRead
from .watchdog import Watchdog

_DOWNLOAD_ROWS = 32


class Producers:
    """What all the reads of an open reader share. Up to `read_concurrency` run at once."""

    def __init__(self, resources: Resources, packing: RecordPacker) -> None:
        self.resources, options = resources, resources.options
        self.packer, self.watchdog = Packer(resources.arena), Watchdog(options.sample_timeout)
        self.slots = anyio.Semaphore(options.read_concurrency, fast_acquire=True)
        self.downloader = Downloader(resources, self.packer, self.watchdog, self.slots)
        self.records = _Kind(functools.partial(RecordRead, packing=packing), ReadSizer())
        self.files = _Kind(FileRead, ReadSizer())
        self.async_steps = AsyncSteps(resources, self.packer, packing)

    async def stage(self, inbox: Inbox[Chunk], outlet: Outlet[Chunk]) -> None:
        async with anyio.create_task_group() as tasks:
            reads = Reads(self, tasks, functools.partial(put, outlet))
            async for chunk in inbox:
                await reads.start(chunk)


@dataclass
class _Kind:
    make: Callable[..., ThreadRead]
    sizer: ReadSizer


class Reads:
    """Runs reads in `tasks`. Each row goes to `then` once, in a chunk that is read or failed."""

    def __init__(
        self, producers: Producers, tasks: TaskGroup, then: Callable[[Chunk], Awaitable[None]]
    ) -> None:
        self._producers, self._tasks, self._then = producers, tasks, then
        self._resources, self._options = producers.resources, producers.resources.options

    async def start(self, chunk: Chunk) -> None:
        """Reads only what is neither read nor cached, nor for the workers to index."""
        source, cache = self._resources.source, self._resources.cache
        if source.in_workers and chunk.state is ChunkState.PLANNED:
            chunk.become(ChunkState.READ)
        if chunk.state is not ChunkState.PLANNED:
            await self._then(chunk)
            return
        for part in [chunk] if cache is None else cache.split(chunk):
            self._resources.meter.cache_hits += len(part) if part.cached else 0
            await (self._then(part) if part.cached else self.start_anew(part))

    async def start_anew(self, chunk: Chunk) -> None:
        kind, brought = self._producers.records, chunk.step.records
        if isinstance(brought, np.ndarray) and worker_bytes(brought) is not None:
            chunk.records = brought if len(chunk) == len(brought) else brought[chunk.rows]
            self._resources.meter.count("read", len(chunk))
            await self._then(chunk.become(ChunkState.READ))
            return
        if brought is None and (columns := self._resources.source.columns(chunk.indices)):
            kind, chunk.records, chunk.paths = self._producers.files, columns, columns["path"]
        await self._spread(kind, chunk)

    async def _spread(self, kind: _Kind, chunk: Chunk | None) -> None:
        """Each run is sized when a slot is free, by what is known of the storage by then."""
        while chunk is not None:
            await self._producers.slots.acquire()
            # A whole batch is awaited anyway, so runs need be no shorter than fills the slots.
            least = -(-chunk.step.plan.capacity // self._options.read_concurrency)
            run, chunk = chunk.split(kind.sizer.rows(1 if self._options.by_arrival else least))
            read = kind.make(run, self._resources, self._producers.packer, kind.sizer)
            if read.is_quick():
                await self._run(kind, read, here=True)
            else:
                self._tasks.start_soon(self._run, kind, read)

    async def _run(self, kind: _Kind, read: ThreadRead, *, here: bool = False) -> None:
        chunk, progress, source = read.chunk, read.progress, self._resources.source
        watchdog, meter = self._producers.watchdog, self._resources.meter
        start, stop = 0, len(chunk)  # The rows that are this task's.

        def look(stall: Stall, now: float) -> str | None:
            nonlocal start, stop
            stall.look((progress.begun, read.waits_for_turn and source.turns), now)
            overdue = stall.seconds > (watchdog.timeout or math.inf)
            if read.waits_for_turn and overdue:
                source.abandon_turn()
            if read.waits_for_turn or progress.begun < 0 or read.cpu_seconds is not None:
                return None
            if stop - start > 1 and (overdue or kind.sizer.is_slow(len(chunk), stall.age)):
                # Rows that are done go on now, and those not begun are read by others.
                progress.stop = True
                start, stop = (begun := progress.begun), begun + 1
                kind.sizer.learn(stop, stall.age)
                self._tasks.start_soon(self._pass_on, kind, read.results(0, start))
                if stop < len(chunk):
                    self._tasks.start_soon(self._spread, kind, chunk.take(slice(stop, None)))
            return self._resources.name(chunk, start)

        try:
            if here:
                read.run()
            else:
                with meter.busy("read"), watchdog.watch(look) as watch:
                    await in_thread(read.run)
            if not here and watch.cancelled_caught:
                results = [
                    (ReadNeed.RETRY, part) for part in chunk.failing({start: watchdog.failure})
                ]
            else:
                meter.add_read_cpu(read.cpu_seconds or 0)
                results = read.results(start, min(stop, read.done))
                if read.done < stop:  # It saw the stop just before it began that row.
                    self._tasks.start_soon(self._spread, kind, chunk.take([start]))
        except Exception as error:
            broken = chunk.take(slice(start, stop)).become(ChunkState.BROKEN, error=error)
            results = [(ReadNeed.NOTHING, broken)]
        finally:
            progress.stop, read.leases = True, None
            self._producers.slots.release()
        await self._pass_on(kind, results)

    async def _pass_on(self, kind: _Kind, results: list[tuple[ReadNeed, Chunk]]) -> None:
        for need, chunk in results:
            rest: Chunk | None = chunk
            if need is ReadNeed.FILE:
                await self._spread(self._producers.files, chunk)
                continue
            while need is ReadNeed.DOWNLOAD and rest is not None:
                run, rest = rest.split(1 if self._options.by_arrival else _DOWNLOAD_ROWS)
                self._tasks.start_soon(self._download, run)
            if need is ReadNeed.RETRY:
                again, seconds, rest = retry_reads(chunk)
                if again is not None:
                    self._tasks.start_soon(self._retry, kind, again, seconds)
            if rest is not None:
                self._resources.meter.count("read", len(rest))
                is_read = rest.state is ChunkState.PLANNED
                await self._then(rest.become(ChunkState.READ) if is_read else rest)

    async def _retry(self, kind: _Kind, chunk: Chunk, seconds: float) -> None:
        with self._resources.meter.busy("read"):
            await anyio.sleep(seconds)
        await self._spread(kind, chunk)

    async def _download(self, chunk: Chunk) -> None:
        with self._resources.meter.busy("read"):
            parts = await self._producers.downloader.fetch(chunk)
        # Only a long file's failure is ever transient: a URL has been retried already.
        results = [(ReadNeed.RETRY if part.failures else ReadNeed.NOTHING, part) for part in parts]
        await self._pass_on(self._producers.files, results)
