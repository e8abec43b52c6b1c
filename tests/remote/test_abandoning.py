"""A stream that nobody waits for stops at once, whatever it was waiting for."""

import threading

import pytest

import asyncreader as ar
from asyncreader.sources import Mixture, ShuffleBuffer, TarShards
from tests.engine.support import wait_for


async def nothing():
    return
    yield


WRAPPERS = {
    "alone": lambda shards: shards,
    "in a buffer": lambda shards: ShuffleBuffer(shards, 9),
    "in a generator": lambda shards: (record for record in shards),
    "beside an async source": lambda shards: Mixture([shards, nothing()], [1, 1]),
}


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.parametrize("fault", [(503, {"Retry-After": "500"}, b""), "silence"], ids=str)
def test_leaving_ends_a_streams_retries(server, wrapper, fault):
    server.faults["s.tar"], before = [fault], set(threading.enumerate())
    source = WRAPPERS[wrapper](TarShards(f"{server.url}/s.tar"))
    with ar.Reader(source, batch_size=1, workers=0) as reader:
        iter(reader)
        wait_for(lambda: server.requests)
    wait_for(
        lambda: not [t for t in {*threading.enumerate()} - before if "asyncreader" in t.name], 5
    )
    assert len(server.requests) == 1
