"""A drain or an error in the source must not change an order that others count on."""

import itertools
import json

import numpy as np
import pytest

import asyncreader as ar
from asyncreader.sources import Mixture, ShuffleBuffer

SIZE = 400


class Counting:
    """A stream with a state, which calls `interrupt` before its record `at`."""

    def __init__(self, size=SIZE, first=1, at=None, interrupt=None):
        self.size, self.first, self.at, self.interrupt = size, first, at, interrupt
        self.given = self.start = 0

    def state_dict(self):
        return {"given": self.given}

    def load_state_dict(self, state):
        self.given = self.start = state["given"]

    def __iter__(self):
        self.given, self.start = self.start, 0
        while self.given < self.size:
            if self.given == self.at:
                self.interrupt()
            self.given += 1
            yield {"ids": [self.first + self.given - 1] * 3}


def fail():
    raise OSError("the connection is lost")


def ids_in(batches):
    return [n for batch in batches for n in np.ravel(batch["ids"]) if n]


def until_it_ends(reader):
    """What it had given, and its state, after each batch."""
    found, stops = [], [([], reader.state_dict())]
    try:
        for batch in reader:
            found = found + ids_in([batch])
            stops.append((found, json.loads(json.dumps(reader.state_dict()))))
    except OSError:
        pass
    return stops


@pytest.mark.parametrize("drains", [False, True], ids=["error", "drain"])
@pytest.mark.parametrize("batching", [ar.Pack("ids", 8), ar.Buckets("ids", 9, window=20)], ids=repr)
def test_formed_batches_resume_after_a_buffer_was_interrupted(threads, batching, drains):
    def reader(**where):
        stream = ShuffleBuffer(Counting(**where), 30)
        return ar.Reader(stream, batch_size=2, batching=batching, pool=threads)

    with reader(at=101, interrupt=(lambda: first.drain()) if drains else fail) as first:
        stops = until_it_ends(first)
    for found, state in stops[-4:]:
        assert 0 < len(found) < 3 * SIZE
        with reader() as again:
            again.load_state_dict(state)
            assert sorted(found + ids_in(again)) == sorted([*range(1, SIZE + 1)] * 3)


def buffered(**where):
    return ShuffleBuffer(Counting(**where), 30)


def restarting(at=None, interrupt=None):
    """A source is interrupted as it begins again. The buffer makes runs longer than a step."""
    starts = itertools.count()
    short = Counting(5, 1000, at and 0, lambda: next(starts) == 16 and interrupt())
    return ShuffleBuffer(Mixture([Counting(), short], [2, 1], on_end="restart"), 200)


@pytest.mark.parametrize("stream", [Counting, buffered, restarting])
@pytest.mark.parametrize("drains", [False, True], ids=["error", "drain"])
def test_an_interrupted_rank_keeps_to_its_share_of_the_stream(threads, stream, drains):
    def reader(**where):
        options = {"rank": 1, "world_size": 2, "keep_step": False, "pool": threads}
        return ar.Reader(stream(**where), batch_size=4, **options)

    with reader() as whole:
        expected = ids_in(itertools.islice(whole, 45))
    with reader(at=101, interrupt=(lambda: first.drain()) if drains else fail) as first:
        found, state = until_it_ends(first)[-1]
    with reader() as again:
        again.load_state_dict(state)
        found += ids_in(itertools.islice(again, 45))
    assert found[: len(expected)] == expected
