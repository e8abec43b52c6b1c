"""No signal handlers, no global state changed, nothing printed, nothing started at import."""

import subprocess

from . import host
from .samples import EVERY, numbers_of


def test_a_pass_changes_nothing_global_and_prints_nothing(case, capfd, caplog):
    door = case.door(shuffle=True)
    before = host.global_state()
    with door:
        batches = iter(door)
        first = next(batches)
        assert host.global_state() == before
        assert sorted(numbers_of([first, *batches])) == EVERY
    assert host.global_state() == before
    assert capfd.readouterr() == ("", "") and not caplog.records


def test_a_whole_program_is_left_alone_from_import_to_exit(case):
    done = subprocess.run(
        host.command("guest", case), cwd=host.ROOT, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
