"""What only a real process shows: signals, pipes and terminals."""

import os
import pty
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from tests.cli.support import save
from tests.engine.support import restore_ctrl_c

ROOT = Path(__file__).resolve().parents[2]
COMMAND = [sys.executable, "-m", "asyncreader"]


def test_ctrl_c_at_a_terminal_ends_quietly_and_leaves_nothing(tmp_path):
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100", "TMPDIR": str(tmp_path)}
    arguments = ["demo", "--images", "8", "--seconds", "600", "--workers", "1"]
    with subprocess.Popen(
        [*COMMAND, *arguments],
        stdout=theirs,
        stderr=theirs,
        env=environment,
        start_new_session=True,
        preexec_fn=restore_ctrl_c,
    ) as process:
        os.close(theirs)
        try:
            screen = b""
            while b"a second" not in screen:
                screen += os.read(ours, 4096)
            workers = psutil.Process(process.pid).children()
            process.send_signal(signal.SIGINT)
            with pytest.raises(OSError):  # How Linux says that the other end has closed.
                while True:
                    screen += os.read(ours, 4096)
            assert process.wait() == 130
        finally:
            process.kill()
            os.close(ours)
    assert b"Traceback" not in screen and b"KeyboardInterrupt" not in screen
    assert screen.rindex(b"\x1b[?25h") > screen.rindex(b"\x1b[?25l")  # The cursor is back.
    assert workers and not any(worker.is_running() for worker in workers)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_a_closed_pipe_ends_quietly_with_the_list_written(photos, tmp_path, form):
    reading, writing = os.pipe()
    os.close(reading)
    arguments = ["check", photos, "-w", "0", "--clean", tmp_path / "good.txt", *form]
    result = subprocess.run([*COMMAND, *arguments], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (141, b"")
    assert len((tmp_path / "good.txt").read_text().splitlines()) == 6


def test_an_output_that_takes_only_ascii(tmp_path):
    save(tmp_path / "猫/a.png")
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    result = subprocess.run(
        [*COMMAND, "check", tmp_path, "-w", "0"], capture_output=True, env=environment
    )
    assert (result.returncode, result.stderr) == (0, b"")
    assert rb"\u732b" in result.stdout and b"8 x 8" in result.stdout


def test_workers_need_not_import_the_terminal_libraries():
    code = "import sys, asyncreader.cli._survey; print({'rich', 'typer'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_training_example_learns():
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}  # Idle BLAS threads spin.
    command = [sys.executable, ROOT / "examples/train.py"]
    output = subprocess.check_output(command, text=True, env=environment)
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", output)]
    assert losses[-1] < losses[0] / 4
    assert float(re.search(r"accuracy.*: ([\d.]+)%", output)[1]) > 90
