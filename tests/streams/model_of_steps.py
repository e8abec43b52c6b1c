"""The model's cases with steps: async ones, yields, packing, buckets, drains and killed workers."""

import itertools
import json
import os
import random
from collections import Counter

import numpy as np

import asyncreader as ar
from tests.streams.trees import build, labels_in, members, random_tree, write


async def same(sample, ctx):
    return sample


class Case:
    def __init__(self, seed, folder):
        self.rng = rng = random.Random(seed)
        self.folder, self.tree = folder, None
        self.labels = list(range(rng.choice([5, 40, 300])))
        if rng.random() < 0.7:
            self.tree = random_tree(rng, ["continue"])
            leaves = [each for each in members(self.tree) if "first" in each]
            self.labels = [label for leaf in leaves for label in labels_in(leaf)]
            write(self.tree, folder)
        self.has_yield, self.has_async, self.kills = (rng.random() < 0.5 for _ in range(3))
        # Each leaf's first record gives a sample, so that any round has one.
        self.parts = {n: rng.randint(not n % 1000, 3) if self.has_yield else 1 for n in self.labels}
        self.ranks, self.steps = rng.randint(1, 2), rng.choice([None, 4])
        self.stops_at_length, self.batch_size = rng.random() < 0.5, rng.randint(2, 9)
        window = rng.choice([1, 7, 100])
        self.batching = rng.choice(
            [
                *[None] * self.has_yield,
                ar.Pack("ids", rng.randint(1, 40)),
                ar.Pack("ids", rng.randint(6, 40), split=False, window=window),
                ar.Buckets("ids", rng.randint(6, 60), window=window),
            ]
        )

    def chain(self):
        host, died, parts = os.getpid(), self.folder / "died", self.parts
        victim, is_even = self.labels[-1] if self.kills else None, self.batching is None

        def spoil(sample, ctx):
            if sample["label"] == victim and os.getpid() != host and not died.exists():
                died.touch()
                os._exit(1)
            return {"label": sample["label"]} if sample["label"] % 1000 % 11 != 7 else 1 / 0

        def several(sample, ctx):
            for part in range(parts[sample["label"]]):
                yield {**sample, "part": part}

        def tokens(sample, ctx):
            """Each has a mark that says whose it is, and then some draws."""
            mark = -1 - 4 * sample["label"] - sample.get("part", 0)
            draws = ctx.rng.integers(1, 99, 2 if is_even else ctx.rng.integers(6))
            return {"ids": np.array([mark, *(draws + ctx.epoch)])}

        return [spoil, *[several] * self.has_yield, *[same] * self.has_async, tokens]

    def reader(self, rank, pool, state=None):
        reader = ar.Reader(
            build(self.tree, self.folder) if self.tree else [{"label": n} for n in self.labels],
            self.chain(),
            batch_size=self.batch_size,
            batching=self.batching,
            shuffle=not self.tree,
            rank=rank,
            world_size=self.ranks,
            epoch_steps=self.steps,
            keep_step=False,
            on_error="skip",
            max_errors=9999,
            pool=pool,
        )
        reader.load_state_dict(json.loads(json.dumps(state or reader.state_dict())))
        return reader

    def run(self, reader):
        for epoch in range(reader.current_epoch, 3 if self.steps else 1):
            most = self.steps if self.stops_at_length else None
            for batch in itertools.islice(reader.epoch(epoch), most):
                yield epoch, batch["ids"].tolist(), [failure.index for failure in batch.failures]

    def in_stretches(self, rank, pool, drains):
        found, state = [], None
        for stride in [*self.rng.choices([1, 2, 5], k=3), None]:
            with self.reader(rank, pool, state) as reader:
                batches = self.run(reader)
                if drains and stride:  # The state is taken among the last batches, or after them.
                    found += itertools.islice(batches, self.rng.randrange(2))
                    reader.drain()
                found += itertools.islice(batches, stride)
                state = reader.state_dict()
        return found


def marks_in(batches):
    return Counter(-1 - n for _, rows, _ in batches for row in rows for n in row if n < 0)


def check_steps(seed, folder, threads, processes):
    """On any workers and through any resumes, each sample comes once, in the same batches."""
    case, marks = Case(seed, folder), Counter()
    for rank in range(case.ranks):
        with case.reader(rank, processes if case.kills else threads) as first:
            expected = list(case.run(first))
        assert not case.steps or [each[0] for each in expected] == sorted([0, 1, 2] * case.steps)
        assert case.in_stretches(rank, threads, drains=False) == expected
        if not case.steps:
            assert marks_in(case.in_stretches(rank, threads, drains=True)) == marks_in(expected)
        marks += marks_in(expected)
    good = [n for n in case.labels if n % 1000 % 11 != 7]
    whole = Counter(4 * n + part for n in good for part in range(case.parts[n]))
    assert marks.keys() <= whole.keys() if case.steps else marks == whole
