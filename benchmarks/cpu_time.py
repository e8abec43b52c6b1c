"""Compares loaders by the CPU time of this process and its workers, in interleaved rounds."""

import statistics
import time

import psutil


def cpu_seconds():
    """Of all processes, and of this one."""
    workers = sum(sum(child.cpu_times()[:2]) for child in psutil.Process().children(True))
    host = time.process_time()
    return host + workers, host


def timed_rounds(passes, rounds):
    """For each name, its seconds and its host's in each round. Warm the loaders up first."""
    spent = {name: [] for name in passes}
    for _ in range(rounds):
        for name, run in passes.items():
            before = cpu_seconds()
            run()
            spent[name].append([b - a for a, b in zip(before, cpu_seconds(), strict=True)])
    return spent


def median_seconds(rounds, *, of_host=False):
    return statistics.median(each[of_host] for each in rounds)


def median_ratio(ours, theirs):
    return statistics.median(a[0] / b[0] for a, b in zip(ours, theirs, strict=True))


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)
