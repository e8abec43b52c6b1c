"""Workers that die, hang or cannot start."""

import ctypes
import logging
import os
import re
import signal
import sys
import threading
import time

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops, sources

from .support import epoch_of, first_time, indices_of, paint, records, snapshot, wait_for, workers

DEATHS = {
    "SIGKILL": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "SIGSEGV": lambda: ctypes.string_at(0),
    "status 3": lambda: os._exit(3),
}


def named(count):
    return [{"n": n, "label": n, "path": f"{n}.jpg", "data": None} for n in range(count)]


def test_dead_workers_are_replaced_and_their_work_redone(pool, tmp_path):
    deaths = dict(zip((5, 21, 22), DEATHS.values(), strict=True))

    def run(folder):
        def die_once(sample, ctx):
            if folder and ctx.index in deaths and first_time(folder / str(ctx.index)):
                deaths[ctx.index]()
            return sample

        def die_after_mixing(batch, ctx):
            if folder and ctx.index == 32 and first_time(folder / "mix"):
                os._exit(1)
            return batch

        mix = [ops.Mixup(1.0), die_after_mixing]
        reader = ar.Reader(named(48), [paint, die_once], batch_size=8, mix=mix, pool=pool)
        return list(map(snapshot, epoch_of(reader))), reader.stats().workers_lost

    assert run(tmp_path) == (run(None)[0], 4)


def test_a_worker_killed_while_idle_is_replaced(pool):
    with ar.Reader(records(8), paint, batch_size=4, pool=pool) as reader:
        expected = list(map(snapshot, reader.epoch(0)))
        for worker in workers():
            worker.kill()
        assert list(map(snapshot, reader.epoch(0))) == expected


def test_a_crash_is_named_with_its_stack(pool):
    def poison(sample, ctx):
        return DEATHS["SIGSEGV"]() if sample["n"] == 37 else sample

    reader = ar.Reader(named(64), poison, batch_size=16, on_error="skip", pool=pool)
    assert indices_of(epoch_of(reader)) == [n for n in range(64) if n != 37]
    [failure] = reader.failures
    assert "SIGSEGV" in str(failure) and "in poison" in failure.traceback


def test_a_mix_that_always_kills_its_worker_is_an_error(pool):
    reader = ar.Reader(named(2), batch_size=2, mix=lambda batch, ctx: os._exit(7), pool=pool)
    with pytest.raises(ar.SampleError, match="mixed it exited with status 7"):
        epoch_of(reader)


def test_a_death_is_seen_though_a_fork_holds_the_socket(pool, tmp_path):
    def fork_and_die(sample, ctx):
        if first_time(tmp_path / "once"):
            if os.fork() == 0:
                wait_for((tmp_path / "done").exists)
            os._exit(1)
        return sample

    try:
        assert len(epoch_of(ar.Reader(records(1), fork_and_die, batch_size=1, pool=pool))) == 1
    finally:
        (tmp_path / "done").touch()


