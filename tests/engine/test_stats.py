import functools
import threading
import time
from types import SimpleNamespace

import pytest
from PIL import Image

import asyncreader as ar
from asyncreader import ops, sources

from .support import PATIENCE, epoch_of, records, wait_for


class Clock:
    """Leaps where a test would sleep, and so far that the machine's own delays do not count."""

    def __init__(self, monkeypatch):
        self._ahead, self._is_asking, self._asked = 0, False, threading.Semaphore(0)
        self._consumer = threading.current_thread()
        for name in ("monotonic", "perf_counter"):
            monkeypatch.setattr(time, name, functools.partial(self._read, getattr(time, name)))

    def _read(self, real):
        now = real() + self._ahead
        if self._is_asking and threading.current_thread() is self._consumer:
            self._is_asking = False
            self._asked.release()
        return now

    def leap(self, seconds):
        self._ahead += seconds

    def ask(self, batches):
        self._is_asking = True
        return next(batches)

    def keep_the_consumer_waiting(self):
        assert self._asked.acquire(timeout=PATIENCE)
        self.leap(5)


@pytest.mark.parametrize("slow", ["storage", "workers", "consumer"])
def test_the_verdict_names_the_bottleneck(slow, monkeypatch):
    clock = Clock(monkeypatch)

    class SlowRead(sources.Read):
        def read(self):
            clock.keep_the_consumer_waiting()
            return b""

    def work(sample, ctx):
        if slow == "workers":
            clock.keep_the_consumer_waiting()
        return sample

    source = [{"data": SlowRead()}] * 16 if slow == "storage" else records(16)
    with ar.Reader(source, work, batch_size=1, workers=0, read_concurrency=1) as reader:
        assert reader.stats().bottleneck == "unknown"
        batches = iter(reader)
        for step in range(16):
            clock.ask(batches)
            if slow == "consumer" and step == 1:
                wait_for(
                    lambda: (
                        clock.leap(1) or reader.stats().stages["transform"].blocked_seconds > 30
                    ),
                    seconds=600,
                )
    stats = reader.stats()
    assert stats.bottleneck == slow and slow in stats.verdict
    assert (stats.samples, stats.batches) == (16, 16)
    assert [stage.samples for stage in stats.stages.values()] == [16, 16, 16]
    transform = stats.stages["transform"]
    if slow != "workers":
        assert (transform.starved_seconds > transform.blocked_seconds) == (slow == "storage")
    assert stats.verdict in str(stats)


def test_the_verdict_blames_a_source_that_computes_in_the_host(monkeypatch):
    # On a busy machine, the wait for a core would look like a wait for storage.
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr("asyncreader.engine._stats.time", clock)

    def computed():
        for record in records(16):
            until = time.thread_time() + 0.03
            while time.thread_time() < until:
                pass
            clock.now += 0.03
            yield record

    reader = ar.Reader(computed(), batch_size=2, workers=0)
    epoch_of(reader)
    stats = reader.stats()
    assert stats.bottleneck == "host" and "move work from the source" in stats.verdict


def test_the_statistics_say_which_files_the_native_kernel_took(pool, photos, tmp_path):
    Image.new("RGB", (40, 40)).save(tmp_path / "a.bmp")
    source = [*sources.ImageList(photos)[:3], {"path": tmp_path / "a.bmp", "label": 0}]
    reader = ar.Reader(source, [ops.Decode(), ops.Resize(8)], batch_size=4, pool=pool)
    epoch_of(reader)
    stats = reader.stats()
    assert (stats.native_samples, stats.declined) == (3, {"another format": 1})
    assert "decoded 75% of 4 files; declined: another format 1" in str(stats)
