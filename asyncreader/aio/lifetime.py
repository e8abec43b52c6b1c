"""Blocks that run on an engine loop, and are entered and left from any thread or loop."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Generic, Self, TypeAlias, TypeVar

import anyio

from ..base.errors import ReaderError, first_error
from .thread_cache import threads_of
from .threads import Loop, Notifier, in_thread, start_thread

T = TypeVar("T")
Opener: TypeAlias = Callable[[], AbstractAsyncContextManager[T]]

logger = logging.getLogger("asyncreader")

_CLOSE_SECONDS = 5.0  # A backstop: every clean-up step has a much shorter deadline of its own.


class _EngineLoop(asyncio.SelectorEventLoop):
    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> Any:  # type: ignore[override]
        """For aiofiles: asyncio's own threads are joined at exit, even if a read is stuck."""
        return self.create_task(in_thread(func, *args))

    def close(self) -> None:
        super().close()
        threads_of(self).close()


class Lifetime(Generic[T]):
    """Holds an async block open on an engine loop, for callers on any thread or loop.

    The block runs inside `outer`'s, or on a new loop in a thread of its own. Its clean-up runs
    there too, so nothing that happens to the caller can interrupt it. It also ends when `owner`
    is collected or the program exits.
    """

    def __init__(self, owner: object, block: Opener[T], outer: Lifetime[Any] | None = None) -> None:
        self._block: Opener[T] | None = block
        self._pid = os.getpid()
        self._changed = Notifier()
        self._loop: Loop | None = None
        self._values: list[T] = []
        self._error: BaseException | None = None
        self._stopping = self._closed = False
        self._inner: deque[Lifetime[Any]] = deque()  # Waiting to be started on our loop.
        self._thread: threading.Thread | None = None
        self._finalizer = weakref.finalize(owner, self._abandon)
        try:
            if outer is None:
                self._thread = start_thread("engine", self._run_loop)
            else:
                outer._admit(self)
        except BaseException:  # After Ctrl-C it may be running, and nobody else knows of it.
            self._request_stop()
            raise

    @property
    def forked(self) -> bool:
        return os.getpid() != self._pid

    def wait_open(self) -> T:
        try:
            self._changed.wait(self._has_begun)
            return self._value()
        except BaseException:
            self.close()
            raise

    async def await_open(self) -> T:
        try:
            await self._changed.until(self._has_begun)
            return self._value()
        except BaseException:
            await self.aclose()
            raise

    def close(self) -> None:
        if self._request_stop():
            self._changed.wait(lambda: self._closed, _CLOSE_SECONDS)
            self._join()

    async def aclose(self) -> None:
        """Returns or raises only once all is closed, however often it is cancelled."""
        if not self._request_stop():
            return
        deadline, cancelled = anyio.current_time() + _CLOSE_SECONDS, None
        while not self._closed and anyio.current_time() < deadline:
            try:
                with anyio.CancelScope(deadline=deadline, shield=True):
                    await self._changed.until(lambda: self._closed)
            except asyncio.CancelledError as error:  # Task.cancel() passes through a shield.
                cancelled = error
        self._join()
        if cancelled is not None:
            raise cancelled

    def _has_begun(self) -> bool:
        return bool(self._values) or self._closed

    def _value(self) -> T:
        if self._values:
            return self._values[0]
        raise self._error or ReaderError("The pool was closed during start-up.")

    def _abandon(self) -> None:
        # The collector may run on any thread, so only an exiting program waits.
        if threading.main_thread().is_alive():
            self._request_stop()
        else:
            self.close()

    def _request_stop(self) -> bool:
        if is_ours := not self.forked:
            self._stopping = True
            if self._loop is not None:
                self._loop.post(self._changed.notify)
        self._finalizer.detach()  # Last, so that it stands in if Ctrl-C cuts this short.
        return is_ours

    def _join(self) -> None:
        if self._thread is not None and self._closed:
            self._thread.join()

    def _admit(self, inner: Lifetime[Any]) -> None:
        self._inner.append(inner)
        self._changed.notify()
        if self._closed:
            self._refuse_inner()

    def _refuse_inner(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._inner.popleft()._end()

    def _end(self) -> None:
        self._block, self._closed = None, True
        self._refuse_inner()
        self._changed.notify()

    def _run_loop(self) -> None:
        try:
            anyio.run(self._hold, backend_options={"loop_factory": _EngineLoop})
        except Exception as error:
            self._error = error
        finally:
            self._end()

    async def _run_inside(self) -> None:
        try:
            await self._hold()
        finally:
            self._end()

    async def _hold(self) -> None:
        self._loop = Loop()
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(self._keep_open)
                await self._changed.until(lambda: self._stopping)
                tasks.cancel_scope.cancel()
        except Exception as error:
            self._error = first_error(error)
            if self._values:
                logger.error("The engine has stopped.", exc_info=error)

    async def _keep_open(self) -> None:
        assert self._block is not None
        async with self._block() as value, anyio.create_task_group() as inner:
            self._values.append(value)
            self._changed.notify()
            while True:
                await self._changed.until(lambda: self._inner)
                inner.start_soon(self._inner.popleft()._run_inside)


class Openable(Generic[T]):
    """A context manager of both kinds, over a `Lifetime`. It can be entered again after exit."""

    _lifetime: Lifetime[T] | None = None
    _inside: T | None = None
    _is_awaited = False  # It is entered by `async with`, so the caller's loop is never blocked.

    def _open(self) -> Lifetime[T]:
        raise NotImplementedError

    def _begin(self, *, is_awaited: bool) -> Lifetime[T]:
        if self._lifetime is not None:
            raise ReaderError(f"This {type(self).__name__} is already open.")
        self._is_awaited = is_awaited
        self._lifetime = self._open()
        return self._lifetime

    def _leave(self) -> Lifetime[T] | None:
        lifetime, self._lifetime, self._inside = self._lifetime, None, None
        return lifetime

    def _entered(self) -> T:
        name = type(self).__name__
        if self._inside is None or self._lifetime is None:
            raise ReaderError(
                f"This {name} is not open. Use it inside `async with {name.lower()}:` or "
                f"`with {name.lower()}:`."
            )
        if self._lifetime.forked:
            raise ReaderError(f"This {name} was opened before a fork. Open a new one here.")
        return self._inside

    def __enter__(self) -> Self:
        lifetime = self._begin(is_awaited=False)
        try:
            self._inside = lifetime.wait_open()
        except BaseException:
            self._leave()
            raise
        return self

    async def __aenter__(self) -> Self:
        lifetime = self._begin(is_awaited=True)
        try:
            self._inside = await lifetime.await_open()
        except BaseException:
            self._leave()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        if lifetime := self._leave():
            lifetime.close()

    async def __aexit__(self, *_: object) -> None:
        if lifetime := self._leave():
            await lifetime.aclose()


def is_open(block: Openable[Any]) -> bool:
    return block._lifetime is not None


def leave_soon(block: Openable[Any]) -> None:
    """For a finalizer, which may run on the very thread that `__exit__` would wait for."""
    if lifetime := block._leave():
        lifetime._abandon()
