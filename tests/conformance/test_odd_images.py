"""Real photos and awkward files decode correctly, and alike when fused."""

import json

import cv2
import numpy as np
import pytest
from PIL import Image

from asyncreader import ops
from tests.native.support import using
from tests.ops.images import assert_fusion_is_exact, each_decoder, run

END = [ops.Normalize(), ops.ToCHW()]
CHAINS = [
    [ops.Decode(), ops.RandomResizedCrop(224), ops.RandomFlip(), *END],
    [ops.Decode(), ops.Resize(short=256), ops.CenterCrop(224), *END],
]


@each_decoder
@pytest.mark.filterwarnings("error")
def test_odd_images(reference, kernel, capfd):
    folder = reference / "data" / "odd-images"
    cases = json.loads((folder / "cases.json").read_text(encoding="utf-8"))
    assert cases
    with using(kernel):
        for case in cases:
            data = (folder / case["file"]).read_bytes()
            results = [assert_fusion_is_exact(c, data, seed) for c in CHAINS for seed in range(3)]
            if "error" in case:
                assert all(case["error"] in result for result in results), case
                continue
            assert all(result[0] == (3, 224, 224) for result in results), case
            image = run([ops.Decode(background=None)], data)
            with Image.open(folder / case["expected"]) as picture:
                expected = np.array(picture.convert("RGB"))
            assert (image.shape, image.dtype) == (expected.shape, np.uint8), case
            assert cv2.absdiff(image, expected).mean() <= 3, case
    assert capfd.readouterr() == ("", "")


@each_decoder
def test_photos(reference, kernel):
    paths = sorted((reference / "data" / "imagenet" / "images").iterdir())
    assert paths
    with using(kernel):
        for seed, path in enumerate(paths):
            data = path.read_bytes()
            for chain in CHAINS:
                assert assert_fusion_is_exact(chain, data, seed)[0] == (3, 224, 224), path
            assert np.array_equal(run([ops.Decode(order="bgr")], data), cv2.imread(str(path))), path
