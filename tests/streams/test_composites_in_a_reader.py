import threading

import pytest

import asyncreader as ar
from asyncreader.sources import Mixture, ShuffleBuffer
from tests.streams.test_composites import Async, Blocking, take

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("kind", [Blocking, Async])
async def test_a_reader_runs_each_source_where_it_belongs_and_closes_it(kind):
    def build():
        inner = [kind(None), Blocking(None, 1000)]
        return inner, ShuffleBuffer(Mixture(inner, [1, 3]), 8)

    inner, stream = build()
    async with ar.Reader(stream, [], batch_size=20, workers=0, seed=5) as reader:
        batch = await anext(aiter(reader.epoch(2)))
    assert batch["n"].tolist() == await take(build()[1].at_epoch(2, 5), 20)
    on_loop = [threading.current_thread() in source.threads for source in inner]
    assert on_loop == [kind is Async, False]
    for thread in inner[1].threads:
        thread.join(10)
    assert [source.closed for source in inner] == [1, 1]
