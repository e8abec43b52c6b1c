import io
import struct
import tracemalloc

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps

from asyncreader import SampleError, ops
from asyncreader.codecs.image.headers import exif_orientation, read_jpeg_header
from asyncreader.data.context import Context
from asyncreader.ops.image.decode import probe

from .images import (
    SAMPLINGS,
    assert_fusion_is_exact,
    exif,
    jpeg,
    noise,
    outcome,
    png,
    run,
    saved,
    segment,
    smooth,
)

pytestmark = pytest.mark.filterwarnings("error")

IMAGE = noise(24, 40)
PLAIN = jpeg(IMAGE)
FILES = {
    "jpeg": jpeg(IMAGE, orientation=6),
    "progressive": jpeg(IMAGE, progressive=True),
    "cmyk": saved(IMAGE, "JPEG", "CMYK"),
    **{kind: saved(IMAGE, kind) for kind in ("PNG", "GIF", "BMP", "WEBP", "TIFF", "PPM")},
    "lzw": saved(IMAGE, "TIFF", compression="tiff_lzw"),
    "jpeg2000": saved(IMAGE, "JPEG2000"),
}


def decode(data, **options):
    return run([ops.Decode(**options)], data)


def pillow(data):
    return np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB"))


@pytest.mark.parametrize("sampling", [*SAMPLINGS, "grey"])
def test_jpeg_pixels_are_opencvs_and_pillows(sampling):
    data = jpeg(IMAGE, sampling)
    assert np.array_equal(decode(data), pillow(data))
    opencv = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR)
    assert np.array_equal(decode(data, order="bgr"), opencv)


@pytest.mark.parametrize("name", FILES)
def test_formats(name):
    data = FILES[name]
    expected = pillow(data)
    for image in decode(data), decode(data, strict=True), decode(data, order="bgr")[..., ::-1]:
        np.testing.assert_array_equal(image, expected, strict=True)
        assert image.flags.writeable
    assert probe(data) == (Image.open(io.BytesIO(data)).format, *expected.shape[:2])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_every_orientation(kind, orientation):
    for order in "<>":
        data = saved(IMAGE, kind, exif=b"Exif\0\0" + exif(orientation, order))
        stored = decode(saved(IMAGE, kind))
        expected = pillow(saved(stored, "PNG", exif=exif(orientation)))
        assert np.array_equal(decode(data), expected)
        assert probe(data)[1:] == expected.shape[:2]
        assert np.array_equal(decode(data, upright=False), stored)
        assert_fusion_is_exact([ops.Decode(), ops.RandomCrop(20)], data)


@pytest.mark.parametrize(
    ("colour_type", "samples", "depth"),
    [(0, 1, depth) for depth in (1, 2, 4, 8, 16)]
    + [(kind, samples, depth) for kind, samples in [(2, 3), (4, 2), (6, 4)] for depth in (8, 16)],
)
def test_png_colour_types(colour_type, samples, depth):
    values = np.random.default_rng(0).integers(0, 2**depth, (5, 7, samples))
    colours = values[..., :3] if samples > 2 else values[..., [0, 0, 0]]
    expected = colours >> 8 if depth == 16 else colours * 255 // (2**depth - 1)
    assert np.array_equal(decode(png(values, colour_type, depth), background=None), expected)
    if samples in (1, 3):
        keyed = png(values, colour_type, depth, [(b"tRNS", b"\0\1" * samples)])
        assert np.array_equal(decode(keyed, background=None), expected)


@pytest.mark.parametrize("depth", [1, 2, 4, 8])
def test_png_palettes(depth):
    palette = noise(1, 2**depth)[0]
    values = np.random.default_rng(0).integers(0, 2**depth, (5, 7, 1))
    for extra in [], [(b"tRNS", b"\x10\x80")]:
        data = png(values, 3, depth, [(b"PLTE", palette.tobytes()), *extra])
        assert np.array_equal(decode(data, background=None), palette[values[..., 0]])


def test_deep_grey_tiffs_scale_to_eight_bits():
    grey = IMAGE[..., 0]
    for deep in grey * np.uint16(257), grey / np.float32(255), grey.astype(np.float32):
        assert np.array_equal(decode(saved(deep, "TIFF"))[..., 1], grey)


@pytest.mark.parametrize(
    "data",
    [
        PLAIN + b"trailer",
        PLAIN[:-2],
        PLAIN[:20] + b"\xff\xff" + PLAIN[20:],
        PLAIN[:20] + b"stray" + PLAIN[20:],
        PLAIN[:2] + segment(0xE1, b"Exif\0\0II*\0\xff\xff\xff\x7f") + PLAIN[2:],
        PLAIN[:2] + segment(0xE1, b"Exif\0\0" + jpeg(noise(8, 8))) + PLAIN[2:],
        PLAIN[:2] + segment(0xE2, b"ICC_PROFILE\0\5\1bad") + PLAIN[2:],
    ],
    ids=["trailer", "no end marker", "fill", "stray", "bad exif", "thumbnail", "bad profile"],
)
def test_harmless_oddities(data):
    assert np.array_equal(decode(data), decode(PLAIN))
    chain = [ops.Decode(), ops.RandomCrop(9)]
    assert assert_fusion_is_exact(chain, data) == outcome(chain, PLAIN)


