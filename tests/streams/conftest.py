import pytest

import asyncreader as ar
from tests.remote.conftest import server  # noqa: F401


@pytest.fixture(scope="module")
def threads():
    with ar.Pool(workers=0) as pool:
        yield pool
