"""`ops.for_model` with no framework. The conformance tests compare it with the libraries."""

import json
import sys

import numpy as np
import pytest
from PIL import Image

import asyncreader as ar
from asyncreader import ops

from .images import exif, noise, run, saved

CONFIG = {
    "input_size": [3, 32, 32],
    "crop_pct": 0.9,
    "interpolation": "bicubic",
    "mean": [0.5, 0.4, 0.3],
    "std": [0.2, 0.3, 0.4],
}


def test_a_folders_config_gives_timms_tensor_in_a_worker(tmp_path):
    config = {"architecture": "resnet18", "pretrained_cfg": CONFIG}
    (tmp_path / "config.json").write_text(json.dumps(config), encoding="utf-8-sig")
    pixels = noise(70, 94)
    # Neither the orientation nor the transparency counts.
    data = saved(np.dstack([pixels, pixels[..., 0]]), "PNG", exif=exif(6))
    with ar.Reader([{"data": data}], ops.for_model(tmp_path), batch_size=1, workers=1) as reader:
        [image] = [batch["image"][0] for batch in reader]

    # 32 / 0.9 is rounded down to 35. Half the margins of 3 and 15 are rounded to 2 and 8.
    resized = np.asarray(Image.fromarray(pixels).resize((47, 35), Image.Resampling.BICUBIC))
    scaled = resized[2:34, 8:40].astype(np.float32) / np.float32(255)
    expected = (scaled - np.float32(CONFIG["mean"])) / np.float32(CONFIG["std"])
    assert np.array_equal(image, expected.transpose(2, 0, 1))


@pytest.mark.parametrize(
    ("is_fixed", "arguments", "side"),
    [(True, {}, 48), (False, {}, 32), (True, {"dynamic_img_size": True}, 32)],
)
def test_a_model_that_was_built_for_one_size_gets_that(is_fixed, arguments, side):
    config = {"pretrained_cfg": CONFIG | {"fixed_input_size": is_fixed}}
    chain = ops.for_model(config | {"model_args": {"img_size": 48, **arguments}})
    assert run(chain, saved(noise(70, 94), "PNG")).shape == (3, side, side)


def test_a_border_is_filled_with_the_mean():
    config = CONFIG | {"crop_mode": "border", "crop_pct": 1, "mean": [0.2, 0.4, 0.6]}
    image = run(ops.for_model(config), saved(np.full((30, 64, 3), 255, np.uint8), "PNG"))
    assert image.shape == (3, 32, 32)
    assert np.flatnonzero(abs(image).max(axis=(0, 2)) > 1e-6).tolist() == list(range(8, 23))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (CONFIG | {"crop_mode": "tiles"}, "crop_mode.*tiles"),
        (CONFIG | {"interpolation": "random"}, "interpolation.*random"),
        (CONFIG | {"input_size": [1, 32, 32]}, "three channels"),
        (CONFIG | {"crop_border_pixels": 2}, "crop_border_pixels=2"),
        (CONFIG | {"tf_preprocessing": True}, "tf_preprocessing=True"),
        ({"pretrained_cfg": CONFIG, "model_args": {"in_chans": 4}}, "three channels"),
        ({"pretrained_cfg": None}, "must be dicts"),
        (CONFIG | {"normalize": False}, "normalize=False"),
        (CONFIG | {"mean": [0, 0], "std": [1, 1]}, "3 channels"),
        ({"image_mean": [0.5] * 3, "size": 224}, "no input_size, mean, std.*image processor"),
        ("resnet50", "does not say which weights"),
        ("./no-such-model", "folder .* does not exist"),
        (__file__, "is a file"),
        (None, "no image preprocessing in this NoneType"),
    ],
)
def test_it_says_what_it_cannot_match(model, message):
    with pytest.raises(ar.ConfigError, match=message):
        ops.for_model(model)


def test_a_folder_that_cannot_be_read_is_refused_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    (tmp_path / "preprocessor_config.json").write_text("{}")
    with pytest.raises(ar.ConfigError, match="pip install transformers"):
        ops.for_model(tmp_path)
    (tmp_path / "config.json").write_text("{\n,")
    with pytest.raises(ar.ConfigError, match=r"config\.json.*line 2"):
        ops.for_model(tmp_path)


@pytest.mark.parametrize(("rounding", "corner"), [("even", (2, 0)), ("down", (1, 0))])
def test_a_centre_crop_rounds_half_an_odd_margin(rounding, corner):
    assert ops.CenterCrop(8, rounding=rounding).box(11, 9, ar.Context(0)) == (*corner, 8, 8)


def test_torchs_filters_refuse_floats():
    with pytest.raises(ar.SampleError, match="needs uint8"):
        run([ops.Resize(4, interpolation="torch-bicubic")], noise(8, 8).astype(np.float32))
