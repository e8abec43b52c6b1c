"""`ops.for_model` gives the tensors of timm, torchvision and transformers, bit for bit.

It also runs on their oldest supported versions.
"""

import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

import asyncreader as ar
from asyncreader import ops
from asyncreader.ops._plan import fuse
from asyncreader.ops.pretrained.from_transformers import FAMILIES
from tests.native.support import using
from tests.ops.images import exif, noise, run, saved

timm = pytest.importorskip("timm")
torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
transformers = pytest.importorskip("transformers")

VERSION = tuple(map(int, transformers.__version__.split(".")[:2]))
# The suffix of each back end's classes, and how the Auto class is asked for it.
BACK_ENDS = {"pillow": ("Pil", {"backend": "pil"}), "torch": ("", {"backend": "torchvision"})}
# Pillow clips 16-bit grey to white, where we scale it. The strip takes the libraries seconds.
LEFT_OUT = ("gray16.png", "basn0g16.png", "strip.jpg")
if VERSION < (5,):
    BACK_ENDS = {"pillow": ("", {"use_fast": False}), "torch": ("Fast", {"use_fast": True})}
    LEFT_OUT += ("pixel.jpg",)  # Its one row is taken for a channel.
if VERSION < (4, 57):
    del BACK_ENDS["torch"]
SIZES = [(64, 64), (301, 400), (403, 299), (257, 259), (9, 171), (500, 333)]
FILES = [saved(noise(*size), "BMP") for size in SIZES]
TURNED = [
    saved(noise(40, 60), format, exif=b"Exif\0\0" + exif(6)) for format in ("JPEG", "PNG", "WEBP")
]
TURNED.append(saved(noise(40, 60), "TIFF", tiffinfo={0x0112: 6}, compression="tiff_lzw"))


def opened(transform):
    return lambda data: transform(Image.open(io.BytesIO(data)).convert("RGB"))


def as_in_a_pipeline(processor):
    load = transformers.image_utils.load_image
    return lambda data: processor(load(Image.open(io.BytesIO(data))))["pixel_values"][0]


def timm_transform(config):
    return opened(timm.data.create_transform(**timm.data.resolve_data_config(config)))


def assert_same(model, theirs, files=FILES):
    chain = fuse(pickle.loads(pickle.dumps(ops.for_model(model))))
    assert len(chain) == 1
    for number, data in enumerate(files):
        ours, expected = run(chain, data, ar.Context(0)), np.asarray(theirs(data))
        assert ours.dtype == expected.dtype and np.array_equal(ours, expected), (number, chain)


def shown(model):
    return repr(ops.for_model(model))


@pytest.fixture(scope="module")
def real_files(reference):
    odd = reference / "data" / "odd-images"
    names = [c["file"] for c in json.loads((odd / "cases.json").read_bytes()) if "expected" in c]
    photos = sorted((reference / "data" / "imagenet" / "images").iterdir())[::10]
    paths = [*photos, *(odd / name for name in names if name not in LEFT_OUT)]
    return [*(path.read_bytes() for path in paths), *TURNED]


