"""Crossings between threads and event loops, asyncio's and trio's alike.

Every thread here is a daemon: an executor's threads are joined at exit, so one read stuck in
the kernel would keep the program from ending.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import contextvars
import errno
import functools
import math
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from typing import Any, Generic, TypeVar

import anyio
import anyio._backends._asyncio  # anyio would import it on first use, and stall the user's loop.

from ..base.errors import ReaderError, as_exception
from .thread_cache import threads_of

T = TypeVar("T")

SHORTAGE_SECONDS = 10.0
"""A lack of threads, descriptors or memory is waited out for this long."""

_SHORTAGES = {errno.EMFILE, errno.ENFILE, errno.EAGAIN, errno.ENOMEM, errno.ENOBUFS}


class Loop:
    """A running event loop, as other threads see it."""

    def __init__(self) -> None:
        self._token = anyio.lowlevel.current_token()
        self._native: Any = self._token.native_token
        self._thread = threading.get_ident()
        self.context = contextvars.copy_context()  # Of the task that is asking.

    @classmethod
    def current(cls) -> Loop | None:
        try:
            return cls()
        except RuntimeError:
            return None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Loop) and other._native is self._native

    def __hash__(self) -> int:
        return id(self._native)

    @property
    def is_asyncio(self) -> bool:
        return isinstance(self._native, asyncio.AbstractEventLoop)

    def is_on_this_thread(self) -> bool:
        return threading.get_ident() == self._thread

    def is_running(self) -> bool:
        if isinstance(self._native, asyncio.AbstractEventLoop):
            return self._native.is_running()
        return self.post(bool)

    def post(self, callback: Callable[..., object], *args: Any) -> bool:
        """Call on the loop, from any thread. False if it has closed, and so nobody listens."""
        try:
            if isinstance(self._native, asyncio.AbstractEventLoop):
                # The caller's context may say that trio is running.
                self._native.call_soon_threadsafe(callback, *args, context=contextvars.Context())
            else:
                self._native.run_sync_soon(callback, *args)
        except RuntimeError:
            return False
        return True


class Notifier:
    """Lets any thread or task wait for a condition that another makes true."""

    def __init__(self) -> None:
        self._waiters: dict[Callable[[], object], Callable[[], object]] = {}

    def notify(self) -> None:
        """Call it after each change. It takes no lock, and tests the conditions on this thread."""
        for wake, condition in self._waiters.copy().items():
            if condition() and self._waiters.pop(wake, None):
                wake()

    def wait(self, condition: Callable[[], object], seconds: float = math.inf) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and (left := deadline - time.monotonic()) > 0:
            # A bare lock: Ctrl-C inside an Event's Python code can leave that Event broken.
            woken = threading.Lock()
            woken.acquire()
            self._waiters[woken.release] = condition
            try:
                if not condition():  # On Windows, Ctrl-C cannot break an endless wait.
                    woken.acquire(timeout=min(left, 1.0))
            finally:
                self._waiters.pop(woken.release, None)

    async def until(self, condition: Callable[[], object]) -> None:
        """Returns without yielding to the loop if the condition holds already."""
        while not condition():
            wake, woken = _wake_up()
            self._waiters[wake] = condition
            try:
                if not condition():
                    await woken()
            finally:
                self._waiters.pop(wake, None)


def _wake_up() -> tuple[Callable[[], object], Callable[[], Awaitable[object]]]:
    """A function for any thread to call, and one with which this task awaits that call."""
    if (loop := running_loop()) is None or asyncio.current_task(loop) is None:
        event = anyio.Event()
        return functools.partial(Loop().post, event.set), event.wait
    # The engine waits a dozen times a batch, and a bare future costs a third of an Event.
    future = loop.create_future()

    def wake() -> None:
        if running_loop() is not loop:
            with contextlib.suppress(RuntimeError):  # It has closed.
                loop.call_soon_threadsafe(wake)
        elif not future.done():
            future.set_result(None)

    return wake, lambda: future


class OwnThread:
    """Runs calls in order on one thread, for what keeps state on the thread that calls it."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self.thread = start_thread(name, self._serve)

    def post(self, function: Callable[..., object], *args: Any) -> None:
        """Safe under any lock, at exit and in a forked child. `function` must not raise."""
        self._calls.put(functools.partial(function, *args))

    def submit(self, function: Callable[..., T], *args: Any) -> concurrent.futures.Future[T]:
        """Cancelling drops a call that has not begun. Any other keeps its arguments to its end."""
        future: concurrent.futures.Future[T] = concurrent.futures.Future()
        self.post(_fulfil, future, function, args)
        return future

    def stop(self) -> None:
        """The thread ends after the calls that it has been given."""
        self._calls.put(None)

    def _serve(self) -> None:
        while (call := self._calls.get()) is not None:
            call()
            del call  # An idle thread must hold no batch.


