"""Our streams as plain iterables, for use outside a reader or inside a user's generator."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import Future

from ...aio.threads import Loop, OwnThread, open_thread, until_done
from ...base.errors import SampleError
from ...data.context import Sample
from .._protocol import Refusal, Unparsed
from .access import OwnConnections, StreamAccess, lent_access
from .members import Leaf, StreamMember
from .positions import Round, StreamSetup
from .records import Record, name_of, parsed
from .shape import StreamShape
from .tree import StreamTree

_RECORDS_AT_ONCE = 16


class BuiltInStream:
    """A stream of ours. A reader runs its member, and does not iterate it."""

    _member: StreamMember

    def at_epoch(self, epoch: int, seed: int) -> Iterator[Sample] | AsyncIterator[Sample]:
        """One round, async if a source inside it is. Closing it closes those sources."""
        is_async = any(leaf.is_async for leaf in _active_leaves(self._member))
        return (_AsyncRound if is_async else _BlockingRound)(self._member, epoch, seed)

    def __iter__(self) -> Iterator[Sample]:
        records = self.at_epoch(0, 0)
        if isinstance(records, AsyncIterator):
            raise TypeError(f"This {type(self).__name__} holds an async source: use `async for`.")
        return records


class CompositeStream(BuiltInStream):
    def __aiter__(self) -> AsyncIterator[Sample]:
        return _AsyncRound(self._member, 0, 0)


def _active_leaves(member: StreamMember) -> Iterator[Leaf]:
    if isinstance(member, Leaf):
        yield member
    weights = getattr(member, "weights", [1] * len(member.sources))
    for source, weight in zip(member.sources, weights, strict=True):
        yield from _active_leaves(source) if weight else ()


class _BlockingRound(Iterator[Sample]):
    """Not a generator, as closing one that has not started would leave its sources open."""

    def __init__(self, member: StreamMember, epoch: int, seed: int) -> None:
        self._member, self._round = member, Round(epoch, epoch, seed)
        self._open = contextlib.ExitStack()
        self._tree: StreamTree | None = None
        self._records: deque[Record] = deque()
        self._is_closed = False
        self.connections = OwnConnections()

    def __next__(self) -> Sample:
        try:
            if not (self._records or self._is_closed):
                self._records += self._opened().take(self._most).tolist()
            if not self._records:
                raise StopIteration
        except BaseException:
            self.close()
            raise
        return _whole(self._records.popleft())

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._records.clear()
            with self._open:
                self._opened()

    def _opened(self) -> StreamTree:
        if self._tree is None:
            self._open.callback(self.connections.close)
            access = lent_access() or StreamAccess(self.connections)
            shape = StreamShape(self._member, access.storage)
            # A user's source is asked for no more than is given out.
            self._most = 1 if shape.may_keep_waiting else _RECORDS_AT_ONCE
            setup, start = StreamSetup(self._round.seed), shape.start(self._round)
            self._tree = StreamTree(shape, setup, start, access, prompt=True)
            self._open.callback(self._tree.close)
        return self._tree


class _AsyncRound(AsyncIterator[Sample]):
    """A cancelled wait loses nothing: the next one takes up the same record."""

    def __init__(self, member: StreamMember, epoch: int, seed: int) -> None:
        self._records = _BlockingRound(member, epoch, seed)
        self._access = StreamAccess(self._records.connections)
        self._thread: OwnThread | None = None
        self._next: Future[Sample | None] | None = None
        self._is_closed = False

    async def __anext__(self) -> Sample:
        if self._is_closed:
            raise StopAsyncIteration
        thread = await self._started()
        coming = self._next = self._next or thread.submit(next, self._records, None)
        await until_done(coming)
        self._next = None
        if coming.exception() is not None or coming.result() is None:
            await self.aclose()
        if (record := coming.result()) is None:
            raise StopAsyncIteration
        return record

    async def aclose(self) -> None:
        if self._is_closed:
            return
        self._is_closed, thread = True, await self._started()
        self._access.abandon()
        closed = thread.submit(self._records.close)
        thread.stop()
        # A pull may block for ever. The thread closes the source if it ever returns.
        if self._next is None or self._next.done():
            await until_done(closed)
            closed.result()

    def __del__(self) -> None:
        if self._thread is not None and not self._is_closed:
            self._access.abandon()
            self._thread.submit(self._records.close)
            self._thread.stop()

    async def _started(self) -> OwnThread:
        if self._thread is None:
            self._access.loop = Loop.current()
            self._thread = await open_thread("source")
            self._thread.post(self._access.lend_to_this_thread)
        return self._thread


def _whole(record: Record) -> Sample:
    """A bad one has "data" that fails when a reader reads it."""
    try:
        sample: Sample = parsed(record)
        for name, value in sample.items():
            if type(value) is Unparsed:
                sample[name] = value.parse()
    except SampleError as error:
        return {"path": name_of(record), "data": Refusal(error.reason)}
    return sample
