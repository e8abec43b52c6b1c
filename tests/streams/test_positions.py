"""The pure parts of a stream, driven by hand."""

import itertools
import random

import pytest

from asyncreader.sources.streams.members import BufferMember, MixtureMember
from asyncreader.sources.streams.nodes import BufferNode, Draws, MixtureNode, StreamNode
from asyncreader.sources.streams.positions import (
    BufferPosition,
    MixturePosition,
    Round,
    StreamSetup,
)
from asyncreader.sources.streams.records import RecordOrigin, records_from
from asyncreader.sources.streams.sequences import SequenceLeaf
from asyncreader.sources.streams.slices import deal, part_of

ROUND, SETUP, LEAF = Round(0, 0, 0), StreamSetup(), SequenceLeaf([], None)


def records_in(slices, lengths):
    return [(one.shard, n) for one in slices for n in one.numbers(0, lengths[one.shard])]


@pytest.mark.parametrize("parts", range(1, 10))
def test_equal_shards_give_each_part_just_what_its_rank_takes_of_an_epoch(parts):
    for count, length in itertools.product(range(1, 14), range(1, 12)):
        cut = [part_of(range(count), part, parts) for part in range(parts)]
        found = [records_in(each, [length] * count) for each in cut]
        assert sorted(itertools.chain(*found)) == [*itertools.product(range(count), range(length))]
        assert list(map(len, found)) == [len(range(n, count * length, parts)) for n in range(parts)]
        assert all(sum(not one.keys.is_whole for one in each) <= 2 for each in cut)


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("are_equal", [True, False])
def test_slices_can_be_dealt_out_again_and_again(seed, are_equal):
    rng = random.Random(seed)
    lengths = [40 if are_equal else rng.randrange(90) for _ in range(rng.randint(1, 9))]
    slices = [one for part in range(3) for one in part_of(range(len(lengths)), part, 3)]
    for _ in range(5):
        slices = [one._replace(first=min(40, one.first + rng.randrange(4))) for one in slices]
        left, parts = sorted(records_in(slices, lengths)), rng.randint(1, 7)
        dealt = [deal(slices, 40, 0, part, parts)[0] for part in range(parts)]
        found = [records_in(each, lengths) for each in dealt]
        assert sorted(itertools.chain(*found)) == left
        if are_equal:
            assert list(map(len, found)) == [len(left[part::parts]) for part in range(parts)]
        assert sum(map(len, dealt)) < len(slices) + parts
        slices = list(itertools.chain(*dealt))


class Numbers(StreamNode):
    def __init__(self, numbers):
        super().__init__(ROUND)
        self.ready = records_from(RecordOrigin(None), numbers, numbers)

    def position(self):
        raise NotImplementedError

    def _make(self, most):
        return self.ready


def taken(node, sizes):
    runs = (node.take(size)[:, 1].tolist() for size in itertools.cycle(sizes))
    return list(itertools.chain(*itertools.takewhile(len, runs)))


@pytest.mark.parametrize("size", [1, 2, 7, 300])
@pytest.mark.parametrize("sizes", [[1], [1000], [3, 1, 50]], ids=str)
def test_a_buffer_gives_what_a_list_would_one_record_at_a_time(size, sizes):
    member = BufferMember(sources=[LEAF], size=size, seed=0)
    draws, held, expected = Draws(SETUP.key(ROUND, "buffer", 1, 0), 0), [], []
    coming = iter(range(200))
    while held := held + list(itertools.islice(coming, size - len(held))):
        place = int(draws.take(1)[0] * len(held))
        held[place], held[-1] = held[-1], held[place]
        expected.append(held.pop())
    node = BufferNode(BufferPosition(ROUND), member, SETUP, Numbers(range(200)))
    assert taken(node, sizes) == expected
    assert node.position() == BufferPosition(ROUND, 200)


@pytest.mark.parametrize("on_end", ["continue", "stop"])
def test_a_mixtures_order_does_not_depend_on_how_many_are_asked_for(on_end):
    def order(sizes):
        options = {"weights": [1, 3, 2], "seed": 0, "on_end": on_end, "shuffle": False}
        sources = [Numbers(range(40)), Numbers(range(100, 120)), Numbers(range(200, 300))]
        member = MixtureMember(sources=[LEAF] * 3, **options)
        return taken(MixtureNode(MixturePosition(ROUND), member, SETUP, sources, False), sizes)

    assert order([1]) == order([1000]) == order([7, 2])
    assert (len(order([1])) == 160) == (on_end == "continue")
