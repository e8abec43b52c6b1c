import pytest

from asyncreader_ray import RayPool
from tests.promises.cases import suite_for
from tests.promises.doors import DOORS

globals().update(suite_for(DOORS, "ray"))


@pytest.fixture(scope="module")
def shared_pool(running_cluster):
    running_cluster.restore()
    with RayPool(2) as pool:
        yield pool
