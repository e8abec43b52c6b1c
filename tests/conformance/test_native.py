"""The kernel takes real photos, and gives the libraries' pixels with each of its filters."""

import io

import numpy as np
import pytest
from PIL import Image

from asyncreader import ops
from asyncreader.ops.augment.jitter import jitter
from tests.native.cases import FILTERS
from tests.native.support import PATHS, using
from tests.native.test_kernel import assert_all_paths_are_exact, declined


def test_real_photos(reference):
    paths = sorted((reference / "data" / "imagenet" / "images").iterdir())
    assert paths
    for seed, path in enumerate(paths):
        crop = ops.RandomResizedCrop(224, **FILTERS[seed % len(FILTERS)])
        chain = [ops.Decode(), crop, ops.RandomFlip(), ops.Normalize(), ops.ToCHW()]
        assert_all_paths_are_exact(chain, path.read_bytes(), seed)
        assert declined(chain, path.read_bytes(), seed) == ""


@pytest.mark.parametrize(
    "options",
    [
        {"format": "JPEG", "progressive": True, "quality": "keep"},
        {"format": "PNG"},
        {"format": "WEBP"},
    ],
    ids=lambda options: options["format"],
)
def test_real_photos_in_other_formats(reference, options):
    for seed, path in enumerate(sorted((reference / "data/imagenet/images").iterdir())[::10]):
        with Image.open(path) as picture:
            picture.save(file := io.BytesIO(), **options)
        chain = [ops.Decode(), ops.RandomResizedCrop(224, **FILTERS[seed % len(FILTERS)])]
        assert_all_paths_are_exact(chain, file.getvalue(), seed)
        assert declined(chain, file.getvalue(), seed) == ""


@pytest.mark.parametrize("background", [255, None])
def test_pngsuite_and_the_other_odd_files(reference, background):
    chain, taken = [ops.Decode(background=background)], set()
    for path in (reference / "data" / "odd-images").glob("*.*"):
        assert_all_paths_are_exact(chain, path.read_bytes(), 0)
        taken |= set() if declined(chain, path.read_bytes()) else {path.stem}
    assert {name for name in taken if name.startswith("bas")} == {
        "basn0g01",
        "basn3p04",
        "basn6a08",
    }
    assert taken >= {"alpha", "palette", "png-inside", "webp-inside", "progressive", "fill-bytes"}


def test_the_hue_of_every_colour_turns_as_in_pillow():
    colours = np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3]
    steps = [("hue", 37)]
    with using("libraries"):
        expected = jitter(np.ascontiguousarray(colours), steps)
    for path in PATHS[:2]:
        with using(path):
            assert np.array_equal(jitter(colours, steps), expected)
