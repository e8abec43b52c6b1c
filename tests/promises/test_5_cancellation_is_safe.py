"""A cancelled wait loses no batch, and leaving in any way ends everything within a second."""

import asyncio
import subprocess

import anyio
import psutil
import pytest

from tests.engine.support import await_for, is_gone, nothing_left, signed_in, wait_for

from . import host
from .samples import EVERY, numbers_of


def test_a_cancelled_wait_loses_no_batch(case):
    async def main():
        batches, cancelled = [], 0
        async with case.door({"waits": [9]}) as door:
            iterator = aiter(door)
            while len(batches) < 6:
                waiting = asyncio.ensure_future(anext(iterator))
                for _ in range(cancelled % 5):  # At each point of its way.
                    await asyncio.sleep(0)
                if cancelled % 5 == 4:
                    await asyncio.wait([waiting], timeout=cancelled / 1000)
                cancelled += waiting.cancel()
                await asyncio.wait([waiting])
                if not waiting.cancelled():
                    batches.append(waiting.result())
                if cancelled > 20 and signed_in(case.folder):
                    (case.folder / "go").touch()
        return batches

    assert numbers_of(asyncio.run(main())) == EVERY


async def read_all(door):
    async for _ in door:
        pass


async def by_cancel(door, is_stuck, times=1):
    async def use():
        async with door:
            await read_all(door)

    task = asyncio.create_task(use())
    await await_for(lambda: is_stuck() or task.done())
    for _ in range(times):
        task.cancel()
        await asyncio.sleep(0)
    with pytest.raises(asyncio.CancelledError):
        await task


async def by_many_cancels(door, is_stuck):
    await by_cancel(door, is_stuck, times=50)


async def by_timeout(door, is_stuck):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as timeout, door:
            trigger = asyncio.create_task(await_for(is_stuck))
            trigger.add_done_callback(lambda _: timeout.reschedule(0))
            await read_all(door)


async def by_cancel_scope(door, is_stuck):
    async def use():
        async with door:
            await read_all(door)

    async with anyio.create_task_group() as group:
        group.start_soon(use)
        await await_for(is_stuck)
        group.cancel_scope.cancel()


async def by_break(door, is_stuck, error=None):
    async with door:
        reading = asyncio.create_task(read_all(door))
        await await_for(is_stuck)
        reading.cancel()
        await asyncio.wait([reading])
        if error:
            raise error


async def by_exception(door, is_stuck):
    with pytest.raises(KeyError):
        await by_break(door, is_stuck, KeyError("the user's"))


def leave(way, door, is_stuck):
    async def main():
        await way(door, is_stuck)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def leave_a_stuck_worker(case, way, capfd, caplog):
    door = case.door({"hangs": [9]}, workers=1)
    with nothing_left():
        leave(way, door, lambda: signed_in(case.folder))
        assert all(map(is_gone, signed_in(case.folder)))
    assert capfd.readouterr() == ("", "") and not caplog.records


def test_leaving_ends_workers_threads_and_files(case, capfd, caplog):
    leave_a_stuck_worker(case, by_cancel, capfd, caplog)


@pytest.mark.parametrize(
    "way", [by_break, by_exception, by_many_cancels, by_timeout, by_cancel_scope]
)
def test_leaving_ends_as_much_in_every_way(case, way, capfd, caplog):
    leave_a_stuck_worker(case, way, capfd, caplog)


def test_leaving_during_a_stuck_read_does_not_wait_for_it(case):
    """A download is hung up on. A thread that is stuck in the kernel ends when its read does."""
    door = case.door(workers=0)
    with nothing_left(), case.source.store.stuck(case.source.file_of(9)) as is_stuck:
        leave(by_cancel, door, is_stuck)


def test_workers_end_with_a_killed_host(case):
    with subprocess.Popen(host.command("hang", case), cwd=host.ROOT) as process:
        try:
            wait_for(lambda: signed_in(case.folder) or process.poll() is not None)
            descendants = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.kill()
    assert set(signed_in(case.folder)) & {one.pid for one in descendants}
    wait_for(lambda: all(is_gone(one.pid) for one in descendants), seconds=1)


def test_leaving_a_shared_pool_frees_its_stuck_worker(case):
    leave(by_cancel, case.door({"hangs": [9]}), lambda: signed_in(case.folder))
    wait_for(lambda: all(map(is_gone, signed_in(case.folder))))
    assert numbers_of(case.run()) == EVERY
