import pickle
import random
from collections import Counter

import cv2
import numpy as np
import pytest

from asyncreader import ConfigError, Context, SampleError, ops
from asyncreader.ops._plan import fuse
from tests.native.support import using
from tests.ops.images import jpeg, noise, outcome

from .support import BITS, extent, painted, plain, run

EVERYTHING = {"masks": ("mask", "masks"), "points": "points", "pairs": (), "mask_fill": -1}
END = [ops.Normalize(), ops.ToCHW()]


class MostOfIt(ops.RandomCrop):
    def box(self, height, width, ctx):
        top, bottom, left, right = (
            int(ctx.rng.random() * n / 4) for n in [height] * 2 + [width] * 2
        )
        return top, left, height - top - bottom, width - left - right


def moves(pick):
    def size():
        return pick.randint(40, 90), pick.randint(40, 90)

    choices = [
        MostOfIt(1),
        ops.RandomResizedCrop(size(), scale=(0.4, 1), antialias=pick.random() < 0.5),
        ops.Resize(size(), interpolation=pick.choice(["bilinear", "bicubic", "area"])),
        ops.Resize(short=50, long=70),
        ops.ScaleJitter(size(), scale=(0.8, 1.4)),
        ops.Letterbox(size(), fill=0, position=pick.choice(["center", "top-left"])),
        ops.RandomCropOrPad(size()),
        ops.RandomIoUCrop(scale=(0.6, 1)),
        ops.Pad(margins=[pick.randint(0, 9) for _ in range(4)], dtype=pick.choice([None, "uint8"])),
        ops.RandomFlip(0.8, direction=pick.choice(["horizontal", "vertical", "both"])),
        ops.RandomRotate90(),
        ops.ColorJitter(brightness=(1, 1.01)),
    ]
    choices.append(ops.OneOf(pick.sample(choices, 2), p=[0.4, 0.4]))
    return pick.choices(choices, k=pick.randint(0, 5))


def assert_on_its_pixels(mask, plane, margin):
    """Resampling blurs an edge, so only pixels within `margin` of one may differ."""
    around = np.ones((2 * margin + 1,) * 2, np.uint8)
    edges = {"borderType": cv2.BORDER_CONSTANT, "borderValue": 0}
    assert (plane[cv2.erode(mask.astype(np.uint8), around, **edges) > 0] > 127).all()
    if mask.any():
        assert (plane[cv2.dilate(mask.astype(np.uint8), around) == 0] < 128).all()


def test_targets_stay_on_their_pixels():
    seen = Counter()
    for seed in range(300):
        pick = random.Random(seed)
        given, chain = painted(pick), moves(pick)
        got = run([ops.Joint(chain, **EVERYTHING)], given, seed)
        image, original = got["image"], got["original"]
        # An edge is blurred by about a pixel of each size that the image has had.
        [[x, y], [next_x, next_y]] = original.points([[0, 0], [1, 1]])
        margin = 1 + round(max(1, 1 / abs(next_x - x), 1 / abs(next_y - y)))
        for box, channel, mask in zip(got["boxes"], got["labels"], got["masks"], strict=True):
            assert np.abs(extent(mask) - box).max() <= 0.5001, seed
            assert_on_its_pixels(mask, image[..., channel], margin)
            assert (mask == (np.maximum(got["mask"], 0) & BITS[channel] > 0)).all(), seed
        for channel, (x, y, visible) in enumerate(got["points"]):
            inside = 0 < x < image.shape[1] and 0 < y < image.shape[0]
            if visible and inside and got["mask"][int(y), int(x)] >= 0:
                assert image[int(y), int(x), channel] > 127, seed
            elif inside and x % 1 and y % 1 and not visible:
                assert (
                    got["mask"][
                        max(0, int(y) - 1) : int(y) + 2, max(0, int(x) - 1) : int(x) + 2
                    ].min()
                    == -1
                )
            seen["seen" if visible else "hidden"] += 1
        assert set(np.unique(got["mask"])) <= {-1, *np.unique(given["mask"])}
        assert np.allclose(original.points(got["points"])[:, :2], given["points"], atol=1e-3)
        seen["dropped"] += 3 - len(got["boxes"])
    assert min(seen["seen"], seen["hidden"], seen["dropped"]) > 30


def test_without_a_resize_all_is_exact():
    for seed in range(150):
        pick = random.Random(seed)
        chain = [op for op in moves(pick) + moves(pick) if isinstance(op, WHOLE_PIXELS)]
        got = run([ops.Joint(chain, **EVERYTHING)], painted(pick), seed)
        planes = got["image"].transpose(2, 0, 1) > 0
        assert got["labels"].tolist() == np.flatnonzero(planes.any((1, 2))).tolist()
        assert got["boxes"].tolist() == [extent(plane) for plane in planes[got["labels"]]]
        assert (got["masks"] == planes[got["labels"]]).all()


WHOLE_PIXELS = MostOfIt | ops.RandomCropOrPad | ops.Pad | ops.RandomFlip | ops.RandomRotate90