def test_a_real_timm_model(real_files):
    name = "timm/resnet18.a1_in1k"
    model = timm.create_model(f"hf_hub:{name}", pretrained=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert_same(model, opened(transform), real_files)
    config = timm.get_pretrained_cfg("resnet18.a1_in1k")
    wrapped = torch.nn.DataParallel(model)
    for other in (name, f"hf_hub:{name}", "resnet18.a1_in1k", config, wrapped):
        assert shown(other) == shown(model)


def test_real_torchvision_weights(real_files):
    weights = torchvision.models.ResNet50_Weights.IMAGENET1K_V2
    assert_same(weights, opened(weights.transforms()), real_files)
    for other in (weights.transforms, weights.transforms(), "ResNet50_Weights.IMAGENET1K_V2"):
        assert shown(other) == shown(weights)


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(
    "name", ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"]
)
def test_real_models_of_transformers(real_files, name, back_end):
    processor = transformers.AutoImageProcessor.from_pretrained(name, **BACK_ENDS[back_end][1])
    assert_same(processor, as_in_a_pipeline(processor), real_files)


def with_transparent_colours():
    """Black is in each palette twice, and is transparent once."""
    levels = noise(40, 60) // 64 * 85
    indexed = Image.fromarray(levels[..., 0] // 85).convert("P")
    indexed.putpalette([0, 0, 0, 200, 30, 90, 0, 0, 0, 10, 20, 30])
    grey = Image.fromarray(levels[..., 0])
    for picture, format, key in [
        *((indexed, format, key) for format in ("PNG", "GIF") for key in (0, 1)),
        (indexed, "PNG", bytes([0, 128, 255, 255])),
        *((grey, format, 85) for format in ("PNG", "GIF")),
        (grey.convert("1"), "PNG", 0),
        (Image.fromarray(levels), "PNG", (0, 85, 170)),
    ]:
        picture.save(file := io.BytesIO(), format, transparency=key)
        yield file.getvalue()


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize("family", ["CLIP", "ViT", "MobileViT"])
def test_a_transparent_colour_is_treated_as_the_processor_does(family, back_end):
    processor = processor_of(family, back_end, **SMALLER if family != "ViT" else {})
    assert_same(processor, as_in_a_pipeline(processor), with_transparent_colours())


def test_a_timm_model_that_was_built_for_another_input():
    model = timm.create_model("vit_tiny_patch16_224", img_size=(48, 64), depth=1).eval()
    image = run(ops.for_model(model), FILES[1])
    assert model(torch.from_numpy(image)[None]).shape == (1, model.num_classes)
    assert shown(torch.optim.swa_utils.AveragedModel(model)) == shown(model)
    grey = timm.create_model("vit_tiny_patch16_224", in_chans=1, depth=1)
    if hasattr(grey, "in_chans"):  # Older versions keep no note of it.
        with pytest.raises(ar.ConfigError, match="three channels"):
            ops.for_model(grey)


def test_a_name_a_folder_and_a_model_of_transformers(tmp_path):
    processor = transformers.AutoImageProcessor.from_pretrained("microsoft/resnet-50")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1])
    model = transformers.ResNetForImageClassification(config)
    with pytest.raises(ar.ConfigError, match="not loaded by name"):
        ops.for_model(model)
    model.save_pretrained(tmp_path)
    with pytest.raises(ar.ConfigError, match="cannot be loaded"):
        ops.for_model(tmp_path)
    processor.save_pretrained(tmp_path)
    pipeline = transformers.pipeline("image-classification", str(tmp_path))
    for other in ("microsoft/resnet-50", tmp_path, pipeline.model):
        assert shown(other) == shown(processor)
    assert shown(pipeline) == shown(pipeline.image_processor)


@pytest.mark.skipif(VERSION < (4, 48), reason="this transformers does not wrap timm")
def test_a_timm_model_inside_transformers():
    model = transformers.AutoModel.from_pretrained("timm/resnet18.a1_in1k")
    processor = transformers.TimmWrapperImageProcessor(model.config.pretrained_cfg)
    assert_same(processor, as_in_a_pipeline(processor), TURNED)
    assert shown(model) == shown(processor)


