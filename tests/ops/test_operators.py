import pickle
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import Image, ImageEnhance

from asyncreader import ConfigError, SampleError, ops
from asyncreader.data.context import Context
from asyncreader.ops.base.operator import is_deterministic, uses_globals

from .images import noise, outcome, run, smooth

IMAGE = noise(30, 41)
IMAGE.flags.writeable = False
MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
FIXED = ["Resize(short=8)", "CenterCrop((4, 6))", "Pad(margins=1)", "Normalize()", "ToCHW()"]
RANDOM = [
    "RandomCrop(8)",
    "RandomResizedCrop(8, antialias=True)",
    "RandomFlip(1)",
    "ColorJitter(brightness=0.4, hue=0.1)",
    "RandomErasing(1)",
    "OneOf([RandomFlip(), CenterCrop(3)])",
    "CenterCrop(Setting(name='size', default=4))",
]


def build(text):
    return eval(text, vars(ops).copy())


def same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


def many(op, count=300, image=IMAGE):
    return [run([op], image, Context(seed)) for seed in range(count)]


@pytest.mark.parametrize("text", FIXED + RANDOM)
def test_contract(text):
    op = build(text)
    copy = pickle.loads(pickle.dumps(op))
    assert repr(op) == repr(copy) == text
    assert outcome([copy], IMAGE, 5) == outcome([op], IMAGE, 5)
    assert outcome([op], IMAGE[::-1, ::-1]) == outcome([op], IMAGE[::-1, ::-1].copy())
    assert is_deterministic(op) == (text in FIXED)
    assert not uses_globals(op)
    with pytest.raises(SampleError, match="Decode"):
        op({"data": b""}, Context(0))
    with pytest.raises(SampleError, match=r"before ops\.ToCHW"):
        run([ops.ToCHW(), op], IMAGE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Resize()", "either"),
        ("Resize(8, short=8)", "either"),
        ("Resize(short=(8, 8))", "short"),
        ("Resize(8, interpolation='box', antialias=False)", "'area'.*not 'box'"),
        ("Resize(8, interpolation=[])", "interpolation"),
        ("Resize(8, antialias='yes')", "antialias"),
        ("Resize(8, antialias='fast')", "antialias"),
        ("CenterCrop(0)", "size"),
        ("CenterCrop(2.5)", "size"),
        ("CenterCrop((1, 2, 3))", "size"),
        ("CenterCrop(Setting('size', 0))", "default"),
        ("RandomResizedCrop(8, scale=(1, 0.5))", "scale"),
        ("RandomResizedCrop(8, ratio=(0, 1))", "ratio"),
        ("RandomFlip(2)", "between 0 and 1"),
        ("RandomFlip(direction='up')", "direction"),
        ("Pad()", "either"),
        ("Pad(margins=(1, 2, 3))", "margins"),
        ("Pad(8, position='left')", "position"),
        ("ColorJitter(hue=0.6)", "hue"),
        ("ColorJitter(contrast=-1)", "contrast"),
        ("RandomErasing(mode='noise')", "mode"),
        ("Normalize(std=0)", "std"),
        ("Normalize(mean=(1, 2))", "2 values"),
        ("Normalize(scale=float('nan'))", "scale"),
        ("Normalize(dtype='half-float')", "dtype"),
        ("Decode(order='hsv')", "order"),
        ("Apply(3)", "function"),
        ("OneOf([])", "operators"),
        ("OneOf([ToCHW(), ToCHW()], p=[0.6, 0.6])", "more than 1"),
        ("OneOf([ToCHW()], p=[0.1, 0.1])", "one for each"),
        ("Mixup(0)", "alpha"),
    ],
)
def test_bad_arguments(text, message):
    with pytest.raises(ConfigError, match=message):
        build(text)


