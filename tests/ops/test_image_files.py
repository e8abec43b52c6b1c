"""Deep, transparent, turned, rare and costly image files: the right pixels, or the true cause."""

import importlib.util
import io
import re
import struct
import threading
import tracemalloc
import zlib

import cv2
import numpy as np
import pytest
from PIL import BmpImagePlugin, Image, ImageFile, ImageOps, features

from asyncreader import ConfigError, SampleError, ops
from asyncreader.codecs.image import depth as _depth
from asyncreader.codecs.image import pillow_settings
from asyncreader.ops.image.decode import probe

from .images import assert_fusion_is_exact, exif, jpeg, noise, outcome, png, run, saved, segment

pytestmark = pytest.mark.filterwarnings("error")

IMAGE = noise(24, 40)
RAMP = np.arange(256).reshape(4, 64)
TURNED = np.rot90(IMAGE, -1)
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
has_avif = pytest.mark.skipif(
    "avif" not in features.modules or not features.check("avif"), reason="needs Pillow 11.3"
)


def decode(data, **options):
    return run([ops.Decode(**options)], data)


def assert_silent(capfd):
    out, err = capfd.readouterr()
    if cv2.__version__.startswith("4.6."):  # It prints this line whatever its log level.
        err = re.sub(r"imdecode_\(.*\n+", "", err)
    assert (out, err) == ("", "")


def opencv(extension, image):
    return cv2.imencode(extension, image[..., [2, 1, 0, 3][: image.shape[2]]])[1].tobytes()


def chunk(name, body):
    return struct.pack(">I4s", len(body), name) + body + struct.pack(">I", zlib.crc32(name + body))


