"""Progressive JPEG, PNG and WebP against the libraries. test_kernel.py has the seeded runs."""

import io
import random
import zlib

import numpy as np
import pytest
from PIL import Image

from asyncreader import native, ops
from asyncreader.ops.internal import fuse
from tests.ops.images import (
    assert_fusion_is_exact,
    jpeg,
    noise,
    outcome,
    png,
    saved,
    segment,
    smooth,
)

from . import cases, pngs
from .support import each_kernel, using
from .test_kernel import CASES, assert_all_paths_are_exact, declined

PNG = saved(smooth(64, 64), "PNG")
WEBP = saved(noise(64, 64), "WEBP")
PROGRESSIVE = jpeg(noise(64, 64), progressive=True)


class Corner(ops.CenterCrop):
    def box(self, height, width, ctx):
        return 0, 0, 4, 4


def with_rows(change):
    [header, (_, rows), end] = pngs.chunks_of(pngs.unsealed(PNG))
    return pngs.sealed(pngs.joined([header, (b"rows", change(rows)), end]))


def with_stream(change):
    [header, (_, stream), end] = pngs.chunks_of(PNG)
    return pngs.joined([header, (b"IDAT", change(stream)), end])


def flipped(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at:][1:]


def without_last_scan(data):
    return data[: data.rindex(b"\xff\xc4")] + b"\xff\xd9"


def before_last_scan(data, more):
    at = data.rindex(b"\xff\xc4")
    return data[:at] + more + data[at:]


