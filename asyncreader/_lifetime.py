"""Blocks that run on an engine loop, and are entered and left from anywhere."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Generic, Self, TypeVar

from ._errors import ReaderError
from ._threads import post, start_thread, until_done

T = TypeVar("T")

_CLOSE_SECONDS = 5.0  # A backstop: every clean-up step has a much shorter deadline of its own.


class Lifetime(Generic[T]):
    """Holds an async block open on an engine loop, for callers on any thread or loop.

    The block runs on `loop`, or on a new loop in a thread of its own. Its clean-up runs there
    too, so nothing that happens to the caller can interrupt it. It also ends when `owner` is
    collected or the program exits.
    """

    def __init__(
        self,
        owner: object,
        block: Callable[[], AbstractAsyncContextManager[T]],
        loop: asyncio.AbstractEventLoop | None = None,
    ) -> None:
        self.loop = loop or asyncio.SelectorEventLoop()
        self._pid = os.getpid()
        self._opened: concurrent.futures.Future[T] = concurrent.futures.Future()
        self._closed: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._task: asyncio.Task[None] | None = None
        self._stopping = False
        self._thread: threading.Thread | None = None
        self._finalizer = weakref.finalize(owner, self._abandon)
        if not post(self.loop, self._begin, block, loop is None):
            self._end()
        elif loop is None:
            self._thread = start_thread("engine", self._run_loop)

    @property
    def forked(self) -> bool:
        return os.getpid() != self._pid

    def wait_open(self) -> T:
        try:
            return self._opened.result()
        except BaseException:
            self.close()
            raise

    async def await_open(self) -> T:
        try:
            await until_done(self._opened)
            return self._opened.result()
        except BaseException:
            await self.aclose()
            raise

    def close(self) -> None:
        if self._request_stop():
            concurrent.futures.wait([self._closed], _CLOSE_SECONDS)
            self._join()

    async def aclose(self) -> None:
        """Returns or raises only once all is closed, however often it is cancelled."""
        if not self._request_stop():
            return
        clock = asyncio.get_running_loop().time
        deadline = clock() + _CLOSE_SECONDS
        cancelled = None
        while not self._closed.done() and clock() < deadline:
            try:
                await until_done(self._closed, deadline - clock())
            except asyncio.CancelledError as error:
                cancelled = error
        self._join()
        if cancelled is not None:
            raise cancelled

    def _abandon(self) -> None:
        # The collector may run on any thread, so only an exiting program waits.
        if threading.main_thread().is_alive():
            self._request_stop()
        else:
            self.close()

    def _request_stop(self) -> bool:
        self._finalizer.detach()
        return not self.forked and (post(self.loop, self._cancel) or self._thread is not None)

    def _join(self) -> None:
        if self._thread is not None and self._closed.done():
            self._thread.join()

    def _run_loop(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
                runner.get_loop().run_forever()
        finally:
            self._end()

    def _begin(self, block: Callable[[], AbstractAsyncContextManager[T]], own_loop: bool) -> None:
        self._task = self.loop.create_task(self._hold(block))
        self._task.add_done_callback(lambda _: self.loop.stop() if own_loop else self._end())

    async def _hold(self, block: Callable[[], AbstractAsyncContextManager[T]]) -> None:
        try:
            async with block() as value:
                self._opened.set_result(value)
                await self.loop.create_future()
        except Exception as error:
            with contextlib.suppress(concurrent.futures.InvalidStateError):
                self._opened.set_exception(error)
                return
            raise

    def _cancel(self) -> None:
        if self._task is not None and not self._stopping:
            self._stopping = True
            self._task.cancel()

    def _end(self) -> None:
        self._task = None
        if not self._opened.done():
            self._opened.set_exception(ReaderError("The pool was closed during start-up."))
        self._closed.set_result(None)


class Block(Generic[T]):
    """A context manager of both kinds, over a `Lifetime`. It can be entered again after exit."""

    _lifetime: Lifetime[T] | None = None
    _inside: T | None = None

    def _open(self) -> Lifetime[T]:
        raise NotImplementedError

    def _begin(self) -> Lifetime[T]:
        if self._lifetime is not None:
            raise ReaderError(f"This {type(self).__name__} is already open.")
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
        lifetime = self._begin()
        try:
            self._inside = lifetime.wait_open()
        except BaseException:
            self._leave()
            raise
        return self

    async def __aenter__(self) -> Self:
        lifetime = self._begin()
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
