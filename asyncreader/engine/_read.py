"""The read stage: as many threads as the storage's latency calls for, and no more.

One thread reads cached files fastest, since several would fight over the GIL. So the stage
starts with one, doubles while a backlog queues behind reads that wait for storage, and halves
when they no longer do.
"""

from __future__ import annotations

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from .._errors import name_sample
from .._threads import frozen_seconds, post, resolve, start_thread, wait_until
from ..pool import stall_seconds
from ._load import Attempt, Loaded, Loader
from ._messages import Failure

logger = logging.getLogger("asyncreader")

_TICK_SECONDS = 0.01
_IDLE_SECONDS = 5.0
_WAIT_SECONDS = 0.00015  # A read that is off the CPU for longer has waited.
_WIDEN_BELOW = 0.6  # Shares of one CPU.
_NARROW_ABOVE = 0.3


class _Gauge:
    """Tells waiting for storage from waiting for a CPU or the GIL, over a stretch of reads."""

    def __init__(self) -> None:
        self.since = time.monotonic()
        self._cpu_seconds = 0.0
        self._reads = self._waits = 0

    def add(self, seconds: float, cpu_seconds: float) -> None:
        self._cpu_seconds += cpu_seconds
        self._reads += 1
        self._waits += seconds - cpu_seconds > _WAIT_SECONDS

    def storage_is_slow(self, cpu_share: float) -> bool:
        # On a busy host a few reads are preempted; and with many threads, all wait for the GIL.
        idle = self._cpu_seconds < cpu_share * (time.monotonic() - self.since)
        return idle and self._waits * 8 >= self._reads


class _Group:
    def __init__(self, size: int, future: asyncio.Future[list[Loaded]]) -> None:
        self.results: list[Any] = [None] * size
        self.left = size
        self.future = future


class _Hand:
    """One thread's read in progress."""

    __slots__ = ("abandoned", "attempt", "group", "place", "since", "warn_after")

    def __init__(self, attempt: Attempt, group: _Group, place: int) -> None:
        self.attempt, self.group, self.place = attempt, group, place
        self.since = time.monotonic()
        self.warn_after = 0.0
        self.abandoned = False


class Reads:
    def __init__(self, loader: Loader, concurrency: int, timeout: float | None) -> None:
        self._loader, self._most, self._timeout = loader, concurrency, timeout
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._work = threading.Condition(self._lock)
        self._queue: deque[tuple[Any, _Group, int]] = deque()
        self._hands: set[_Hand] = set()
        self._threads: list[threading.Thread] = []
        self._serving = 0
        self._width = 1
        self._gauge = _Gauge()
        self._tick: asyncio.TimerHandle | None = None

    def fetch(self, keys: Sequence[Any], *, urgent: bool) -> asyncio.Future[list[Loaded]]:
        """Load records, or indices of the source. Urgent ones pass the queue."""
        group = _Group(len(keys), self._loop.create_future())
        work = [(key, group, place) for place, key in enumerate(keys)]
        with self._lock:
            if not self._queue and not self._hands:
                self._gauge = _Gauge()
            (self._queue.extendleft if urgent else self._queue.extend)(work)
        self._wake()
        if self._tick is None:
            self._tick = self._loop.call_later(_TICK_SECONDS, self._watch)
        return group.future

    async def close(self) -> None:
        """A thread stuck in the kernel is left behind, holding the lease on its buffer."""
        with self._lock:
            self._loader.closed.set()
            self._queue.clear()
            self._work.notify_all()
        if self._tick is not None:
            self._tick.cancel()
        await wait_until(lambda: not any(thread.is_alive() for thread in self._threads), 0.1)

    def _wake(self) -> None:
        with self._lock:
            wanted = min(self._width, len(self._hands) + len(self._queue))
            self._work.notify(max(0, wanted - len(self._hands)))
            missing = max(0, wanted - self._serving)
            self._serving += missing
        if missing:
            self._threads = [thread for thread in self._threads if thread.is_alive()]
            self._threads += [start_thread("read", self._serve) for _ in range(missing)]

    def _serve(self) -> None:
        cpu = time.thread_time()
        while hand := self._next():
            result: Loaded | BaseException
            try:
                result = self._loader.load(hand.attempt)
            except BaseException as error:
                result = error
            cpu, before = time.thread_time(), cpu
            with self._lock:
                if hand.abandoned:
                    return
                self._gauge.add(time.monotonic() - hand.since, cpu - before)
                self._hands.remove(hand)
                if not (self._queue or self._hands or self._gauge.storage_is_slow(_NARROW_ABOVE)):
                    self._width = max(1, self._width // 2)
                done = self._record(hand, result)
            if done:
                post(self._loop, self._finish, hand.group)
            del hand, result  # An idle thread must hold no memory.

    def _next(self) -> _Hand | None:
        with self._lock:
            while not self._loader.closed.is_set():
                if not self._queue or len(self._hands) >= self._width:
                    if not self._work.wait(_IDLE_SECONDS) and not self._queue:
                        self._serving -= 1
                        break
                elif self._queue[0][1].future.done():
                    self._queue.popleft()
                else:
                    key, group, place = self._queue.popleft()
                    self._hands.add(hand := _Hand(Attempt(key), group, place))
                    return hand
        return None

    def _record(self, hand: _Hand, result: Loaded | BaseException) -> bool:
        hand.group.results[hand.place] = result
        hand.group.left -= 1
        return hand.group.left == 0

    def _finish(self, group: _Group) -> None:
        results, group.results = group.results, []
        error = next((result for result in results if type(result) is not Loaded), None)
        resolve(group.future, results, error)

    def _watch(self) -> None:
        now = time.monotonic()
        frozen = frozen_seconds(now - self._tick.when()) if self._tick else 0.0
        with self._lock:
            for hand in self._hands:
                hand.since = min(now, hand.since + frozen)
            backlog = self._queue and len(self._hands) >= self._width
            if backlog and now - self._gauge.since >= _TICK_SECONDS / 2:
                if self._gauge.storage_is_slow(_WIDEN_BELOW):
                    self._width = min(self._most, self._width * 2)
                self._gauge = _Gauge()
            stalled = [
                hand for hand in list(self._hands) if self._is_stalled(hand, now - hand.since)
            ]
            busy = bool(self._queue or self._hands)
        for hand in stalled:
            key = hand.attempt.key
            name = name_sample(hand.attempt.path, key if type(key) is int else None)
            logger.warning("The read stage has spent %.0f s on %s.", now - hand.since, name)
        self._wake()
        self._tick = self._loop.call_later(_TICK_SECONDS, self._watch) if busy else None

    def _is_stalled(self, hand: _Hand, waited: float) -> bool:
        """Whether to warn of it. Past a timeout, its thread is written off instead."""
        if self._timeout is None:
            if waited < max(stall_seconds(), hand.warn_after):
                return False
            hand.warn_after = waited * 3
            return True
        if waited > self._timeout:
            hand.abandoned = True
            self._hands.remove(hand)
            self._serving -= 1
            if self._record(hand, Loaded(hand.attempt.path, timed_out(self._timeout), [])):
                self._loop.call_soon(self._finish, hand.group)
        return False


def timed_out(timeout: float) -> Failure:
    return Failure(f"reading it was stuck for over {timeout:g} s (sample_timeout)", "read")
