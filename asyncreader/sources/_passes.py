"""Runs a stream that is made of other sources, blocking or async alike.

Such a stream is written once, as `Pulls`: a generator that does no I/O. It yields a record to
deliver it, or an `Input` to be sent that input's next record. The input's end is thrown into the
generator as `Ended`, and its errors as they are.
"""

from __future__ import annotations

import abc
import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

from .._context import Context, Sample
from .._errors import ConfigError, ReaderError
from .._threads import OwnThread, open_thread, until_done

Pulls: TypeAlias = Generator["Input | Sample", Any, None]


class Ended(Exception):
    """An input has no more records. `StopIteration` cannot cross a generator or a future."""


def is_sequence(source: Any) -> bool:
    kind = type(source)
    if any(base.__name__ == "IterableDataset" for base in kind.__mro__):
        return False  # torch's and Paddle's inherit a __getitem__ that only raises.
    return hasattr(kind, "__len__") and hasattr(kind, "__getitem__")


def is_stream(source: Any) -> bool:
    return any(hasattr(source, name) for name in ("at_epoch", "__aiter__", "__iter__"))


class Member:
    """A user's source, and whether an earlier pass has had it."""

    def __init__(self, source: Any) -> None:
        self.indexed = is_sequence(source)
        if isinstance(source, str | bytes | Mapping) or not (is_stream(source) or self.indexed):
            raise ConfigError(
                "A source here must be a sequence, an iterable or an async iterable of dicts, "
                f"not {type(source).__name__}."
            )
        self.source = source
        self.used = False

    def at_epoch(self, epoch: int, seed: int, shuffle_key: Sequence[int | str] | None) -> Any:
        if hasattr(self.source, "at_epoch"):
            return self.source.at_epoch(epoch, seed)
        if self.indexed and not hasattr(self.source, "__aiter__"):
            return self._by_index(None if shuffle_key is None else (*shuffle_key, epoch, seed))
        return self.source

    def _by_index(self, key: Sequence[int | str] | None) -> Iterator[Sample]:
        size = len(self.source)
        for index in range(size) if key is None else Context(*key).rng.permutation(size):
            yield self.source[int(index)]


class Input:
    """One source during one pass. It is opened by the first pull."""

    def __init__(
        self, source: Member, epoch: int, seed: int, shuffle_key: Sequence[int | str] | None = None
    ) -> None:
        self._source = source
        self._epoch = epoch
        self._shuffle_key = shuffle_key
        self._begin(seed)
        self.is_async = hasattr(self._iterable, "__aiter__")

    def _begin(self, seed: int) -> None:
        self._iterable = self._source.at_epoch(self._epoch, seed, self._shuffle_key)
        self._iterator: Any = None
        self._restart_seed: int | None = None
        self.pulled = 0

    def restart(self, seed: int) -> None:
        """Makes the next pull the first of a new round."""
        self._restart_seed = seed

    def pull(self) -> Any:
        if self._restart_seed is not None:
            self.close()
            self._begin(self._restart_seed)
        if self._iterator is None:
            self._iterator = iter(self._iterable)
        try:
            return self._count(next(self._iterator))
        except StopIteration:
            raise self._end() from None

    async def apull(self) -> Any:
        if self._restart_seed is not None:
            await self.aclose()
            self._begin(self._restart_seed)
        if self._iterator is None:
            self._iterator = aiter(self._iterable)
        try:
            return self._count(await anext(self._iterator))
        except StopAsyncIteration:
            raise self._end() from None

    def _count(self, record: Any) -> Any:
        self.pulled += 1
        return record

    def _end(self) -> Exception:
        if not self.pulled and self._source.used and self._iterator is self._source.source:
            return ReaderError(
                f"This {type(self._iterator).__name__} is used up, and cannot be read again. "
                "Give a list, or an object whose __iter__ or __aiter__ starts afresh."
            )
        return Ended()

    def _closer(self, name: str) -> Callable[[], Any]:
        """An iterator that was handed to us is closed even if it was never pulled."""
        self._source.used = True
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

    async def apull(self) -> Any:
        self._thread = self._thread or await open_thread("source")
        pull = self._pull = self._pull or self._thread.submit(self._input.pull)
        await until_done(pull)
        self._pull = None
        return pull.result()

    async def aclose(self) -> None:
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


class Composite(abc.ABC):
    """A stream over other sources: async if any of them is, and blocking otherwise."""

    def __init__(self, sources: Sequence[Member]) -> None:
        inner = [each.source._depth for each in sources if isinstance(each.source, Composite)]
        # Part of every random key, or nested streams with one seed would make the same draws.
        self._depth: int = 1 + max(inner, default=0)

    @abc.abstractmethod
    def _prepare(self, epoch: int, seed: int) -> tuple[Pulls, list[Input]]: ...

    def at_epoch(self, epoch: int, seed: int) -> Iterator[Sample] | AsyncIterator[Sample]:
        """One pass. Closing it closes the iterators of the sources inside."""
        pulls, inputs = self._prepare(epoch, seed)
        kind = _AsyncPass if any(each.is_async for each in inputs) else _BlockingPass
        return kind(pulls, inputs)

    def __iter__(self) -> Iterator[Sample]:
        records = self.at_epoch(0, 0)
        if isinstance(records, AsyncIterator):
            raise TypeError(f"This {type(self).__name__} holds an async source: use `async for`.")
        return records

    def __aiter__(self) -> AsyncIterator[Sample]:
        return _AsyncPass(*self._prepare(0, 0))
