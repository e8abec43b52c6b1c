"""Runs a stream that is made of other sources, blocking or async alike.

Such a stream is written once, as `Pulls`: a generator that does no I/O. It yields a record to
deliver it, or an `Input` to be sent that input's next record. The input's end is thrown into the
generator as `Ended`, and its errors as they are.
"""

from __future__ import annotations

import abc
import contextlib
import dataclasses
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

from ...aio.threads import OwnThread, open_thread, until_done
from ...aio.waiting import Abandonment
from ...base.errors import ReaderError
from ...data.context import Sample
from .members import Member
from .positions import Progress, Reading, Resumable

Pulls: TypeAlias = Generator["Input | Sample", Any, None]


class Ended(Exception):
    """An input has no more records. `StopIteration` cannot cross a generator or a future."""


class Input:
    """One source during one pass, from a position or its start. It is opened by the first pull.

    Its position has the seed of its round, the count of records pulled in it, whether it has
    ended, the source's own position, and the user's streams' states when a later round began.
    """

    def __init__(self, member: Member, reading: Reading, position: Any = None) -> None:
        self._member, self._reading, self._states = member, reading, reading.own_states
        self.wanted = True
        # Of a source that cannot leave out the other ranks' records, they are dropped here.
        splits = member.splits(reading)
        self._first, self._stride = (0, 1) if splits else (reading.rank, reading.world_size)
        self._stateful = [each for each in member.tree() if each.has_own_state]
        self._fresh: list[Any] = [reading.seed, 0, False, None, []]
        self._begin(position or self._fresh)
        self.is_async = hasattr(self._iterable, "__aiter__")

    def _begin(self, position: list[Any]) -> None:
        self._start: list[Any] | None = position  # Until the first pull.
        self._seed, self._pulled, self.ended, inner, self._found = position
        self._states.at_start.update(zip(self._stateful, self._found, strict=False))
        member, reading = self._member, dataclasses.replace(self._reading, seed=self._seed)
        self._may_begin_again = not self._pulled and member.may_stand_at_end(reading)
        self._iterable: Any = ()
        self._progress = Progress()
        if not self.ended:
            self._iterable, self._progress = member.open(reading, self._pulled, inner)
        self._iterator: Any = None
        self._restart_seed: int | None = None

    def _begin_round(self) -> None:
        found = list(map(self._states.left.get, self._stateful))
        self._begin([self._restart_seed, 0, False, None, found])

    @property
    def is_empty(self) -> bool:
        return bool(self._pulled <= self._first)

    def position(self) -> list[Any]:
        if self._start is not None:
            return self._start
        inner = None if self.ended else self._progress.position()
        return [self._seed, self._pulled, self.ended, inner, self._found]

    def replay_from(self, earlier: list[Any] | None) -> list[Any]:
        seed, pulled, ended, inner, found = earlier or self._fresh
        if seed == self._seed and self._start is None:
            inner = self._progress.replay_from(inner)
        return [seed, pulled, ended, inner, found]

    def restart(self, seed: int) -> None:
        """Makes the next pull the first of a new round."""
        self._restart_seed = seed

    def pull(self) -> Any:
        while True:
            if self._restart_seed is not None:
                self.close()
                self._begin_round()
            iterator = self._ready(iter)
            try:
                record = next(iterator)
            except StopIteration:
                self._run_out()
            else:
                if self._count():
                    return record

    async def apull(self) -> Any:
        while True:
            if self._restart_seed is not None:
                await self.aclose()
                self._begin_round()
            iterator = self._ready(aiter)
            try:
                record = await anext(iterator)
            except StopAsyncIteration:
                self._run_out()
            else:
                if self._count():
                    return record

    def _ready(self, iterate: Callable[[Any], Any]) -> Any:
        if self.ended:
            raise Ended
        if self._iterator is None:
            self._iterator, self._start = iterate(self._iterable), None
            if self._member.has_own_state:
                self._states.running[self._member] = self._progress
        self._progress.wanted = self.wanted
        return self._iterator

    def _count(self) -> bool:
        """Whether the record is this rank's."""
        self._pulled += 1
        return bool((self._pulled - 1) % self._stride == self._first)

    def _run_out(self) -> None:
        self.ended, member = True, self._member
        if member in self._states.running:
            member.leave(self._reading, ran_out=True)
        if not self._pulled and self._may_begin_again:
            self.restart(self._seed)
        elif not self._pulled and member.used and self._iterator is member.source:
            raise ReaderError(
                f"This {type(self._iterator).__name__} is used up, and cannot be read again. "
                "Give a list, or an object whose __iter__ or __aiter__ starts afresh."
            ) from None

    def _closer(self, name: str) -> Callable[[], Any]:
        """An iterator that was handed to us is closed even if it was never pulled."""
        self._member.used = True
        if self._member in self._states.running:
            self._member.leave(self._reading, ran_out=False)
        iterator = self._iterator
        if iterator is None and isinstance(self._iterable, Iterator | AsyncIterator):
            iterator = self._iterable
        return getattr(iterator, name, lambda: None)

    def close(self) -> None:
        self._closer("close")()

    async def aclose(self) -> None:
        if inspect.isawaitable(closing := self._closer("aclose")()):
            await closing