def test_a_timm_model_on_the_hub_needs_no_framework():
    code = (
        "import sys; from asyncreader import ops; ops.for_model('timm/resnet18.a1_in1k')\n"
        "assert not {'timm', 'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("share", [0.875, 1.0, 1.15])
@pytest.mark.parametrize("size", [(61, 61), (48, 83)])
def test_timms_crop_modes(mode, share, size):
    config = {"input_size": (3, *size), "crop_mode": mode, "crop_pct": share}
    config |= {"mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}
    assert_same(config, timm_transform(config))


def test_every_config_of_timm_is_matched_or_has_other_channels():
    kinds = {}
    for name in timm.list_pretrained():
        config = timm.data.resolve_data_config({}, timm.get_pretrained_cfg(name).to_dict())
        kind = [config[key] for key in ("interpolation", "crop_mode", "crop_pct")]
        kinds[(*kind, config["input_size"][0])] = name, config
    assert len(kinds) > 20
    for name, config in kinds.values():
        if config["input_size"][0] == 3:
            assert_same(name, timm_transform(config), FILES[2:3])
        else:
            with pytest.raises(ar.ConfigError, match="three channels"):
                ops.for_model(name)


def test_all_weights_of_torchvision_are_matched_or_refused_by_name():
    models = torchvision.models
    every = [weights for name in models.list_models() for weights in models.get_model_weights(name)]
    for weights in {repr(weights.transforms()): weights for weights in every}.values():
        kind = type(weights.transforms()).__name__
        if kind in ("VideoClassification", "OpticalFlow"):
            with pytest.raises(ar.ConfigError, match=kind):
                ops.for_model(weights)
        else:
            assert_same(weights, opened(weights.transforms()), FILES[2:3])


def processor_of(family, back_end, **options):
    if back_end not in BACK_ENDS:
        pytest.skip(f"this transformers has no {back_end} back end")
    return getattr(transformers, f"{family}ImageProcessor{BACK_ENDS[back_end][0]}")(**options)


SMALLER = {"size": {"shortest_edge": 71}, "crop_size": {"height": 64, "width": 60}}
OBLONG = {"size": {"height": 70, "width": 91}, "crop_size": {"height": 63, "width": 64}}
USABLE = {"MobileViT": SMALLER, "ChineseCLIP": OBLONG}  # Their defaults pad, or fail in version 4.


@pytest.mark.parametrize("back_end", BACK_ENDS)
@pytest.mark.parametrize(
    ("family", "options"),
    [
        *((family, USABLE.get(family, {})) for family in FAMILIES),
        ("ConvNext", {"size": {"shortest_edge": 65}, "crop_pct": 0.9}),
        ("PoolFormer", OBLONG),
        ("DeiT", OBLONG),
        ("Levit", OBLONG),
        ("CLIP", SMALLER | {"do_normalize": False}),
        ("CLIP", SMALLER | {"do_rescale": False}),
        ("CLIP", SMALLER | {"do_rescale": False, "do_normalize": False}),
        ("CLIP", SMALLER | {"rescale_factor": 1 / 127.5, "image_mean": 1.0, "image_std": 1.0}),
        ("ViT", {"do_resize": False}),
        ("ViT", OBLONG | {"do_center_crop": True}),  # Only some versions obey it.
    ],
)
def test_processors(family, options, back_end):
    processor = processor_of(family, back_end, **options)
    assert_same(processor, as_in_a_pipeline(processor), FILES[1:5])


@pytest.mark.parametrize(
    ("family", "back_end", "options", "message"),
    [
        ("Detr", "pillow", {}, "does not know .*DetrImageProcessor"),
        ("CLIP", "pillow", {"size": {"shortest_edge": 224, "longest_edge": 300}}, "longest_edge"),
        ("CLIP", "pillow", {"size": {"shortest_edge": 200}}, "pads"),
        ("CLIP", "pillow", {"do_resize": False}, "do_resize=False"),
        ("CLIP", "torch", {"do_pad": True}, "do_pad=True"),
        ("CLIP", "torch", {"resample": 0}, 'nearest.*backend="pil"'),
    ],
)
def test_what_cannot_be_matched_is_named(family, back_end, options, message):
    with pytest.raises(ar.ConfigError, match=message):
        ops.for_model(processor_of(family, back_end, **options))


def test_a_processor_that_departs_from_its_settings_is_refused():
    processor = processor_of("ViT", "pillow")
    resize = processor.resize
    processor.resize = lambda *args, **options: resize(*args, **options) // 2 * 2
    with pytest.raises(ar.ConfigError, match="cannot match the results"):
        ops.for_model(processor)

    class ViTImageProcessor(type(processor)):
        pass

    with pytest.raises(ar.ConfigError, match="does not know"):
        ops.for_model(ViTImageProcessor())


def test_what_cannot_tell_its_preprocessing_is_refused_with_the_way_out():
    for model, message in [
        (torchvision.models.squeezenet1_1(), "does not know which weights"),
        (torchvision.models.ResNet50_Weights, r"ResNet50_Weights\.DEFAULT"),
        (timm.data.create_transform(224), r"ops\.Apply"),
        (torch.nn.Linear(1, 1), "no image preprocessing in this Linear"),
        ("resnet18.no_such_tag", "no_such_tag"),
    ]:
        with pytest.raises(ar.ConfigError, match=message):
            ops.for_model(model)


@pytest.mark.parametrize("path", ["avx2", "libraries"])
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
def test_torchs_filters(mode, path):
    for old, new in np.random.default_rng(0).integers(5, 150, (30, 2, 2)).tolist():
        image = noise(*old)
        tensor = torch.from_numpy(image).permute(2, 0, 1)[None]
        expected = torch.nn.functional.interpolate(tensor, new, mode=mode, antialias=True)
        with using(path):
            chain = [ops.Resize(new, interpolation=f"torch-{mode}"), ops.ToCHW()]
            assert np.array_equal(run(chain, image, ar.Context(0)), expected[0])
