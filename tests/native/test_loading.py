"""What happens where the library is missing, stale, broken or turned off."""

import os
import shutil
import subprocess
import sys

import pytest

from asyncreader.native._build import FOLDER, library_name

ASK_TWICE = "from asyncreader.native import library; print(bool(library()), bool(library()))"


@pytest.fixture
def copy(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(FOLDER.parent, tmp_path / "asyncreader", ignore=ignored) / "native"


def ask(copy, switch="1"):
    done = subprocess.run(
        [sys.executable, "-c", ASK_TWICE],
        cwd=copy.parents[1],
        env={**os.environ, "ASYNCREADER_NATIVE": switch},
        capture_output=True,
        text=True,
        check=True,
    )
    return done.stdout.split(), done.stderr.splitlines()


def test_it_loads_quietly_and_turns_off_quietly(copy):
    assert ask(copy) == (["True", "True"], [])
    assert ask(copy, "0") == (["False", "False"], [])


@pytest.mark.parametrize("fault", ["missing", "stale", "broken"])
def test_one_line_says_that_it_cannot_load(copy, fault):
    if fault == "missing":
        (copy / library_name()).unlink()
    elif fault == "stale":
        (copy / "c/base.h").write_text("// Changed.")
    else:
        (copy / library_name()).write_text("no library")
    answers, [line] = ask(copy)
    assert answers == ["False", "False"]
    assert "The native kernel cannot be loaded" in line
