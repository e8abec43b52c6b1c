"""What the throughput benchmarks share."""

import itertools
import time

WORKERS = 2


def rate(batch_sizes, seconds):
    """Images per second, after the first batch and a second in which buffers are first touched."""
    sum(itertools.islice(batch_sizes, WORKERS))
    for stretch in (1, seconds):
        images, start = 0, time.perf_counter()
        # A DataLoader's workers deliver in pairs, so a stretch is a whole number of pairs.
        while time.perf_counter() - start < stretch:
            images += sum(itertools.islice(batch_sizes, WORKERS))
    return images / (time.perf_counter() - start)


def recipe(antialias=True):
    from asyncreader import ops

    return [
        ops.Decode(),
        ops.RandomResizedCrop(224, antialias=antialias),
        ops.RandomFlip(),
        ops.Normalize(),
        ops.ToCHW(),
    ]
