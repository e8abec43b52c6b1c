import os

import numpy as np
import pytest
from PIL import Image

import asyncreader as ar

from .support import wait_until_all_work


@pytest.fixture(scope="module")
def warm_pool():
    with ar.Pool(workers=2) as shared:
        yield shared


@pytest.fixture
def pool(warm_pool):
    """No test leaves a worker stuck or starting, which the next would see being replaced."""
    yield warm_pool
    wait_until_all_work(warm_pool)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A list of 24 JPEGs of various sizes."""
    folder = tmp_path_factory.mktemp("photos")
    rng = np.random.default_rng(0)
    for n in range(24):
        pixels = rng.integers(0, 256, (70 + 3 * n, 140 - 2 * n, 3), np.uint8)
        Image.fromarray(pixels).save(folder / f"{n}.jpg", quality=90)
    (folder / "list.txt").write_text("".join(f"{n}.jpg {n % 5}\n" for n in range(24)))
    return folder / "list.txt"


@pytest.fixture
def launcher(monkeypatch):
    for name in list(os.environ):
        if name.startswith(
            (
                "SLURM_",
                "PADDLE_",
                "LOCAL_",
                "OMPI_",
                "PMI_",
                "NODE_RANK",
                "RANK",
                "WORLD_",
                "FLAGS_",
            )
        ):
            monkeypatch.delenv(name)
    return lambda variables: [monkeypatch.setenv(*pair.split("=")) for pair in variables.split()]
