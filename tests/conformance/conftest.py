"""These tests read the reference material and may need torch, Paddle or Ray."""

import os
from pathlib import Path

import pytest

from tests.conformance import REFERENCE
from tests.conformance.ray_cluster import cluster, ray_on_loopback, running_cluster

__all__ = ["cluster", "ray_on_loopback", "running_cluster"]


@pytest.fixture(scope="session")
def reference() -> Path:
    if not (REFERENCE / "golden").is_dir():
        pytest.skip(f"no reference material at {REFERENCE}: set ASYNCREADER_REFERENCE")
    return REFERENCE


def _refuse_skip(report):
    is_expected_failure = hasattr(report, "wasxfail")
    if report.skipped and not is_expected_failure and os.environ.get("ASYNCREADER_NO_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"skipped, though ASYNCREADER_NO_SKIPS is set: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _refuse_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _refuse_skip((yield))