def tiff(pixels, height, width, bits, more=(), entries=b""):
    """One strip, grey unless `more` says otherwise. `entries` are added to the directory."""
    tags = {256: width, 257: height, 258: bits, 259: 1, 262: 1, 273: 8, 277: 1, 278: height}
    tags |= {279: len(pixels), **dict(more)}
    listed = [struct.pack("<HHII", tag, 4, 1, n) for tag, n in sorted(tags.items()) if n >= 0]
    directory = struct.pack("<H", len(listed) + len(entries) // 12) + b"".join(listed) + entries
    return b"II*\0" + struct.pack("<I", 8 + len(pixels)) + pixels + directory + bytes(4)


def grey_tiff(values, dtype, more=()):
    values = np.asarray(values).astype(dtype)
    kind = {339: " uif".index(values.dtype.kind)}
    return tiff(values.tobytes(), *values.shape, 8 * values.itemsize, kind | dict(more))


@pytest.fixture
def logged(caplog):
    _depth._warn.cache_clear()
    return caplog


DEEP = {
    "12 bits": tiff(bytes.fromhex("".join(f"{v * 16 + 9:03x}" for v in RAMP.flat)), 4, 64, 12),
    "10 bits, stated": grey_tiff(RAMP * 4, "<u2", {281: 1023}),
    "16 bits, white is zero": grey_tiff(65535 - RAMP * 257, "<u2", {262: 0}),
    "int32 to 255": grey_tiff(RAMP, "<i4"),
    "int32 to 65535": grey_tiff(RAMP * 257, "<i4"),
    "int32": grey_tiff(RAMP << 23, "<i4"),
    "uint32": grey_tiff(RAMP << 24, "<u4"),
    "float32 to 65535": grey_tiff(RAMP * 257, "<f4"),
    "float64": grey_tiff(RAMP / 255, "<f8"),
    "12-bit PGM": b"P5 64 4 4095\n" + (RAMP * 16 + 8).astype(">u2").tobytes(),
    "12-bit PAM": b"P7\nWIDTH 64\nHEIGHT 4\nDEPTH 1\nMAXVAL 4095\nTUPLTYPE GRAYSCALE\nENDHDR\n"
    + (RAMP * 16).astype(">u2").tobytes(),
    "PFM": b"Pf\n64 4\n-1.0\n" + (RAMP[::-1] / 255).astype("<f4").tobytes(),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_ramps_keep_their_levels(name, logged):
    assert np.array_equal(decode(DEEP[name]), np.dstack([RAMP] * 3))
    assert not logged.records


def test_floats_that_overshoot_are_clipped():
    data = grey_tiff([[-0.02, 0.2, 1.02, np.nan, np.inf]], "<f4")
    assert decode(data)[0, :, 0].tolist() == [0, 51, 255, 0, 255]


def test_the_brightest_pixel_is_not_taken_for_the_depth():
    assert decode(grey_tiff([[0, 30000]], "<u2", {281: 30000})).max() == 30000 >> 8


@pytest.mark.parametrize(
    ("data", "brightest", "warning"),
    [
        (png(RAMP[..., None], 0, 16), 255, "no value above 255"),
        (png(np.dstack([RAMP] * 3), 2, 16), 255, "no value above 255"),
        (png(RAMP[..., None] * 16, 0, 16), 15, "nearly black, if 65,535"),
        (png(np.dstack([RAMP * 16] * 3), 2, 16), 15, "nearly black, if 65,535"),
        (grey_tiff([[0, 1, 7]], "<f4"), 7, "nearly black, if 255"),
        (grey_tiff([[-1, 1]], "<f4"), 255, "below 0"),
    ],
    ids=["8 in 16", "8 in 16, colour", "12 in 16", "12 in 16, colour", "mask", "negative"],
)
def test_a_doubtful_range_is_refused_or_guessed_aloud(data, brightest, warning, logged):
    with pytest.raises(SampleError, match=rf"{warning}.*Decode\(white="):
        decode(data)
    assert decode(data, white="guess").max() == decode(data, white="guess").max() == brightest
    [record] = logged.records
    assert warning in record.getMessage()


@pytest.mark.parametrize(
    ("data", "white"),
    [
        (png(RAMP[..., None], 0, 16), 255),
        (png(RAMP[..., None] * 16, 0, 16), 4095),
        (png(np.dstack([RAMP * 64] * 3), 2, 16), 16383),
        (grey_tiff(np.where(RAMP, RAMP * 12, -1000), "<i2"), 3060),
        (grey_tiff(RAMP / 85, "<f4"), 3),
        (DEEP["10 bits, stated"], 7),
        (png(RAMP[..., None], 0, 8), 4095),
    ],
    ids=["8 in 16", "12 in 16", "14 in 16", "negative", "floats", "stated", "8 bits"],
)
def test_the_user_says_which_value_is_white(data, white):
    assert np.array_equal(decode(data, white=white)[..., 1], RAMP)


@pytest.mark.parametrize(("top", "dtype"), [(3.7, "<f4"), (900, "<f4"), (1e5, "<i4")])
def test_an_unknown_range_is_refused(top, dtype):
    with pytest.raises(SampleError, match=f"from 0 to {top:g}.*which is white"):
        decode(grey_tiff([[0, top]], dtype))


RGBA = np.array([[[10, 20, 30, 0], [10, 20, 30, 255], [200, 100, 0, 51]]], np.uint8)
COVERED = [[0, 100, 250], [10, 20, 30], [40, 100, 200]]


@pytest.mark.parametrize(
    "data",
    [
        *(saved(RGBA, kind) for kind in ("PNG", "TIFF", "TGA", "JPEG2000")),
        saved(RGBA, "WEBP", lossless=True),
        png(RGBA.astype(int) * 257, 6, 16),
        png(
            np.arange(3).reshape(1, 3, 1),
            3,
            8,
            [(b"PLTE", RGBA[..., :3].tobytes()), (b"tRNS", RGBA[..., 3].tobytes())],
        ),
        opencv(".tiff", RGBA / np.float32(255)),
    ],
    ids=["png", "tiff", "tga", "jpeg2000", "webp", "png16", "palette", "float"],
)
def test_background_shows_through_alpha(data):
    assert decode(data, background=(0, 100, 250))[0].tolist() == COVERED
    assert decode(data, background=(0, 100, 250), order="bgr")[0, :, ::-1].tolist() == COVERED
    assert decode(data, background=None)[0, 1:].tolist() == RGBA[0, 1:, :3].tolist()
    assert_fusion_is_exact([ops.Decode(), ops.Resize(4)], data)


@pytest.mark.parametrize(
    ("samples", "depth"), [(1, 1), (1, 2), (1, 4), (1, 8), (1, 16), (3, 8), (3, 16)]
)
def test_background_replaces_a_transparent_colour(samples, depth):
    top = 2**depth - 1
    values = np.dstack([[[top, top - 1]]] * samples)
    data = png(values, samples - 1, depth, [(b"tRNS", struct.pack(">H", top) * samples)])
    assert decode(data, background=(1, 2, 99))[0].tolist() == [
        [1, 2, 99],
        decode(data, background=None)[0, 1].tolist(),
    ]


@pytest.mark.parametrize(
    "data",
    [
        saved(np.dstack([IMAGE, IMAGE[..., 0] * 0]), "TGA"),
        png(np.array([[[65535, 0], [65535, 65535]]]), 4, 16),
        png(np.array([[[9], [65535]]]), 0, 16, [(b"tRNS", b"\0\x09")]),
        saved(np.uint8([[0, 255]]), "GIF", transparency=0),
        opencv(".tiff", np.float32([[[1, 1, 1, 0], [1, 1, 1, 1]]])),
    ],
    ids=["a photo whose alpha is unused", "png16", "keyed", "gif", "float"],
)
def test_content_that_vanishes_on_white(data):
    with pytest.raises(SampleError, match=r"vanishes.*background=None"):
        decode(data)


def test_a_blank_picture_has_nothing_to_lose():
    for pixel in (0, 0, 0, 0), (255, 255, 255, 255), (255, 255, 255, 100):
        assert decode(saved(np.full((4, 4, 4), pixel, np.uint8), "PNG")).min() == 255


def test_background_in_a_gif_and_in_an_opaque_file():
    data = saved(np.array([[0, 255]], np.uint8), "GIF", transparency=0)
    assert decode(data, background=7)[0].tolist() == [[7] * 3, [255] * 3]
    for data in jpeg(IMAGE), saved(IMAGE, "PNG"):
        assert np.array_equal(decode(data, background=7), decode(data))


@pytest.mark.parametrize("background", ["white", 256, -1, (1, 2), 0.5])
def test_a_bad_background(background):
    with pytest.raises(ConfigError, match="background must be"):
        ops.Decode(background=background)


PNG = saved(IMAGE, "PNG")
PROFILE = b"\nexif\n      32\n" + (b"Exif\0\0" + exif(6)).hex().encode() + b"\n"


@pytest.mark.parametrize(
    "note",
    [
        chunk(b"eXIf", exif(6)),
        chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(PROFILE)),
        chunk(b"tEXt", b"Raw profile type APP1\0" + PROFILE),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + XMP),
        chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(XMP)),
    ],
    ids=["exif", "profile", "app1", "xmp", "packed xmp"],
)
def test_a_pngs_orientation_before_or_after_its_pixels(note):
    for at in 33, -12:
        data = PNG[:at] + note + PNG[at:]
        assert np.array_equal(decode(data), TURNED)
        assert np.array_equal(decode(data, upright=False), IMAGE)
        assert probe(data) == ("PNG", 40, 24)


