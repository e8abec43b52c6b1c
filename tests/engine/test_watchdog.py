import anyio
import pytest

from asyncreader.engine.reading.watchdog import Watchdog


@pytest.mark.anyio
async def test_two_waits_for_one_shard_both_time_out():
    """The plan and the search for a filler may wait for the same stream."""
    watchdog, timed_out = Watchdog(0.01), []

    def look(stall, now):
        stall.look(0, now)
        return "a shard"

    async def wait():
        with watchdog.watch(look) as watch:
            await anyio.sleep_forever()
        timed_out.append(watch.cancelled_caught)

    async with anyio.create_task_group() as background:
        background.start_soon(watchdog.run)
        with anyio.fail_after(30):
            async with anyio.create_task_group() as waits:
                waits.start_soon(wait)
                waits.start_soon(wait)
        background.cancel_scope.cancel()
    assert timed_out == [True, True]
