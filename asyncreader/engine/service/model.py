"""Calls a user's model, a limited number of batches at a time, and none for too long."""

from __future__ import annotations

import inspect
import logging
import math
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import anyio

from ...aio.threads import Loop, LoopCall, Notifier, OwnThread, close_thread, open_thread
from ...base.errors import QueueFull, ReaderError, as_exception
from ...data.batch import Batch
from ...pool import WARM_UP_SECONDS
from .rows import split

logger = logging.getLogger("asyncreader")

_STUCK = "The Batcher has a model that is stuck. Try again later."
_START_SECONDS, _CLOSE_SECONDS, _LOOK_SECONDS = 0.002, 0.3, 0.25
_UNWANTED_SECONDS, _UNWANTED_TIMES = 5.0, 10  # The latter, of the longest call that has worked.


@dataclass(eq=False)
class _ModelVersion:
    function: Callable[[Batch], Any]
    token: object = field(default_factory=object)  # Unlike the version, it keeps no model alive.
    row_lists: set[str] = field(default_factory=set)
    longest: float | None = None  # Seconds, of the calls that have worked.


@dataclass(eq=False)
class ModelThread:
    """It also waits for an async model's calls."""

    own: OwnThread
    is_taken: bool = True
    call: LoopCall[Any] | None = None  # Until that has returned.
    overdue: object = None  # The token of that call's version, once it has been given up.


class Model:
    """A blocking model gets the same few threads: frameworks keep costly state for each."""

    def __init__(
        self, function: Callable[[Batch], Any], concurrency: int, timeout: float | None
    ) -> None:
        self._version, self._concurrency = _ModelVersion(function), concurrency
        self._timeout = timeout or math.inf
        self._threads: list[ModelThread] = []
        self._changed = Notifier()

    @property
    def stuck_calls(self) -> int:
        return sum(self._is_stuck(thread) for thread in self._threads)

    @property
    def free_of_stuck(self) -> int:
        """How many calls can be made at once. Stuck ones of an earlier model hold up nothing."""
        ours = (one for one in self._threads if one.overdue is self._version.token)
        return self._concurrency - sum(map(self._is_stuck, ours))

    @property
    def is_stuck(self) -> bool:
        return self.free_of_stuck <= 0

    def swap(self, function: Callable[[Batch], Any]) -> None:
        """From any thread."""
        self._version = _ModelVersion(function)
        self._changed.notify()

    async def free_thread(self) -> ModelThread | Exception:
        """To be given back. An error if there will be none."""

        def in_use() -> list[ModelThread]:
            ours = (one for one in self._threads if one.overdue in (None, self._version.token))
            return [thread for thread in ours if thread.is_taken or thread.call]

        await self._changed.until(lambda: len(in_use()) < self._concurrency or self.is_stuck)
        if self.is_stuck:
            return QueueFull(_STUCK)
        for thread in self._threads:
            if not (thread.is_taken or thread.call):
                thread.is_taken, thread.overdue = True, None
                return thread
        try:
            self._threads.append(ModelThread(await open_thread("model")))
        except ReaderError as error:
            return error
        return self._threads[-1]

    def give_back(self, thread: ModelThread | Exception) -> None:
        if isinstance(thread, ModelThread):
            thread.is_taken = False
            self._changed.notify()

    async def warm_up(self, batch: Batch, loop: Loop | None) -> None:
        outcome: object = await self.free_thread()
        if isinstance(thread := outcome, ModelThread):
            outcome = await self.rows(thread, batch, loop, lambda: True, WARM_UP_SECONDS)
            self.give_back(thread)
        if isinstance(outcome, Exception):
            raise outcome

    async def rows(
        self,
        thread: ModelThread,
        batch: Batch,
        loop: Loop | None,
        is_wanted: Callable[[], bool],
        least_timeout: float = 0,
    ) -> list[Any] | Exception:
        """Each row's output, or what went wrong. An async model runs on `loop`."""
        if thread.call is not None:  # The other half of a batch has just been given up.
            return QueueFull(_STUCK)
        version, began, outcome = self._version, time.monotonic(), list[Any]()
        call = thread.call = LoopCall(loop, "The model")
        started = threading.Event()
        thread.own.post(started.set)
        thread.own.post(self._run, version, batch, thread, outcome)
        # Waiting hands it the GIL, which it might not get until this loop's next lull.
        started.wait(_START_SECONDS)
        timeout, seconds = max(self._timeout, least_timeout), time.monotonic() - began
        while not outcome and seconds < timeout:
            await self._wait(lambda: outcome, min(_LOOK_SECONDS, timeout - seconds))
            seconds = time.monotonic() - began
            # A first call may be loading the model, which it would have to begin again.
            usual = max(_UNWANTED_SECONDS, _UNWANTED_TIMES * (version.longest or math.inf))
            if seconds > usual and not is_wanted():
                call.cancel()
        if outcome:
            if isinstance(result := outcome.pop(), list):
                version.longest = max(seconds, 0.9 * (version.longest or 0))
            taken: list[Any] | Exception = result
            return taken
        call.cancel()
        await self._wait(lambda: outcome, _CLOSE_SECONDS)
        if not outcome:
            thread.overdue = version.token
            logger.error("A call of the model is stuck, and cannot be stopped.")
        return ReaderError(f"The model took over {timeout:g} s (model_timeout).")

    async def close(self) -> None:
        """A blocking call cannot be stopped: its thread ends when it returns."""
        for thread in self._threads:
            if call := thread.call:
                call.cancel()
        deadline = time.monotonic() + _CLOSE_SECONDS
        for thread in self._threads:
            await close_thread(thread.own, max(0.02, deadline - time.monotonic()))

    @staticmethod
    def _is_stuck(thread: ModelThread) -> bool:
        return thread.overdue is not None and thread.call is not None

    async def _wait(self, condition: Callable[[], object], seconds: float) -> None:
        with anyio.move_on_after(seconds):
            await self._changed.until(condition)

    def _run(
        self, version: _ModelVersion, batch: Batch, thread: ModelThread, outcome: list[Any]
    ) -> None:
        result: list[Any] | Exception
        try:
            output = version.function(batch)
            if inspect.isawaitable(awaited := output) and thread.call is not None:
                output = thread.call.run(lambda: awaited)
            result = split(output, len(batch.indices), version.row_lists)
        except BaseException as error:
            result = as_exception(error, "The model")
        thread.call = None
        outcome.append(result)
        del result  # An error's traceback holds this frame.
        self._changed.notify()