@pytest.mark.parametrize("name", FILES)
def test_truncation_is_an_error_wherever_the_crop_falls(name, capfd):
    data = FILES[name]
    for length in len(data) // 2, len(data) * 9 // 10:
        message = assert_fusion_is_exact([ops.Decode(), ops.CenterCrop(2)], data[:length])
        assert "truncated" in message or ("corrupt" in message and name in ("lzw", "jpeg2000"))
    assert capfd.readouterr() == ("", "")


def test_a_thumbnails_end_does_not_hide_truncation():
    data = PLAIN[:2] + segment(0xE1, b"Exif\0\0" + PLAIN) + PLAIN[2:-200]
    with pytest.raises(SampleError, match="truncated"):
        decode(data)


def test_strict_refuses_what_lenient_passes():
    holed = PLAIN[:-300] + PLAIN[-2:]
    wrong_sum = bytearray(FILES["PNG"])
    wrong_sum[-13] ^= 1
    for data in holed, bytes(wrong_sum):
        assert decode(data).shape == IMAGE.shape
        with pytest.raises(SampleError, match="corrupt"):
            decode(data, strict=True)


def test_a_huge_image_is_refused_before_memory_is_taken():
    at = read_jpeg_header(PLAIN).height_at
    huge = [PLAIN[:at] + struct.pack(">HH", 60000, 60000) + PLAIN[at + 4 :]]
    huge.append(FILES["BMP"][:18] + struct.pack("<II", 60000, 60000) + FILES["BMP"][26:])
    huge.append(FILES["GIF"][:6] + struct.pack("<HH", 60000, 60000) + FILES["GIF"][10:])
    tracemalloc.start()
    try:
        for data in huge:
            assert "too large" in assert_fusion_is_exact([ops.Decode(), ops.CenterCrop(2)], data)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", FILES)
def test_the_pixel_limit_is_exact(name):
    assert decode(FILES[name], max_pixels=960).size == 960 * 3
    with pytest.raises(SampleError, match=r"too large.*959"):
        decode(FILES[name], max_pixels=959)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ({"data": b""}, "empty"),
        ({"data": b"<html>"}, "not an image.*html"),
        ({"data": "a.jpg"}, "bytes.*not str"),
        ({"label": 1}, 'needs "data".*label.*"path"'),
        ({"image": IMAGE}, "decoded already"),
    ],
)
def test_what_is_no_image(sample, message):
    with pytest.raises(SampleError, match=message):
        ops.Decode()(sample, Context(0))


def test_any_buffer_is_taken_and_dropped():
    for data in bytearray(PLAIN), memoryview(PLAIN), np.frombuffer(PLAIN, np.uint8):
        sample = ops.Decode()({"data": data, "label": 3}, Context(0))
        assert sorted(sample) == ["image", "label"]
        assert np.array_equal(sample["image"], decode(PLAIN))


def test_header_facts():
    header = read_jpeg_header(jpeg(smooth(30, 50), "422", orientation=8))
    assert header[:8] == (30, 50, 3, b"\x21\x11\x11", 8, False, True, 8)
    header = read_jpeg_header(FILES["progressive"])
    assert (header.progressive, header.single_scan) == (True, False)


@settings(max_examples=300)
@given(
    st.lists(
        st.binary(max_size=12)
        | st.builds(segment, st.sampled_from(b"\xc0\xc2\xda\xd9\xe1\xff"), st.binary(max_size=20))
        | st.sampled_from([PLAIN[2:], segment(0xE1, b"Exif\0\0" + exif(6)[:15])])
    )
)
def test_any_bytes_give_a_header_or_our_error(parts):
    data = b"\xff\xd8" + b"".join(parts)
    assert 0 <= exif_orientation(b"II" + data) <= 8
    try:
        header = read_jpeg_header(data)
    except SampleError as error:
        assert "JPEG" in str(error)
    else:
        assert struct.unpack_from(">HH", data, header.height_at) == (header.height, header.width)
        assert min(header.height, header.width) > 0


@pytest.mark.parametrize("name", FILES)
def test_damaged_files_give_an_image_or_our_error_in_silence(name, capfd):
    rng, results = np.random.default_rng(0), []
    chain = [ops.Decode(max_pixels=100_000), ops.RandomResizedCrop(8)]
    for seed in range(120):
        data = bytearray(FILES[name])
        # The ends hold the headers and directories, where damage does the most.
        for at in rng.integers(-200, 700 if seed % 2 else 60, 2):
            data[at] = rng.integers(256)
        results.append(assert_fusion_is_exact(chain, bytes(data), seed))
    assert any(isinstance(result, str) for result in results)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("name", ["JPEG", "PNG"])
def test_it_can_be_called_without_a_context(name):
    file = io.BytesIO()
    Image.new("RGB", (9, 7), "white").save(file, name)
    image = ops.Decode()({"data": file.getvalue()}, None)["image"]
    assert np.array_equal(image, np.full((7, 9, 3), 255))
