"""One pass over a reader, converting each item."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator
from typing import Any

from asyncreader import ConfigError
from asyncreader.feed import FeedError


def check_reader(name: str, reader: Any) -> None:
    if not callable(reader):
        raise ConfigError(
            f"{name} is a function that starts a pass, not {type(reader).__name__}: "
            "pass the function without calling it"
        )


def _convert(convert: Callable[[Any], Any], item: Any, step: int) -> Any:
    try:
        return convert(item)
    except FeedError as error:
        error.add_note(f"At step {step} of the pass.")
        raise


def converted(items: Iterable[Any], convert: Callable[[Any], Any]) -> Iterator[Any]:
    for step, item in enumerate(items):
        yield _convert(convert, item, step)


class AsyncConverted(AsyncIterator[Any]):
    """Converts in a thread. After a cancelled wait, the next one gets the same item."""

    def __init__(
        self, items: AsyncIterable[Any], convert: Callable[[Any], Any], *, source: object
    ) -> None:
        self._items = aiter(items)
        self._convert = convert
        self._source = source
        self._step = 0
        self._pending: asyncio.Future[Any] | None = None

    async def __anext__(self) -> Any:
        if self._pending is None:
            item = await anext(self._items)
            self._pending = asyncio.get_running_loop().run_in_executor(
                None, _convert, self._convert, item, self._step
            )
            self._step += 1
        await asyncio.wait([self._pending])  # Unlike a plain await, this never cancels it.
        finished, self._pending = self._pending, None
        return finished.result()

    async def aclose(self) -> None:
        """End the pass, and the reader's generator with it."""
        if self._pending is not None:
            self._pending.cancel()
            self._pending = None
        if hasattr(self._source, "aclose"):
            await self._source.aclose()
