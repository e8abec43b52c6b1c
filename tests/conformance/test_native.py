"""The kernel takes real photos, and gives the libraries' pixels with each of its filters."""

from asyncreader import ops
from tests.native.cases import FILTERS
from tests.native.test_kernel import assert_both_kernels_are_exact, declined


def test_real_photos(reference):
    paths = sorted((reference / "data" / "imagenet" / "images").iterdir())
    assert paths
    for seed, path in enumerate(paths):
        crop = ops.RandomResizedCrop(224, **FILTERS[seed % len(FILTERS)])
        chain = [ops.Decode(), crop, ops.RandomFlip(), ops.Normalize(), ops.ToCHW()]
        assert_both_kernels_are_exact(chain, path.read_bytes(), seed)
        assert declined(chain, path.read_bytes(), seed) == ""
