"""Crossings between threads and event loops.

Every thread here is a daemon: an executor's threads are joined at exit, so one read stuck in
the kernel would keep the program from ending.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def start_thread(name: str, target: Callable[..., object], *args: Any) -> threading.Thread:
    thread = threading.Thread(target=target, args=args, name=f"asyncreader-{name}", daemon=True)
    thread.start()
    return thread


def post(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> bool:
    """Call on `loop` from any thread. False if the loop has closed, and so nobody listens."""
    try:
        loop.call_soon_threadsafe(callback, *args)
    except RuntimeError:
        return False
    return True


def resolve(
    future: asyncio.Future[Any], value: Any = None, error: BaseException | None = None
) -> None:
    """Finish a future, unless its waiter has gone."""
    if future.done():
        return
    if error is None:
        future.set_result(value)
    else:
        future.set_exception(error)
        future.exception()  # A waiter cancelled meanwhile must not cause a log line.


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def in_thread(function: Callable[..., T], *args: Any) -> T:
    """Run rare blocking work off the loop. Cancelling abandons the thread."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[T] = loop.create_future()

    def run() -> None:
        try:
            post(loop, resolve, future, function(*args))
        except StopIteration as error:  # A future refuses to carry it.
            post(loop, resolve, future, None, RuntimeError(repr(error)))
        except BaseException as error:
            post(loop, resolve, future, None, error)

    start_thread("task", run)
    return await future


async def all_of(works: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Run side by side. The first error cancels the others, and is raised as it is.

    A cancelled TaskGroup would leave a reference cycle, which holds batch memory until the
    collector happens to run.
    """
    if len(works) <= 1:
        return [await work for work in works]
    tasks = [asyncio.create_task(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        await cancel_all(tasks)
        raise
    finally:
        del tasks


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    running = [task for task in tasks if task.cancel()]
    await asyncio.gather(*running, return_exceptions=True)


def frozen_seconds(gap: float) -> float:
    """How much of the gap between two of a watchdog's ticks the process spent suspended.

    That time, after Ctrl-Z or a job's suspension, must not count against anyone's deadline.
    """
    return gap if gap > 1.0 else 0.0


async def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """Poll for what gives no event: the end of a thread, or of a process on any platform."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + seconds
    while not condition() and loop.time() < deadline:
        await asyncio.sleep(0.001)


async def until_done(done: concurrent.futures.Future[Any], timeout: float | None = None) -> None:
    """Wait for another thread's future, without passing cancellation on to it."""
    loop = asyncio.get_running_loop()
    woken = loop.create_future()
    done.add_done_callback(lambda _: post(loop, resolve, woken))
    await asyncio.wait([woken], timeout=timeout)
