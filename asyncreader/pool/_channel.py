"""The host's end of a worker's socket. Unlike an asyncio transport, it can pass descriptors."""

from __future__ import annotations

import array
import asyncio
import contextlib
import os
import socket
from collections import deque
from collections.abc import Callable

from ..memory import duplicate
from ..worker import HEADER, Frame

_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)
_PIECE_BYTES = 1 << 16


class Channel:
    def __init__(
        self,
        end: socket.socket,
        on_frame: Callable[[int, bytearray], None],
        on_close: Callable[[], None],
    ) -> None:
        end.setblocking(False)
        self._socket, self._on_frame, self._on_close = end, on_frame, on_close
        self._loop = asyncio.get_running_loop()
        self._incoming = bytearray()
        self._outgoing: deque[tuple[memoryview, int | None]] = deque()
        self._waiting_to_write = False
        self._closed = False
        self._loop.add_reader(end, self.receive)

    def send(
        self, kind: Frame, key: int, number: int = 0, payload: bytes = b"", fd: int | None = None
    ) -> None:
        if self._closed:
            return
        header = HEADER.pack(kind, key, number, len(payload))
        first, *rest = [header + payload] if len(payload) < _PIECE_BYTES else [header, payload]
        if fd is not None:
            # Sent at once, it needs no copy, for which the process may have no descriptor left.
            with contextlib.suppress(OSError):
                if not self._outgoing:
                    first, fd = first[self._send(first, fd) :], None
            fd = None if fd is None else duplicate(fd)  # Its owner may close it meanwhile.
        self._outgoing.append((memoryview(first), fd))
        self._outgoing.extend((memoryview(part), None) for part in rest)
        self._flush()

    def receive(self) -> bool:
        """Pass on the frames that have arrived. True if there may be more."""
        if self._closed:
            return False
        try:
            data = self._socket.recv(_PIECE_BYTES)
        except BlockingIOError:
            return False
        except OSError:
            data = b""
        if not data:
            self.close()
            self._on_close()
            return False
        self._incoming += data
        while len(self._incoming) >= HEADER.size:
            kind, _, _, size = HEADER.unpack_from(self._incoming)
            if len(self._incoming) < HEADER.size + size:
                break
            payload = self._incoming[HEADER.size : HEADER.size + size]
            del self._incoming[: HEADER.size + size]
            self._on_frame(kind, payload)
        return True

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._drop_outgoing()
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()

    def _flush(self) -> None:
        try:
            while self._outgoing:
                data, fd = self._outgoing[0]
                sent = self._send(data, fd)
                self._outgoing.popleft()
                if fd is not None:
                    os.close(fd)
                if sent < len(data):
                    self._outgoing.appendleft((data[sent:], None))
        except BlockingIOError:
            pass
        except OSError:
            # Usually the worker has died. If not, this makes it exit, so its jobs are redone.
            self._drop_outgoing()
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)
        if self._outgoing and not self._waiting_to_write:
            self._loop.add_writer(self._socket, self._flush)
        elif self._waiting_to_write and not self._outgoing:
            self._loop.remove_writer(self._socket)
        self._waiting_to_write = bool(self._outgoing)

    def _send(self, data: bytes | memoryview, fd: int | None) -> int:
        if fd is None:
            return self._socket.send(data, _NO_SIGPIPE)
        rights = socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", [fd])
        return self._socket.sendmsg([data], [rights], _NO_SIGPIPE)

    def _drop_outgoing(self) -> None:
        while self._outgoing:
            if (fd := self._outgoing.pop()[1]) is not None:
                os.close(fd)
