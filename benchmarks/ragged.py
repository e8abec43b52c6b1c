"""Ragged feeding against unnesting element by element: python benchmarks/ragged.py

Exits with 1 if feeding the token lists or the token arrays is less than 5 times as fast.
"""

import argparse
import statistics
import sys
import time

import numpy as np

from asyncreader.feed import Feeder, Slot

TARGET = 5


def element_by_element(samples, slot):
    """The plain way: a recursive call for each element, and np.array at the end."""
    rows, lengths = [], [[] for _ in range(slot.level)]

    def visit(item, depth):
        if depth == level:
            rows.append(item)
        else:
            lengths[depth].append(len(item))
            for element in item:
                visit(element, depth + 1)

    level = slot.level
    for (field,) in samples:
        visit(field, 0)
    return np.array(rows, slot.dtype).reshape(slot.shape), lengths


def feed(samples, slot):
    ragged = Feeder([slot]).feed(samples)[slot.name]
    return ragged.values, ragged.lengths


def workloads(count):
    rng = np.random.default_rng(0)
    tokens = [rng.integers(0, 30_000, size) for size in rng.integers(5, 100, count)]
    lists = [sequence.tolist() for sequence in tokens]
    ids = Slot("x", [-1, 1], "int64", 1)
    yield "token lists", ids, lists
    yield "token arrays", ids, tokens
    yield "token lists with negative ids", ids, [[-1, *sequence[1:]] for sequence in lists]
    documents = [lists[start : start + 10] for start in range(0, count, 10)]
    yield "token lists, two levels", Slot("x", [-1, 1], "int64", 2), documents
    frames = [rng.random((len(sequence), 8), "float32") for sequence in tokens]
    yield "arrays of 8-float rows", Slot("x", [-1, 8], "float32", 1), frames
    yield "lists of 1 to 9 tokens", ids, [sequence[: 1 + sequence[0] % 9] for sequence in lists]


def cpu_ms(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return (time.process_time() - start) * 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sequences", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print("| Input | Element by element, ms | Feeder, ms | Ratio |\n|---|---|---|---|")
    ratios = {}
    for name, slot, column in workloads(options.sequences):
        samples = list(zip(column))
        np.testing.assert_equal(feed(samples, slot), element_by_element(samples, slot))
        rounds = [
            (cpu_ms(element_by_element, samples, slot), cpu_ms(feed, samples, slot))
            for _ in range(options.rounds)
        ]
        plain, ours = map(statistics.median, zip(*rounds, strict=True))
        ratios[name] = plain / ours
        print(f"| {name} | {plain:.1f} | {ours:.1f} | {ratios[name]:.1f} |")
    return int(min(ratios["token lists"], ratios["token arrays"]) < TARGET)


if __name__ == "__main__":
    sys.exit(main())
