"""Descriptors for what a host and its workers share.

None is ever 0, 1 or 2. In a program whose standard streams are closed, the kernel would hand
those out, and a library's warning would be written into a batch or a message.
"""

from __future__ import annotations

import os
import socket
import tempfile

from ..base import host
from ._mapping import libc

_MFD_CLOEXEC = 1


def duplicate(fd: int) -> int:
    import fcntl  # Not on Windows, which shares no descriptors.

    return fcntl.fcntl(fd, fcntl.F_DUPFD_CLOEXEC, 3)


def open_file() -> int:
    """A file with no name, so nothing can be left behind. A memfd is not bound by /dev/shm."""
    # From libc, since conda's Python is built without os.memfd_create. Old sandboxes refuse it.
    create = getattr(libc(), "memfd_create", None) if host.LINUX else None
    if create is not None and (fd := create(b"asyncreader", _MFD_CLOEXEC)) >= 0:
        try:
            return duplicate(fd)
        finally:
            os.close(fd)
    with tempfile.TemporaryFile() as file:
        return duplicate(file.fileno())


def socket_pair() -> tuple[socket.socket, socket.socket]:
    one, other = socket.socketpair()
    with one, other:
        first = socket.socket(fileno=duplicate(one.fileno()))
        try:
            return first, socket.socket(fileno=duplicate(other.fileno()))
        except OSError:
            first.close()
            raise