def test_a_joint_changes_no_draw_and_no_pixel():
    for seed in range(100):
        pick = random.Random(seed)
        chain, image = [op for op in moves(pick) if "IoU" not in repr(op)], noise(50, 70)
        ctx = Context(seed)
        got = ops.Joint(chain)({"image": image}, ctx)["image"]
        with using("libraries"):
            assert outcome(chain, image, seed) == (*outcome([], got)[:3], ctx.rng.random())


def test_fusion_changes_nothing():
    for seed in range(100):
        pick = random.Random(seed)
        given = painted(pick)
        given["data"] = jpeg(given.pop("image"), progressive=seed % 4 == 0)
        joint = pickle.loads(pickle.dumps(ops.Joint(moves(pick), **EVERYTHING)))
        chain = [ops.Decode(), joint, ops.RandomGrayscale(), *END]
        assert len(fuse(chain)) == 1
        with using("libraries"):
            expected = plain(run(chain, given, seed, fused=False))
        assert plain(run(chain, given, seed)) == expected, seed


def test_the_recipe_is_one_call_of_the_kernel():
    recipe = [ops.ScaleJitter(64), ops.RandomCropOrPad(64), ops.RandomFlip()]
    [joint] = fuse([ops.Decode(), ops.Joint(recipe), *END])
    assert [step._one_call for step in joint._steps] == [True]


def test_predictions_map_back():
    for seed in range(100):
        pick = random.Random(seed)
        given = painted(pick)
        del given["mask"]
        first = ops.Joint([ops.RandomRotate90(), ops.Letterbox((200, 230))], masks="masks")
        second = ops.Joint([ops.Pad(margins=(1, 2, 3, 4)), ops.RandomFlip()], masks="masks")
        got = run([first, second], given, seed)
        original, padded = got["original"], np.pad(got["masks"], ((0, 0), (0, 5), (0, 9)))
        assert original.size == given["image"].shape[:2]
        assert np.allclose(original.boxes(got["boxes"]), given["boxes"], atol=1e-3)
        assert (original.masks(padded) == given["masks"]).all()
        assert np.allclose(original.boxes([-9, -9, 999, 999]), [0, 0, *original.size[::-1]])
        assert original.boxes([]).shape == (0, 4)
    with pytest.raises(ValueError, match="do not cover"):
        original.masks(np.zeros((2, 28, 28)))


@pytest.mark.parametrize(
    ("chain", "mirrored"),
    [
        ([ops.RandomFlip(1)], True),
        ([ops.RandomFlip(1, direction="both")], False),
        ([ops.RandomRotate90(1)], False),
        ([ops.RandomRotate90(1), ops.RandomFlip(1, direction="vertical")], True),
    ],
)
def test_mirrored(chain, mirrored):
    for seed in range(8):
        assert (
            run([ops.Joint(chain)], {"image": noise(8, 9)}, seed)["original"].mirrored == mirrored
        )


@pytest.mark.parametrize(
    ("options", "kept"),
    [({}, "abc"), ({"min_size": 0}, "abcd"), ({"min_size": 3}, "ab"), ({"min_visible": 0.5}, "ab")],
)
def test_boxes_with_too_little_left_are_dropped(options, kept):
    boxes = [[12, 12, 20, 20], [0, 10, 20, 20], [0, 10, 12, 20], [0, 10, 10.5, 20], [0, 0, 9, 9]]
    joints = np.arange(5 * 2 * 3).reshape(5, 2, 3)
    sample = {"image": noise(40, 40), "boxes": boxes, "names": list("abcde"), "joints": joints}
    joint = ops.Joint([ops.CenterCrop(20)], per_box="names", points="joints", **options)
    got = run([joint], sample)
    assert "".join(got["names"]) == kept
    assert (got["boxes"].dtype, got["boxes"][1].tolist()) == (np.float32, [0, 0, 10, 10])
    assert got["joints"].shape == (len(kept), 2, 3)
    assert got["joints"][1].tolist() == [[-4, -3, 0], [-1, 0, 0]]
    assert kept == "ab" or got["joints"][2].tolist() == [[2, 3, 14], [5, 6, 17]]


@pytest.mark.parametrize(("direction", "order"), [("horizontal", [0, 2, 1]), ("both", [0, 1, 2])])
def test_left_and_right_points_change_places_in_a_mirror(direction, order):
    points = np.array([[[5, 1, 1], [2, 3, 2], [8, 3, 3]]])
    joint = ops.Joint([ops.RandomFlip(1, direction=direction)], points="pose", pairs=[(1, 2)])
    [got] = run([joint], {"image": noise(6, 10), "pose": points})["pose"]
    assert got[:, 2].tolist() == points[0, order, 2].tolist()
    assert got[:, 0].tolist() == (10 - points[0, order, 0]).tolist()
    with pytest.raises(SampleError, match="name the point 2, but 'pose' has 2"):
        run([joint], {"image": noise(6, 10), "pose": points[:, :2]})


