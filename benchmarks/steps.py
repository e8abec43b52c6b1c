"""How much of an async step's concurrency is used, and what a call costs the host.

    pip install . psutil spdl
    python benchmarks/steps.py

The step sleeps for 50 ms. SPDL runs the same step, also in order, in interleaved rounds. It has no
process but the host.
"""

import argparse
import asyncio
import itertools
import logging
import statistics
import time

from cpu_time import cpu_seconds, print_row
from spdl.pipeline import PipelineBuilder

import asyncreader as ar

CALL_SECONDS, BATCH_SIZE = 0.05, 32


async def call(sample, ctx=None):
    await asyncio.sleep(CALL_SECONDS)
    return sample


def records():
    return ({"n": n} for n in itertools.count())


def measured(batches, seconds):
    """Calls a second, and the CPU seconds for each of all processes and of the host."""
    for stretch in (1, seconds):  # The first warms up.
        before, count, started = cpu_seconds(), 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < stretch:
            next(batches)
            count += BATCH_SIZE
    return count / elapsed, *((b - a) / count for a, b in zip(before, cpu_seconds(), strict=True))


def with_asyncreader(args):
    step = ar.Async(call, concurrency=args.concurrency)
    with ar.Reader(records(), step, batch_size=BATCH_SIZE, workers=1) as reader:
        return measured(iter(reader), args.seconds)


def with_spdl(args):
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
    logging.disable(logging.WARNING)  # Of the records that are left over.
    rounds = [(with_asyncreader(args), with_spdl(args)) for _ in range(args.rounds)]
    print_row("Loader", "Of the calls that it may make", "The host's µs for each", "With workers")
    for name, its in zip(("asyncreader", "SPDL"), zip(*rounds, strict=True), strict=True):
        rate, whole, host = map(statistics.median, zip(*its, strict=True))
        share = rate * CALL_SECONDS / args.concurrency
        print_row(name, f"{share:.1%}", f"{host * 1e6:.0f}", f"{whole * 1e6:.0f}")
    ratio = statistics.median(ours[2] / theirs[2] for ours, theirs in rounds)
    print(f"The host's CPU is {ratio:.2f} × SPDL's.")


if __name__ == "__main__":
    main()