@pytest.mark.parametrize(
    ("text", "image", "message"),
    [
        ("CenterCrop(31)", IMAGE, "31 × 31 from an image of 30 × 41"),
        ("RandomCrop((2, 42))", IMAGE, "2 × 42"),
        ("Pad(35)", IMAGE, "no room"),
        ("Pad(41, position=(12, 0))", IMAGE, "no room"),
        ("Normalize()", IMAGE[..., 0], "3 channels, but the image has 1"),
        ("ColorJitter(hue=0.1)", IMAGE.astype("f"), "uint8"),
        ("Resize(4)", IMAGE.astype(int), "int64"),
        ("Resize(4)", IMAGE[:0], "needs an image"),
        ("Apply(print, 'mask')", IMAGE, '"mask"'),
        ("Apply(lambda image: None)", IMAGE, "returned None"),
    ],
)
def test_bad_samples(text, image, message):
    with pytest.raises(SampleError, match=message):
        run([build(text)], image)


@pytest.mark.parametrize(
    ("name", "flag"),
    [("nearest", 0), ("bilinear", 1), ("bicubic", 2), ("area", 3), ("lanczos", 4)],
)
def test_opencv_filters(name, flag):
    expected = cv2.resize(IMAGE, (13, 9), interpolation=flag)
    same(run([ops.Resize((9, 13), interpolation=name, antialias=False)], IMAGE), expected)


@pytest.mark.parametrize("name", ["nearest", "bilinear", "bicubic", "box", "hamming", "lanczos"])
def test_pillow_filters(name):
    resize = ops.Resize((9, 13), interpolation=name)
    expected = np.array(Image.fromarray(IMAGE).resize((13, 9), Image.Resampling[name.upper()]))
    same(run([resize], IMAGE), expected)
    same(run([resize], IMAGE[..., [0, 1, 2, 0]]), expected[..., [0, 1, 2, 0]])
    assert np.abs(run([resize], IMAGE.astype("f")) - expected).mean() < 1


def test_the_area_filter_needs_no_other_argument():
    expected = cv2.resize(IMAGE, (13, 9), interpolation=cv2.INTER_AREA)
    same(run([ops.Resize((9, 13), interpolation="area")], IMAGE), expected)


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float16", "float64"])
@pytest.mark.parametrize("name", ["nearest", "bilinear"])
def test_other_types_are_antialiased_too(dtype, name):
    resize = ops.Resize((9, 13), interpolation=name)
    found = run([resize], IMAGE.astype(dtype) * 64)
    assert found.dtype == dtype
    assert np.abs(found / 64 - run([resize], IMAGE)).max() <= (name != "nearest") * 1.2


def test_overshoot_does_not_wrap_around_and_large_numbers_stay_exact():
    edge = np.repeat(np.uint16([[0, 65535]]), 8, axis=1)
    assert (np.diff(run([ops.Resize((1, 9), interpolation="lanczos")], edge)[0, 3:6]) > 0).all()
    ids = np.int64([[1, 2**40 + 1]])
    same(run([ops.Resize((1, 4), interpolation="nearest")], ids), ids.repeat(2, axis=1))


def test_a_filter_is_drawn_for_each_sample():
    names = ["bilinear", "bicubic"]
    counts = Counter(image.tobytes() for image in many(ops.Resize(8, interpolation=names)))
    assert set(counts) == {run([ops.Resize(8, interpolation=n)], IMAGE).tobytes() for n in names}
    assert min(counts.values()) > 120


def test_short_side_and_single_channels():
    resize = ops.Resize(short=20)
    assert run([resize], IMAGE).shape == (20, 27, 3)
    assert run([resize], IMAGE.transpose(1, 0, 2)).shape == (27, 20, 3)
    for grey in IMAGE[..., 0], IMAGE[..., :1]:
        assert run([resize, ops.Normalize(0, 1)], grey).shape == (20, 27, *grey.shape[2:])
        same(run([ops.RandomFlip(1), ops.ToCHW()], grey), IMAGE[None, :, ::-1, 0])


@pytest.mark.parametrize(
    "kind", [ops.Resize, ops.CenterCrop, ops.RandomCrop, ops.RandomResizedCrop]
)
def test_sizes_from_settings(kind):
    op = kind(ops.Setting("size", 8))
    assert run([op], IMAGE).shape == (8, 8, 3)
    assert run([op], IMAGE, Context(0, settings={"size": (5, 7)})).shape == (5, 7, 3)
    with pytest.raises(ConfigError, match="'size'"):
        run([op], IMAGE, Context(0, settings={"size": 0}))


