"""Takes a stream's records on demand, on one thread, with the engine's clients and watchdog."""

from __future__ import annotations

import contextlib
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

import anyio.from_thread

from ...aio.threads import Loop, Notifier, OwnThread, close_thread, open_thread
from ...base.errors import SampleError, as_exception
from ...core.retries import pause_after
from ...core.stalls import Stall
from ...sources.internal import (
    Abandoned,
    Drained,
    Record,
    Records,
    StreamAccess,
    StreamPosition,
    StreamProgress,
    StreamSnapshot,
    StreamSource,
    StreamTree,
    joined,
    worker_bytes,
)
from ...storage.options import Storage
from ...storage.remote import Remote
from .._ledger import Ledger
from .stage import Producers

_CLOSE_SECONDS, _DRAIN_SECONDS = 0.4, 1.0
_RUNS_IN_A_BUFFER = 8
_MOST_RUN, _RUN_BYTES, _LOOKED_AT = 8192, 2 << 20, 64


class _RecordRun(NamedTuple):
    first: int
    records: Records
    after: StreamSnapshot | None
    round: int

    @property
    def stop(self) -> int:
        return self.first + len(self.records)


class OpenStream:
    """Its records are numbered from 0. They are kept until they are delivered.

    So a pass that is left, or an epoch that ends, can be followed by one that goes on from there.
    """

    def __init__(
        self, source: StreamSource, start: StreamPosition, access: StreamAccess, reads: Producers
    ) -> None:
        self._source, self._start, self.access = source, start, access
        self._watchdog, self._meter = reads.watchdog, reads.resources.meter
        self._resources = reads.resources
        self._runs: deque[_RecordRun] = deque()
        self._made = self._wanted = 0
        self._least_run = 0
        self._changed = Notifier()
        self.token = object()  # A cursor must not keep the stream itself.
        self.limit: int | None = None  # It takes no more than these before they are asked for.
        self.has_ended = False
        self.error: Exception | None = None
        self.filler: Record | None = None
        self.at_end: StreamSnapshot | None = None

    async def read(self, first: int, least: int, most: int) -> Records:
        """Fewer than `least` only at the end, after which `error` may be set."""
        self._wanted = max(self._wanted, first + most)
        self.access.changed.notify()
        if not (self.has_ended or self._made >= first + least):
            with self._meter.busy("source"), self._watchdog.watch(self._look) as watch:
                await self._until(lambda: self.has_ended or self._made >= first + least)
            if watch.cancelled_caught:
                reason, shard = self._watchdog.failure.reason, self.access.reading
                self.error, self.has_ended = SampleError(reason, path=shard, stage="read"), True
                self.access.abandon()
        parts: list[Records] = []
        for run in reversed(self._runs.copy()):
            if run.stop <= first:
                break
            if run.first < first + most:
                parts.insert(0, run.records[max(0, first - run.first) : first + most - run.first])
        return joined(parts)

    def drain(self) -> None:
        """From any thread."""
        self.access.is_draining = True
        self.access.changed.notify()
        self._changed.notify()

    async def _until(self, is_ready: Callable[[], bool]) -> None:
        await self._changed.until(lambda: is_ready() or self.access.is_draining)
        while not is_ready():
            with anyio.move_on_after(_DRAIN_SECONDS):
                await self._changed.until(is_ready)
            if not is_ready() and self.access.is_in_users_call:
                self.error, self.has_ended = Drained(), True
                self.access.abandon()

    def progress(self, count: int) -> StreamProgress:
        """After that many records, of which the last has not been forgotten."""
        for run in self._runs.copy():
            if run.first < count <= run.stop:
                return StreamProgress(
                    run.after, run.records, count - run.first, (self.token, count)
                )
        raise IndexError(count)

    def round_from(self, first: int) -> tuple[int, int]:
        """That record's round, and how many of it have been taken from that record on."""
        runs = [run for run in self._runs.copy() if run.stop > first]
        return runs[0].round, max(run.stop for run in runs if run.round == runs[0].round) - first

    def forget_before(self, count: int) -> None:
        while self._runs and self._runs[0].stop < count:
            self._runs.popleft()

    def take_all(self) -> None:
        """Blocks its thread until the stream has ended or been abandoned."""
        source, access = self._source, self.access
        try:
            access.lend_to_this_thread()
            tree = StreamTree(
                source.shape,
                source.setup_at(self._start),
                self._start,
                access,
                endless=source.order.epoch_size is not None,
                prompt=access.prompt,
            )
            with contextlib.closing(tree):
                access.wait(lambda: self._wanted)
                self.filler = tree.restore(self._start)
                while self._take_run(tree):
                    access.wait(lambda: self._made < self._wanted)
                self.at_end = tree.snapshot() if access.tracked else None
        except Abandoned:
            pass
        except BaseException as error:
            self.error = as_exception(error, "The source")
        self.has_ended = True
        self._changed.notify()

    def _take_run(self, tree: StreamTree) -> bool:
        started, room = time.thread_time(), self._least_run
        room = room if self.limit is None else min(room, self.limit - self._made)
        if count := len(records := tree.take(max(room, self._wanted - self._made))):
            if not self._made:  # Not sooner, so that a first shard that is read is opened once.
                self._resources.field_types = self._source.shape.field_types(self.access)
            after = tree.snapshot() if self.access.tracked else None
            self._runs.append(_RecordRun(self._made, records, after, tree.round))
            self._made += count
            self._size_runs(records)
        self._meter.add_read_cpu(time.thread_time() - started)
        self._changed.notify()
        return count > 0

    def _size_runs(self, latest: Records) -> None:
        """Each costs a hop to the thread and a snapshot, so one may be longer than a step."""
        shape = self._source.shape
        self._least_run = shape.buffered // _RUNS_IN_A_BUFFER * self.access.tracked
        # What a mixture has chosen ahead would not follow new weights after a resume.
        if not (shape.may_keep_waiting or shape.has_mixture) and (
            each := worker_bytes(latest[-_LOOKED_AT:])
        ):
            self._least_run = max(self._least_run, min(_MOST_RUN, _RUN_BYTES // each))

    def _look(self, stall: Stall, now: float) -> str | None:
        """A source of the user's may be quiet for as long as it likes. A shard's read may not."""
        access = self.access
        stall.look(access.reads if (shard := access.reading) else now, now)
        return shard


@dataclass
class _EngineConnections:
    portal: anyio.from_thread.BlockingPortal
    reads: Producers

    def start(self, task: Callable[[], Awaitable[None]]) -> Future[None]:
        return self.portal.start_task_soon(task)

    async def connect(self, storage: Storage | None) -> Remote:
        return await self.reads.downloader.connect(storage)


class StreamKeeper:
    """An open reader's stream, if it has one. With `epoch_size`, that outlasts a pass."""

    def __init__(self, connections: _EngineConnections, ledger: Ledger | None) -> None:
        self._ledger = ledger
        self._connections, self._changed = connections, Notifier()
        self._open: tuple[OpenStream, OwnThread] | None = None

    async def stream_at(
        self,
        source: StreamSource,
        epoch: int,
        start: StreamProgress,
        loop: Loop | None,
        as_they_come: bool,
    ) -> tuple[OpenStream, int]:
        """The stream, and the number that it gives the record at `start`."""
        if self._open is not None and start.live is not None:
            stream, (token, count) = self._open[0], start.live
            has_moved = stream.access.loop != loop and source.shape.may_keep_waiting
            if stream.token is token and not (
                stream.has_ended or has_moved or stream.access.is_draining
            ):
                return stream, count
        await self.close()
        if self._ledger is not None:
            self._ledger.give_up()
        source.check_unused()
        access = self._access(source, loop, as_they_come)
        if self._ledger is not None and source.leaves_to_account:
            access.on_pulled = self._ledger.pulled
        self._open = await self._start(source, start.position() or source.afresh(epoch), access)
        return self._open[0], 0

    async def first_records(self, source: StreamSource, epoch: int, count: int) -> Records:
        """Read anew, beside the open stream. So the source must have no stream of the user's."""
        access = self._access(source, None, as_they_come=False)
        stream, thread = await self._start(source, source.afresh(epoch), access)
        try:
            return await stream.read(0, count, count)
        finally:
            access.abandon()
            await close_thread(thread, _CLOSE_SECONDS)

    def _access(self, source: StreamSource, loop: Loop | None, as_they_come: bool) -> StreamAccess:
        options = self._connections.reads.resources.options
        tracked = source.why_no_state is None
        # A position after each record is costly, so it is only for those who ask to be prompt.
        is_free = source.shape.may_keep_waiting and not tracked
        is_asked_for = options.max_wait is not None or options.tells_outcomes
        return StreamAccess(
            self._connections,
            options.storage,
            loop,
            options.wants_files,
            options.decodes_files,
            as_they_come and (is_free or is_asked_for),
            tracked,
            pause_after,
            changed=self._changed,
        )

    async def _start(
        self, source: StreamSource, at: StreamPosition, access: StreamAccess
    ) -> tuple[OpenStream, OwnThread]:
        stream = OpenStream(source, at, access, self._connections.reads)
        thread = await open_thread("source")
        thread.post(stream.take_all)
        return stream, thread

    async def close(self) -> None:
        """A source that is stuck in a blocking call is closed when that returns."""
        if self._open is not None:
            (stream, thread), self._open = self._open, None
            stream.access.abandon()
            await close_thread(thread, _CLOSE_SECONDS)


@contextlib.asynccontextmanager
async def keep_streams(reads: Producers, ledger: Ledger | None) -> AsyncIterator[StreamKeeper]:
    async with anyio.from_thread.BlockingPortal() as portal:
        keeper = StreamKeeper(_EngineConnections(portal, reads), ledger)
        try:
            yield keeper
        finally:
            await keeper.close()
            await portal.stop(cancel_remaining=True)
