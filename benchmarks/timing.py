"""What the throughput benchmarks share."""

import itertools
import time

WORKERS = 2


def rate(batch_sizes, warm_up, seconds):
    """Images per second. The first batches go uncounted: they hold start-up and prefetched work."""
    for _ in itertools.islice(batch_sizes, warm_up):
        pass
    images, start = 0, time.perf_counter()
    # A DataLoader's workers deliver in pairs, so a round is a whole number of pairs.
    while time.perf_counter() - start < seconds:
        images += sum(itertools.islice(batch_sizes, WORKERS))
    return images / (time.perf_counter() - start)


def recipe():
    from asyncreader import ops

    return [
        ops.Decode(),
        ops.RandomResizedCrop(224),
        ops.RandomFlip(),
        ops.Normalize(),
        ops.ToCHW(),
    ]
