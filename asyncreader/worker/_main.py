"""A worker process's main loop."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import mmap
import os
import pickle
import signal
import socket
import time

import cloudpickle
import cv2

from ..aio.threads import start_thread
from ..core.sharing import IDLE, INSTALLING
from ..memory import Memory
from ._runtime import JobError, Runtime, Withdrawn
from ._wire import HEADER, PAGE_BYTES, Frame, withdrawal_word

_PR_SET_PDEATHSIG = 1


def main(socket_fd: int, page_fd: int, parent: int, linux: int) -> None:
    die_with(parent, bool(linux))
    cv2.setNumThreads(0)
    serve(socket_fd, page_fd)
    os._exit(0)


def serve(socket_fd: int, page_fd: int) -> None:
    """Runs jobs until the host hangs up."""
    for fd in (socket_fd, page_fd):
        os.set_inheritable(fd, False)
    faulthandler.enable(page_fd, all_threads=False)
    faulthandler.register(signal.SIGUSR1, page_fd, all_threads=False)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    page = memoryview(mmap.mmap(page_fd, PAGE_BYTES)).cast("q")
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(socket.socket(fileno=socket_fd), page)


def die_with(parent: int, linux: bool) -> None:
    # The signal needs no GIL, so it also ends a worker stuck in C. It follows the thread that
    # started us, which must therefore outlive its workers.
    signalled = linux and ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL)) == 0

    def watch() -> None:
        # A pipe would stay open in any forked copy of the parent.
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(0)

    if not signalled or os.getppid() != parent:
        start_thread("lifeline", watch)


def _serve(channel: socket.socket, page: memoryview) -> None:
    def begin(item: int) -> None:
        if page[withdrawal_word(page[0])] == page[0]:
            raise Withdrawn
        page[1] = item

    channel.setblocking(True)
    runtime = Runtime(begin, own_process=True)
    _send(channel, Frame.READY, b"")
    while True:
        header, fds, _, _ = socket.recv_fds(channel, HEADER.size, 1)
        kind, key, number, size = HEADER.unpack(
            header + _receive(channel, HEADER.size - len(header))
        )
        if kind == Frame.INSTALL:
            page[1] = INSTALLING
            os.set_inheritable(fds[0], False)
            runtime.install(key, pickle.loads(_receive(channel, size)), Memory(fds[0]))
            page[1] = IDLE
        elif kind == Frame.FORGET:
            runtime.forget(key).close()
        else:
            page[0] = number
            answer = _answer(runtime, key, _receive(channel, size))
            page[1] = IDLE
            _send(channel, Frame.ANSWER, answer)


def _answer(runtime: Runtime, key: int, job: bytearray) -> bytes:
    answer: bytes
    try:
        answer = cloudpickle.dumps(runtime.run(key, pickle.loads(job)))
    except BaseException as error:
        answer = pickle.dumps(JobError.of(error))
    return answer


def _send(channel: socket.socket, kind: Frame, payload: bytes) -> None:
    channel.sendall(HEADER.pack(kind, 0, 0, len(payload)) + payload)


def _receive(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data
