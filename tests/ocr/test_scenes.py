"""Labels, geometry and maps for detection."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import asyncreader as ar
from asyncreader_paddle import ocr
from asyncreader_paddle.ocr._dialect import rearranged
from asyncreader_paddle.ocr._views import Flipped, Rotated, Scaled, View
from tests.ocr.inputs import box, keep, noise, operator, scene, scene_label


def run(ops, sample, seed=0):
    sample, ctx = dict(sample), ar.Context(seed)
    for op in ops:
        sample = op(sample, ctx)
    return sample


def painted(height, width, left, top, right, bottom):
    image = np.zeros((height, width, 3), np.uint8)
    image[top:bottom, left:right] = 255
    return scene(image, box(left, top, right, bottom))


def overlap(image, polygon):
    drawn = cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [np.int32(polygon.round())], (1,))
    bright = image[..., 0] > 127
    return (bright & (drawn > 0)).sum() / (bright | (drawn > 0)).sum()


@pytest.mark.parametrize(
    ("label", "cause"),
    [
        ("[{'points': 1}]", "not JSON: Expecting property name"),
        ("[" * 100_000, "JSON"),
        ('{"points": []}', "must be a JSON list"),
        ("[3]", 'polygon 1 has no "points"'),
        ('[{"points": []}]', 'has no "transcription"'),
        (scene_label(box(0, 0, 9, 9), [[0, 0], [5, 5]]), "polygon 2 is degenerate, with 2 points"),
        (scene_label([]), "degenerate, with 0 points"),
        (scene_label([0, 0, 9, 0, 9, 9, 0, 9]), "not a list of"),
        (scene_label([[0, 0], [1]]), "not a list of"),
        (scene_label(None), "not a list of"),
        (scene_label(box(0, 0, float("nan"), 9)), "no number"),
        (scene_label(box(0, 0, 1e12, 9)), "no number"),
    ],
    ids=range(12),
)
def test_bad_labels_say_why(label, cause):
    with pytest.raises(ar.SampleError, match=cause):
        ocr.transform({"label": label}, [operator("DetLabelEncode")])


@settings(max_examples=300)
@given(st.integers(1, 90), st.integers(1, 400), st.integers(0, 2**32))
def test_a_window_holds_what_the_whole_image_holds_there(height, width, seed):
    rng = np.random.default_rng(seed)
    view, whole = View(noise(height, width)), noise(height, width)
    for kind in rng.permutation(4):
        if kind < 2:
            view, whole = Flipped(view, sideways=bool(kind)), np.flip(whole, kind)
        elif kind == 2:
            degrees, size = rng.uniform(-90, 90), (view.width, view.height)
            matrix = cv2.getRotationMatrix2D(tuple((n - 1) / 2 for n in size), degrees, 1)
            view, whole = Rotated(view, degrees), cv2.warpAffine(whole, matrix, size)
        else:
            view = Scaled(view, rng.choice([rng.uniform(0.1, 3), rng.uniform(0.97, 1.03), 0.5, 1]))
            whole = cv2.resize(whole, (view.width, view.height))
    (top, bottom), (left, right) = (sorted(rng.choice(n + 1, 2, False)) for n in whole.shape[:2])
    window, expected = view.window(top, left, bottom, right), whole[top:bottom, left:right]
    assert window.shape == expected.shape
    # Noise is the worst case. OpenCV 4 also rounds a warp's coordinates to 1/32 of a pixel.
    assert np.abs(window.astype(int) - expected).max() <= (3 if cv2.__version__ >= "5" else 12)


def test_the_rearranged_chain_gives_the_same_samples():
    steps = [{"IaaAugment": None}, {"EastRandomCropData": {"size": [96, 64]}}]
    steps += [{"NormalizeImage": {"order": "hwc"}}, keep("image", "polys")]
    plain = ocr.create_operators(steps)
    fast = rearranged(plain)
    assert [type(op).__name__ for op in fast] == ["AugmentAndCrop", "KeepKeys", "Normalize"]
    image = cv2.blur(noise(120, 300), (3, 3))
    sample = scene(image, box(40, 30, 90, 50), box(200, 70, 260, 90))
    for seed in range(30):
        one, other = run(plain, sample, seed), run(fast, sample, seed)
        assert np.array_equal(one["polys"], other["polys"])
        assert np.abs(one["image"] - other["image"]).max() < 2.1 / 255 / 0.224


@pytest.mark.parametrize("keep_ratio", [True, False])
def test_polygons_stay_on_their_pixels(keep_ratio):
    crop = operator("EastRandomCropData", size=[200, 160], keep_ratio=keep_ratio, max_tries=50)
    ops = rearranged([operator("IaaAugment"), crop])
    for seed in range(30):
        out = run(ops, painted(200, 300, 60, 50, 170, 120), seed)
        assert out["image"].shape == (160, 200, 3)
        assert overlap(out["image"], out["polys"][0]) > 0.88


def test_crops_cut_no_text_even_where_it_starts_outside():
    crop = operator("EastRandomCropData", max_tries=50)
    polygons = np.float64([box(-5, -5, 20, 10), box(40, 30, 50, 40), box(70, 30, 80, 40)])
    rng = np.random.default_rng(0)
    boxes = np.array([crop.box(60, 100, polygons, rng) for _ in range(400)])
    # Columns have three free runs, of which the last is set aside. Rows have two.
    assert set(boxes[:, ::2].flat) == {*range(20, 40), *range(50, 70)}
    assert set(boxes[:, 1::2].flat) == {*range(10, 30), *range(40, 60)}
    assert (boxes[:, 2:] - boxes[:, :2] >= (10, 6)).all()
    assert crop.box(60, 100, np.float64([box(0, 9, 100, 20)]), rng) == [0, 0, 100, 60]


def test_pasted_words_lie_under_their_polygons_and_clear_of_others():
    sample = scene(np.zeros((200, 200, 3), np.uint8), [*box(0, 0, 60, 210), [0, 9]])
    sample["image"].flags.writeable = False
    sample["ext_data"] = [painted(100, 100, 10, 20, 90, 60)]
    for seed in range(30):
        out = run([operator("CopyPaste")], sample, seed)
        old, new = out["polys"]
        assert old.max() == 200 and new[:, 0].min() > 60 and (new[3] == new[4]).all()
        assert overlap(out["image"], new) > 0.9
        assert (out["texts"], out["ignore_tags"].tolist()) == (["word"] * 2, [False] * 2)


def test_how_many_words_are_pasted():
    def pasted(*polygons, ignored=False, **parameters):
        extra = scene(noise(50, 50), *polygons)
        extra["ignore_tags"] |= ignored
        sample = {**scene(noise(40, 40), box(0, 0, 40, 40)), "ext_data": [extra]}
        op = operator("CopyPaste", **{"limit_paste": False, **parameters})
        return len(run([op], sample)["polys"]) - 1

    word = box(1, 1, 9, 5)
    assert [pasted(*[word] * count) for count in (1, 14, 200)] == [1, 2, 30]
    assert pasted(word, ignored=True) == pasted(word, limit_paste=True) == 0
    assert pasted(box(3, 3, 3, 9)) == pasted(box(0, 0, 45, 45)) == pasted(box(0, 0, 9e5, 9e5)) == 0


def maps(sample):
    return run([operator("MakeBorderMap"), operator("MakeShrinkMap")], sample)


def test_the_border_map_is_the_formula():
    polygon = np.array([[10.5, 12], [52, 8.25], [70, 30], [14, 33]])
    out = maps(scene(noise(36, 60), polygon.tolist()))
    reach = cv2.contourArea(np.float32(polygon)) * 0.84 / cv2.arcLength(np.float32(polygon), True)
    y, x = np.indices((36, 60))
    z, ends = x + 1j * y, polygon @ (1, 1j)
    distances = [
        np.where(
            ((a - z) * (b - z).conj()).real > 0,
            np.minimum(abs(z - a), abs(z - b)),
            abs(((z - a) / (b - a)).imag) * abs(b - a),
        )
        for a, b in zip(ends, np.roll(ends, -1), strict=True)
    ]
    expected = 0.7 - 0.4 * np.minimum(1, np.min(distances, 0) / reach)
    inside = out["threshold_mask"] == 1
    assert inside.mean() > 0.5
    assert np.abs(out["threshold_map"] - expected)[inside].max() < 1e-5


@pytest.mark.parametrize(
    "polygon",
    [[[5, 5]] * 4, box(5, 5, 30, 5), box(5, 5.1, 30, 5.3), box(-90, -90, -50, -50)],
    ids=["point", "line", "sliver", "outside"],
)
def test_a_polygon_with_no_room_is_ignored(polygon):
    out = maps(scene(noise(40, 40), polygon))
    assert out["ignore_tags"].tolist() == [True]
    assert not out["shrink_map"].any() and np.isfinite(out["threshold_map"]).all()


def test_maps_of_a_crop_that_kept_no_polygon():
    sample = run([operator("EastRandomCropData")], scene(noise(40, 40), box(90, 90, 99, 99)))
    out = maps(sample)
    assert out["polys"].shape == (0, 4, 2)
    assert out["shrink_mask"].all() and not out["threshold_mask"].any()


def affine(**args):
    return operator("IaaAugment", augmenter_args=[{"type": "Affine", "args": args}])


def test_affine_rotates_with_its_chance():
    op, square = affine(p=0.25, rotate=[30, 45]), box(10, 10, 30, 30)
    results = (op(scene(noise(48, 64), square), ar.Context(n)) for n in range(200))
    assert 30 < sum(not np.allclose(each["polys"], [square]) for each in results) < 70


def test_fit_output_keeps_the_corners():
    sample = scene(np.full((40, 100, 3), 200, np.uint8), box(0, 0, 99, 39))
    done = affine(rotate=40, fit_output=True)(sample, ar.Context(0))
    assert done["image"][..., 0].sum() == pytest.approx(200 * 40 * 100, rel=0.01)
    assert (done["polys"] >= 0).all() and (done["polys"] < done["image"].shape[1::-1]).all()


@pytest.mark.parametrize(("limit", "width"), [(None, 4000), (1000, 992), (9000, 7360)])
def test_max_side_limit_bounds_the_long_side(limit, width):
    op = operator("DetResizeForTest", max_side_limit=limit)
    assert op({"image": noise(20, 200)}, ar.Context(0))["image"].shape[1] == width
