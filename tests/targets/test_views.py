import numpy as np
import pytest
from PIL import Image, ImageOps

from asyncreader import ConfigError, Context, SampleError, ops
from tests.native.support import using
from tests.ops.images import jpeg, noise

from .support import run

IMAGE = noise(40, 50)
END = [ops.Normalize(), ops.ToCHW()]
COLOUR = [
    ops.ColorJitter(brightness=0.4, contrast=0.4, saturation=0.2, hue=0.1, p=0.8),
    ops.RandomGrayscale(0.2),
    ops.GaussianBlur(p=0.5),
    ops.RandomSolarize(p=0.2),
]


def scribble(sample, ctx):
    sample["image"][:5] += sample["label"]
    return sample


@pytest.mark.parametrize(
    "chain",
    [
        [ops.RandomResizedCrop(16, antialias=True), ops.RandomFlip(), *COLOUR, *END],
        [ops.RandomCrop(16)],
        [ops.RandomCrop(16), ops.RandomFlip(), scribble, ops.RandomFlip(), ops.RandomFlip()],
        [ops.RandomCrop(16), *END, ops.Apply(lambda image: image[:, ::-1])],
        [scribble],
    ],
)
def test_views_are_the_chain_run_again_and_again(chain):
    sample = {"data": jpeg(IMAGE), "label": 3}
    got = run([ops.Decode(), ops.Views({"a": (2, chain), "image": (3, chain)})], sample)
    assert list(got) == ["label", "a", "image"]
    ctx, image = Context(0), run([ops.Decode()], sample)["image"]
    for view in [*got["a"], *got["image"]]:
        expected = {"image": image.copy(), "label": 3}
        with using("libraries"):
            for op in chain:
                expected = op(expected, ctx)
        np.testing.assert_array_equal(view, expected["image"], strict=True)


def test_views_are_written_straight_into_the_batch():
    row = np.zeros((3, 3, 8, 8), np.float32)

    class IntoRow(Context):
        def empty(self, field, shape, dtype):
            assert (field, shape, dtype) == ("small", row.shape, row.dtype)
            return row

    views = ops.Views({"small": (3, [ops.RandomResizedCrop(8), *COLOUR, *END])})
    assert views({"image": IMAGE}, IntoRow(0))["small"] is row
    assert len({view.tobytes() for view in row}) == 3


def test_a_view_may_reject_the_sample():
    ctx = Context(0)
    views = ops.Views({"a": (2, [lambda sample, ctx: ctx.reject("too dark")])})
    assert (views({"image": IMAGE}, ctx), ctx._rejection) == (None, "too dark")


def test_views_of_two_sizes():
    with pytest.raises(SampleError, match="views of 'a' cannot be stacked"):
        run([ops.Views({"a": (4, [ops.ScaleJitter(30)])})], {"image": IMAGE})


def test_grey_and_solarising_are_pillows():
    picture = Image.fromarray(IMAGE)
    grey = run([ops.RandomGrayscale(1)], {"image": IMAGE})["image"]
    assert np.abs(grey - np.array(picture.convert("L").convert("RGB"), int)).max() <= 1
    solarised = run([ops.RandomSolarize(100, p=1)], {"image": IMAGE})["image"]
    assert (solarised == np.array(ImageOps.solarize(picture, 100))).all()


def test_blur_has_its_deviation():
    line = np.zeros((9, 41, 3), np.uint8)
    line[:, 20] = 255
    profile = run([ops.GaussianBlur(sigma=2)], {"image": line})["image"][4, :, 0]
    assert np.average((np.arange(41) - 20) ** 2, weights=profile) == pytest.approx(4, rel=0.05)


@pytest.mark.parametrize("op", [ops.RandomGrayscale, ops.GaussianBlur, ops.RandomSolarize])
def test_chances(op):
    kept = [run([op(p=0.25)], {"image": IMAGE}, seed)["image"] is IMAGE for seed in range(200)]
    assert 130 < sum(kept) < 170


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Views({})", "a dict"),
        ("Views({'a': [RandomFlip()]})", r"\(count, operators\)"),
        ("Views({'a': (0, [])})", "count of 'a'"),
        ("Views({'a': (2, RandomFlip())})", "operators of 'a'"),
        ("GaussianBlur(kernel_size=4)", "odd"),
        ("GaussianBlur(sigma=0)", "sigma"),
        ("RandomSolarize(0.5)", "a level of 255"),
    ],
)
def test_bad_arguments(text, message):
    with pytest.raises(ConfigError, match=message):
        eval(text, vars(ops).copy())
