"""A Batcher with default options, under more requests than its model can answer.

    python benchmarks/overload.py [--lone]

The model sleeps for 40 ms and 2 ms a row, so its capacity is 308 requests a second in batches of
32. Requests of 16 kB arrive at random (Poisson) times, whatever became of the earlier ones, and
their times count from when they were due. Callers wait for a second, with `timeout=` or by
cancelling. A round is a process of its own: 3 s at half of capacity, the load, and 4 s at half
again. Latency is normal once every later request is answered within 1.5 times the longest latency
of those first 3 s. --lone times only a lone request. Needs psutil.
"""

import argparse
import asyncio
import concurrent.futures
import gc
import multiprocessing
import time

import numpy as np
import psutil

import asyncreader as ar

CALL_SECONDS, ROW_SECONDS, BATCH_SIZE = 0.04, 0.002, 32
CAPACITY = BATCH_SIZE / (CALL_SECONDS + ROW_SECONDS * BATCH_SIZE)
PATIENCE, BEFORE, AFTER = 1.0, 3.0, 4.0
RECORD_BYTES = 16_000
ANSWERED, REFUSED, GAVE_UP = 1, 2, 3


def transform(sample, ctx):
    return {"first": sample["data"][0]}


def model(batch):
    time.sleep(CALL_SECONDS + ROW_SECONDS * len(batch["first"]))
    return batch["first"]


async def with_timeout(batcher, record, seconds):
    return await batcher.submit(record, timeout=seconds)


async def cancelling(batcher, record, seconds):
    async with asyncio.timeout(seconds):
        return await batcher.submit(record)


CALLERS = {"timeout": with_timeout, "cancel": cancelling}


def arrivals(load, seconds):
    random, start, times = np.random.default_rng(0), 0, []
    for share, length in ((0.5, BEFORE), (load, seconds), (0.5, AFTER)):
        count = random.poisson(share * CAPACITY * length)
        times.append(start + np.sort(random.uniform(0, length, count)))
        start += length
    return np.concatenate(times)


async def offer(call, due):
    """Each request's outcome and seconds, and rows of the time and this process's megabytes."""
    outcomes, took, memory = np.full(len(due), 0), np.full(len(due), np.inf), []

    async def request(number):
        record, start = {"data": bytes([number % 256]) * RECORD_BYTES}, began + due[number]
        try:
            answer = await call(batcher, record, start + PATIENCE - time.perf_counter())
            assert answer == number % 256
            outcomes[number] = ANSWERED
        except ar.QueueFull:
            outcomes[number] = REFUSED
        except TimeoutError:
            outcomes[number] = GAVE_UP
        took[number] = time.perf_counter() - start

    async def watch_memory():
        process = psutil.Process()
        while (now := time.perf_counter() - began) < due[-1]:
            memory.append((now, process.memory_info().rss / 1e6))
            await asyncio.sleep(0.05)

    async with ar.Batcher(model, transform) as batcher, asyncio.TaskGroup() as tasks:
        gc.freeze()  # As the manual advises.
        began = time.perf_counter()
        tasks.create_task(watch_memory())
        for number, when in enumerate(due):
            if (wait := began + when - time.perf_counter()) > 0:
                await asyncio.sleep(wait)
            tasks.create_task(request(number))
    return outcomes, took, np.array(memory)


def table_row(callers, load, seconds):
    due, end = arrivals(load, seconds), BEFORE + seconds
    outcomes, took, memory = asyncio.run(offer(CALLERS[callers], due))

    def in_load(times):
        return (times >= BEFORE) & (times < end)

    in_time = (outcomes == ANSWERED) & (took <= PATIENCE)
    # By when they were answered, so that what is worked off afterwards does not count.
    share = np.sum(in_time & in_load(due + took)) / (CAPACITY * seconds)
    refusals = took[outcomes == REFUSED]
    times, megabytes = memory[in_load(memory[:, 0])].T
    is_early = times < BEFORE + seconds / 2
    normal = 1.5 * took[in_time & (due + took < BEFORE)].max()
    recovery = due[~in_time | (took > normal)].max(initial=end) - end
    return [
        callers,
        f"{load:g} ×",
        f"{100 * share:.0f} %",
        f"{len(refusals):,}",
        f"{np.sum(~in_time) - len(refusals):,}",
        f"{np.percentile(refusals, 99) * 1e3:.1f} ms" if len(refusals) else "none",
        f"{megabytes[is_early].max():.0f}, {megabytes[~is_early].max():.0f} MB",
        f"{recovery:.1f} s" if recovery < AFTER - 0.5 else f"over {AFTER - 0.5} s",
    ]


async def lone_request(**options):
    """With a model that takes no time, so that all of it is the Batcher's."""
    took = []
    async with ar.Batcher(lambda batch: batch["first"], transform, **options) as batcher:
        for _ in range(320):
            await asyncio.sleep(0.005)
            began = time.perf_counter()
            await batcher.submit({"data": bytes(RECORD_BYTES)})
            took.append(time.perf_counter() - began)
    median, p90 = np.percentile(took[20:], (50, 90)) * 1e3
    print(f"lone request, {options or 'default options'}: median {median:.2f} ms, p90 {p90:.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lone", action="store_true")
    parser.add_argument("--seconds", type=float, default=10, help="of each load")
    parser.add_argument("--loads", type=float, nargs="+", default=[0.5, 2, 4, 10])
    parser.add_argument("--callers", nargs="+", choices=CALLERS, default=list(CALLERS))
    args = parser.parse_args()
    asyncio.run(lone_request())
    asyncio.run(lone_request(max_wait=0))
    if args.lone:
        return
    print(
        "| Callers | Load | In time, of capacity | Refused | Gave up | Refusal, p99 "
        "| Peak memory in each half | Normal after |"
    )
    spawn = multiprocessing.get_context("spawn")
    for callers in args.callers:
        for load in args.loads:
            with concurrent.futures.ProcessPoolExecutor(1, spawn) as process:
                row = process.submit(table_row, callers, load, args.seconds).result()
            print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