def _fulfil(future: concurrent.futures.Future[T], function: Callable[..., T], args: Any) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)
            del future  # The traceback holds this frame, and a cycle would hold the arguments.


async def until_done(future: concurrent.futures.Future[Any]) -> None:
    """Wait for another thread's future, without passing cancellation on to it."""
    done = Notifier()
    future.add_done_callback(lambda _: done.notify())
    await done.until(future.done)


class LoopCall(Generic[T]):
    """User code that a thread runs as a task on `loop`; with none, on a loop of its own."""

    def __init__(self, loop: Loop | None, who: str) -> None:
        self._loop, self._who = loop, who
        self._cancelled = False
        self._running: tuple[Loop, Callable[[], object]] | None = None
        self.is_cleaning_up = False  # The task sets this, and `cancel` then leaves it alone.

    def run(self, function: Callable[[], Awaitable[T]]) -> T:
        """Blocks until the task has ended. Raises nothing but an `Exception`."""
        outcome: list[Any] = [None, ReaderError(f"{self._who} was cancelled, or its loop closed.")]

        async def guarded() -> None:
            with anyio.CancelScope() as scope:
                # A scope would also cancel each await of a `finally`, which asyncio code expects
                # to run.
                on_asyncio = isinstance((loop := Loop())._native, asyncio.AbstractEventLoop)
                task = asyncio.current_task() if on_asyncio else None
                self._running = loop, (task or scope).cancel
                if self._cancelled:
                    self.cancel()
                try:
                    outcome[:] = await function(), None
                except BaseException as error:  # SystemExit would end the user's loop.
                    outcome[1] = as_exception(error, self._who)

        with contextlib.suppress(RuntimeError, concurrent.futures.CancelledError):
            if self._loop is None:
                anyio.run(guarded)
            else:
                anyio.from_thread.run(guarded, token=self._loop._token)
        if outcome[1] is not None:
            raise outcome.pop()
        result: T = outcome[0]
        return result

    def cancel(self) -> None:
        """From any thread."""
        self._cancelled = True
        if self._running is not None:
            loop, cancel = self._running
            loop.post(lambda: self.is_cleaning_up or cancel())


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def start_thread(name: str, target: Callable[..., object], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name=f"asyncreader-{name}", daemon=True)
    thread.start()
    return thread


def is_shortage(error: BaseException) -> bool:
    """Whether the process is out of threads, descriptors or memory, which may pass."""
    if isinstance(error, OSError):
        return error.errno in _SHORTAGES
    return isinstance(error, MemoryError) or "can't start new thread" in str(error)


async def despite_shortage(attempt: Callable[[], Awaitable[T]]) -> T:
    deadline = time.monotonic() + SHORTAGE_SECONDS
    while True:
        try:
            return await attempt()
        except RuntimeError as error:
            if not is_shortage(error):
                raise
            if time.monotonic() > deadline:
                raise ReaderError(f"No thread could start for {SHORTAGE_SECONDS:g} s.") from error
        await anyio.sleep(0.05)


async def open_thread(name: str) -> OwnThread:
    async def start() -> OwnThread:
        return OwnThread(name)

    return await despite_shortage(start)


async def close_thread(own: OwnThread, seconds: float) -> None:
    """A thread that is stuck in a call ends when that returns."""
    own.stop()
    with anyio.CancelScope(shield=True):
        await wait_until(lambda: not own.thread.is_alive(), seconds)


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Run blocking work on one of this asyncio loop's threads. Cancelling abandons the thread."""

    def run() -> list[Any]:
        try:
            return [function(*args), None]
        except BaseException as error:
            return [None, as_exception(error, "A call")]

    async def hop() -> list[Any]:
        await anyio.lowlevel.checkpoint_if_cancelled()
        loop = asyncio.get_running_loop()
        future: asyncio.Future[list[Any]] = loop.create_future()
        threads_of(loop).submit(run, future)
        return await future

    try:
        outcome = await despite_shortage(hop)
    except RuntimeError:
        if threading.main_thread().is_alive():
            raise
        outcome = run()  # No thread can start in an exiting program.
    if outcome[1] is not None:
        raise outcome.pop()  # Not through a local, which would make a cycle with the traceback.
    result: T = outcome[0]
    return result


async def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """Poll for what gives no event: the end of a thread, or of a process on any platform."""
    with anyio.move_on_after(seconds):
        while not condition():
            await anyio.sleep(0.001)
