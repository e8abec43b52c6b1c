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

from .._threads import start_thread
from ..memory import Memory
from ._wire import BOARD_BYTES, HEADER, Kind, withdrawal_word
from ._worker import IDLE, INSTALLING, JobError, Runtime, Withdrawn

_PR_SET_PDEATHSIG = 1
_NICENESS = 5


def main(socket_fd: int, board_fd: int, parent: int, linux: int) -> None:
    _die_with(parent, bool(linux))
    for fd in (socket_fd, board_fd):
        os.set_inheritable(fd, False)
    faulthandler.enable(board_fd, all_threads=False)
    faulthandler.register(signal.SIGUSR1, board_fd, all_threads=False)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    cv2.setNumThreads(0)
    with contextlib.suppress(OSError, AttributeError):
        # Workers fill every CPU, and must not push the host's loops or its training off theirs.
        os.nice(_NICENESS)
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    board = memoryview(mmap.mmap(board_fd, BOARD_BYTES)).cast("q")
    with contextlib.suppress(EOFError, ConnectionError):
        _serve(socket.socket(fileno=socket_fd), board)
    os._exit(0)


def _die_with(parent: int, linux: bool) -> None:
    # The signal needs no GIL, so it also ends a worker stuck in C. It follows the thread that
    # started us, which is the supervisor's and outlives its workers.
    signalled = linux and ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL)) == 0

    def watch() -> None:
        # A pipe would stay open in any forked copy of the parent.
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(0)

    if not signalled or os.getppid() != parent:
        start_thread("lifeline", watch)


def _serve(channel: socket.socket, board: memoryview) -> None:
    def begin(item: int) -> None:
        if board[withdrawal_word(board[0])] == board[0]:
            raise Withdrawn
        board[1] = item

    channel.setblocking(True)
    runtime = Runtime(begin, own_process=True)
    _send(channel, Kind.READY, b"")
    while True:
        header, fds, _, _ = socket.recv_fds(channel, HEADER.size, 1)
        kind, key, number, size = HEADER.unpack(
            header + _receive(channel, HEADER.size - len(header))
        )
        if kind == Kind.INSTALL:
            board[1] = INSTALLING
            os.set_inheritable(fds[0], False)
            runtime.install(key, pickle.loads(_receive(channel, size)), Memory(fds[0]))
            board[1] = IDLE
        elif kind == Kind.FORGET:
            runtime.forget(key).close()
        else:
            board[0] = number
            answer = _answer(runtime, key, _receive(channel, size))
            board[1] = IDLE
            _send(channel, Kind.ANSWER, answer)


def _answer(runtime: Runtime, key: int, job: bytearray) -> bytes:
    answer: bytes
    try:
        answer = cloudpickle.dumps(runtime.run(key, pickle.loads(job)))
    except Exception as error:
        answer = pickle.dumps(JobError.of(error))
    return answer


def _send(channel: socket.socket, kind: Kind, payload: bytes) -> None:
    channel.sendall(HEADER.pack(kind, 0, 0, len(payload)) + payload)


def _receive(channel: socket.socket, size: int) -> bytearray:
    data = bytearray(size)
    rest = memoryview(data)
    while rest:
        if not (count := channel.recv_into(rest)):
            raise EOFError
        rest = rest[count:]
    return data
