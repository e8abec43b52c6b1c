"""The kernel takes real photos, and gives the libraries' pixels with each of its filters."""

import numpy as np

from asyncreader import ops
from asyncreader.ops.augment.jitter import jitter
from tests.native.cases import FILTERS
from tests.native.support import using
from tests.native.test_kernel import assert_both_kernels_are_exact, declined


def test_real_photos(reference):
    paths = sorted((reference / "data" / "imagenet" / "images").iterdir())
    assert paths
    for seed, path in enumerate(paths):
        crop = ops.RandomResizedCrop(224, **FILTERS[seed % len(FILTERS)])
        chain = [ops.Decode(), crop, ops.RandomFlip(), ops.Normalize(), ops.ToCHW()]
        assert_both_kernels_are_exact(chain, path.read_bytes(), seed)
        assert declined(chain, path.read_bytes(), seed) == ""


def test_the_hue_of_every_colour_turns_as_in_pillow():
    colours = np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3]
    steps = [("hue", 37)]
    with using("libraries"):
        expected = jitter(np.ascontiguousarray(colours), steps)
    for path in "portable", "avx2":
        with using(path):
            assert np.array_equal(jitter(colours, steps), expected)
