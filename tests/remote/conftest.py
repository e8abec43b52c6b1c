import os

import pytest

from asyncreader.storage import retries
from tests.remote.server import Server


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(retries, "_FIRST_PAUSE_SECONDS", 0.001)
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("AWS_", "AZURE_", "GOOGLE_")):
            monkeypatch.delenv(name)
    with Server() as running:
        yield running
