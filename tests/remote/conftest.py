import pytest

from asyncreader.sources import _remote
from tests.remote.server import Server


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(_remote, "_FIRST_PAUSE_SECONDS", 0.001)
    with Server() as running:
        yield running