def test_xmp_turns_an_image_unless_exif_speaks():
    plain = jpeg(IMAGE)
    xmp = segment(0xE1, b"http://ns.adobe.com/xap/1.0/\0" + XMP)
    upright = segment(0xE1, b"Exif\0\0" + exif(1))
    data = plain[:2] + xmp + plain[2:]
    assert np.array_equal(decode(data), np.rot90(decode(plain), -1))
    assert_fusion_is_exact([ops.Decode(), ops.RandomResizedCrop(8), ops.ToCHW()], data)
    assert np.array_equal(decode(plain[:2] + xmp + upright + plain[2:]), decode(plain))
    assert np.array_equal(decode(saved(IMAGE, "WEBP", lossless=True, xmp=XMP)), TURNED)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_float_colour_tiff_in_every_orientation(orientation):
    pixels = (IMAGE / 255).astype("<f4").tobytes()
    data = tiff(pixels, 24, 40, 32, {262: 2, 274: orientation, 277: 3, 339: 3})
    picture = Image.open(io.BytesIO(saved(IMAGE, "PNG", exif=exif(orientation))))
    assert np.array_equal(decode(data), ImageOps.exif_transpose(picture))
    assert np.array_equal(decode(data, upright=False), IMAGE)


@has_avif
def test_avif_is_turned_whatever_its_first_brand():
    tags = Image.Exif()
    tags[274], tags[271] = 6, "a camera"
    data = saved(IMAGE, "AVIF", exif=tags)
    expected = np.rot90(decode(saved(IMAGE, "AVIF")), -1)
    for brand in b"avif", b"mif1":
        assert np.array_equal(decode(data[:8] + brand + data[12:]), expected)


