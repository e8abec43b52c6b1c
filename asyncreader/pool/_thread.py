"""A worker in a thread of this process. It cannot be killed, only left to finish its item."""

from __future__ import annotations

import asyncio
import queue
import sys
import traceback
from collections.abc import Callable
from typing import Any

from .._threads import post, start_thread
from ..memory import Memory
from ._worker import IDLE, Listener, Progress, Runtime, Withdrawn, Worker


class ThreadWorker(Worker):
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._runtime = Runtime(self._begin, own_process=False)
        self._job, self._item = 0, IDLE
        self._withdrawn: set[int] = set()
        self._killed = False
        self._thread = start_thread("worker", self._serve)
        self._loop.call_soon(listener.ready)

    def install(self, key: int, program: Any, memory: Memory) -> None:
        self._calls.put(lambda: self._runtime.install(key, program, memory))

    def forget(self, key: int) -> None:
        self._calls.put(lambda: self._runtime.forget(key))

    def submit(self, key: int, number: int, job: Any) -> None:
        self._calls.put(lambda: self._run(key, number, job))

    def withdraw(self, number: int) -> None:
        self._withdrawn = {other for other in self._withdrawn if other >= self._job} | {number}

    def progress(self) -> Progress:
        return Progress(self._job, self._item)

    async def stack(self) -> str:
        frame = sys._current_frames().get(self._thread.ident or 0)
        return "".join(traceback.format_stack(frame)) if frame else ""

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            self._calls.put(None)

    def ended(self) -> bool:
        return not self._thread.is_alive()

    def _serve(self) -> None:
        while not self._killed and (call := self._calls.get()):
            call()
            del call  # It holds the job's memory.
        post(self._loop, self._listener.lost, "was stopped")

    def _run(self, key: int, number: int, job: Any) -> None:
        self._job = number
        result = self._runtime.run(key, job)
        self._item = IDLE
        post(self._loop, self._listener.answered, result)

    def _begin(self, item: int) -> None:
        if self._killed or self._job in self._withdrawn:
            raise Withdrawn
        self._item = item
