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


def census():
    """This process's children, threads and open files."""
    import psutil

    # pytest captures output in files that it replaces between a test's set-up and its call.
    captured = {os.readlink(f"/proc/self/fd/{number}") for number in (1, 2)}
    files = set()
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            target = os.readlink(f"/proc/self/fd/{number}")
            files.add((number, "output" if target in captured else target))
    return {*psutil.Process().children(), *threading.enumerate(), *files}


@contextlib.contextmanager
def nothing_left():
    """Within the promised second of the block's end, there is no new process, thread or file."""
    before = census()
    yield
    with contextlib.suppress(AssertionError):
        wait_for(lambda: census() <= before, seconds=1)
    assert not (left := census() - before), left


def mapped_from_dev_shm():
    """By this process, and not yet deleted. Others on the machine use that folder too."""
    maps = Path("/proc/self/maps").read_text()
    return {name for name in os.listdir("/dev/shm") if f"/dev/shm/{name}" in maps}


def shared_bytes():
    """What this process's open readers and pools hold in shared memory, by the kernel's count."""
    blocks = {}
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):
            if os.readlink(path := f"/proc/self/fd/{number}").startswith("/memfd:"):
                status = os.stat(path)
                blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


def sign(sample, ctx):
    return {"pid": os.getpid()}


def give_turns(pool, turns):
    """Runs that many jobs of another reader, and gives the workers that took them.

    A pool is fair, so a reader that could go on has had as many turns, however busy the machine.
    """
    import asyncreader as ar

    batches = epoch_of(ar.Reader([{}] * turns, sign, batch_size=1, pool=pool))
    return {batch["pid"].item() for batch in batches}


def wait_until_all_work(pool):
    """Until no worker is starting, or stuck in the work of a reader that has left."""
    wait_for(lambda: len(give_turns(pool, 2 * pool.workers)) == pool.workers)
