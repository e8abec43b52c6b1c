"""What runs on the cluster's nodes.

An actor notes its progress on a *board*, a nameless file, where Python's fault handler also
writes stacks. Another process on its node reads it, so a transform that holds the GIL for ever
is found too, and an unreachable node is never taken for a stuck sample.
"""

from __future__ import annotations

import faulthandler
import importlib.metadata
import mmap
import os
import pickle
import platform
import signal
import struct
import tempfile
import time
import uuid
from typing import Any, NamedTuple

import cloudpickle
import cv2
import numpy as np
import PIL
import simplejpeg
from numpy.typing import NDArray

from asyncreader.pool import IDLE, INSTALLING, JobError, Memory, Progress, Runtime

from ._connection import connected_ray

_BOARD = struct.Struct("=qq16s")  # Job, item, and a token that tells the actor from any other.
_STACK_BYTES = 1 << 14
_STACK_SECONDS = 0.1

Packed = NDArray[np.uint8]


def pack(value: Any) -> Packed:
    """Ray hands an array over without copying it, and needs to know nothing of what is inside."""
    return np.frombuffer(cloudpickle.dumps(value), np.uint8)


def unpack(packed: Packed) -> Any:
    """Arrays come out writable, and hold nothing of Ray's object store."""
    return pickle.loads(packed.data)


def versions() -> dict[str, str]:
    """Of everything that the bits of a batch depend on."""
    try:
        ours = importlib.metadata.version("asyncreader")
    except importlib.metadata.PackageNotFoundError:
        ours = "(a checkout)"
    return {
        "Python": platform.python_version(),
        "asyncreader": ours,
        "NumPy": np.__version__,
        "OpenCV": cv2.__version__,
        "Pillow": PIL.__version__,
        "simplejpeg": simplejpeg.__version__,
    }


class Address(NamedTuple):
    host: str
    node: str
    pid: int
    board_fd: int
    token: bytes


class ReaderWorker:
    """The actor. Ray runs its calls one at a time, in the order in which they were made."""

    def __init__(self) -> None:
        cv2.setNumThreads(0)
        self._token = uuid.uuid4().bytes
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._file.write(_BOARD.pack(0, IDLE, self._token))
        self._board = memoryview(mmap.mmap(self._file.fileno(), _BOARD.size)).cast("q")
        self._runtime = Runtime(self._begin, own_process=True)
        faulthandler.register(signal.SIGUSR1, self._file, all_threads=False)

    def greet(self) -> tuple[Address, dict[str, str]]:
        node = connected_ray().get_runtime_context().get_node_id()
        here = Address(platform.node(), node, os.getpid(), self._file.fileno(), self._token)
        return here, versions()

    def install(self, key: int, program: bytes) -> None:
        self._board[1], self._board[0] = INSTALLING, 0
        self._runtime.install(key, pickle.loads(program), Memory(None))
        self._board[1] = IDLE

    def forget(self, key: int) -> None:
        self._runtime.forget(key).close()

    def run(self, key: int, number: int, job: Packed) -> Packed:
        self._board[0] = number
        try:
            return pack(self._runtime.run(key, unpack(job)))
        except Exception as error:
            return pack(JobError.of(error))
        finally:
            self._board[1] = IDLE

    def _begin(self, item: int) -> None:
        self._board[1] = item


def look_at(actor: Address) -> tuple[Progress, str]:
    """Runs as a task on the actor's node. Returns its progress and its stack."""
    with open(f"/proc/{actor.pid}/fd/{actor.board_fd}", "rb", buffering=0) as board:
        if _BOARD.unpack(board.read(_BOARD.size))[2] != actor.token:
            raise ProcessLookupError(f"process {actor.pid} is no longer the actor")
        board.seek(0, os.SEEK_END)
        os.kill(actor.pid, signal.SIGUSR1)
        time.sleep(_STACK_SECONDS)
        stack = board.read(_STACK_BYTES).decode(errors="replace").strip()
        job, item, _ = _BOARD.unpack(os.pread(board.fileno(), _BOARD.size, 0))
    return Progress(job, item), stack
