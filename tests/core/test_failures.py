import errno
import logging
import math

import numpy as np
import pytest

import asyncreader as ar
from asyncreader.core.failure import Failure, Loss
from asyncreader.core.limits import FirstReads, Losses
from asyncreader.core.retries import WorkerLost, after_death, note_losses, replacement, retry_reads

from .support import BAD, chunk_of, failed, indices


def test_only_transient_reads_are_retried_and_only_four_times():
    chunk, pauses = chunk_of(2), []
    stale, denied = (
        Failure.of(OSError(code, "x"), "read") for code in (errno.ESTALE, errno.EACCES)
    )
    again, seconds, final = retry_reads(*chunk.failing({0: stale, 1: denied}))
    assert indices([final]) == [1]
    while again is not None:
        assert (indices([again]), again.failures) == ([0], None)
        pauses.append(seconds)
        again, seconds, final = retry_reads(failed(again, failure=stale))
    assert pauses == [0.02, 0.1, 0.3, 0.8]
    assert final.failures[0].reason == "cannot be read: x (tried 5 times)"


def test_a_replacement_keeps_its_row_and_only_the_planned_sample_counts_as_lost():
    padding = np.array([False, False, True])
    chunk = failed(
        chunk_of(3, spare=lambda position, attempt: 100 * attempt + position, padding=padding),
        [1, 2],
    )
    for attempt in range(1, 201):
        note_losses(chunk, lambda *_: "a.jpg")
        chunk = failed(replacement(chunk, str))
        assert (chunk.rows.tolist(), indices([chunk])) == (
            [1, 2],
            [100 * attempt + 1, 100 * attempt + 2],
        )
    assert chunk.losses == [Loss(1, "a.jpg", BAD), None]
    with pytest.raises(ar.ReaderError, match=r"200 replacements.*the last one"):
        replacement(chunk, lambda *_: "the last one")
    assert replacement(failed(chunk_of(1)), str) is None


def test_a_row_fails_at_its_fourth_death_or_its_first_timeout():
    blamed, *others = after_death(
        [chunk_of(2), chunk_of(3, 2)], WorkerLost("crashed", 3, "", False)
    )
    assert (indices([blamed]), indices(others)) == ([3], [0, 1, 2, 4])
    assert not any(chunk.deaths or chunk.failures for chunk in others)
    for _ in range(3):
        assert blamed.failures is None
        [blamed] = after_death([blamed], WorkerLost("crashed", None, "", False))
    assert "each of 4 tries; the last crashed" in blamed.failures[0].reason
    stuck, _ = after_death([chunk_of(2)], WorkerLost("was stuck", 0, "stack", True))
    assert stuck.failures == [Failure("its worker was stuck", "transform", None, "stack")]


def test_a_death_on_an_unknown_row_blames_none_and_parts_them():
    [chunk] = after_death([chunk_of(2)], WorkerLost("crashed", None, "", False))
    assert chunk.suspect and not (chunk.deaths or chunk.failures)


def test_reads_are_hopeless_only_if_none_has_worked():
    reads = FirstReads()
    reads.failed = 32
    assert not reads.is_hopeless(1) and reads.is_hopeless(4)
    reads.failed = 1000
    assert reads.is_hopeless(0)
    reads.any_worked = True
    assert not reads.is_hopeless(4)


def counting(on_error="skip", max_errors=math.inf):
    log = []

    def as_error(loss):
        return ar.SampleError(loss.failure.reason, index=loss.index)

    return Losses(on_error, max_errors, as_error, lambda *line: log.append(line)), log


def lose(count, failure=BAD):
    return [Loss(index, None, failure) for index in range(count)]


def test_limits_count_failures_and_not_rejections():
    losses, _ = counting(max_errors=2)
    assert losses.add(10, lose(2) + lose(5, Failure.rejection(None))) is None
    assert "3 samples have failed" in str(losses.add(10, lose(1)))
    losses, log = counting("raise")
    assert losses.add(10, lose(1, Failure.rejection(None))) is None
    assert str(losses.add(10, lose(2))) == "sample 0: bad" and len(log) == 1


def test_the_log_has_the_first_few_and_then_counts():
    losses, log = counting()
    for _ in range(200):
        losses.add(20, lose(5) + lose(1, Failure.rejection("too long")))
    losses.log_total("In all")
    assert log[0] == (logging.WARNING, "Left out sample 0: bad.")
    assert sum("Left out" in line for _, line in log) == 10
    assert sum("So far" in line for _, line in log) == 2
    assert log[-1] == (
        logging.WARNING,
        "In all, of 4,000 samples, 1,000 failed and 200 were rejected (200 × too long).",
    )


def test_losing_most_is_loud_and_losing_none_is_silent():
    losses, log = counting()
    losses.add(4, [])
    losses.log_total("In all")
    assert log == [] and losses.nothing_delivered() is None
    losses.add(5, lose(5))
    losses.log_total("In all")
    assert log[-1][0] == logging.ERROR and "most of the data" in log[-1][1]
