import numpy as np
import pytest
from PIL import Image

import asyncreader as ar


@pytest.fixture(scope="module")
def pool():
    with ar.Pool(workers=2) as shared:
        yield shared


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
