"""Encoders and augmentation for recognition."""

import collections

import cv2
import numpy as np
import pytest

import asyncreader as ar
from asyncreader_paddle import ocr
from asyncreader_paddle.ocr import _warps
from tests.ocr.inputs import noise, operator


def encode(label, name="CTCLabelEncode", **parameters):
    sample = ocr.transform({"label": label}, [operator(name, max_text_length=5, **parameters)])
    return sample and sample["label"].tolist()


@pytest.mark.parametrize(
    ("name", "expected", "longest"),
    [
        ("CTCLabelEncode", [11, 2, 0, 0, 0], 5),
        ("AttnLabelEncode", [0, 11, 2, 37, 0], 3),
        ("SARLabelEncode", [37, 10, 1, 37, 38], 3),
        ("NRTRLabelEncode", [2, 14, 5, 3, 0], 3),
    ],
)
def test_encoders(name, expected, longest):
    assert encode("A-1", name) == expected
    assert len(encode("a" * longest, name)) == 5
    for label in ("a" * (longest + 1), "a-----", "-", ""):
        assert encode(label, name) is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "gbk"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_blank_and_white_lines_of_a_dictionary_keep_their_places(tmp_path, encoding, newline):
    path = tmp_path / "dict.txt"
    path.write_bytes(newline.join(["\u3000", "a", "", " ", "汉", "a", ""]).encode(encoding))
    given = {"character_dict_path": path, "encoding": "gbk" if encoding == "gbk" else None}
    assert encode("\u3000 汉a", **given) == [1, 4, 5, 6, 0]
    assert encode(" ", use_space_char=True, **given)[0] == 7


@pytest.mark.parametrize(
    ("content", "cause"), [(b"abc\n", "one character a line"), (b"a\n\xff\n", "dict.txt:2")]
)
def test_a_bad_dictionary(tmp_path, content, cause):
    (tmp_path / "dict.txt").write_bytes(content)
    with pytest.raises(ar.ConfigError, match=cause):
        encode("a", character_dict_path=tmp_path / "dict.txt")


def test_the_character_types_of_old_configs():
    old = {"character_dict_path": "absent.txt", "use_space_char": True}
    assert encode("A !", character_type="en", **old) == [11, 0, 0, 0, 0]
    assert encode("aA !~", character_type="EN_symbol", **old) == [11, 37, 63, 94, 0]


def test_a_null_in_global_beats_the_operator():
    entry = {"CTCLabelEncode": {"character_dict_path": "absent.txt", "max_text_length": 9}}
    ops = ocr.create_operators([entry], {"character_dict_path": None, "max_text_length": 2})
    assert ocr.transform({"label": "A"}, ops)["label"].tolist() == [11, 0]


def test_angles_need_no_quotes():
    ops = [operator("ClsLabelEncode", label_list=[0, 180])]
    assert ocr.transform({"label": "180"}, ops) == {"label": 1}
    assert ocr.transform({"label": "90"}, ops) is None


def outcomes(step, image, count, chance=1):
    off = dict.fromkeys(("tia", "crop", "blur", "hsv_aug", "jitter", "noise", "reverse"), 0)
    op = operator("RecAug", **{f"{name}_prob": p for name, p in {**off, step: chance}.items()})
    image.flags.writeable = False
    return [op({"image": image}, ar.Context(seed))["image"] for seed in range(count)]


def test_a_step_has_a_default_chance_of_two_in_five():
    assert 170 < sum(out.any() for out in outcomes("reverse", noise(2, 2) * 0, 500, None)) < 230


def test_crop_takes_up_to_eight_rows_from_either_end():
    rows = np.arange(20, dtype=np.uint8)[:, None, None] + np.zeros((20, 20, 3), np.uint8)
    found = {(out[0, 0, 0], 19 - out[-1, 0, 0]) for out in outcomes("crop", rows, 200)}
    assert found == {pair for n in range(1, 9) for pair in ((n, 0), (0, n))}


def test_noise_takes_a_level_off_half_the_values():
    image = noise(60, 60)
    drop = image.astype(int) - outcomes("noise", image, 1)[0]
    assert set(drop.flat) == {0, 1} and 0.48 < drop.mean() < 0.52


def test_hsv_is_the_formula():
    image = noise(20, 20)
    expected = []
    for factor in (0.9995, 1.0005):
        hsv = cv2.cvtColor(image, cv2.COLOR_BGR2HSV)
        hsv[..., 2] = hsv[..., 2] * factor
        expected.append(cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR).tobytes())
    counts = collections.Counter(out.tobytes() for out in outcomes("hsv_aug", image, 100))
    assert counts.keys() == set(expected) and min(counts.values()) > 35


def test_jitter_shifts_large_images_only():
    image = noise(400, 400)
    y, x = np.indices((400, 400))
    shifts = [np.minimum(np.minimum(x, y), most) for most in range(3)]
    expected = {image[y - k, x - k].tobytes() for k in shifts}
    assert {out.tobytes() for out in outcomes("jitter", image, 30)} == expected
    assert all(np.array_equal(out, image[:200]) for out in outcomes("jitter", image[:200], 10))


@pytest.mark.parametrize("shape", [(20, 20), (101, 201), (33, 100)])
def test_warps_keep_the_size_and_move_the_pixels(shape):
    image = noise(*shape)
    for out in outcomes("tia", image, 20):
        assert out.shape == image.shape and not np.array_equal(out, image)


def test_a_warp_that_moves_every_point_alike_is_a_shift():
    image = noise(130, 230)
    source = np.array([0, 230, 230 + 130j, 130j])
    assert np.array_equal(_warps.warp(image, source, source), image)
    assert np.array_equal(_warps.warp(image, source, source + 3 + 2j)[2:, 3:], image[:-2, :-3])


def test_control_points_move_within_their_ranges():
    rng = np.random.default_rng(0)

    def moves(points, count):
        drawn = [points(20, 60, rng) for _ in range(1500)]
        return np.array([target - source for source, target in drawn if len(source) == count])

    distort, stretch = moves(_warps.distort, 8), moves(_warps.stretch, 8)
    perspective = moves(_warps.perspective, 4)
    assert set((distort.real[:, :4] * [1, -1, -1, 1]).flat) == set(range(6))
    assert set((distort.imag[:, :4] * [1, 1, -1, -1]).flat) == set(range(6))
    assert set(distort.real[:, 4:].flat) == set(distort.imag[:, 4:].flat) == set(range(-3, 3))
    assert set(stretch[:, 4:].flat) == set(range(-8, 8)) and not stretch[:, :4].any()
    assert np.array_equal(stretch[:, 4::2], stretch[:, 5::2])
    assert set((perspective * [-1j, -1j, 1j, 1j]).flat) == set(range(10))
