"""Calls a user's model, one batch at a time, and cuts its output into rows."""

from __future__ import annotations

import asyncio
import inspect
import queue
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeAlias

from .._batch import Batch
from .._errors import ReaderError, explain
from .._threads import post, resolve, start_thread, wait_until

_CLOSE_SECONDS = 0.3

_Call: TypeAlias = tuple[asyncio.Future[Any], Callable[..., Any], tuple[Any, ...]]


class Model:
    """A blocking model always gets the same thread: frameworks keep costly state for each."""

    def __init__(self, function: Callable[[Batch], Any]) -> None:
        self._function = function
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        self._loop = asyncio.get_running_loop()
        self._calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._thread = start_thread("model", self._serve)
        self._task: asyncio.Task[None] | None = None
        self._home: asyncio.AbstractEventLoop | None = None

    async def rows(self, batch: Batch, home: asyncio.AbstractEventLoop) -> list[Any]:
        """Not to be called again until it has returned. An async model runs on `home`."""
        count = len(batch.indices)
        if self._is_async:
            output = await self._on_loop(home, lambda: self._function(batch))
        else:
            begun = await self._on_thread(self._begin, batch, count)
            if not inspect.isawaitable(begun):
                return list(begun)
            output = await self._on_loop(home, lambda: begun)  # A lambda around an async function.
        return list(await self._on_thread(split, output, count))

    async def close(self) -> None:
        """A blocking call cannot be stopped: its thread ends when it returns."""
        self._calls.put(None)
        if self._home is not None and not post(self._home, self._interrupt):
            self._home = None
        await wait_until(lambda: not (self._thread.is_alive() or self._home), _CLOSE_SECONDS)

    def _begin(self, batch: Batch, count: int) -> Any:
        output = self._function(batch)
        return output if inspect.isawaitable(output) else split(output, count)

    def _on_thread(self, function: Callable[..., Any], *args: Any) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        self._calls.put((future, function, args))
        return future

    def _serve(self) -> None:
        while call := self._calls.get():
            self._run(*call)
            del call  # An idle thread must hold no batch.

    def _run(self, future: asyncio.Future[Any], function: Any, args: tuple[Any, ...]) -> None:
        try:
            post(self._loop, resolve, future, function(*args))
        except BaseException as error:
            post(self._loop, resolve, future, None, _plain(error))
        del future  # The error's traceback holds this frame.

    async def _on_loop(
        self, home: asyncio.AbstractEventLoop, start: Callable[[], Awaitable[Any]]
    ) -> Any:
        ending: list[Any] = [None, ReaderError("The model's task was cancelled.")]
        ended = asyncio.Event()

        async def run() -> None:
            try:
                ending[:] = await start(), None
            except (Exception, SystemExit) as error:
                ending[1] = _plain(error)

        def launch() -> None:
            self._task = home.create_task(run(), name="asyncreader model")
            self._task.add_done_callback(finish)

        def finish(_: object) -> None:
            self._task = self._home = None
            post(self._loop, ended.set)

        self._home = home
        if not post(home, launch):
            self._home = None
            raise ReaderError("The event loop of the async model has closed.")
        await ended.wait()
        if ending[1] is not None:
            raise ending.pop()
        return ending[0]

    def _interrupt(self) -> None:
        if self._task is not None:
            self._task.cancel()


def _plain(error: BaseException) -> Exception:
    """What can be raised in a caller without ending its loop or passing for a cancellation."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        return error
    plain = ReaderError(f"The model raised {explain(error)}.")
    plain.__cause__ = error
    return plain


def split(output: Any, count: int, name: str = "output") -> list[Any]:
    """Arrays, tensors and lists hold rows. Dicts and tuples hold several such outputs."""
    if isinstance(output, Mapping):
        columns = {key: split(part, count, f"{name}[{key!r}]") for key, part in output.items()}
        return [{key: column[row] for key, column in columns.items()} for row in range(count)]
    if isinstance(output, tuple) and any(_length(part) is not None for part in output):
        parts = [split(part, count, f"{name}[{place}]") for place, part in enumerate(output)]
        # Named tuples keep their names: Python's, and C's, which torch.topk returns.
        plain = type(output) if hasattr(output, "n_fields") else tuple
        make = getattr(output, "_make", plain)
        return [make(row) for row in zip(*parts, strict=True)]
    if (length := _length(output)) != count:
        found = f"is {type(output).__name__}, with no" if length is None else f"has {length}"
        raise ReaderError(
            f"The model's {name} {found} rows, but its batch has {count}. Return an array, a "
            "tensor or a list with one row for each record, or a tuple or dict of those."
        )
    return [_own(output[row]) for row in range(count)]


def _length(value: Any) -> int | None:
    if isinstance(value, str | bytes) or not hasattr(value, "__getitem__"):
        return None
    if hasattr(value, "shape") and len(value.shape) == 0:
        return None
    return len(value) if hasattr(value, "__len__") else None


def _own(row: Any) -> Any:
    """A view would hold the whole batch, and change if the model fills its buffer again."""
    if type(row) is dict:
        return {key: _own(part) for key, part in row.items()}
    if type(row) is tuple:
        return tuple(map(_own, row))
    copy = getattr(row, "clone", None) or getattr(row, "copy", None)
    return copy() if copy is not None and hasattr(row, "shape") else row