def test_a_sample_without_objects():
    sample = {"image": noise(30, 40), "boxes": [], "labels": [], "masks": [], "points": []}
    joint = ops.Joint([ops.RandomIoUCrop(), ops.Resize(8)], masks="masks", points="points")
    got = run([joint], sample)
    assert [got[name].shape for name in sample] == [(8, 8, 3), (0, 4), (0,), (0, 8, 8), (0, 3)]
    assert got["labels"].dtype == np.int64


def test_a_crop_by_overlap_sees_the_boxes_as_they_are_by_then():
    sample = {"image": noise(50, 50), "boxes": [[0, 0, 30, 30], [46, 46, 50, 50]], "labels": [1, 2]}
    joint = ops.Joint([ops.Resize(100), ops.RandomFlip(1), ops.RandomIoUCrop(overlaps=[0.6])])
    for seed in range(30):
        got = run([joint], sample, seed)
        (height, width, _), [[left, top, right, bottom]] = got["image"].shape, got["boxes"]
        shared = (right - left) * (bottom - top)
        assert shared / (height * width + 60 * 60 - shared) >= 0.6


def test_a_crop_by_overlap_gives_up():
    joint = ops.Joint([ops.RandomIoUCrop(overlaps=[0.9])])
    assert run([joint], {"image": noise(50, 60), "boxes": [[1, 1, 3, 3]]})["image"].shape == (
        50,
        60,
        3,
    )


@pytest.mark.parametrize(
    ("op", "size"),
    [
        (ops.Resize(short=20, long=100), (20, 30)),
        (ops.Resize(short=20, long=24), (16, 24)),
        (ops.Resize(long=30), (20, 30)),
        (ops.ScaleJitter((80, 90), scale=(0.5, 0.5)), (30, 45)),
    ],
)
def test_sizes(op, size):
    assert run([op], {"image": noise(40, 60)})["image"].shape[:2] == size


def test_letterbox():
    got = run([ops.Letterbox((10, 12))], {"image": np.zeros((20, 40, 3), np.uint8)})["image"]
    assert got[:, 5, 0].tolist() == [114] * 2 + [0] * 6 + [114] * 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Joint([RandAugment()])", r"cannot tell where RandAugment\(\)"),
        ("Joint([Apply(abs)])", "cannot tell where Apply"),
        ("Joint([OneOf([RandomFlip(), AutoAugment()])])", "cannot tell where AutoAugment"),
        ("Joint([lambda sample, ctx: sample])", "cannot tell"),
        ("Joint(RandomFlip())", "a list"),
        ("Joint([OneOf([RandomFlip()])], points='pose')", r"pairs=\(\) if there are none"),
        ("Joint([], points='pose', pairs=(1, 2))", "a list of pairs"),
        ("Joint([], points='pose', pairs=[(1, 2), (2, 3)])", "each point once"),
        ("Joint([], boxes=3)", "boxes"),
        ("Joint([], masks='image')", "a field each"),
        ("Joint([], min_visible=2)", "min_visible"),
        ("Resize(8, long=9)", "either"),
        ("Resize(short=8, long=7)", "long"),
        ("ScaleJitter(8, scale=(0, 1))", "scale"),
        ("RandomIoUCrop(overlaps=[])", "overlaps"),
        ("PadBatch(0)", "stride"),
    ],
)
def test_bad_arguments(text, message):
    with pytest.raises(ConfigError, match=message):
        eval(text, vars(ops).copy())


@pytest.mark.parametrize(
    ("fields", "options", "message"),
    [
        ({"boxes": [1, 2, 3, 4]}, {}, r"shape \(n, 4\)"),
        ({"boxes": [[5, 5, 2, 9]]}, {}, "a width and a height"),
        ({"boxes": [[1, 1, np.nan, 2]]}, {}, "nan"),
        ({"boxes": [[1, 1, 5, 5]], "labels": [1, 2]}, {}, "a row for each of the 1 boxes"),
        ({}, {"boxes": "bboxes"}, "follows 'bboxes'"),
        ({"mask": np.zeros((20, 10))}, {}, r"a mask of this image has \(10, 20\)"),
        ({"mask": np.zeros((10, 20), np.uint8)}, {"mask_fill": -1}, "does not fit"),
        ({"points": [1, 2]}, {"points": "points"}, r"shape \(n, 2\)"),
        ({"original": "mine"}, {}, "has already"),
        ({"image": None}, {}, "Decode"),
    ],
)
def test_bad_samples(fields, options, message):
    with pytest.raises(SampleError, match=message):
        run([ops.Joint([], **options)], {"image": noise(10, 20), **fields})


def test_a_move_between_two_joints_is_found():
    halve = ops.Apply(lambda image: image[::2])
    with pytest.raises(SampleError, match="for 10 × 20 pixels, but the image has 5 × 20"):
        run([ops.Joint([]), halve, ops.Joint([])], {"image": noise(10, 20)})
