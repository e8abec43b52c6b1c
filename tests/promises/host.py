"""A program that holds a door: `python -m tests.promises.host PROGRAM DOOR SOURCE FOLDER`."""

import contextlib
import logging
import os
import random
import signal
import sys
import threading
import warnings
from pathlib import Path

import numpy as np

from tests.engine.support import mapped_from_dev_shm

ROOT = Path(__file__).parents[2]


def global_state():
    return {
        "signal handlers": [signal.getsignal(number) for number in signal.valid_signals()],
        "blocked signals": signal.pthread_sigmask(signal.SIG_BLOCK, []),
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "import path": list(sys.path),
        "generators": (
            random.getstate(),
            np.random.get_state()[1].tolist(),
            np.random.get_state()[2],
        ),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "hooks": (sys.excepthook, threading.excepthook, sys.getswitchinterval()),
        "shared memory": mapped_from_dev_shm(),
    }


def command(program, case):
    names = [program, case.door_name, case.source_name, str(case.folder)]
    return [sys.executable, "-m", "tests.promises.host", *names]


def guest(case):
    """Ends with a pass under way and the door open, as a script that is done may."""
    forks = []
    os.register_at_fork(before=lambda: forks.append(True))
    door = case.door(workers=1)
    before = global_state(), list(warnings.filters)
    door.__enter__()
    list(door)
    next(batches := iter(door))
    assert (global_state(), list(warnings.filters)) == before
    assert not forks or case.door_name == "torch"  # Its workers start as torch's do.
    return batches


def hang(case):
    case.run({"hangs": [0]}, workers=1)


if __name__ == "__main__":
    signals = global_state()["signal handlers"]
    import asyncreader_paddle.clas  # noqa: F401

    assert global_state()["signal handlers"] == signals and threading.active_count() == 1
    from tests.promises.cases import Case

    warnings.filterwarnings("ignore", "No ccache found")  # Paddle's own, at import.
    program, door, source, folder = sys.argv[1:]
    left_open = globals()[program](Case(door, source, Path(folder), contextlib.ExitStack()))
