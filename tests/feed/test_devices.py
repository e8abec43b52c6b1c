import asyncio

import pytest

from asyncreader import ConfigError
from asyncreader.feed import FeedError, PerDevice


async def numbers(count):
    for number in range(count):
        yield number


def test_each_pass_groups_consecutive_batches():
    groups = PerDevice(range(5), 2, drop_last=True)
    assert list(groups) == list(groups) == [[0, 1], [2, 3]]
    assert list(PerDevice(range(4), 2)) == [[0, 1], [2, 3]]


def test_leftovers_raise_after_the_full_groups():
    groups = iter(PerDevice(range(4), 3))
    assert next(groups) == [0, 1, 2]
    with pytest.raises(FeedError, match="1 for 3 devices"):
        next(groups)


@pytest.mark.anyio
async def test_async_batches():
    assert [group async for group in PerDevice(numbers(3), 2, drop_last=True)] == [[0, 1]]
    with pytest.raises(FeedError, match="1 for 2 devices"):
        await anext(aiter(PerDevice(numbers(1), 2)))
    with pytest.raises(TypeError, match="async for"):
        iter(PerDevice(numbers(1), 2))
    with pytest.raises(TypeError, match="use `for`"):
        aiter(PerDevice([1], 2))


@pytest.mark.anyio
async def test_a_cancelled_wait_keeps_the_half_filled_group():
    queue, starved = asyncio.Queue(), asyncio.Event()

    class Batches:
        def __aiter__(self):
            return self

        async def __anext__(self):
            if queue.empty():
                starved.set()
            return await queue.get()

    groups = aiter(PerDevice(Batches(), 2))
    queue.put_nowait("first")
    waiting = asyncio.ensure_future(anext(groups))
    await starved.wait()
    waiting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await waiting
    queue.put_nowait("second")
    assert await anext(groups) == ["first", "second"]


@pytest.mark.parametrize("count", [0, -1, 1.5, "2", None])
def test_a_bad_count(count):
    with pytest.raises(ConfigError, match="device count"):
        PerDevice([], count)
