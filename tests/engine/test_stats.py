import time

import pytest

import asyncreader as ar
from asyncreader import sources

from .support import records, settle


class SlowRead(sources.Read):
    def read(self):
        time.sleep(0.05)
        return b""


@pytest.mark.parametrize("slow", ["storage", "workers", "consumer"])
def test_the_verdict_names_the_bottleneck(slow):
    def work(sample, ctx):
        time.sleep(0.05 * (slow == "workers"))
        return sample

    source = [{"data": SlowRead()}] * 16 if slow == "storage" else records(16)
    with ar.Reader(source, work, batch_size=2, workers=0, read_concurrency=1) as reader:
        assert reader.stats().bottleneck == "unknown"
        for _ in reader:
            if slow == "consumer" and reader.stats().batches < 3:
                settle(reader, lambda: reader.stats().stages["batch"].samples)
                time.sleep(0.3)
    stats = reader.stats()
    assert stats.bottleneck == slow and slow in stats.verdict
    assert (stats.samples, stats.batches) == (16, 8)
    assert [stage.samples for stage in stats.stages.values()] == [16, 16, 16]
    transform = stats.stages["transform"]
    if slow != "workers":
        assert (transform.starved_seconds > transform.blocked_seconds) == (slow == "storage")
    assert stats.verdict in str(stats)
