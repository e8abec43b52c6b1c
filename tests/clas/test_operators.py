"""Operator lists, through `create_operators` and `transform`."""

import io

import numpy as np
import pytest
from PIL import Image

import asyncreader as ar
from asyncreader_paddle.clas import create_operators, transform

IMAGE = np.random.default_rng(0).integers(1, 256, (40, 48, 3), np.uint8)
IMAGE.flags.writeable = False


def apply(name, parameters=None, data=IMAGE, **options):
    return transform(data, create_operators([{name: parameters}], **options))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"RandCropImge": {"size": 8}}, r"params\.0: unknown operator .* 'RandCropImage'"),
        ({"RandCropImage": {"sise": 8}}, r"RandCropImage\.sise: unknown parameter.* 'size'"),
        ({"CropImage": None}, r"CropImage\.size: is missing"),
        ({"CropImage": {"size": None}}, "size: a value is required"),
        ({"CropImage": {"size": [8, 8, 3]}}, "size must be"),
        ({"AugMix": None}, "AugMix is not supported"),
        ({"ResizeImage": None}, "needs a size"),
        ({"ResizeImage": {"size": 8, "interpolation": "bicubc"}}, "Did you mean 'bicubic'"),
        ({"ResizeImage": {"size": 8, "interpolation": 5}}, "from 0 to 4"),
        ({"RandFlipImage": {"flip_code": 2}}, "flip_code must be"),
        ({"DecodeImage": {"to_rgb": "maybe"}}, "to_rgb: must be true or false"),
        ({"NormalizeImage": {"scale": "print(1)"}}, "scale: .* is not a number"),
        ({"RandomErasing": {"sl": 0.5}}, "sl <= sh"),
        ({"Padv2": {"size": 8, "pad_mode": -1}}, "with offsets"),
        ({"TimmAutoAugment": {"config_str": "augmix-m5"}}, "not supported"),
        ({"TimmAutoAugment": {"config_str": "rand-m9-mmax5"}}, "unknown part 'mmax5'"),
        ({"RandAugmentV3": {"interpolation": "lanczos"}}, "cannot shear"),
        ({"MixupOperator": {"alpha": 0}}, "alpha must be above 0"),
        ({"FmixOperator": {"max_soft": 0.1}}, "not supported"),
        ({"OpSampler": {"MixUpOperator": {"prob": 1}}}, "Did you mean 'MixupOperator'"),
        ({"OpSampler": {"MixupOperator": {"alpah": 1}}}, r"OpSampler: MixupOperator\.alpah"),
        ({"OpSampler": {"MixupOperator": {"prob": 1}, "FmixOperator": {"prob": 0.1}}}, "above 1"),
    ],
)
def test_mistakes_are_named(entry, message):
    with pytest.raises(ar.ConfigError, match=message):
        create_operators([entry], 10)


@pytest.mark.parametrize(
    "entry",
    [{"ColorJitter": None}, {"DecodeImage": {"backend": "pil"}}, {"OpSampler": None}],
)
def test_2020_lacks_what_came_later(entry):
    with pytest.raises(ar.ConfigError, match="unknown"):
        create_operators([entry], dialect="paddleclas-2020")


def test_an_unknown_backend_warns_and_uses_opencv():
    with pytest.warns(UserWarning, match="'vips'"):
        result = apply("ResizeImage", {"size": 9, "backend": "vips"})
    np.testing.assert_array_equal(result, apply("ResizeImage", {"size": 9}))


def test_random_interpolation_is_linear_or_cubic():
    def resized(name):
        return apply("ResizeImage", {"size": 9, "interpolation": name}).tobytes()

    assert {resized("random") for _ in range(60)} == {resized(1), resized(2)}


def test_numbers_may_be_arithmetic_in_lists_too():
    assert apply("RandCropImage", {"size": ["2*4", 6], "ratio": ["3/4", "4/3"]}).shape == (6, 8, 3)


def test_a_crop_larger_than_the_image_fails():
    with pytest.raises(ar.SampleError, match="cannot cut 60 × 60"):
        apply("CropImage", {"size": 60})


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (1, 90), (90, 1)])
def test_a_random_crop_is_never_empty(shape):
    operators = create_operators([{"RandCropImage": {"size": 6}}])
    assert all(
        transform(np.ones((*shape, 3), "B"), operators).shape == (6, 6, 3) for _ in range(50)
    )


@pytest.mark.parametrize("axes", [(0, 1, 2), (2, 0, 1)])
def test_cutout_fills_a_square_in_either_layout(axes):
    result = apply("Cutout", {"length": 10}, IMAGE.transpose(axes)).transpose(np.argsort(axes))
    assert 25 <= (result == 0).all(2).sum() == (result == 0).any(2).sum() <= 100


@pytest.mark.parametrize("name", ["AutoAugment", "RandAugment", "RandAugmentV2"])
def test_rotations_keep_upstreams_grey_corners(name):
    [op] = create_operators([{name: {"fillcolor": 0}}])
    black = np.zeros((16, 16, 3), np.uint8)
    assert any(transform(black, [op])[0, 0, 0] == 128 for _ in range(500))


def test_decoding_keeps_upstreams_stored_colours():
    Image.new("RGBA", (4, 4), (10, 20, 30, 0)).save(file := io.BytesIO(), "PNG")
    assert apply("DecodeImage", data=file.getvalue())[0, 0].tolist() == [10, 20, 30]


def test_timm_strings():
    def built(text):
        [entry] = create_operators([{"TimmAutoAugment": {"config_str": text}}])
        return entry._operators

    assert built(None) == []
    [op] = built("rand-inc0-n3-mstd1.5-w0-m7")
    assert (op._recipe, op.num_layers, op.magnitude, op.magnitude_std) == ("timm", 3, 7, 1.5)
    assert op._weights and op.fill == (124, 116, 104)


def test_operators_can_be_called_one_by_one():
    file = io.BytesIO()
    Image.fromarray(IMAGE).save(file, "PNG")
    data = file.getvalue()
    for op in create_operators([{"DecodeImage": None}, {"ToCHWImage": None}]):
        data = op(data)
    np.testing.assert_array_equal(data, IMAGE.transpose(2, 0, 1))


@pytest.mark.parametrize("name", ["MixupOperator", "CutmixOperator", "FmixOperator"])
def test_batches_are_lists_of_tuples(name):
    batch = [(np.full((3, 8, 4), label, np.float32), label) for label in range(5)]
    for image, target in apply(name, {"alpha": 1}, batch, class_num=5):
        assert image.dtype == target.dtype == np.float32
        assert image.mean() == pytest.approx(target @ np.arange(5), abs=1e-5)
    for image, own, other, lam in apply(name, {"alpha": 1}, batch, dialect="paddleclas-2020"):
        assert image.mean() == pytest.approx(lam * own + (1 - lam) * other, abs=1e-5)
    assert all((image == label).all() for image, label in batch)
    with pytest.raises(ar.ConfigError, match="class_num"):
        create_operators([{name: None}])
