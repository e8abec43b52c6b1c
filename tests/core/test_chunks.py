import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asyncreader.core.chunk import Holds
from asyncreader.core.chunk_state import TRANSITIONS, ChunkState
from asyncreader.core.columns import InBuffer, Stored, join, value_at
from asyncreader.core.credits import Credits
from asyncreader.core.job_queue import JobQueue

from .support import BAD, chunk_of, good, indices


def test_taking_rows_takes_them_from_every_column():
    chunk = chunk_of(4, first=10)
    buffer = Stored(64, (8, 2), np.dtype("f4"))
    chunk.paths, chunk.attempt = list("abcd"), 3
    chunk.fields = {"x": np.arange(4) * 2, "big": InBuffer(buffer, [4, 5, 6, 7])}
    part = chunk.take([1, 3])
    assert (part.indices.tolist(), part.paths, part.attempt, part.start) == (
        [11, 13],
        ["b", "d"],
        3,
        11,
    )
    assert part.fields["x"].tolist() == [2, 6]
    assert value_at(part.fields["big"], 1) == Stored(64 + 7 * 8, (2,), np.dtype("f4"))
    assert [run.paths for run in chunk.without([2])[0].runs()] == [["a", "b"], ["d"]]


def test_a_new_state_drops_what_went_with_the_old_one():
    chunk = good(chunk_of(1)).become(ChunkState.FAILED, failures=[BAD])
    assert (chunk.is_good, chunk.fields, chunk.failures) == (False, None, [BAD])
    assert chunk.become(ChunkState.PLANNED).failures is None


def test_a_chunk_cannot_skip_the_read_or_recover_from_breaking():
    with pytest.raises(RuntimeError, match="from PLANNED to GOOD"):
        chunk_of(1).become(ChunkState.GOOD, fields={})
    assert {old for old, _ in TRANSITIONS} == set(ChunkState) - {ChunkState.BROKEN}


def test_joining_columns_changes_no_value():
    assert join([np.array([1]), np.array([2])]).tolist() == [1, 2]
    mixed = join([np.array([2**63 + 1], np.uint64), np.array([-1]), ["text"]])
    assert mixed == [2**63 + 1, -1, "text"]


def test_memory_is_held_until_the_last_row_is_released():
    holds = Holds()
    chunk = chunk_of(3, holds=holds)
    chunk.hold(["lease"])
    first, rest = chunk.take([0]), chunk.take([1, 2])
    first.release()
    first.release()
    assert rest.held() == ["lease"] and len(holds) == 1
    rest.release()
    assert chunk.held() == [] and len(holds) == 0


def test_the_end_of_a_pass_releases_what_chunks_still_hold():
    holds = Holds()
    chunk = chunk_of(3, holds=holds)
    chunk.hold(["lease"])
    holds.release_all()
    assert chunk.held() == []


def test_credits_let_reading_run_ahead_of_working_and_both_follow_the_consumer():
    credits = Credits(prefetch=2, workers=1, read_ahead=16)
    firsts = []
    while credits.may_plan(8, job_rows=4):
        firsts.append(credits.issue(8))
    assert firsts == [0, 8, 16, 24, 32]
    assert [credits.may_work(first, 8, 4) for first in firsts] == [True] * 3 + [False] * 2
    credits.consumed += 8
    assert credits.may_work(24, 8, 4) and credits.may_plan(8, 4)


def jobs_of(chunks, most, workers, admits=lambda _: True):
    queue, jobs = JobQueue(admits), []
    for chunk in chunks:
        queue.add(chunk)
    while queue.has_job():
        jobs.append(indices(queue.take_job(most, workers)))
    return jobs


@pytest.mark.parametrize(
    ("sizes", "most", "workers", "expected"),
    [
        ([64], 43, 2, [32, 32]),
        ([1] * 8, 100, 2, [4, 2, 1, 1]),
        ([1] * 8, 3, 1, [3, 3, 2]),
        ([1, 1], 100, 2, [1, 1]),
    ],
)
def test_large_chunks_are_cut_evenly_and_small_ones_combined(sizes, most, workers, expected):
    chunks = [
        chunk_of(size, first) for size, first in zip(sizes, np.cumsum([0, *sizes]), strict=False)
    ]
    assert list(map(len, jobs_of(chunks, most, workers))) == expected


def test_suspects_run_alone_and_a_step_waits_for_its_turn():
    chunks = [
        chunk_of(1),
        chunk_of(2, 1).take(slice(None), suspect=True),
        chunk_of(1, 3),
        chunk_of(1, 4),
    ]
    assert jobs_of(chunks, 100, 1, lambda chunk: chunk.start < 4) == [[0], [1], [2], [3]]


@given(
    st.lists(st.integers(1, 20), min_size=1, max_size=12),
    st.integers(1, 30),
    st.integers(1, 4),
    st.randoms(),
)
def test_every_row_is_in_one_job_and_the_earliest_go_first(sizes, most, workers, random):
    chunks = [chunk_of(size, sum(sizes[:number])) for number, size in enumerate(sizes)]
    random.shuffle(chunks)
    jobs = jobs_of(chunks, most, workers)
    assert [index for job in jobs for index in job] == list(range(sum(sizes)))
    assert max(map(len, jobs)) <= most
