"""A fork of the host that does nothing but fork workers.

So a replacement starts from the same state as the first workers did, and the host forks only on
the thread, and at the moment, that its caller chose.
"""

from __future__ import annotations

import contextlib
import gc
import itertools
import logging
import multiprocessing
import os
import select
import signal
import socket
import struct
import traceback
from collections.abc import Callable
from multiprocessing.connection import wait
from typing import Any

from ..base import host
from ..base.errors import ReaderError
from ..memory import socket_pair
from ..worker import PROGRESS, WORD, die_with

# A worker's serial number, and then a signal for it. With descriptors, it is to be started, and
# the second number is its place in the pool.
_COMMAND = struct.Struct("=qq")
# The template notes these on a worker's progress page, since the host is not its parent.
_PID_AT, _STATUS_AT = PROGRESS.size, PROGRESS.size + WORD.size
_ENDED = 1000  # Added to an exit status, so that 0 means none yet.
_LOOK_SECONDS = 0.1


class Template:
    """`run` is each worker's main function. It takes its number, how many have had that number
    before it, and the descriptors of its socket and page.
    """

    def __init__(self, run: Callable[[int, int, int, int], None]) -> None:
        self._serials = itertools.count()
        self._socket, theirs = socket_pair()
        arguments = theirs, self._socket, os.getpid(), run
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve, args=arguments, daemon=True
        )
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._socket.close)
            self._process.start()
            on_failure.pop_all()
        # Before Python 3.13, Ctrl-C during a fork is lost in the hook that would release this lock.
        with contextlib.suppress(RuntimeError):
            logging._lock.release()  # type: ignore[attr-defined]
        self._is_closed = False

    def has_ended(self) -> bool:
        """It never writes, so only its end makes the socket readable."""
        if self._is_closed:
            return True
        (poller := select.poll()).register(self._socket, select.POLLIN)
        return bool(poller.poll(0))

    def fork(self, number: int, socket_fd: int, page: int) -> ForkedProcess:
        if self.has_ended():
            raise ReaderError("the process that forks them has ended.")
        serial = next(self._serials)
        socket.send_fds(self._socket, [_COMMAND.pack(serial, number)], [socket_fd, page])
        return ForkedProcess(self, serial, page)

    def send_signal(self, serial: int, number: int) -> None:
        """Only a parent can be sure that a pid has not been reused."""
        if not self.has_ended():
            with contextlib.suppress(OSError):
                self._socket.sendall(_COMMAND.pack(serial, number))

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._socket.close()
            self._process.kill()
            self._process.join(1.0)
            if self._process.exitcode is not None:
                self._process.close()


class ForkedProcess:
    def __init__(self, template: Template, serial: int, page: int) -> None:
        self._template, self._serial, self._page = template, serial, page
        self._status: int | None = None

    @property
    def pid(self) -> int:
        return self._word(_PID_AT)

    def poll(self) -> int | None:
        if self._status is None:
            if word := self._word(_STATUS_AT):
                self._status = word - _ENDED
            elif self._template.has_ended():  # Its workers die with it.
                self._status = -signal.SIGKILL
        return self._status

    def send_signal(self, number: int, /) -> None:
        if self.poll() is None:
            self._template.send_signal(self._serial, number)

    def _word(self, offset: int) -> int:
        return int(WORD.unpack(os.pread(self._page, WORD.size, offset))[0])


def _serve(
    commands: socket.socket, hosts_end: socket.socket, parent: int, run: Callable[..., None]
) -> None:
    hosts_end.close()
    leave_signals_to_the_host()
    # The script's handlers stay, for its workers, but must not run here.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGTERM})
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.freeze()  # Collecting would copy the host's pages, and run its garbage's finalizers.
    multiprocessing.current_process().daemon = False  # Or it could have no children.
    workers: dict[int, tuple[Any, int]] = {}
    numbers: list[int] = []
    # The death signal would follow the thread that forked us, which may end before the host.
    while os.getppid() == parent:
        sentinels = [process.sentinel for process, _ in workers.values()]
        is_asked = commands in wait([commands, *sentinels], _LOOK_SECONDS)
        for serial, (process, page) in list(workers.items()):
            if (status := process.exitcode) is not None:
                _note_end(page, status)
                workers.pop(serial)[0].close()
        if not is_asked:
            continue
        message, fds, _, _ = socket.recv_fds(commands, _COMMAND.size, 2)
        if not message:
            break
        serial, number = _COMMAND.unpack(message)
        if fds:
            if started := _fork(commands, run, number, numbers.count(number), *fds):
                workers[serial] = started, fds[1]
                numbers.append(number)
        elif serial in workers and workers[serial][0].exitcode is None:
            os.kill(workers[serial][0].pid, number)
    for process, _ in workers.values():
        process.kill()


def _fork(
    commands: socket.socket,
    run: Callable[..., None],
    number: int,
    earlier: int,
    socket_fd: int,
    page: int,
) -> Any:
    template = os.getpid()

    def main() -> None:
        commands.close()
        die_with(template, host.LINUX)
        run(number, earlier, socket_fd, page)

    process = multiprocessing.get_context("fork").Process(target=main, daemon=True)
    try:
        process.start()
    except OSError:
        os.write(page, traceback.format_exc().encode())
        _note_end(page, 1)
        return None
    finally:
        os.close(socket_fd)
    os.pwrite(page, WORD.pack(process.pid), _PID_AT)
    return process


def _note_end(page: int, status: int) -> None:
    os.pwrite(page, WORD.pack(status + _ENDED), _STATUS_AT)
    os.close(page)


def leave_signals_to_the_host() -> None:
    """Ctrl-C is for the host, and a script's handler for SIGTERM may save a checkpoint."""
    os.setpgid(0, 0)
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
