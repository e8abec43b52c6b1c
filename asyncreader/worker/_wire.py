"""What a worker process and its host agree on.

They talk in frames over a socket. They also share a small file, the *progress page*: the worker
notes there which item it is on, which costs no system call and can be read after its death, and
Python's fault handler writes stacks behind that.
"""

from __future__ import annotations

import enum
import struct

# An import error goes to the page, so that the caller gets one message, not one per worker.
# Workers fill every CPU, from their imports on, and must not push the host or its training off it.
# Closed standard streams are opened first, or the arena's descriptor would take their place.
# Imports leave next to no garbage, and looking for it would take a tenth of their time.
BOOT = """\
import contextlib, gc, os, sys  # asyncreader worker
gc.disable()
with contextlib.suppress(OSError, AttributeError):
    os.nice(5)
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
while (fd := os.open(os.devnull, os.O_RDWR)) < 3:
    os.set_inheritable(fd, True)
os.close(fd)
numbers, sys.path[:], sys.argv[1:] = [int(n) for n in sys.argv[1:5]], sys.argv[5:], []
try:
    from asyncreader.worker._main import main
except BaseException:
    import traceback
    os.write(numbers[1], traceback.format_exc().encode())
    os._exit(1)
gc.freeze()
gc.enable()
main(*numbers)
"""


class Frame(enum.IntEnum):
    READY = 0
    ANSWER = 1
    INSTALL = 2
    FORGET = 3
    JOB = 4


HEADER = struct.Struct("=BqqQ")  # Frame, program key, job number, bytes that follow.
WORD = struct.Struct("=q")
PROGRESS = struct.Struct("=qq")  # The page's first two words.
PAGE_BYTES = 4096


def withdrawal_word(number: int) -> int:
    """The word of the page that equals `number` once that job is withdrawn."""
    return 8 + number % 256
