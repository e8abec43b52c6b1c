"""The kernel against the libraries. ASYNCREADER_CASES makes the seeded runs longer."""

import io
import os
import platform
import random
import re
import struct
import subprocess
import sys
from collections import Counter

import cv2
import numpy as np
import pytest
from PIL import Image, ImageFilter

from asyncreader import Context, SampleError, native, ops
from asyncreader.native import _filters
from asyncreader.ops._plan import fuse
from asyncreader.ops.augment import jitter, steps
from asyncreader.ops.image import resample as _resample
from tests.ops.images import assert_fusion_is_exact, jpeg, noise, outcome, run, saved, segment

from . import cases
from .support import PATHS, each_kernel, kernel_for, using

CASES = int(os.environ.get("ASYNCREADER_CASES", 250))
FILTERS = [*native.DEVICE_FILTERS, *((name, True) for name in cases.HOST_FILTERS)]


def declined(chain, data, seed=0):
    ctx = Context(seed)
    try:
        run(fuse(chain), data, ctx)
    except SampleError:
        assert ctx._declined != ""
    return ctx._declined


def assert_all_paths_are_exact(chain, source, seed):
    with using("libraries"):
        expected = outcome(chain, source, seed)
    for path in PATHS:
        with using(path):
            assert outcome(fuse(chain), source, seed) == expected, (path, seed)
    return expected


each_kind = pytest.mark.parametrize("kind", cases.REGULAR)


@each_kind
def test_regular_files_are_taken_and_exact(kind):
    reasons = Counter()
    for seed in range(CASES):
        pick = random.Random(seed)
        data, chain = cases.REGULAR[kind](pick), cases.chain(pick)
        expected = assert_all_paths_are_exact(chain, data, seed)
        reasons[reason := declined(chain, data, seed)] += 1
        assert reason == "only background" or not (reason or isinstance(expected, str)), seed
    assert reasons[""] > 0.9 * CASES