def test_workers_that_cannot_start_give_one_error(tmp_path, monkeypatch, capfd):
    log = tmp_path / "starts"
    (tmp_path / "cloudpickle.py").write_text(
        f"open({str(log)!r}, 'a').write('x')\nraise ImportError('broken install')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ar.ReaderError, match=r"(?s)cannot start.*broken install"):
        epoch_of(ar.Reader(records(4), batch_size=2, workers=2))
    assert len(log.read_text()) <= 2
    assert capfd.readouterr() == ("", "")


def test_a_missing_interpreter_gives_one_error(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/no/such/python")
    with pytest.raises(ar.ReaderError, match=r"cannot start.*/no/such/python"):
        epoch_of(ar.Reader(records(4), batch_size=2, workers=2))


def test_a_transform_that_kills_workers_as_it_loads_gives_one_error(pool):
    class Bomb:
        def __call__(self, sample, ctx): ...

        def __reduce__(self):
            return os._exit, (9,)

    with pytest.raises(ar.ConfigError, match=r"cannot load.*status 9"):
        epoch_of(ar.Reader(records(1), Bomb(), batch_size=1, pool=pool, on_error="skip"))


def test_sample_timeout_ends_a_loop_in_python_and_says_where(pool):
    def stuck(sample, ctx):
        while True:
            pass

    with pytest.raises(ar.SampleError, match="sample_timeout") as caught:
        epoch_of(ar.Reader(named(1), stuck, batch_size=1, sample_timeout=0.3, pool=pool))
    assert re.search(r"line \d+ in stuck", caught.value.traceback)


def test_sample_timeout_ends_a_stuck_mix(pool):
    options = {"mix": lambda batch, ctx: time.sleep(600), "sample_timeout": 0.5, "pool": pool}
    with pytest.raises(ar.SampleError, match=r"mixed it was stuck.*sample_timeout"):
        epoch_of(ar.Reader(named(2), batch_size=2, **options))


def test_imports_do_not_count_towards_sample_timeout(pool, tmp_path, monkeypatch):
    (tmp_path / "slow_to_import.py").write_text("import time\ntime.sleep(1.45)")
    monkeypatch.syspath_prepend(tmp_path)

    def lazy(sample, ctx):
        __import__("slow_to_import")
        time.sleep(0.35)  # This spans the second look at the worker.
        return sample

    assert (
        len(epoch_of(ar.Reader(records(1), lazy, batch_size=1, sample_timeout=0.5, pool=pool))) == 1
    )


def test_a_stack_that_comes_late_is_still_reported():
    def deaf(sample, ctx):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        wait_for(signal.sigpending)
        time.sleep(0.3)  # As on a machine that gives the worker no core.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGUSR1])
        time.sleep(600)

    with pytest.raises(ar.SampleError) as caught:
        epoch_of(ar.Reader(records(1), deaf, batch_size=1, sample_timeout=0.2, workers=1))
    assert "in deaf" in caught.value.traceback


def test_a_frozen_worker_is_replaced_without_blaming_a_sample(pool):
    with ar.Reader(records(8), paint, batch_size=4, sample_timeout=1, pool=pool) as reader:
        expected = list(map(snapshot, reader.epoch(0)))
        for worker in workers():
            worker.suspend()
        assert list(map(snapshot, reader.epoch(0))) == expected


def test_a_worker_frozen_while_mixing_does_not_mix_the_batch_twice(pool, tmp_path):
    def zeros(sample, ctx):
        return {"image": np.zeros(10_000, np.uint8)}

    def add_one(batch, ctx):
        batch["image"] += 1
        if ctx.epoch == 1 and first_time(tmp_path / "once"):
            os.kill(os.getpid(), signal.SIGSTOP)
        return batch

    options = {"batch_size": 2, "mix": add_one, "sample_timeout": 0.5, "pool": pool}
    with ar.Reader(records(2), zeros, **options) as reader:
        for epoch in range(2):  # By the second, rows are written straight into their batch.
            [batch] = reader.epoch(epoch)
            assert np.unique(batch["image"]).tolist() == [1]
    assert (tmp_path / "once").exists()


class Stuck(sources.Read):
    def __init__(self):
        self.release = threading.Event()

    def read(self):
        self.release.wait(60)
        return b"late"


def test_sample_timeout_abandons_a_stuck_read(pool):
    stuck = Stuck()
    source = [{"path": "stuck.jpg", "data": stuck}, {"path": "fine.jpg", "data": b"fine"}]
    options = {"on_error": "skip", "sample_timeout": 1, "read_concurrency": 1}
    [batch] = epoch_of(ar.Reader(source, batch_size=2, pool=pool, **options))
    stuck.release.set()
    assert batch["data"] == [b"fine"]
    assert (batch.failures[0].path, batch.failures[0].stage) == ("stuck.jpg", "read")


def test_a_stall_is_logged_with_its_stage_and_file(pool, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("asyncreader.core.stalls.WARN_SECONDS", 0.3)

    def slow(sample, ctx):
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        return sample

    stuck = Stuck()
    source = [{"path": "slow.jpg", "data": b""}, {"path": "stuck.jpg", "data": stuck}]
    with (
        caplog.at_level(logging.WARNING),
        ar.Reader(source, slow, batch_size=1, pool=pool) as reader,
    ):
        batches = iter(reader)
        wait_for(lambda: re.search(r"read stage.*stuck\.jpg", caplog.text))
        wait_for(lambda: re.search(r"(?s)transforming slow\.jpg.*in slow", caplog.text))
        stuck.release.set()
        (tmp_path / "go").touch()
        assert indices_of(batches) == [0, 1]