@pytest.mark.parametrize(
    "note",
    [
        chunk(b"zTXt", b"k\0\0" + zlib.compress(bytes(2_000_000))),
        chunk(b"iCCP", b"k\0\0" + zlib.compress(bytes(2_000_000))),
        chunk(b"pHYs", b"short"),
        chunk(b"tEXt", b"a\0b")[:-4] + bytes(4),
    ],
    ids=["long text", "long profile", "short chunk", "wrong sum"],
)
def test_a_pngs_notes_do_not_cost_its_pixels(note):
    data = PNG[:33] + note + PNG[33:]
    assert np.array_equal(decode(data), IMAGE)
    if note.endswith(bytes(4)):
        with pytest.raises(SampleError, match="checksum of a 'tEXt'"):
            decode(data, strict=True)


def test_an_animated_png_gives_its_first_picture():
    data = saved(IMAGE, "PNG", save_all=True, append_images=[Image.fromarray(255 - IMAGE)])
    assert np.array_equal(decode(data, strict=True), IMAGE)


def test_missing_rows_are_never_left_black():
    short = png(IMAGE[:12], 2, 8)
    with pytest.raises(SampleError, match="truncated"):
        decode(PNG[:33] + short[33:])
    with pytest.raises(SampleError, match="strips"):
        decode(tiff(bytes(64), 8, 8, 8, {278: 4}))
    for level in 0, 0xA5:  # What marks a pixel as unwritten.
        assert (decode(saved(np.full((3, 3), level, np.uint8), "PNG")) == level).all()