def test_crops():
    same(run([ops.CenterCrop((27, 36))], IMAGE), IMAGE[2:29, 2:38])
    boxes = {ops.RandomCrop((4, 5)).box(6, 6, Context(seed)) for seed in range(100)}
    assert boxes == {(top, left, 4, 5) for top in range(3) for left in range(2)}


def test_a_subclass_cannot_choose_a_box_outside_the_image():
    class Outside(ops.CenterCrop):
        def box(self, height, width, ctx):
            return -1, 0, 4, 4

    with pytest.raises(SampleError, match=r"\(-1, 0, 4, 4\)"):
        run([Outside(4)], IMAGE)


def test_random_resized_crop_boxes():
    crop = ops.RandomResizedCrop(8, scale=(0.1, 0.4), ratio=(0.5, 2))
    top, left, rows, columns = np.transpose([crop.box(900, 1000, Context(s)) for s in range(2000)])
    quartiles = [0, 0.25, 0.5, 0.75, 1]
    shares = np.quantile(rows * columns / 9e5, quartiles)
    assert shares == pytest.approx(np.linspace(0.1, 0.4, 5), abs=0.01)
    ratios = np.quantile(np.log2(columns / rows), quartiles)
    assert ratios == pytest.approx(np.linspace(-1, 1, 5), abs=0.06)
    assert np.mean(top / (900 - rows)) == pytest.approx(0.5, abs=0.02)
    assert np.mean(left / (1000 - columns)) == pytest.approx(0.5, abs=0.02)
    assert ops.RandomResizedCrop(8).box(3, 900, Context(0)) == (0, 448, 3, 4)
    assert ops.RandomResizedCrop(8).box(900, 3, Context(0)) == (448, 0, 4, 3)


@pytest.mark.parametrize(
    ("direction", "axes"), [("horizontal", 1), ("vertical", 0), ("both", (0, 1))]
)
def test_flips(direction, axes):
    for image in IMAGE, IMAGE.astype(np.float16):
        results = many(ops.RandomFlip(0.25, direction=direction), image=image)
        flipped = [result for result in results if result is not image]
        assert 55 < len(flipped) < 95
        same(flipped[0], np.flip(image, axes))


@pytest.mark.parametrize(
    ("options", "widths"),
    [
        ({"margins": 2}, [(2, 2), (2, 2)]),
        ({"margins": (1, 3)}, [(1, 1), (3, 3)]),
        ({"margins": (1, 2, 3, 0)}, [(1, 2), (3, 0)]),
        ({"size": (33, 46)}, [(1, 2), (2, 3)]),
        ({"size": (33, 46), "position": "top-left"}, [(0, 3), (0, 5)]),
        ({"size": (33, 46), "position": "bottom-right"}, [(3, 0), (5, 0)]),
        ({"size": (33, 46), "position": (2, 1)}, [(2, 1), (1, 4)]),
    ],
)
def test_pad(options, widths):
    same(run([ops.Pad(**options)], IMAGE), np.pad(IMAGE, [*widths, (0, 0)]))
    expected = np.pad(IMAGE.astype("f"), [*widths, (0, 0)], constant_values=127.5)
    same(run([ops.Pad(**options, fill=127.5, dtype="float32")], IMAGE), expected)


def test_a_fill_never_wraps_around():
    assert run([ops.Pad(margins=1, fill=(-5, 7, 300))], IMAGE)[-1, 5].tolist() == [0, 7, 255]


@pytest.mark.parametrize("factor", [0, 0.37, 0.6, 1.21, 1.9])
@pytest.mark.parametrize(
    ("name", "enhancer"),
    [
        ("brightness", ImageEnhance.Brightness),
        ("contrast", ImageEnhance.Contrast),
        ("saturation", ImageEnhance.Color),
    ],
)
def test_jitter_is_pillows(name, enhancer, factor):
    expected = np.array(enhancer(Image.fromarray(IMAGE)).enhance(factor))
    same(run([ops.ColorJitter(**{name: (factor, factor)})], IMAGE), expected)


