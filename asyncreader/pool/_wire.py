"""What a worker process and its parent agree on.

They talk in frames over a socket. They also share a small file, the *board*: the worker notes
there which item it is on, which costs no system call and can be read after its death, and
Python's fault handler writes stacks behind that.
"""

from __future__ import annotations

import enum
import struct


class Kind(enum.IntEnum):
    READY = 0
    ANSWER = 1
    INSTALL = 2
    FORGET = 3
    JOB = 4


HEADER = struct.Struct("=BqqQ")  # Kind, program key, job number, bytes that follow.
WORD = struct.Struct("=q")
PROGRESS = struct.Struct("=qq")  # The board's first two words.
BOARD_BYTES = 4096


def withdrawal_word(number: int) -> int:
    """The word of the board that equals `number` once that job is withdrawn."""
    return 8 + number % 256
