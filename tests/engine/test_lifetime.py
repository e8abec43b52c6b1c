"""Lifetimes beyond tests/promises: start-up, threads, signals, forks and memory."""

import asyncio
import contextlib
import gc
import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

import asyncreader as ar
from asyncreader.memory import Lease

from .support import (
    census,
    epoch_of,
    indices_of,
    is_gone,
    mapped_from_dev_shm,
    paint,
    records,
    resources,
    restore_ctrl_c,
    run,
    script,
    signed_in,
    wait_for,
)


@pytest.fixture
def clean(capfd, caplog):
    """Call it to check that all is as before, within the promised second, and in silence."""
    gc.collect()
    # A reader that an earlier test dropped may still be closing, and then there is less afterwards.
    is_closing = any("asyncreader" in thread.name for thread in threading.enumerate())
    before, counted = census(), resources()

    def check():
        with contextlib.suppress(AssertionError):
            wait_for(lambda: census() <= before and (is_closing or resources() == counted), 1)
        assert not census() - before
        assert is_closing or resources() == counted
        assert capfd.readouterr() == ("", "")
        assert not caplog.records

    return check


@pytest.mark.parametrize("moment", ["at once", "workers starting"])
def test_cancelling_during_start_up(moment, clean):
    async def main():
        task = asyncio.create_task(ar.Reader(records(9), batch_size=4, workers=2).__aenter__())
        await asyncio.sleep(0)
        if moment == "workers starting":
            wait_for(psutil.Process().children)  # It blocks the loop, so the task cannot finish.
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())
    clean()


def test_a_worker_that_is_slow_to_die_leaves_nothing_either(clean, monkeypatch):
    may_end, poll = threading.Event(), subprocess.Popen.poll
    monkeypatch.setattr(subprocess.Popen, "poll", lambda it: poll(it) if may_end.is_set() else None)
    with ar.Reader(records(9), batch_size=4, workers=1):
        pass
    may_end.set()
    clean()


def test_ctrl_c_at_any_moment_of_a_wait_arrives_as_itself(clean):
    def interrupt_at(moment):
        def profile(frame, event, arg):
            nonlocal moment
            if frame.f_code.co_filename.endswith(("threading.py", "threads.py")):
                moment -= 1
                if moment < 0:
                    raise KeyboardInterrupt

        return profile

    def slow(sample, ctx):
        time.sleep(0.005)
        return sample

    with ar.Reader(records(999), slow, batch_size=1, workers=0) as reader:
        for moment in range(60):
            next(batches := iter(reader))
            with pytest.raises(KeyboardInterrupt):
                sys.setprofile(interrupt_at(moment))  # Raising removes it.
                list(batches)
    clean()


def test_ctrl_c_just_after_the_engine_has_started_leaves_nothing(clean):
    def profile(frame, event, arg):
        if event == "return" and frame.f_code is threading.Thread.start.__code__:
            raise KeyboardInterrupt

    reader = ar.Reader(records(9), batch_size=4, workers=1)
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(profile)  # Raising removes it.
        reader.__enter__()
    clean()
    assert len(epoch_of(reader)) == 3


def test_kept_batches_hold_no_descriptor_and_nothing_else_holds_memory(clean):
    def shared_kilobytes():
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("RssShmem"))

    before, shm = shared_kilobytes(), mapped_from_dev_shm()
    with ar.Reader(records(2000), paint, batch_size=20, workers=0) as reader:
        batches = list(reader)
        assert mapped_from_dev_shm() <= shm
    clean()
    assert shared_kilobytes() - before > 5000
    kept = batches[50]["image"]
    del batches
    assert shared_kilobytes() - before < 200
    assert kept[0, 0, 0, 0] == 1000
    assert mapped_from_dev_shm() <= shm


def test_a_reader_that_is_dropped_shuts_down(clean):
    reader = ar.Reader(records(99), batch_size=4, workers=1).__enter__()
    batches = iter(reader)
    del reader
    assert next(batches).indices.tolist() == [0, 1, 2, 3]
    del batches
    clean()


