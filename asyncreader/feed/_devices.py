"""One batch for each of several devices."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Generic, TypeVar

import numpy as np

from ..base.errors import ConfigError
from ._errors import FeedError

T = TypeVar("T")


class PerDevice(Generic[T]):
    """Groups consecutive batches into lists of `count`, in which batch k is for device k.

    It is iterated as `batches` is, with `for` or `async for`. Batches left over at the end raise
    a `FeedError`, after every full group, unless `drop_last` is true.
    """

    def __init__(
        self, batches: Iterable[T] | AsyncIterable[T], count: int, *, drop_last: bool = False
    ) -> None:
        if not isinstance(count, int | np.integer) or count < 1:
            raise ConfigError(f"the device count is an integer from 1 up, not {count!r}")
        self._batches = batches
        self._count = count
        self._drop_last = drop_last

    def __iter__(self) -> Iterator[list[T]]:
        if not isinstance(self._batches, Iterable) and isinstance(self._batches, AsyncIterable):
            raise TypeError("these batches are asynchronous: use `async for`")
        return _Groups(self, iter(self._batches))

    def __aiter__(self) -> AsyncIterator[list[T]]:
        if not isinstance(self._batches, AsyncIterable):
            raise TypeError("these batches are not asynchronous: use `for`")
        return _AsyncGroups(self, aiter(self._batches))


class _Partial(Generic[T]):
    """The group being filled. It outlives a cancelled or failed wait, as no generator would."""

    def __init__(self, plan: PerDevice[T]) -> None:
        self._plan = plan
        self._held: list[T] = []

    def _is_short(self) -> bool:
        return len(self._held) < self._plan._count

    def _take(self) -> list[T]:
        group, self._held = self._held, []
        return group

    def _finish(self) -> None:
        if (left := len(self._take())) and not self._plan._drop_last:
            raise FeedError(
                f"the last batches are left over: {left} for {self._plan._count} devices. "
                "Pass drop_last=True to drop them"
            ) from None


class _Groups(_Partial[T], Iterator[list[T]]):
    def __init__(self, plan: PerDevice[T], batches: Iterator[T]) -> None:
        super().__init__(plan)
        self._batches = batches

    def __next__(self) -> list[T]:
        try:
            while self._is_short():
                self._held.append(next(self._batches))
        except StopIteration:
            self._finish()
            raise
        return self._take()


class _AsyncGroups(_Partial[T], AsyncIterator[list[T]]):
    def __init__(self, plan: PerDevice[T], batches: AsyncIterator[T]) -> None:
        super().__init__(plan)
        self._batches = batches

    async def __anext__(self) -> list[T]:
        try:
            while self._is_short():
                self._held.append(await anext(self._batches))
        except StopAsyncIteration:
            self._finish()
            raise
        return self._take()
