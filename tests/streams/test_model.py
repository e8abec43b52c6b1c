"""Random streams, ranks and chains of resumes, against a model that only counts records.

python -m tests.streams.test_model 10000 [FIRST_SEED]
"""

import contextlib
import itertools
import json
import logging
import random
import re
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

import asyncreader as ar
from asyncreader.base.errors import NothingLeft
from asyncreader.sources.streams.access import OwnConnections, StreamAccess
from asyncreader.sources.streams.slice_reader import read_all
from tests.streams.model_of_steps import check_steps
from tests.streams.shards import FORMATS
from tests.streams.trees import SPACING, build, labels_in, members, random_tree, write

pytestmark = pytest.mark.long

CASES, AT_ONCE = 200, 50
STEPS_EVERY = 7  # Such a seed also makes a case with steps.


class Job:
    """Runs its ranks one after another. A step is each rank's rows, and the labels that it lost."""

    def __init__(self, seed, folder, pool):
        self.rng = rng = random.Random(seed)
        self.folder, self.pool = folder, pool
        self.is_even = rng.random() < 0.3
        endings = ["continue"] if self.is_even else ["continue"] * 3 + ["restart", "stop"]
        self.tree = random_tree(rng, endings)
        self.leaves = [each for each in members(self.tree) if "first" in each]
        if self.is_even:
            self._make_even()
        self.labels = [label for leaf in self.leaves for label in labels_in(leaf)]
        self.rounds_differ = any(m.get("on_end") in ("restart", "stop") for m in members(self.tree))
        total = len(self.labels)
        sizes = [total, rng.randint(1 + total // 4, total), rng.randint(total, 2 * total)]
        sizes += [None] * (not self.rounds_differ)
        self.size = total if self.is_even else rng.choice(sizes)
        # The first record of each leaf works, so that any rank can fill an empty step in the end.
        lines = [n for leaf in self.leaves if leaf["kind"] == "jsonl" for n in labels_in(leaf)[1:]]
        self.damaged = {label for label in lines if rng.random() < 0.1}
        self.rejected = {label for label in self.labels if label % SPACING and rng.random() < 0.1}
        self.rejected -= self.damaged
        write(self.tree, folder, self.damaged)

    def _make_even(self):
        length = self.rng.randint(1, 9)
        for leaf in self.leaves:
            if leaf["kind"] not in (*FORMATS, "list"):
                leaf |= {"kind": "jsonl", "shuffle": True, "interleave": 2}
            if leaf["kind"] in FORMATS:
                leaf["lengths"] = [length] * self.rng.randint(1, 8)

    def reader(self, rank, ranks, batch_size):
        rejected = self.rejected

        def transform(sample, ctx):
            if sample["label"] in rejected and ctx._key[-1] == 0:  # Not when tried as a filler.
                raise ValueError(sample["label"])
            return {"label": sample["label"], "draw": ctx.rng.integers(1 << 62)}

        options = {"rank": rank, "world_size": ranks, "batch_size": batch_size, "prefetch": 1}
        options |= {"on_error": "skip", "max_errors": 1 << 30, "read_concurrency": 1}
        stream = build(self.tree, self.folder)
        return ar.Reader(stream, transform, epoch_size=self.size, pool=self.pool, **options)

    def steps(self, reader, stops_at_length):
        """Endless. Each step comes with its epoch."""
        for epoch in itertools.count(reader.current_epoch):
            batches, failed = reader.epoch(epoch), reader.failures.count
            with contextlib.suppress(NothingLeft):  # A short epoch may have only bad records.
                for batch in batches:
                    failed, lost = reader.failures.count, self._lost(reader, failed)
                    rows = [batch[name][batch.valid].tolist() for name in ("label", "draw")]
                    yield epoch, *rows, lost
                    if stops_at_length and reader.state_dict()["position"] == self.size:
                        break
            if lost := self._lost(reader, failed):  # One rank alone has no step for these.
                yield epoch, [], [], lost

    def _lost(self, reader, before):
        count = reader.failures.count - before
        texts = [failure.reason for failure in reader.failures[len(reader.failures) - count :]]
        found = (text.partition('"label": ')[2].partition(";")[0] or text[12:] for text in texts)
        return list(map(int, found))

    def run(self, states, ranks, batch_size, count, also_at=None):
        """That many steps on each rank, the states after them, and those after step `also_at`."""
        runs, last, earlier = [], [], []
        stops = self.size is not None and self.rng.random() < 0.2
        for rank in range(ranks):
            runs.append([])
            with self.reader(rank, ranks, batch_size) as reader:
                if states:
                    reader.load_state_dict(json.loads(json.dumps(states)))
                for number, step in enumerate(itertools.islice(self.steps(reader, stops), count)):
                    runs[-1].append(step)
                    earlier += [reader.state_dict()] if number == also_at else []
                last.append(reader.state_dict())
        return runs, last, earlier


def check(seed, folder, pool):
    job = Job(seed, folder, pool)
    rng, states, by_epoch = job.rng, [], {}

    def advance(ranks, batch_size, count, *, again=False):
        nonlocal states
        stop = rng.randrange(count) if again else None
        runs, states, earlier = job.run(states, ranks, batch_size, count, stop)
        assert len({tuple(step[0] for step in run) for run in runs}) == 1  # They keep in step.
        if again:  # A resume on as many ranks gives the very same batches.
            rest = [run[stop + 1 :] for run in runs]
            assert job.run(earlier, ranks, batch_size, count - stop - 1)[0] == rest
        for epoch, labels, _, lost in itertools.chain(*runs):
            assert not (job.damaged | job.rejected).intersection(labels)
            by_epoch.setdefault(epoch, []).extend(labels + lost)

    for link in range(links := rng.randint(1, 3)):
        ranks = rng.choice([1, 2, 2, 3, 3, 5])
        advance(ranks, rng.randint(1, 9), rng.randint(1, 4), again=link == links - 1)
    # One rank takes over, and goes on until it is past all rounds that any had begun.
    begun = list(map(max, zip(*(rounds_of_leaves(job, [each]) for each in states), strict=True)))
    for _ in range(4 if job.rounds_differ else 1000):  # A rare source may take too long.
        advance(1, 256, 3)
        if all(now > then for now, then in zip(rounds_of_leaves(job, states), begun, strict=True)):
            break

    *whole, _ = (by_epoch[epoch] for epoch in sorted(by_epoch))
    if job.size is None or job.is_even:
        assert all(sorted(labels) == job.labels for labels in whole)
    assert all(len(labels) == (job.size or len(job.labels)) for labels in whole)
    counts = Counter(itertools.chain(*by_epoch.values()))
    assert counts.keys() <= set(job.labels)
    if not job.rounds_differ:  # All earlier rounds are whole, and the last has no record twice.
        assert max(counts.values()) - min(counts[label] for label in job.labels) <= 1
    # A source that restarts or is stopped has rounds of its own, which buffers above it blur.
    counts.update(held_labels(job, states))
    for leaf, now, then in zip(job.leaves, rounds_of_leaves(job, states), begun, strict=True):
        its = {counts[label] for label in labels_in(leaf)}
        assert its <= {now, now + 1} if now > then else max(its) <= now + 1


def rounds_of_leaves(job, states):
    positions = zip(members(job.tree), states[0]["stream"]["position"]["members"], strict=True)
    return [at[0][0] for member, at in positions if "first" in member]


def held_labels(job, states):
    """Those that have left their leaves and are not delivered. The state names them."""
    reader = job.reader(0, 1, 1)
    reader.load_state_dict(states)
    position, leaves = reader._delivered.cursor.stream.at, reader._plan.shape.leaves
    access = StreamAccess(OwnConnections())
    for number, records in position.kept:
        for _, _, content in read_all(number, leaves[number], records, access).tolist():
            yield label_of(content)


def label_of(content):
    if isinstance(content, bytes):  # A JSON line, which may be damaged.
        return int(re.search(rb"\d+", content)[0])
    if isinstance(content, dict | tuple):
        return content["label" if isinstance(content, dict) else 1]
    return int(content.key)


def check_seed(seed, threads, processes):
    with tempfile.TemporaryDirectory() as one, tempfile.TemporaryDirectory() as other:
        try:
            check(seed, Path(one), threads)
            if not seed % STEPS_EVERY:
                check_steps(seed, Path(other), threads, processes)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise


def check_seeds(seeds, threads):
    logging.disable(logging.CRITICAL)
    try:
        with ar.Pool(workers=2) as processes:
            for seed in seeds:
                check_seed(seed, threads, processes)
    finally:
        logging.disable(logging.NOTSET)


@pytest.mark.parametrize("first", range(0, CASES, AT_ONCE))
def test_each_record_comes_once_a_round_through_any_chain_of_resumes(first, threads):
    check_seeds(range(first, first + AT_ONCE), threads)


if __name__ == "__main__":
    count, first = map(int, [*sys.argv[1:], 0][:2])
    with ar.Pool(workers=0) as threads:
        check_seeds(range(first, first + count), threads)
    print(f"{count:,} cases found nothing.")