def test_many_cycles_leave_nothing(clean):
    reader = ar.Reader(records(50), paint, batch_size=4, workers=0)
    for _ in range(50):
        with reader:
            next(iter(reader))
    clean()


def test_passes_follow_on_and_an_abandoned_one_says_so():
    with ar.Reader(records(8), lambda s, ctx: {"e": ctx.epoch}, batch_size=4, workers=0) as reader:
        first = iter(reader)
        assert (next(first)["e"][0], reader.current_epoch) == (0, 0)
        assert [batch["e"][0] for batch in reader] == [1, 1]
        with pytest.raises(ar.ReaderError, match="abandoned"):
            next(first)
        last = reader.epoch(7)
        assert next(last)["e"][0] == 7
    with pytest.raises(ar.ReaderError, match="closed"):
        next(last)


def test_a_block_can_be_entered_in_one_thread_and_left_in_another(clean):
    reader = ar.Reader(records(8), batch_size=4, workers=1)
    thread = threading.Thread(target=lambda: asyncio.run(reader.__aenter__()))
    thread.start()
    thread.join()
    assert indices_of(reader) == list(range(8))
    asyncio.run(reader.__aexit__(None, None, None))
    clean()


def test_it_works_on_uvloop():
    import uvloop

    async def main():
        async with ar.Reader(records(8), batch_size=4, workers=0) as reader:
            return [batch async for batch in reader]

    assert indices_of(uvloop.run(main())) == list(range(8))


@pytest.mark.parametrize("absent", [["LINUX"], ["LINUX", "POSIX"]], ids=["macOS", "Windows"])
def test_the_fallbacks_of_other_platforms(absent, monkeypatch, clean):
    for name in absent:
        monkeypatch.setattr(f"asyncreader.base.host.{name}", False)

    def where(sample, ctx):
        return {**sample, "pid": os.getpid()}

    batches = epoch_of(ar.Reader(records(100), [paint, where], batch_size=4, workers=2))
    assert [n for batch in batches for n in batch["image"][:, 0, 0, 0]] == list(range(100))
    assert (batches[0]["pid"][0] == os.getpid()) == ("POSIX" in absent)
    clean()


HANG = """
    ar.base.host.LINUX = {linux}
    def hang(sample, ctx):
        open(str(os.getpid()), "w").close()
        ctypes.PyDLL(None).sleep(30) if {linux} else time.sleep(30)
    async def main():
        async with ar.Reader([{{}}] * 9, hang, batch_size=2, workers=2) as reader:
            async for batch in reader:
                pass
    open("parent", "w").write(str(os.getpid()))
    try:
        asyncio.run(main())
    except KeyboardInterrupt:
        print("interrupted")
"""


