"""A worker in a process of its own."""

from __future__ import annotations

import asyncio
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple, Protocol

import anyio

from ..aio.threads import start_thread, wait_until
from ..base import host
from ..core.sharing import IDLE, Progress
from ..memory import Memory, open_file, socket_pair
from ..worker import BOOT, PAGE_BYTES, PROGRESS, WORD, Frame, JobError, withdrawal_word
from ._channel import Channel
from ._worker import Listener, Worker

_ONE_THREAD = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "RAYON_NUM_THREADS")
# Without these, glibc gives each image's memory back to the kernel and faults it in again.
_KEEP_HEAP = {"MALLOC_MMAP_THRESHOLD_": str(128 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
# Otherwise `hash("cat")`, and the order of a set of strings, would differ from worker to worker.
_SAME_HASHES = {"PYTHONHASHSEED": "0"}


def search_path() -> list[str]:
    return [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]


class ProcessHandle(Protocol):
    """As much of `subprocess.Popen` as a worker needs."""

    @property
    def pid(self) -> int: ...

    def poll(self) -> int | None: ...

    def send_signal(self, number: int, /) -> None: ...


class Launched(NamedTuple):
    """A process that is starting, with the host's end of its socket and its progress page."""

    process: ProcessHandle
    socket: socket.socket
    page: int

    def discard(self) -> None:
        """For one that no `ProcessWorker` has taken over."""
        self.process.send_signal(signal.SIGKILL)
        self.socket.close()
        os.close(self.page)


def launch(start: Callable[[int, int], ProcessHandle]) -> Launched:
    """`start` is lent the descriptors of the worker's socket and page."""
    with ExitStack() as on_failure:
        page = open_file()
        on_failure.callback(os.close, page)
        os.write(page, PROGRESS.pack(0, IDLE).ljust(PAGE_BYTES, b"\0"))
        ours, theirs = socket_pair()
        on_failure.callback(ours.close)
        with theirs:
            process = start(theirs.fileno(), page)
        on_failure.pop_all()
    return Launched(process, ours, page)


def fresh_interpreter(socket_fd: int, page: int) -> ProcessHandle:
    """It is no fork of the host, and does not run the user's script."""
    numbers = (socket_fd, page, os.getpid(), int(host.LINUX))
    return subprocess.Popen(
        [sys.executable, "-u", "-c", BOOT, *map(str, numbers), *search_path()],
        stdin=subprocess.DEVNULL,
        pass_fds=numbers[:2],
        env=_KEEP_HEAP | _SAME_HASHES | os.environ | dict.fromkeys(_ONE_THREAD, "1"),
        # Ctrl-C is for the host to handle. Not a new session, to which Linux's autogroups would
        # give as much CPU as to the whole host.
        process_group=0,
    )


class ProcessWorker(Worker):
    _may_recover = True

    def __init__(self, listener: Listener, launched: Launched) -> None:
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._last = Progress(0, IDLE)
        self._ended = False
        self._reaping: asyncio.TimerHandle | None = None
        self._process, self._page = launched.process, launched.page
        self._channel = Channel(launched.socket, self._on_frame, self._on_hangup)

    def install(self, key: int, program: Any, memory: Memory) -> None:
        self._channel.send(Frame.INSTALL, key, payload=program, fd=memory.fd)

    def forget(self, key: int) -> None:
        self._channel.send(Frame.FORGET, key)

    def submit(self, key: int, number: int, job: Any) -> None:
        self._channel.send(Frame.JOB, key, number, pickle.dumps(job, 5))

    def withdraw(self, number: int) -> None:
        if not self._ended:
            os.pwrite(self._page, WORD.pack(number), withdrawal_word(number) * WORD.size)

    def progress(self) -> Progress:
        if not self._ended:
            self._last = Progress(*PROGRESS.unpack(os.pread(self._page, PROGRESS.size, 0)))
            # Something that the worker forked may hold the socket open after its death.
            if self._process.poll() is not None:
                self._loop.call_soon(self._reap)
        return self._last

    async def stack(self) -> str:
        if self._ended or self.is_suspended():
            return ""
        self._take_text()
        self._process.send_signal(signal.SIGUSR1)
        await wait_until(lambda: self._ended or os.fstat(self._page).st_size > PAGE_BYTES, 1.0)
        await anyio.sleep(0.02)  # It is written a word at a time.
        return "" if self._ended else self._take_text()

    def kill(self) -> None:
        self._process.send_signal(signal.SIGKILL)
        if self._reaping is None:
            self._reaping = self._loop.call_later(0.001, self._reap)

    def ended(self) -> bool:
        return self._ended

    def release(self) -> None:
        """A process with much memory, or with no core, can take long to die."""
        if not self._ended:
            self._ended = True
            self._channel.close()
            os.close(self._page)
            if isinstance(self._process, subprocess.Popen):  # Any other is not our child.
                start_thread("reaper", self._process.wait)

    def is_suspended(self) -> bool:
        if self._ended or not hasattr(os, "waitid"):
            return False
        with suppress(ChildProcessError):
            return bool(
                os.waitid(os.P_PID, self._process.pid, os.WSTOPPED | os.WNOHANG | os.WNOWAIT)
            )
        # It is another process's child. Its state follows its name, which is in brackets.
        with suppress(OSError), open(f"/proc/{self._process.pid}/stat", "rb") as status:
            return status.read().rpartition(b") ")[2].startswith(b"T")
        return False

    def _on_frame(self, kind: int, payload: bytearray) -> None:
        if kind == Frame.READY:
            self._listener.ready()
            return
        try:
            answer = pickle.loads(payload)
        except BaseException as error:
            answer = JobError.of(error)
        self._listener.answered(answer)

    def _on_hangup(self) -> None:
        # An exiting process has its status by now; one that only closed the socket must go too.
        self.kill()

    def _reap(self) -> None:
        if self._ended:
            return
        status = self._process.poll()
        if status is None:
            self._reaping = self._loop.call_later(0.002, self._reap)
            return
        while self._channel.receive():
            pass
        self._channel.close()
        self.progress()
        stack = self._take_text()
        self._ended = True
        os.close(self._page)
        self._listener.lost(_describe(status), stack=stack, hopeless=status >= 0)

    def _take_text(self) -> str:
        text = os.pread(self._page, 1 << 14, PAGE_BYTES)
        os.ftruncate(self._page, PAGE_BYTES)
        os.lseek(self._page, PAGE_BYTES, os.SEEK_SET)  # The worker shares this position.
        return text.decode(errors="replace").strip()


def _describe(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    if status == -signal.SIGKILL:
        return "was killed by SIGKILL, perhaps for lack of memory"
    names = {int(number): number.name for number in signal.Signals}
    return f"was killed by {names.get(-status, f'signal {-status}')}"
