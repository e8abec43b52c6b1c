"""A worker in a thread of this process. It cannot be killed, only left to finish its item."""

from __future__ import annotations

import sys
import traceback
from typing import Any

from ..aio.threads import Loop, OwnThread
from ..core.sharing import IDLE, Progress
from ..memory import Memory
from ..worker import Runtime, Withdrawn
from ._worker import Listener, Worker


class ThreadWorker(Worker):
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._loop = Loop()
        self._runtime = Runtime(self._begin, own_process=False)
        self._job, self._item = 0, IDLE
        self._withdrawn: set[int] = set()
        self._killed = False
        self._calls = OwnThread("worker")
        self._loop.post(listener.ready)

    def install(self, key: int, program: Any, memory: Memory) -> None:
        self._calls.post(self._runtime.install, key, program, memory)

    def forget(self, key: int) -> None:
        self._calls.post(self._runtime.forget, key)

    def submit(self, key: int, number: int, job: Any) -> None:
        self._calls.post(self._run, key, number, job)

    def withdraw(self, number: int) -> None:
        self._withdrawn = {other for other in self._withdrawn if other >= self._job} | {number}

    def progress(self) -> Progress:
        return Progress(self._job, self._item)

    async def stack(self) -> str:
        frame = sys._current_frames().get(self._calls.thread.ident or 0)
        return "".join(traceback.format_stack(frame)) if frame else ""

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            self._calls.post(self._loop.post, self._listener.lost, "was stopped")
            self._calls.stop()

    def ended(self) -> bool:
        return not self._calls.thread.is_alive()

    def _run(self, key: int, number: int, job: Any) -> None:
        self._job = number
        result = self._runtime.run(key, job)
        self._item = IDLE
        self._loop.post(self._listener.answered, result)

    def _begin(self, item: int) -> None:
        if self._killed or self._job in self._withdrawn:
            raise Withdrawn
        self._item = item