def with_short_frame(data):
    """Its chunks' sizes are right, but its last rows have no data."""
    body = data[20 : len(data) * 3 // 8 * 2]
    sizes = [(len(body) + more).to_bytes(4, "little") for more in (12, 0)]
    return b"RIFF" + sizes[0] + b"WEBPVP8 " + sizes[1] + body


def animation(kind):
    return saved(
        noise(16, 16), kind, save_all=True, append_images=[Image.fromarray(noise(16, 16, 1))]
    )


DAMAGED = "irregular or damaged data"
DECLINED = {
    "PNG: a wrong chunk checksum": (flipped(PNG, -14), DAMAGED),
    "PNG: a wrong stream checksum": (with_stream(lambda stream: flipped(stream, -1)), DAMAGED),
    "PNG: no stream checksum": (with_stream(lambda stream: stream[:-4]), DAMAGED),
    "PNG: more after the stream": (with_stream(lambda stream: stream + bytes(20)), DAMAGED),
    "PNG: a window of 64 KiB": (with_stream(lambda stream: b"\x88\x1c" + stream[2:]), DAMAGED),
    "PNG: no stream": (with_stream(lambda stream: b""), DAMAGED),
    "PNG: a row too few": (with_rows(lambda rows: rows[:-193]), DAMAGED),
    "PNG: a row too many": (with_rows(lambda rows: rows + rows[:193]), DAMAGED),
    "PNG: no such filter": (with_rows(lambda rows: rows[:-193] + b"\5" + rows[-192:]), DAMAGED),
    "PNG: no end": (PNG[:-12], DAMAGED),
    "PNG: no palette": (png(noise(8, 8)[..., :1], 3, 8), "irregular header"),
    "PNG: 16 bits": (png(noise(8, 8).astype(int) * 257, 2, 16), "unusual coding"),
    "PNG: a transparent colour": (png(noise(8, 8), 2, 8, [(b"tRNS", bytes(6))]), "unusual coding"),
    "PNG: an animation": (animation("PNG"), "unusual coding"),
    "PNG: white on nothing": (
        saved(noise(8, 8)[..., [0, 1, 2, 0]] | np.uint8([255, 255, 255, 0]), "PNG"),
        "only background",
    ),
    "WebP: cut short": (WEBP[:-10], DAMAGED),
    "WebP: a short frame": (with_short_frame(WEBP), DAMAGED),
    "WebP: an animation": (animation("WEBP"), "unusual coding"),
    "progressive: bits that never come": (without_last_scan(PROGRESSIVE), "unusual coding"),
    "progressive: a scan twice": (
        PROGRESSIVE[:-2] + PROGRESSIVE[PROGRESSIVE.rindex(b"\xff\xc4") :],
        "irregular header",
    ),
    "progressive: a late table": (
        before_last_scan(PROGRESSIVE, segment(0xDB, b"\0" + b"\1" * 64)),
        DAMAGED,
    ),
    "progressive: cut short": (PROGRESSIVE[:-100], DAMAGED),
}


@each_kernel
@pytest.mark.parametrize("name", DECLINED)
def test_what_is_declined_wherever_the_crop_falls(path, name):
    (data, reason), chain = DECLINED[name], [ops.Decode(), Corner(1)]
    with using(path):
        assert_fusion_is_exact(chain, data)
        assert declined(chain, data) == reason


@pytest.mark.parametrize(
    "name", ["PNG: a wrong stream checksum", "PNG: no such filter", "WebP: a short frame"]
)
def test_damage_below_the_crop_fails_the_file(name):
    assert isinstance(outcome(fuse([ops.Decode(), Corner(1)]), DECLINED[name][0]), str)


@each_kernel
@pytest.mark.parametrize("alpha_filter", range(4))
def test_a_crop_of_a_webp_whose_alpha_has_few_levels_and_a_filter(path, alpha_filter):
    alpha = noise(40, 40, 1)[..., 0] // 64 * np.uint8(85)
    data = bytearray(saved(np.dstack([noise(40, 40), alpha]), "WEBP"))
    at = data.index(b"ALPH") + 8
    data[at] = data[at] & ~12 | alpha_filter << 2
    chain = [ops.Decode(), ops.CenterCrop(9)]
    with using("libraries"):
        expected = outcome(chain, bytes(data))
    with using(path):
        assert outcome(fuse(chain), bytes(data)) == expected
        assert declined(chain, bytes(data)) == ""


def test_pngs_that_were_wrong_before_their_checksums_were_made():
    for seed in range(CASES):
        pick = random.Random(seed)
        data = bytearray(pngs.unsealed(cases.regular_png(pick, 30)))
        data[pick.randrange(16, pick.choice([29, len(data)]))] = pick.choice([0, 1, 3, 8, 255])
        chain = [ops.Decode(max_pixels=100_000), cases.EdgeBox()]
        assert_all_paths_are_exact(chain, pngs.sealed(bytes(data)), seed)


@each_kernel
def test_paeths_rule_near_its_ties(path):
    levels = np.uint8([*range(12), 63, 64, 127, 128, 129, *range(250, 256)])
    grey = np.random.default_rng(0).choice(levels, (400, 400))
    [header, _, end] = pngs.chunks_of(saved(grey, "PNG")[:33] + PNG[33:])
    stream = zlib.compress(pngs.filtered(grey, 1, [4] * 400), 1)
    with using(path):
        chain, data = [ops.Decode()], pngs.joined([header, (b"IDAT", stream), end])
        assert outcome(chain, data) == outcome([], np.dstack([grey] * 3))
        assert declined(chain, data) == ""


@pytest.mark.filterwarnings("ignore:Palette images with Transparency")
@pytest.mark.parametrize("kind", cases.REGULAR)
def test_without_a_background_it_is_pillows_conversion(kind):
    kernel = native.kernel()
    for seed in range(CASES // 5):
        data = cases.REGULAR[kind](random.Random(seed), 40)
        expected = np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))
        assert kernel.read_header(data)[:2] == expected.shape[:2]
        assert kernel.is_whole(data) and not kernel.is_whole(data[: len(data) // 2])
        geometry, out = native.Geometry.whole(*expected.shape[:2]), np.zeros_like(expected)
        assert kernel.decode(data, (0, 0, 0), False, geometry, native.PACKED_BYTES, out) == ""
        assert np.array_equal(out, expected), seed


def test_a_stray_marker_or_a_wrong_checksum_is_not_whole():
    for data in jpeg(noise(64, 64)), PROGRESSIVE:
        assert not native.kernel().is_whole(data[:-9] + b"\xff\xd3" + data[-9:])
    assert not native.kernel().is_whole(flipped(PNG, -14))


def test_the_portable_code_leaves_the_library_what_that_does_faster(monkeypatch):
    kernel = native.Kernel(native.library(), avx2=False, yields=True)
    monkeypatch.setattr(native, "kernel", lambda: kernel)
    image, whole = smooth(300, 300), [ops.Decode()]
    assert_fusion_is_exact(whole, jpeg(image))
    assert declined(whole, jpeg(image)) == "the library is faster"
    assert declined([ops.Decode(), ops.CenterCrop(150)], jpeg(image)) == ""
    for data in jpeg(image[:32, :32]), jpeg(image, progressive=True), saved(image, "PNG"):
        assert declined(whole, data) == ""


@each_kernel
@pytest.mark.parametrize("side", [300, 16_000])
def test_a_webp_past_the_limit_is_refused_in_the_libraries_words(path, side):
    data = bytearray(saved(noise(8, 8), "WEBP"))
    data[26:30] = side.to_bytes(2, "little") * 2
    chain = [ops.Decode(max_pixels=40_000)]
    with using("libraries"):
        expected = outcome(chain, bytes(data))
    with using(path):
        assert outcome(chain, bytes(data)) == expected
    assert "the limit is 40,000" in expected