@pytest.mark.parametrize(("number", "linux"), [(signal.SIGTERM, True), (signal.SIGKILL, False)])
def test_workers_die_with_the_parent_and_its_shell_lives(tmp_path, number, linux):
    command = script(tmp_path, HANG.format(linux=linux))
    shell_script = 'sleep 100 & "$@"; kill $! && echo both lived'
    shell = subprocess.Popen(
        ["sh", "-c", shell_script, "sh", *command],
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    wait_for(lambda: len(signed_in(tmp_path)) == 2)
    os.kill(int((tmp_path / "parent").read_text()), number)
    wait_for(lambda: all(map(is_gone, signed_in(tmp_path))), seconds=1)
    assert shell.communicate(timeout=60)[0] == b"both lived\n"


def test_ctrl_c_reaches_only_the_host(tmp_path):
    process = subprocess.Popen(
        script(tmp_path, HANG.format(linux=True)),
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
        preexec_fn=restore_ctrl_c,
    )
    wait_for(lambda: len(signed_in(tmp_path)) == 2)
    os.killpg(process.pid, signal.SIGINT)
    wait_for(lambda: all(map(is_gone, signed_in(tmp_path))), seconds=1)
    assert process.communicate(timeout=60)[0] == b"interrupted\n"


def test_time_spent_suspended_is_no_timeout(tmp_path):
    body = """
        def wait(*_):
            open(str(os.getpid()), "w").close()
            while not os.path.exists("go"):
                time.sleep(0.01)
            return {}
        class Slow(ar.sources.Read):
            read = lambda self: wait() or b""
        source = [{}, {"data": Slow()}]
        with ar.Reader(source, wait, batch_size=1, workers=1, sample_timeout=3) as reader:
            print(len(list(reader)))
    """
    process = subprocess.Popen(script(tmp_path, body), cwd=tmp_path, stdout=subprocess.PIPE)
    wait_for(lambda: len(signed_in(tmp_path)) == 2)
    job = [psutil.Process(pid) for pid in signed_in(tmp_path)]
    for step, seconds in ((psutil.Process.suspend, 3.2), (psutil.Process.resume, 0.5)):
        for member in job:
            step(member)
        time.sleep(seconds)  # The passing of time is what is tested.
    (tmp_path / "go").touch()
    assert process.communicate(timeout=60)[0] == b"2\n"


def test_a_good_guest_in_a_daemonic_process_beside_its_own_modules(tmp_path):
    (tmp_path / "beside.py").write_text("def double(s, ctx): return {'n': 2 * s['n']}")
    body = """
        import multiprocessing, signal, threading, beside
        assert threading.active_count() == 1
        handlers = lambda: [signal.getsignal(n) for n in signal.valid_signals()]
        def read():
            before = handlers(), dict(os.environ)
            with ar.Reader([{"n": 4}], beside.double, batch_size=1, workers=1) as reader:
                print(next(iter(reader))["n"], before == (handlers(), dict(os.environ)))
        child = multiprocessing.get_context("fork").Process(target=read, daemon=True)
        child.start()
        child.join()
    """
    assert run(tmp_path, body) == "[8] True\n"


def test_a_fork_of_the_host_harms_neither_the_reader_nor_its_batches(tmp_path):
    body = """
        import warnings, numpy as np
        warnings.simplefilter("ignore", DeprecationWarning)
        reader = ar.Reader([{"x": np.ones(9000)}] * 40, batch_size=2, workers=1).__enter__()
        with reader.__class__([{"x": np.ones(9000)}], batch_size=1, workers=0) as other:
            [kept] = other
        batches = iter(reader)
        if os.fork() == 0:
            del kept
            sys.exit()
        os.wait()
        print(kept["x"].sum(), sum(batch["x"].sum() for batch in batches))
    """
    assert run(tmp_path, body) == "9000.0 360000.0\n"


@pytest.mark.parametrize("linux", [True, False], ids=["memfd", "temporary file"])
def test_a_full_disk_is_a_clear_error_not_a_bus_error(tmp_path, linux):
    body = f"""
        import resource, numpy as np
        ar.base.host.LINUX = {linux}
        resource.setrlimit(resource.RLIMIT_FSIZE, (4 << 20, 4 << 20))
        large = lambda sample, ctx: {{"x": np.ones(1 << 17)}}
        try:
            with ar.Reader([{{}}] * 64, large, batch_size=8, workers=1, on_error="skip") as reader:
                list(reader)
        except ar.ReaderError as error:
            print(error)
    """
    assert "more of shared memory" in run(tmp_path, body)


@pytest.mark.parametrize("options", [{}, {"ordered": False}, {"batch_size": 70}])
def test_abandoned_passes_let_go_of_their_memory_without_the_collector(options):
    def leases():
        return sum(type(one) is Lease for one in gc.get_objects())

    source = [{"n": 0, "data": bytes(5000)}] * 9999
    gc.collect()
    gc.disable()
    try:
        before = leases()
        with ar.Reader(source, paint, **{"batch_size": 4, "workers": 0, **options}) as reader:
            for _ in range(60):
                next(iter(reader))
            assert leases() - before < 20
    finally:
        gc.enable()
