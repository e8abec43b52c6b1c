"""Each sample is delivered or reported, and a pass that ends short raises."""

import pytest

import asyncreader as ar

from .samples import EVERY, all_but, numbers_of


def fail_alone(case, fault, numbers, words, **options):
    with case.door({fault: numbers}, on_error="skip", **options) as door:
        assert numbers_of(door) == all_but(*numbers)
        failures = door.failures()
    assert sorted(failures) == numbers
    for number, error in failures.items():
        assert isinstance(error, ar.SampleError) and words in str(error)
        if case.door_name != "torch" and (case.door_name, case.source_name) != (
            "batcher",
            "memory",
        ):
            assert case.source.name_of(number) in str(error)
    return failures


def until_error(batches):
    """The numbers that came before the error, and the error. The pass must not just end."""
    delivered = []
    with pytest.raises(ar.ReaderError) as caught:
        delivered.extend(batches)
    return numbers_of(delivered), caught.value


def test_a_sample_that_raises_fails_alone(case):
    failures = fail_alone(case, "raises", [1, 8, 9, 10, 11, 21], "ValueError: this one is bad")
    assert "in __call__" in failures[1].traceback


def test_a_sample_that_exits_fails_alone(case):
    fail_alone(case, "exits", [9], "SystemExit")


def test_a_sample_that_hangs_fails_alone(case):
    failures = fail_alone(case, "hangs", [9], "sample_timeout", sample_timeout=1)
    assert "in __call__" in failures[9].traceback


def test_a_sample_that_kills_every_worker_fails_alone(case):
    fail_alone(case, "kills", [9], "SIGKILL" if case.pool.shares_memory else "was lost by Ray")


def test_a_rejected_sample_is_counted(case):
    with case.door({"rejects": [1, 9]}) as door:
        assert numbers_of(door) == all_but(1, 9)
    assert (door.reader.failures.count, door.reader.failures.rejected) == (0, 2)


def test_losses_are_logged(case, caplog):
    case.run({"raises": [1, 9]}, on_error="skip")
    assert "sample 9" in caplog.text and "of 22 samples, 2 failed" in caplog.text


def test_an_error_comes_in_its_turn_and_the_pass_never_seems_whole(case):
    with case.door({"raises": [9]}) as door:
        batches = iter(door)
        before, error = until_error(batches)
        assert before in (EVERY[:8], EVERY[:9]) and "this one is bad" in str(error)
        try:
            after = numbers_of(batches)
        except ar.ReaderError as again:
            assert str(again) == str(error)
        else:  # As in torch and in a service, the batches after it can still be had.
            assert after in (EVERY[10:], EVERY[12:])


def lose_file(case, door):
    """A loose file fails alone. A shard's records cannot even be counted, so the pass ends."""
    name = case.source.file_of(9)
    with door:
        if case.source.is_stream:
            batches = iter(door)
            before, error = until_error(batches)
            assert len(before) >= 4 and before == EVERY[: len(before)]
            assert until_error(batches)[0] == []
        else:
            assert numbers_of(door) == all_but(9)
            [error] = door.failures().values()
    assert name.removesuffix("/1.png") in str(error)
    return error


def test_a_missing_file_is_named(case):
    door = case.door(on_error="skip")
    case.source.store.remove(case.source.file_of(9))
    lose_file(case, door)


def test_a_stuck_read_times_out_and_is_named(case):
    door = case.door(on_error="skip", sample_timeout=0.5)
    with case.source.store.stuck(case.source.file_of(9)):
        lose_file(case, door)