@pytest.mark.parametrize(("turn", "shift"), [(0.3, 76), (-0.1, 231)])
def test_hue_turns_in_pillows_hsv(turn, shift):
    hsv = np.array(Image.fromarray(IMAGE).convert("HSV")) + np.uint8([shift, 0, 0])
    expected = np.array(Image.frombytes("HSV", (41, 30), hsv).convert("RGB"))
    same(run([ops.ColorJitter(hue=(turn, turn))], IMAGE), expected)


def test_jitter_draws_order_and_factors():
    fixed = ops.ColorJitter(brightness=(1.5, 1.5), contrast=(0.5, 0.5), saturation=(2, 2), p=0.5)
    counts = Counter(image.tobytes() for image in many(fixed, image=smooth(8, 8)))
    assert len(counts) == 7
    assert 120 < counts[smooth(8, 8).tobytes()] < 180
    levels = many(ops.ColorJitter(brightness=0.4), image=np.full((1, 1, 3), 100, np.uint8))
    assert (np.min(levels), np.max(levels)) == pytest.approx((60, 140), abs=2)


@pytest.mark.parametrize("layout", ["hwc", "chw"])
@pytest.mark.parametrize("mode", ["const", "rand", "pixel"])
def test_erasing(mode, layout):
    erase = ops.RandomErasing(1, scale=(0.2, 0.3), mode=mode, fill=(1, 2, 3), layout=layout)
    shape = (40, 50, 3) if layout == "hwc" else (3, 40, 50)
    for result in many(erase, 10, np.full(shape, 99, np.float32)):
        image = result if layout == "hwc" else result.transpose(1, 2, 0)
        mask = image[..., 0] != 99
        assert mask.sum() == mask.any(0).sum() * mask.any(1).sum()
        assert 0.18 < mask.mean() < 0.32
        colours = np.unique(image[mask], axis=0)
        assert len(colours) == (mask.sum() if mode == "pixel" else 1)
        assert (colours[0].tolist() == [1, 2, 3]) == (mode == "const")
        assert mode != "pixel" or 0.9 < colours.std() < 1.1


def test_erasing_shapes_and_giving_up():
    for log_ratio, median in (True, 1), (False, 2.125):
        erase = ops.RandomErasing(scale=(0.1, 0.1), ratio=(0.25, 4), log_ratio=log_ratio)
        boxes = np.array([erase.box(500, 500, Context(seed)) for seed in range(999)])
        assert np.median(boxes[:, 2] / boxes[:, 3]) == pytest.approx(median, rel=0.12)
    same(run([ops.RandomErasing(1, scale=(1, 1))], IMAGE), IMAGE)


@pytest.mark.parametrize("source", [np.uint8, np.float32, np.int64])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("zero_channel", [False, True])
def test_normalize_is_the_float32_formula(source, dtype, zero_channel):
    image = np.arange(768).reshape(16, 16, 3).astype(np.uint8).astype(source)
    expected = ((image.astype("f") * np.float32(1 / 255) - MEAN) / STD).astype(dtype)
    expected = np.pad(expected, [(0, 0), (0, 0), (0, int(zero_channel))])
    options = {"dtype": dtype, "zero_channel": zero_channel}
    same(run([ops.Normalize(**options)], image), expected)
    planes = expected.transpose(2, 0, 1)
    same(run([ops.Normalize(**options), ops.ToCHW()], image), planes)
    same(run([ops.Normalize(layout="chw", **options)], image.transpose(2, 0, 1)), planes)


def test_apply():
    def invert(image):
        image ^= 255
        return image

    assert uses_globals(ops.Apply(invert))
    same(run([ops.Apply(invert)], IMAGE), 255 - IMAGE)
    same(run([ops.Apply(lambda picture: picture.rotate(180), pil=True)], IMAGE), IMAGE[::-1, ::-1])
    assert ops.Apply(str, "label")({"label": 3}, Context(0)) == {"label": "3"}


def test_one_of():
    choice = ops.OneOf([ops.CenterCrop(1), ops.CenterCrop(2), ops.ToCHW()], p=[0.2, 0.5, 0])
    counts = Counter(len(image) for image in many(choice, 1000))
    assert counts == pytest.approx({1: 200, 2: 500, 30: 300}, abs=45)
    assert uses_globals(ops.OneOf([ops.ToCHW(), lambda sample, ctx: sample]))
