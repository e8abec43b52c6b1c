"""Shared by the engine's tests. Workers import it too, so it stays light."""

import asyncio
import contextlib
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from pathlib import Path

import numpy as np

PATIENCE = 60  # Only ever reached by a failing test.


def records(count):
    return [{"n": n} for n in range(count)]


def paint(sample, ctx):
    """An image that tells its sample, and a draw that tells its position."""
    return {**sample, "image": np.full((3, 16, 16), sample["n"], "f4"), "draw": ctx.rng.random()}


def snapshot(batch):
    fields = {
        name: (value.dtype.str, value.shape, value.tobytes()) if hasattr(value, "shape") else value
        for name, value in batch.items()
    }
    return fields, batch.indices.tolist(), batch.valid.tolist()


def epoch_of(reader):
    with reader:
        return list(reader)


def indices_of(batches):
    return [index for batch in batches for index in batch.indices[batch.valid].tolist()]


def wait_for(condition, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)
    return result


async def await_for(condition):
    async with asyncio.timeout(PATIENCE):
        while not (result := condition()):
            await asyncio.sleep(0.005)
    return result


def first_time(marker):
    """True for one caller only, in whichever process."""
    try:
        Path(marker).touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


def hang_in(folder):
    """A transform that signs in with its process id and then sleeps."""

    def hang(sample, ctx):
        (folder / str(os.getpid())).touch()
        time.sleep(30)
        return sample

    return hang


def script(tmp_path, body):
    """With no __main__ guard, as users write them."""
    path = tmp_path / "script.py"
    head = "import asyncio, ctypes, os, sys, time, asyncreader as ar\n"
    path.write_text(head + textwrap.dedent(body))
    return [sys.executable, str(path)]


def run(tmp_path, body):
    done = subprocess.run(script(tmp_path, body), capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def restore_ctrl_c():
    """For a child: a shell's background jobs inherit SIGINT ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def signed_in(folder):
    return [int(path.name) for path in folder.iterdir() if path.name.isdigit()]


def workers():
    import psutil

    return [child for child in psutil.Process().children() if child.status() != "zombie"]


def resources():
    import psutil

    return {
        "children": sorted(child.pid for child in psutil.Process().children()),
        "threads": sorted(t.name for t in threading.enumerate() if "asyncreader" in t.name),
        "descriptors": psutil.Process().num_fds(),
    }


def is_gone(pid):
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextlib.contextmanager
def nothing_left():
    """Within the promised second of the block's end, there is no new process, thread or file."""
    import psutil

    def census():
        files = set()
        for number in os.listdir("/proc/self/fd"):
            with contextlib.suppress(FileNotFoundError):
                files.add((number, os.readlink(f"/proc/self/fd/{number}")))
        return {*psutil.Process().children(), *threading.enumerate(), *files}

    before = census()
    yield
    with contextlib.suppress(AssertionError):
        wait_for(lambda: census() <= before, seconds=1)
    assert census() - before == set()


def is_idle(reader):
    """Whether every stage has stopped for want of room, judged by the engine's own gauges."""
    active = reader._delivered.meter._active
    stages = ("source", "read", "transform", "batch", "mix")
    return active["pass"] and not any(active[name] for name in stages)


def settle(reader, count):
    """Wait until the reader has gone as far as it will, and return `count()` then."""
    seen = []

    def still():
        seen.append(count() if is_idle(reader) else None)
        return seen[-1] and seen[-20:] == [seen[-1]] * 20

    wait_for(still)
    return seen[-1]