@each_kind
def test_files_large_enough_for_the_largest_tables(kind):
    for seed in range(CASES // 25):
        pick = random.Random(seed)
        data, chain = cases.REGULAR[kind](pick, 700), cases.chain(pick)
        assert_all_paths_are_exact(chain, data, seed)
        assert declined(chain, data, seed) in ("", "only background"), seed


@each_kind
def test_damaged_files_give_the_libraries_pixels_or_errors(kind):
    reasons = Counter()
    for seed in range(2 * CASES):
        pick = random.Random(seed)
        data = cases.damaged(pick, cases.REGULAR[kind](pick, 60))
        chain = [ops.Decode(max_pixels=100_000), *pick.choice([[], [cases.EdgeBox()]])]
        assert_all_paths_are_exact(chain, data, seed)
        reasons[declined(chain, data, seed)] += 1
    assert reasons["irregular or damaged data"] > CASES / 5
    assert kind == "png" or reasons[""] > CASES / 5  # A PNG's checksums let nothing pass.


@each_kernel
@pytest.mark.parametrize("filter", FILTERS)
def test_it_has_the_installed_libraries_filters(path, filter):
    # Without this, a wrong filter would only be slow: the library would keep the work.
    if filter == FILTERS[0] and "Custom HAL:                  YES (carotene" in (
        cv2.getBuildInformation()
    ):
        pytest.skip("this OpenCV resizes through another library")
    assert kernel_for(path).has_filter(filter)


def test_arrays_of_any_size_and_pitch():
    for seed in range(CASES):
        pick = random.Random(seed)
        longest = pick.choice([100, 100, 100, 600])
        image = cases.picture(pick, longest)
        image = pick.choice([image, image[::-1], image[:, : -(-image.shape[1] // 2)]])
        image.flags.writeable = False
        chain = [*cases.geometry(pick, longest // 2), *pick.choice(cases.ENDINGS)]
        assert_all_paths_are_exact(chain, image, seed)


@each_kernel
@pytest.mark.parametrize("options", cases.FILTERS)
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ((1, 1), (70, 90)),
        ((64, 96), (32, 48)),  # OpenCV takes another route for exactly half.
        ((3000, 5), (7, 40)),
        ((5, 3000), (40, 7)),
        ((2, 66_000), (3, 50)),  # Past the kernel's limit.
    ],
)
def test_extreme_resizes(path, options, old, new):
    with using(path):
        assert_fusion_is_exact([ops.Resize(new, **options), ops.ToCHW()], noise(*old))


@pytest.mark.parametrize("rule", [_filters._across_first, _filters._pillow_12, _filters._pillow_13])
def test_it_follows_the_order_of_any_pillow(rule, monkeypatch):
    resize = Image.Image.resize

    def by_rule(picture, size, resample):
        down_first = rule(picture.height, picture.width, size[1], size[0])
        between = (picture.width, size[1]) if down_first else (size[0], picture.height)
        return resize(resize(picture, between, resample), size, resample)

    monkeypatch.setattr(Image.Image, "resize", by_rule)
    kernel = native.Kernel(native.library(), avx2=False)
    assert kernel.has_filter(("bicubic", True))
    for old in (90, 30), (30, 90), (700, 5):
        image, size = noise(*old), (20, 20)
        expected = _resample._pillow(image, *size, "bicubic")
        geometry = native.Geometry.whole(*old, size, ("bicubic", True))
        out = np.zeros_like(expected)
        assert kernel.transform(image, geometry, native.PACKED_BYTES, out)
        assert np.array_equal(out, expected)


def test_a_library_that_rounds_otherwise_keeps_the_resize(monkeypatch):
    resize = cv2.resize
    monkeypatch.setattr(cv2, "resize", lambda *args, **options: resize(*args, **options) | 1)
    kernel = native.Kernel(native.library(), avx2=False)
    monkeypatch.setattr(native, "kernel", lambda: kernel)
    chain, data = (
        [ops.Decode(), ops.RandomResizedCrop(20, antialias=False), ops.ToCHW()],
        jpeg(noise(50, 60)),
    )
    assert_fusion_is_exact(chain, data)
    assert (run(fuse(chain), data) & 1).all()
    assert declined(chain, data) == ""


@each_kernel
def test_colour_jitter_is_pillows(path):
    if platform.machine() == "x86_64":
        assert jitter._jitters_as_pillow(kernel_for(path))
    for seed in range(CASES // 2):
        pick = random.Random(seed)
        image = cases.picture(pick, 60)[:: pick.choice([1, -1]), :: pick.choice([1, 2])]
        spreads = {name: pick.choice([0, 0.4, 3, 1e30]) for name in jitter._ENHANCERS}
        chain = [ops.ColorJitter(**spreads, hue=pick.choice([0, 0.1, 0.5]))]
        with using("libraries"):
            expected = outcome(chain, image, seed)
        with using(path):
            assert outcome(chain, image, seed) == expected, seed


@each_kernel
def test_bicubic_warps_are_pillows(path):
    if platform.machine() == "x86_64":  # Elsewhere Pillow may round otherwise, and keep the work.
        assert steps._warps_as_pillow(kernel_for(path))
    for seed in range(CASES // 2):
        pick = random.Random(seed)
        image, fill = cases.picture(pick, 60)[:: pick.choice([1, -1])], (1, 20, 255)
        degrees = pick.choice([30, 45, -90, pick.uniform(-180, 180)])
        shear = pick.choice([0, 0.3, 0.5, pick.uniform(-1, 1)])
        shift = pick.choice([0, 0.5, 3, 1e300, pick.uniform(-30, 30)])
        results = []
        for way in path, "libraries":
            with using(way):
                turned = steps.rotate(image, degrees, "bicubic", fill)
                results.append(
                    [turned, steps.slide(image, seed % 2, shear, shift, "bicubic", fill)]
                )
        assert np.array_equal(*results), seed


@each_kernel
@pytest.mark.skipif(platform.machine() != "x86_64", reason="Pillow may round otherwise")
def test_blurs_and_bilinear_warps_are_pillows(path):
    kernel = kernel_for(path)
    for seed in range(CASES // 2):
        pick = random.Random(seed)
        image, fill = cases.picture(pick, 60)[:: pick.choice([1, -1])], (1, 20, 255)
        picture = Image.fromarray(image)
        radius = pick.choice([0, 1, 2, 16, pick.uniform(0, 2), pick.uniform(0, 16)])
        expected = picture.filter(ImageFilter.GaussianBlur(radius))
        assert np.array_equal(kernel.blur(image, radius), expected), seed
        matrix = [value + pick.choice([0, pick.uniform(-2, 2)]) for value in (1, 0, 0, 0, 1, 0)]
        expected = picture.transform(
            picture.size, Image.AFFINE, matrix, Image.BILINEAR, fillcolor=fill
        )
        assert np.array_equal(kernel.warp(image, matrix, fill, cubic=False), expected), seed
    assert all(kernel.blur(image, radius) is None for radius in (-1, 17, float("nan")))


@each_kernel
@pytest.mark.parametrize("formula", [False, True])
@pytest.mark.parametrize(("width", "offset"), [(224, 0), (48, 0), (224, 4), (216, 0), (99, 0)])
def test_large_rows_of_a_batch_at_any_alignment(path, formula, width, offset):
    image, table = noise(256, width), np.tile(np.arange(256, dtype=np.float32) / 2, (3, 1))
    format = native.Format(planar=True, table=table, scale=formula / 2)
    memory = np.zeros(image.size + 64, np.float32)
    start = -memory.ctypes.data % 64 // 4 + 16 + offset
    out = memory[start : start + image.size].reshape(3, 256, width)
    for flip in False, True:
        geometry = native.Geometry.whole(256, width)._replace(flip_rows=flip)
        assert kernel_for(path).transform(image, geometry, format, out)
        assert np.array_equal(out, image[:: -1 if flip else 1].transpose(2, 0, 1) / 2)
        out[...] = 0
        assert not memory.any()


@each_kernel
@pytest.mark.parametrize("width", [9, 43, 130])
@pytest.mark.parametrize("planar", [False, True])
def test_a_table_with_no_formula_is_looked_up(path, width, planar):
    table, image = np.random.default_rng(0).random((3, 256), np.float32), noise(5, width)
    format, geometry = native.Format(planar=planar, table=table), native.Geometry.whole(5, width)
    out = np.zeros(format.shape(geometry), np.float32)
    assert kernel_for(path).transform(image, geometry, format, out)
    assert np.array_equal(out.transpose(1, 2, 0) if planar else out, table[range(3), image])


PLAIN = jpeg(noise(64, 64))


def marked_as_rgb():
    """Adobe's marker, saying that the colours are not transformed, in place of JFIF's."""
    data = saved(noise(64, 64), "JPEG", subsampling=0)
    return data[:2] + segment(0xEE, b"Adobe\0\x64" + bytes(5)) + data[data.index(b"\xff\xdb") :]


def with_huge_coefficients():
    file = io.BytesIO()
    Image.fromarray(noise(16, 16)).save(file, "JPEG", quality=100)
    at = file.getvalue().index(b"\xff\xdb") + 5
    return file.getvalue()[:at] + b"\xff" * 64 + file.getvalue()[at + 64 :]


def with_a_short_last_interval():
    data = jpeg(noise(64, 64), restart=4)
    at = data.index(b"\xff\xd0", data.index(b"\xff\xda"))
    return data[: at - 6] + data[at:]


@each_kernel
@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (saved(noise(64, 64), "BMP"), "another format"),
        (saved(noise(64, 64), "JPEG", "CMYK"), "neither grey nor YCbCr"),
        (marked_as_rgb(), "neither grey nor YCbCr"),
        (saved(noise(64, 64), "JPEG", qtables=[[300] * 64]), "unusual coding"),
        (PLAIN.replace(b"\x01\x22\x00\x02\x11", b"\x01\x22\x00\x02\x21"), "unusual subsampling"),
        (PLAIN.replace(b"JFIF\0\x01", b"JFIF\0\x02"), "irregular header"),
        (PLAIN.replace(b"\x03\x11\x00\x3f\x00", b"\x03\x11\x00\x3e\x00"), "irregular header"),
        (PLAIN[:2] + segment(0xFE, b"") + b"stray" + PLAIN[2:], "irregular header"),
        (PLAIN[:-2], "irregular or damaged data"),
        (PLAIN[:-2] + b"\xff\xd3\xff\xd9", "irregular or damaged data"),
        (with_huge_coefficients(), "irregular or damaged data"),
        (with_a_short_last_interval(), "irregular or damaged data"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_declined_and_why(path, data, reason):
    class TopRow(ops.CenterCrop):
        def box(self, height, width, ctx):
            return 0, 0, 1, width

    chain = [ops.Decode(), TopRow(1)]
    with using(path):
        assert_fusion_is_exact(chain, data)
        assert declined(chain, data) == reason


def test_options_that_need_the_libraries_say_so():
    assert declined([ops.Decode(strict=True)], PLAIN) == "strict decoding"
    assert declined([ops.Decode(), ops.Resize(9, interpolation="nearest")], PLAIN) == ""


def test_a_small_file_that_claims_a_huge_image_is_declined_before_any_allocation():
    at = PLAIN.index(b"\xff\xc0") + 5
    data = PLAIN[:at] + (65_000).to_bytes(2) * 2 + PLAIN[at + 4 :]
    geometry = native.Geometry.whole(65_000, 65_000, (8, 8), FILTERS[0])
    kernel, out = native.kernel(), np.zeros((8, 8, 3), np.uint8)
    kernel.has_filter(geometry.filter)
    reason = kernel.decode(data, (0, 0, 0), False, geometry, native.PACKED_BYTES, out)
    assert reason == "irregular or damaged data"


@pytest.mark.parametrize(
    "change",
    [{"box": (0, 1, 8, 8)}, {"box": (-1, 0, 8, 8)}, {"kept": (0, 0, 9, 8)}, {"size": (9, 9)}],
)
def test_a_geometry_that_leaves_the_image_is_refused(change):
    geometry, out = native.Geometry.whole(8, 8)._replace(**change), np.zeros((8, 8, 3), np.uint8)
    with pytest.raises(RuntimeError, match="a bug in asyncreader"):
        native.kernel().transform(noise(8, 8), geometry, native.PACKED_BYTES, out)
    assert not out.any()


@pytest.mark.parametrize("format", [native.PACKED_BYTES, native.PLANAR_BYTES])
@pytest.mark.parametrize("axis", range(3))
def test_an_output_that_is_too_small_is_refused(format, axis):
    kernel, geometry = native.kernel(), native.Geometry.whole(64, 64)
    whole = np.zeros(format.shape(geometry), np.uint8)
    out = whole[(slice(None),) * axis + (slice(-1),)]
    with pytest.raises(RuntimeError, match="a bug in asyncreader"):
        kernel.decode(PLAIN, (0, 0, 0), False, geometry, format, out)
    with pytest.raises(RuntimeError, match="a bug in asyncreader"):
        kernel.transform(noise(64, 64), geometry, format, out)
    assert not whole.any()


@pytest.mark.skipif("ASAN_OPTIONS" in os.environ, reason="the sanitizer reserves its own memory")
def test_a_lack_of_memory_is_told_from_a_size_past_the_limit():
    script = """
import resource, sys, numpy as np, psutil
from asyncreader import native
kernel, data, out = native.kernel(), sys.stdin.buffer.read(), np.empty((1, 1, 3), np.uint8)
kernel.has_filter(("bilinear", True))
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (4 << 20),) * 2)
for size in (1, 1), (1, 70_000):
    geometry = native.Geometry.whole(4000, 4000, size, ("bilinear", True))
    print(kernel.decode(data, (0, 0, 0), False, geometry, native.PACKED_BYTES, out))
"""
    data = jpeg(np.zeros((4000, 4000, 3), np.uint8))
    done = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    assert done.stdout.decode().splitlines() == ["no memory", "too large"], done.stderr


def test_python_packs_the_structs_that_the_c_asserts():
    sources = "".join(path.read_text() for path in native.C_FOLDER.glob("*.[ch]"))
    asserted = {
        form: int(size) for form, size in re.findall(r'MIRRORED\(\w+, "(.+)", (\d+)', sources)
    }
    sources = "".join(path.read_text() for path in native.FOLDER.glob("*.py"))
    packed = re.findall(r'Struct\("(.+)"\)  # `\w+` of', sources)
    assert len(packed) >= 4
    assert asserted == {form: struct.calcsize(form) for form in packed}


@pytest.mark.parametrize("ending", [ending for ending in cases.ENDINGS if ending], ids=repr)
def test_a_clip_goes_into_its_view_and_nowhere_else(ending):
    frames, each_frame = [noise(9, 40, seed) for seed in range(2)], ops.EachFrame(ending, axis=1)
    with using("libraries"):
        expected = each_frame.apply(frames, Context())
    whole = np.stack([np.zeros_like(expected)] * 3, axis=2)
    out = each_frame.apply(frames, Context(), out=whole[:, :, 1])
    assert np.array_equal(out, expected)
    out[...] = 0
    assert not whole.any()


def test_a_view_with_gaps_in_its_rows_is_left_to_numpy():
    frames, whole = [noise(9, 40)], np.zeros((1, 3, 9, 80), np.uint8)
    ops.EachFrame([ops.ToCHW()]).apply(frames, Context(), out=whole[..., ::2])
    assert np.array_equal(whole[0, ..., ::2], frames[0].transpose(2, 0, 1))
    assert not whole[..., 1::2].any()
