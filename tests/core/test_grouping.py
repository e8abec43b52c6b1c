import math

from hypothesis import given
from hypothesis import strategies as st

from asyncreader.core.grouping import ByArrival, ByStep

from .support import chunk_of, failed, good, indices


def formed(grouper):
    groups = [indices(group) for group in grouper.formed]
    grouper.formed.clear()
    return groups


def by_arrival(max_wait=None, **options):
    return ByArrival(lambda chunk: chunk.step.kind, max_wait, **options)


def scattered(random, steps, size):
    """The rows of that many steps, in random chunks, in random order."""
    parts = []
    for step in range(steps):
        chunk, owners = chunk_of(size, step * size), [random.randrange(3) for _ in range(size)]
        parts += [good(chunk, [p for p in range(size) if owners[p] == o]) for o in set(owners)]
    random.shuffle(parts)
    return parts


@given(st.randoms(), st.integers(1, 5), st.integers(1, 6), st.booleans())
def test_in_order_the_batches_are_the_steps_however_their_rows_arrive(random, steps, size, whole):
    grouper = ByStep() if whole else by_arrival(in_order=True)
    for part in scattered(random, steps, size):
        grouper.add(part, 0)
    assert list(map(sorted, formed(grouper))) == [
        list(range(n * size, (n + 1) * size)) for n in range(steps)
    ]


@given(st.randoms(), st.integers(1, 5), st.integers(1, 6))
def test_out_of_order_batches_are_full_and_follow_arrival(random, steps, size):
    grouper, parts = by_arrival(), scattered(random, steps, size)
    for part in parts:
        grouper.add(part, 0)
    arrived = indices(parts)
    assert formed(grouper) == [arrived[n * size : (n + 1) * size] for n in range(steps)]


def test_a_deadline_runs_from_a_batchs_first_row():
    grouper = by_arrival(max_wait=5)
    assert grouper.due() == math.inf
    grouper.add(good(chunk_of(1, 0, capacity=3)), 10)
    grouper.add(good(chunk_of(3, 1, capacity=3)), 12)
    assert (formed(grouper), grouper.due()) == ([[0, 1, 2]], 17)
    grouper.advance(16.9)
    assert formed(grouper) == []
    grouper.advance(17)
    assert formed(grouper) == [[3]]


def test_only_steps_of_one_kind_share_a_batch():
    grouper, chunks = by_arrival(), [good(chunk_of(1, n, capacity=2)) for n in range(4)]
    for chunk, kind in zip(chunks, "abab", strict=True):
        chunk.step.kind = kind
        grouper.add(chunk, 0)
    assert formed(grouper) == [[0, 2], [1, 3]]


def test_a_lost_row_keeps_its_place_unless_the_next_may_take_it():
    for refills, expected in ((False, [[0, 1], [2]]), (True, [[1], [0, 2]])):
        grouper, chunk = by_arrival(refills=refills), chunk_of(3, capacity=2)
        for part in good(chunk, [0]), failed(chunk, [1]), good(chunk, [2]):
            grouper.add(part, 0)
        grouper.end()
        assert formed(grouper) == expected


def test_drop_last_drops_a_short_batch_but_not_its_failures():
    grouper, chunk = by_arrival(drop_last=True), chunk_of(2, capacity=3)
    grouper.add(good(chunk, [0]), 0)
    grouper.add(failed(chunk, [1]), 0)
    grouper.end()
    assert formed(grouper) == [[1]]


def test_while_a_batch_is_busy_a_short_one_goes_on_filling():
    grouper = by_arrival(max_wait=0, at_once=1)
    chunks = [good(chunk_of(1, n, capacity=2)) for n in range(7)]
    for chunk in chunks:
        grouper.add(chunk, 0)
    assert (formed(grouper), grouper.waiting_rows, grouper.due()) == ([[0], [1, 2]], 4, math.inf)
    assert grouper.withdraw(chunks[4].step) == [chunks[4]]
    for expected in ([[3, 5]], [], [[6]]):
        grouper.finished(1)
        assert formed(grouper) == expected
