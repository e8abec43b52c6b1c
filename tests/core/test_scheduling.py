import numpy as np
import pytest

from asyncreader.core.sharing import IDLE, INSTALLING, Blame, Progress, Scheduler, Share, blame
from asyncreader.core.sizing import Forecast, ReadSizer
from asyncreader.core.stalls import LOOK_SECONDS, Stall
from asyncreader.core.verdict import verdict


def scheduler_of(*shares):
    scheduler = Scheduler()
    scheduler.shares += shares
    return scheduler


def test_a_second_job_queues_only_behind_its_own_kind_on_a_quiet_pool():
    bulk, other = Share(may_queue=True), Share(may_queue=False)
    scheduler = scheduler_of(bulk, other)
    for priority in (3, 1, 2):
        scheduler.submit(bulk, f"job {priority}", priority, now=100)
    assert scheduler.assign([[bulk], []], 100) == (1, "job 1")
    assert scheduler.assign([[bulk]], 100) == (0, "job 2")
    for load in ([bulk, bulk], [other], [None]):
        assert scheduler.assign([load], 100) is None
    other.submitted_at = 99
    assert scheduler.assign([[bulk]], 100) is None


def test_time_is_shared_evenly_and_idling_saves_none_up():
    bulk, late = Share(False), Share(False)
    scheduler, served = scheduler_of(bulk, late), []
    for turn in range(60):
        if turn in (0, 30):
            share = late if turn else bulk
            for _ in range(100):
                scheduler.submit(share, share, 0, turn)
        _, share = scheduler.assign([[]], turn)
        scheduler.finished(share, 4 if share is bulk else 1)
        served.append(share)
    assert 5 <= served[30:].count(bulk) <= 6


@pytest.mark.parametrize(
    ("last", "stuck_at", "reruns", "expected"),
    [
        (Progress(7, 2), None, 0, Blame.CRASH),
        (Progress(6, IDLE), None, 0, Blame.NOBODY),
        (Progress(6, IDLE), None, 20, Blame.CRASH),
        (Progress(6, INSTALLING), None, 0, Blame.INSTALLING),
        (Progress(7, 2), Progress(7, 2), 0, Blame.TIMEOUT),
        (Progress(7, 3), Progress(7, 2), 0, Blame.NOBODY),
        (Progress(7, IDLE), Progress(7, IDLE), 0, Blame.NOBODY),
    ],
)
def test_whom_a_death_blames(last, stuck_at, reruns, expected):
    assert blame(7, reruns, last, stuck_at) is expected


def test_a_stall_counts_the_time_that_its_watcher_saw():
    stall, now = Stall(0), 0
    for gap in [LOOK_SECONDS] * 11 + [0.7, 3600]:
        stall.look("item 1", now := now + gap)
    assert stall.seconds == pytest.approx(10.4 * LOOK_SECONDS)
    stall.look("item 2", now + LOOK_SECONDS)
    assert stall.seconds == 0 and stall.age == pytest.approx(12.4 * LOOK_SECONDS)


@pytest.mark.parametrize(
    ("import_seconds", "fails_at"), [(0, 10), (9, 10), (11, 31), (25, 41.5), (999, 125.5)]
)
def test_an_import_puts_a_time_out_off_but_not_for_ever(import_seconds, fails_at):
    stall, now = Stall(0), 0
    for item in "first", "second":
        while True:
            stall.look(item, now := now + LOOK_SECONDS)
            importing = stall.seconds < import_seconds
            if stall.is_overdue(10) and not stall.excuse(10, importing=importing):
                break
        assert stall.seconds == pytest.approx(fails_at, abs=1)


def test_warnings_grow_rarer():
    stall, warned = Stall(0), []
    for look in range(1, 2000):
        stall.look("item", look / 10)
        warned += [round(stall.seconds)] * stall.deserves_warning()
    assert warned == [20, 60, 180]


def test_reads_shrink_when_storage_is_slow_or_files_are_large():
    for seconds, nbytes, rows in (
        (1e-5, 9000, 1024),
        (1e-3, 9000, 19),
        (0.02, 9000, 2),
        (1e-5, 4e6, 4),
    ):
        sizer = ReadSizer()
        sizer.learn(10, 10.01 * seconds, 10 * nbytes)
        assert sizer.rows(least=2) == rows
        assert sizer.room(rows) >= rows * nbytes
        assert not sizer.is_slow(rows, 2 * rows * seconds) and sizer.is_slow(rows, 1)


def test_jobs_are_sized_by_time_and_by_memory():
    forecast = Forecast()
    assert forecast.job_rows(0.07) == 1
    forecast.learn_cost(10, 10, 0.0201)
    forecast.learn_cost(100, 0, 0.0001)  # Quick failures.
    assert forecast.job_rows(0.07) == 34
    forecast.learn_forms(None, [{"x": ((10 << 20,), np.dtype("u1"))}])
    assert forecast.job_rows(0.07) == 6


def test_shapes_are_foreseen_only_while_they_are_steady():
    small, large = ({"x": ((side,), np.dtype("u1"))} for side in (2000, 3000))
    forecast = Forecast()
    forecast.learn_forms("a", [small])
    forecast.learn_forms("b", [large])
    assert [forecast.forms(kind) for kind in "abc"] == [small, large, None]
    for _ in range(5):
        forecast.learn_forms("a", [large])
        assert forecast.forms("a") == (large if _ == 4 else None)


@pytest.mark.parametrize(
    ("waiting", "working", "starved", "name", "advice"),
    [
        (0.05, 0.3, 0.0, "consumer", "5%"),
        (0.9, 0.95, 0.0, "workers", "Add workers"),
        (0.9, 0.2, 0.7, "storage", "read_concurrency"),
        (0.9, 0.2, 0.0, "host", "more would not help"),
    ],
)
def test_the_verdict(waiting, working, starved, name, advice):
    found, text = verdict(waiting, working, starved)
    assert found == name and advice in text