@pytest.mark.parametrize(
    "data",
    [
        *(saved(IMAGE, kind) for kind in ("TGA", "PCX", "SGI", "DDS", "DIB")),
        saved(IMAGE, "TGA", rle=True),
        saved(IMAGE, "ICO", sizes=[(40, 24)]),
        opencv(".ras", IMAGE),
        opencv(".pfm", IMAGE / np.float32(255)),
        b"P7\nWIDTH 40\nHEIGHT 24\nDEPTH 3\nMAXVAL 255\nTUPLTYPE RGB\nENDHDR\n" + IMAGE.tobytes(),
        b"qoif\0\0\0\x28\0\0\0\x18\3\0" + np.insert(IMAGE, 0, 0xFE, 2).tobytes() + bytes(7) + b"\1",
        b"8BPS\0\1"
        + bytes(6)
        + struct.pack(">HIIHH", 3, 24, 40, 8, 3)
        + bytes(14)
        + IMAGE.transpose(2, 0, 1).tobytes(),
    ],
    ids=["tga", "pcx", "sgi", "dds", "dib", "tga rle", "ico", "sun", "pfm", "pam", "qoi", "psd"],
)
def test_rarer_formats(data, capfd):
    assert np.array_equal(decode(data), IMAGE)
    assert probe(data)[1:] == (24, 40)
    with pytest.raises(SampleError, match="too large"):
        decode(data, max_pixels=959)
    with pytest.raises(SampleError, match=r"truncated|corrupt"):
        decode(data[: len(data) // 2])
    assert_silent(capfd)


def test_radiance_highlights_are_white():
    data = opencv(".hdr", np.array([[[0.5, 0.25, 0], [40, 40, 40]]], np.float32))
    assert decode(data)[0].tolist() == [[128, 64, 0], [255, 255, 255]]


def test_a_bmp_with_unusual_bit_fields():
    red, green, blue = IMAGE[::-1].astype("<u4").transpose(2, 0, 1)
    pixels = (red << 24 | green << 4 | blue << 16).astype("<u4").tobytes()
    info = struct.pack("<IiiHHI20x3I", 40, 40, 24, 1, 32, 3, 0xFF000000, 0xFF0, 0xFF0000)
    data = b"BM" + struct.pack("<I4xI", 66 + len(pixels), 66) + info + pixels
    assert np.array_equal(decode(data), IMAGE)
    with pytest.raises(SampleError, match="truncated"):
        decode(data[:-9])


@pytest.mark.parametrize(
    ("data", "what"),
    [
        (b"\xff\x0a" + bytes(40), "JPEG XL"),
        (b"v/1\x01" + bytes(40), "OpenEXR"),
        (bytes(128) + b"DICM", "DICOM"),
        (b'<?xml version="1.0"?>\n<svg width="1"/>', "SVG"),
        (jpeg(IMAGE).replace(b"\xff\xc0\0\x11\x08", b"\xff\xc1\0\x11\x0c"), "JPEG with 12 bits"),
        (jpeg(IMAGE).replace(b"\xff\xc0\0\x11", b"\xff\xf7\0\x11"), "JPEG-LS"),
        (tiff(bytes(64 * 9), 8, 8, 8, {277: 9}), "TIFF"),
        (tiff(bytes(64), 8, 8, 8, {259: 50002}), "TIFF"),
        (tiff(bytes(256), 8, 8, 32, {259: 50002, 339: 3}), "TIFF"),
        (PNG[:8] + chunk(b"CgBI", bytes(4)) + PNG[8:], "Apple"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_we_lack_is_called_unsupported(data, what, capfd):
    with pytest.raises(SampleError, match=f"{what}.* is unsupported. Convert"):
        decode(data)
    assert_silent(capfd)


@pytest.mark.skipif(bool(importlib.util.find_spec("pillow_heif")), reason="it is installed")
def test_heif_names_what_to_install():
    with pytest.raises(SampleError, match=r"HEIF format is unsupported.*pillow-heif"):
        decode(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")


@pytest.mark.parametrize("kind", ["PNG", "BMP", "GIF", "TIFF", "PPM", "WEBP", "TGA"])
def test_pillows_flags_change_nothing(kind, monkeypatch):
    data = saved(IMAGE, kind)
    expected = decode(data)
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10)
    assert np.array_equal(decode(data), expected)
    with pytest.raises(SampleError, match="truncated"):
        decode(data[: len(data) * 3 // 4])
    assert (ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS) == (True, 10)


def test_a_broken_png_stream_is_refused_despite_the_flag(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    with pytest.raises(SampleError, match="corrupt"):
        decode(PNG[:33] + chunk(b"IDAT", b"no zlib stream") + PNG[-12:])


def test_other_threads_keep_their_flag(monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    seen = []
    thread = threading.Thread(target=lambda: seen.append(bool(ImageFile.LOAD_TRUNCATED_IMAGES)))
    with pillow_settings.default_settings(BmpImagePlugin, None, quiet=False):
        thread.start()
        thread.join()
        seen.append(bool(ImageFile.LOAD_TRUNCATED_IMAGES))
    assert seen == [True, False]


def test_the_limit_on_scans():
    plain = jpeg(IMAGE, progressive=True)
    last = plain[plain.rindex(b"\xff\xda") : -2]
    spare = 256 - plain.count(b"\xff\xda")
    assert decode(plain[:-2] + last * spare + plain[-2:]).shape == IMAGE.shape
    assert np.array_equal(decode(plain + last * 1000), decode(plain))
    costly = plain[:-2] + last * (spare + 1) + plain[-2:]
    assert "more than 256 scans" in assert_fusion_is_exact([ops.Decode(), ops.Resize(4)], costly)


def tiled(height, width, rows, columns):
    pixels = zlib.compress(bytes(256 * 256))
    tags = {259: 8, 273: -1, 278: -1, 279: -1, 322: columns, 323: rows, 324: 8, 325: len(pixels)}
    return tiff(pixels, height, width, 8, tags)


def test_the_limits_on_a_tiff():
    assert decode(tiled(2, 2, 256, 256), max_pixels=4).shape == (2, 2, 3)
    with pytest.raises(SampleError, match="tiles have 32768 × 32768"):
        decode(tiled(2, 2, 32768, 32768))
    with pytest.raises(SampleError, match="tiles cover"):
        decode(tiled(60000, 2, 16, 1 << 20))
    tags = b"".join(struct.pack("<HHII", 40000 + n, 7, 60000, 8) for n in range(5000))
    data = tiff(bytes(60000), 8, 8, 8, entries=tags)
    tracemalloc.start()
    try:
        result = outcome([ops.Decode()], data)
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()
    assert result[0] == (8, 8, 3) or "tags hold more than 16 times" in result  # Before Pillow 13.


def test_the_limit_on_jpeg2000_tiles():
    data = saved(np.zeros((255, 255), np.uint8), "JPEG2000")
    at = data.index(b"\xff\x4f\xff\x51") + 24
    with pytest.raises(SampleError, match=r"65,025 tiles.*16,384"):
        decode(data[:at] + struct.pack(">II", 1, 1) + data[at + 8 :])
