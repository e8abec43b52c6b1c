"""Runs each check on the cases that `tables.py` gives it."""

import contextlib
import importlib
import itertools
import os
import re
from pathlib import Path

import pytest

import asyncreader as ar
from tests.engine.support import PATIENCE

from . import doors, tables
from .framework_doors import FRAMEWORK_DOORS
from .samples import Step
from .sources import SOURCES

ALL_DOORS = doors.DOORS | FRAMEWORK_DOORS
KNOWN_HANG_SECONDS = 3


class Case:
    def __init__(self, door, source, folder, stack, pool=None):
        self.door_name, self.source_name, self.folder, self.pool = door, source, folder, pool
        kind, *arguments = SOURCES[source]
        (folder / "data").mkdir(exist_ok=True)
        self.source = kind(*arguments, folder / "data", stack)

    def door(self, faults=None, **options):
        """On the case's pool, unless `workers` is given. `faults` are the `Step`'s."""
        if "workers" not in options:
            options["pool"] = self.pool
        step = Step(str(self.folder), **(faults or {}))
        return ALL_DOORS[self.door_name](self.source, step, **options)

    def run(self, faults=None, **options):
        """One pass. Its batches are looked at after the door has been closed."""
        with self.door(faults, **options) as door:
            return list(door)


def rows(table, *names):
    return [row for row in table if row.covers(*names)]


def cases_of(test, door_names, pool):
    check, cases = test.removeprefix("test_"), []
    for door, source in itertools.product(door_names, SOURCES):
        if rows(tables.NOT_APPLICABLE + tables.REPEATS, check, door, source, pool):
            continue
        known = rows(tables.KNOWN_FAILURES, check, door, source, pool)
        marks = [pytest.mark.xfail(reason=row.why, strict=True) for row in known]
        seconds = KNOWN_HANG_SECONDS if known and re.search("stuck|hangs", check) else 2 * PATIENCE
        marks.append(pytest.mark.timeout(seconds, func_only=True))
        cases.append(pytest.param((door, source), id=f"{door}-{source}", marks=marks))
    return cases


def all_tests():
    files = sorted(Path(__file__).parent.glob("test_[0-9]_*.py"))
    modules = [importlib.import_module(f"{__package__}.{file.stem}") for file in files]
    return {name: test for m in modules for name, test in vars(m).items() if name[:5] == "test_"}


def suite_for(door_names, pool):
    """The names that a test module needs, besides its `shared_pool`, to run these cases."""
    tests = {name: test for name, test in all_tests().items() if cases_of(name, door_names, pool)}
    return tests | {"case": case, "pytest_generate_tests": parametrizer(door_names, pool)}


def parametrizer(door_names, pool):
    def pytest_generate_tests(metafunc):
        if "case" in metafunc.fixturenames:
            cases = cases_of(metafunc.function.__name__, door_names, pool)
            metafunc.parametrize("case", cases, indirect=True)

    return pytest_generate_tests


@pytest.fixture(scope="module")
def shared_pool():
    with ar.Pool(workers=2) as pool:
        yield pool


@pytest.fixture
def case(request, shared_pool, tmp_path, monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with contextlib.ExitStack() as stack:
        yield Case(*request.param, tmp_path, stack, shared_pool)
