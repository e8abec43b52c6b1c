"""How much of an async step's concurrency is used, and what a call costs the host.

    python benchmarks/steps.py [--concurrency 64] [--seconds 3]

The step sleeps for 50 ms. SPDL, if it is installed, runs the same step, in interleaved rounds.
"""

import argparse
import asyncio
import importlib.util
import itertools
import statistics
import time

import asyncreader as ar

CALL_SECONDS, BATCH_SIZE = 0.05, 32


async def call(sample, ctx=None):
    await asyncio.sleep(CALL_SECONDS)
    return sample


def records():
    return ({"n": n} for n in itertools.count())


def measured(batches, seconds):
    """Calls a second, and the host's CPU seconds for each, after a second to warm up."""
    for stretch in (1, seconds):
        count, started, cpu = 0, time.perf_counter(), time.process_time()
        while time.perf_counter() - started < stretch:
            next(batches)
            count += BATCH_SIZE
    return count / (time.perf_counter() - started), (time.process_time() - cpu) / count


def with_asyncreader(args):
    step = ar.Async(call, concurrency=args.concurrency)
    with ar.Reader(records(), step, batch_size=BATCH_SIZE, workers=1) as reader:
        return measured(iter(reader), args.seconds)


def with_spdl(args):
    from spdl.pipeline import PipelineBuilder

    async def alone(sample):
        return await call(sample)

    builder = PipelineBuilder().add_source(records())
    builder = builder.pipe(alone, concurrency=args.concurrency, output_order="input")
    pipeline = builder.aggregate(BATCH_SIZE).add_sink(2).build(num_threads=1)
    with pipeline.auto_stop():
        return measured(iter(pipeline), args.seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--concurrency", type=int, default=64)
    parser.add_argument("--seconds", type=float, default=3)
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    loaders = {"asyncreader": with_asyncreader}
    loaders |= {"SPDL": with_spdl} if importlib.util.find_spec("spdl") else {}
    rounds = [{name: run(args) for name, run in loaders.items()} for _ in range(args.rounds)]
    print(f"{'':12} {'calls/s':>8} {'of the most':>12} {'host µs':>8}")
    for name in loaders:
        rate, cost = (statistics.median(each[name][n] for each in rounds) for n in (0, 1))
        share = rate * CALL_SECONDS / args.concurrency
        print(f"{name:12} {rate:8.0f} {share:12.0%} {cost * 1e6:8.0f}")


if __name__ == "__main__":
    main()