class _OnThread:
    """A blocking input in an async pass. One thread makes all its calls, in order."""

    def __init__(self, blocking: Input) -> None:
        self._input = blocking
        self._thread: OwnThread | None = None
        self._pull: Future[Any] | None = None
        self._abandonment = Abandonment()

    async def apull(self) -> Any:
        if self._thread is None:
            self._thread = await open_thread("source")
            self._thread.post(self._abandonment.watch_on_this_thread)
        pull = self._pull = self._pull or self._thread.submit(self._input.pull)
        await until_done(pull)
        self._pull = None
        return pull.result()

    async def aclose(self) -> None:
        self._abandonment.announce()
        thread = self._thread or await open_thread("source")
        closed = thread.submit(self._input.close)
        thread.stop()
        # A pull may block for ever. The thread closes the source if it ever returns.
        if self._pull is None or self._pull.done():
            await until_done(closed)
            closed.result()


class _BlockingPass(Iterator[Sample]):
    """Not a generator, as closing one that has not started would leave its inputs open."""

    def __init__(self, pulls: Pulls, inputs: Sequence[Input]) -> None:
        self._pulls = pulls
        self._open = contextlib.ExitStack()
        for each in inputs:
            self._open.callback(each.close)

    def __next__(self) -> Sample:
        try:
            step = next(self._pulls)
            while isinstance(step, Input):
                try:
                    record = step.pull()
                except Exception as error:
                    step = self._pulls.throw(error)
                else:
                    step = self._pulls.send(record)
        except BaseException:
            self.close()
            raise
        return step

    def close(self) -> None:
        self._pulls.close()
        self._open.close()


class _AsyncPass(AsyncIterator[Sample]):
    """A cancelled wait loses nothing here: the next one takes up the same pull."""

    def __init__(self, pulls: Pulls, inputs: Sequence[Input]) -> None:
        self._pulls = pulls
        self._awaited: Input | None = None
        self._pullers = {each: each if each.is_async else _OnThread(each) for each in inputs}
        self._open = contextlib.AsyncExitStack()
        for puller in self._pullers.values():
            self._open.push_async_callback(puller.aclose)

    async def __anext__(self) -> Sample:
        try:
            step = self._awaited or next(self._pulls)
            while isinstance(step, Input):
                self._awaited = step
                try:
                    record = await self._pullers[step].apull()
                except Exception as error:
                    step = self._pulls.throw(error)
                else:
                    step = self._pulls.send(record)
        except StopIteration:
            await self.aclose()
            raise StopAsyncIteration from None
        except Exception:
            await self.aclose()
            raise
        self._awaited = None
        return step

    async def aclose(self) -> None:
        self._awaited = None
        self._pulls.close()
        await self._open.aclose()


class Combiner(Progress, abc.ABC):
    """One pass of a stream that is made of other sources."""

    inputs: Sequence[Input]

    @abc.abstractmethod
    def pulls(self) -> Pulls: ...


class Composite(Resumable):
    """A stream over other sources: async if any of them is, and blocking otherwise."""

    def __init__(self, members: Sequence[Member]) -> None:
        self._members = members
        inner = [each.source._depth for each in members if isinstance(each.source, Composite)]
        # Part of every random key, or nested streams with one seed would make the same draws.
        self._depth: int = 1 + max(inner, default=0)

    @abc.abstractmethod
    def _combiner(self, reading: Reading, position: Any) -> Combiner: ...

    def _open(self, reading: Reading, position: Any) -> tuple[Any, Progress]:
        combiner = self._combiner(reading, position)
        kind = _AsyncPass if any(each.is_async for each in combiner.inputs) else _BlockingPass
        return kind(combiner.pulls(), combiner.inputs), combiner

    def at_epoch(self, epoch: int, seed: int) -> Iterator[Sample] | AsyncIterator[Sample]:
        """One pass. Closing it closes the iterators of the sources inside."""
        records: Iterator[Sample] | AsyncIterator[Sample] = self._open(Reading(epoch, seed), None)[
            0
        ]
        return records

    def __iter__(self) -> Iterator[Sample]:
        records = self.at_epoch(0, 0)
        if isinstance(records, AsyncIterator):
            raise TypeError(f"This {type(self).__name__} holds an async source: use `async for`.")
        return records

    def __aiter__(self) -> AsyncIterator[Sample]:
        combiner = self._combiner(Reading(0, 0), None)
        return _AsyncPass(combiner.pulls(), combiner.inputs)
