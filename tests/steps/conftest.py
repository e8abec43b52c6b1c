import pytest

import asyncreader as ar
from tests.streams.conftest import threads  # noqa: F401


@pytest.fixture(scope="module")
def pool():
    with ar.Pool(workers=2) as pool:
        yield pool
