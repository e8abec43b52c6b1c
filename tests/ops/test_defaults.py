"""What default settings give, in every door. The torch door runs these from tests/conformance."""

import asyncio

import numpy as np
import pytest
from PIL import Image

import asyncreader as ar
from asyncreader import SampleError, ops

from .images import saved


def by_reader(record, chain, **options):
    with ar.Reader([record], chain, batch_size=1, workers=0, **options) as reader:
        [_], [batch] = (list(reader) for _ in range(2))  # The second may come from a cache.
    return batch


def by_batcher(record, chain):
    async def submit():
        async with ar.Batcher(lambda batch: [{**batch}], chain, workers=0) as batcher:
            return await batcher.submit(record)

    return asyncio.run(submit())


DOORS = {
    "reader": by_reader,
    "unfused": lambda *given: by_reader(*given, fuse=False),
    "batcher": by_batcher,
}


@pytest.fixture(params=DOORS)
def door(request):
    """Gives the batch that a chain makes of one record."""
    return DOORS[request.param]


def drawing(level, kind="PNG", **options):
    """A square on a transparent ground that stores the same colour."""
    pixels = np.full((16, 16, 4), level, np.uint8)
    pixels[..., 3] = np.pad(np.full((8, 8), 255), 4)
    return {"data": saved(pixels, kind, **options)}


@pytest.mark.parametrize(
    "resize",
    [
        ops.Resize(16),
        ops.RandomResizedCrop(16, scale=(1, 1), ratio=(1, 1)),
        ops.Letterbox(16),
        ops.ScaleJitter(16, scale=(1, 1)),
    ],
    ids=repr,
)
def test_thin_lines_survive_shrinking(door, resize):
    page = np.full((128, 128, 3), 255, np.uint8)
    page[::16] = 0
    expected = np.asarray(Image.fromarray(page).resize((16, 16), Image.Resampling.BILINEAR))
    [image] = door({"data": saved(page, "PNG")}, [ops.Decode(), resize])["image"]
    assert np.array_equal(image, expected) and expected.min() < 240


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_a_transparent_drawing_is_laid_on_white(door, kind):
    record = drawing(0, kind, lossless=True)
    [image] = door(record, [ops.Decode()])["image"]
    assert np.array_equal(image[..., 0], np.pad(np.zeros((8, 8)), 4, constant_values=255))
    assert not door(drawing(0), [ops.Decode(background=None)])["image"].any()


@pytest.mark.parametrize("level", [255, 250])
def test_a_drawing_that_would_vanish_fails_by_name(door, level):
    with pytest.raises(SampleError, match=r"logo\.png.*vanishes.*background=0"):
        door(drawing(level) | {"path": "logo.png"}, [ops.Decode()])
    assert door(drawing(level), [ops.Decode(background=0)])["image"].max() == level
