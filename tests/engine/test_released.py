"""A seed keeps the batches that the first release gave. The digests were taken from that."""

import hashlib

import pytest

import asyncreader as ar
from asyncreader import sources

from .support import records


def spoil_and_draw(sample, ctx):
    if sample["n"] % 7 == 3:
        raise ValueError
    if sample["n"] % 11 == 5 or 40 <= sample["n"] < 52:
        return None
    return {**sample, "draw": ctx.rng.bit_generator.random_raw() >> 1}


def mix(batch, ctx):
    return {**batch, "mixed": batch["draw"] ^ (ctx.rng.bit_generator.random_raw() >> 1)}


class Backwards:
    def steps(self, size, epoch, seed, rank, world_size):
        return [ar.Step(range(n, n - 5, -1), padding=n % 2) for n in range(size - 1, 5, -5)]


CASES = {
    "skip": lambda: (records(90), {"shuffle": True}),
    "replace": lambda: (records(90), {"shuffle": True, "on_error": "replace"}),
    "ranks": lambda: (records(90), {"rank": 1, "world_size": 3, "batch_size": 2}),
    "weighted": lambda: (records(90), {"sampler": ar.WeightedSampler(range(90))}),
    "sampler": lambda: (records(90), {"sampler": Backwards(), "on_error": "replace"}),
    "stream": lambda: (sources.ShuffleBuffer(records(90), 9), {"on_error": "replace"}),
    "stream on ranks": lambda: (
        sources.ShuffleBuffer(records(90), 1),
        {"rank": 2, "world_size": 4, "batch_size": 2},
    ),
}


def digest(case, **place):
    source, options = CASES[case]()
    options = {"batch_size": 8, "seed": 5, "on_error": "skip", "max_errors": 99, **options}
    with ar.Reader(source, spoil_and_draw, mix=mix, **options, **place) as reader:
        batches = [
            (
                [(name, value.tolist()) for name, value in batch.items()],
                batch.indices.tolist(),
                batch.valid.tolist(),
                [failure.index for failure in batch.failures],
                batch.rejected,
            )
            for epoch in (0, 3)
            for batch in reader.epoch(epoch)
        ]
    return hashlib.sha256(repr(batches).encode()).hexdigest()[:16]


RELEASED = {
    "skip": "e86a93036737975a",
    "replace": "152a2506ebe9ed40",
    "ranks": "577a14a9c0af65e9",
    "weighted": "72fcc759e2782f06",
    "sampler": "8cf5c8ec039e65d6",
    "stream": "b034d4ba7ac5a104",
    "stream on ranks": "a7c8d4df1a4ce661",
}


@pytest.mark.parametrize("case", CASES)
def test_a_seed_keeps_its_batches(pool, case):
    assert digest(case, pool=pool) == RELEASED[case]
