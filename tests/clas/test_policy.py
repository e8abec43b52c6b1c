"""Policy augmentation: each step against Pillow's own, and what the policies draw."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageOps

import asyncreader as ar
from asyncreader import ops
from asyncreader.ops.augment import recipes
from asyncreader.ops.augment import steps as _steps

FILL = (10, 20, 30)


@st.composite
def images(draw):
    """Read-only views, from flat to full range, down to one pixel."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    low = draw(st.integers(0, 255))
    shape = (draw(st.integers(1, 50)), draw(st.integers(1, 50)) + 1, 3)
    image = rng.integers(low, draw(st.integers(low, 255)) + 1, shape, np.uint8)
    image.flags.writeable = False
    return image[:, 1:]


@given(images(), st.floats(-1, 3), st.integers(1, 8), st.floats(0, 256))
def test_tones_are_pillows(image, factor, bits, threshold):
    picture = Image.fromarray(np.ascontiguousarray(image))
    for name in ("color", "contrast", "brightness", "sharpness"):
        expected = getattr(ImageEnhance, name.title())(picture).enhance(factor)
        np.testing.assert_array_equal(_steps.TONES[name](image, factor), expected, name)
    amounts = {"posterize": [bits], "solarize": [threshold]}
    for name in ("autocontrast", "equalize", "invert", "posterize", "solarize"):
        result = _steps.TONES[name](image, *amounts.get(name, [0]))
        expected = getattr(ImageOps, name)(picture, *amounts.get(name, []))
        np.testing.assert_array_equal(result, expected, name)


def tenths(most):
    """Round amounts put many results exactly on a whole number, where truncation is touchy."""
    return st.just(0) | st.integers(-10 * most, 10 * most).map(lambda n: n / 10)


@settings(max_examples=400)
@given(images(), st.booleans(), tenths(1) | st.floats(-1, 1), tenths(9) | st.floats(-60, 60))
def test_shears_and_shifts_are_pillows(image, vertical, shear, shift):
    picture = Image.fromarray(np.ascontiguousarray(image))
    for slope, offset in ((shear, 0), (0, shift)):
        matrix = (1, 0, 0, slope, 1, offset) if vertical else (1, slope, offset, 0, 1, 0)
        expected = picture.transform(
            picture.size, Image.AFFINE, matrix, Image.BICUBIC, fillcolor=FILL
        )
        result = _steps.slide(image, vertical, slope, offset, "bicubic", FILL)
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("make", [ops.AutoAugment, ops.RandAugment])
@pytest.mark.parametrize(("options", "grey"), [({}, False), ({"corners": 128}, True)])
def test_a_rotation_obeys_the_fill(make, options, grey):
    op, black = make(fill=0, **options), np.zeros((16, 16, 3), np.uint8)
    corners = {op({"image": black}, ar.Context(seed))["image"][0, 0, 0] for seed in range(200)}
    assert (128 in corners) == grey


def test_posterize_to_no_bits_is_black():
    image = np.full((2, 2, 3), 255, np.uint8)
    values = [_steps.TONES["posterize"](image, bits).max() for bits in (-1, 0, 1, 8, 9)]
    assert values == [0, 0, 128, 255, 255]


@settings(max_examples=30)
@given(images(), st.sampled_from(recipes.VARIANTS), st.floats(0, 30))
def test_any_magnitude_keeps_shape_and_dtype(image, variant, magnitude):
    op = ops.RandAugment(12, magnitude, variant=variant)
    result = op({"image": image}, ar.Context(magnitude))["image"]
    assert (result.shape, result.dtype) == (image.shape, np.uint8)


def draws(op, count=4000):
    return [list(op._draw(ar.Context(key).rng)) for key in range(count)]


def test_timm_applies_half_its_steps_at_clipped_levels():
    steps = [
        step
        for each in draws(ops.RandAugment(2, 10, variant="timm", magnitude_std=1))
        for step in each
    ]
    levels = np.array([level for _, level in steps])
    assert len(steps) == pytest.approx(4000, rel=0.05)
    assert levels.max() == 10 and (levels == 10).mean() == pytest.approx(0.5, abs=0.04)


def test_weighted_steps_never_repeat():
    chosen = draws(ops.RandAugment(3, variant="timm", weighted=True))
    assert all(len(dict(steps)) == len(steps) for steps in chosen)
    counts = Counter(name for steps in chosen for name, _ in steps)
    assert counts["rotate"] > counts["shear_x"] > counts["color"] > counts["invert"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variant": "v9"}, "variant must be one of"),
        ({"fill": 256}, "fill must be"),
        ({"fill": (1, 2)}, "fill must be"),
        ({"interpolation": "lanczos"}, "interpolation must be"),
        ({"weighted": True}, "Only timm"),
        ({"weighted": True, "variant": "timm", "num_layers": 14}, "between 0 and 13"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ar.ConfigError, match=message):
        ops.RandAugment(**options)


def test_floats_are_refused_with_advice():
    with pytest.raises(ar.SampleError, match=r"before ops\.Normalize"):
        ops.AutoAugment()({"image": np.zeros((9, 9, 3), np.float32)}, ar.Context())
