"""Small generated image files, and ways to run operators on them."""

import io
import struct
import zlib

import cv2
import numpy as np
import pytest
import simplejpeg
from PIL import Image

from asyncreader import SampleError
from asyncreader.data.context import Context
from asyncreader.ops._plan import fuse
from tests.native.support import using

SAMPLINGS = {"444": 0x111111, "422": 0x211111, "420": 0x221111, "440": 0x121111, "411": 0x411111}


def noise(height, width, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)


def smooth(height, width, seed=0):
    return cv2.resize(noise(4, 4, seed), (width, height), interpolation=cv2.INTER_CUBIC)


def exif(orientation, order="<"):
    start = b"II*\0" if order == "<" else b"MM\0*"
    return start + struct.pack(order + "IHHHIHHI", 8, 1, 0x0112, 3, 1, orientation, 0, 0)


def segment(marker, payload):
    return struct.pack(">BBH", 0xFF, marker, len(payload) + 2) + payload


def encoded(stored, sampling, options):
    """A JPEG of BGR or grey pixels. Before OpenCV 4.7, only 420 and grey follow `options`."""
    if sampling not in ("420", "grey"):
        if not hasattr(cv2, "IMWRITE_JPEG_SAMPLING_FACTOR"):
            return simplejpeg.encode_jpeg(np.ascontiguousarray(stored), 95, "BGR", sampling)
        options = [*options, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, SAMPLINGS[sampling]]
    return cv2.imencode(".jpg", stored, options)[1].tobytes()


def jpeg(image, sampling="420", progressive=False, restart=0, orientation=None):
    options = [cv2.IMWRITE_JPEG_PROGRESSIVE, int(progressive)]
    options += [cv2.IMWRITE_JPEG_RST_INTERVAL, restart]
    data = encoded(image[..., 0] if sampling == "grey" else image[..., ::-1], sampling, options)
    if orientation is not None:
        data = data[:2] + segment(0xE1, b"Exif\0\0" + exif(orientation)) + data[2:]
    return data


def saved(image, kind, mode=None, **options):
    file = io.BytesIO()
    picture = Image.fromarray(image)
    (picture.convert(mode) if mode else picture).save(file, kind, **options)
    return file.getvalue()


def png(values, colour_type, depth, chunks=()):
    """A PNG of (height, width, samples) raw values, with any extra (name, payload) chunks."""
    height, width = values.shape[:2]
    bits = np.unpackbits(values.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)[:, -depth:]
    rows = b"".join(b"\0" + row.tobytes() for row in np.packbits(bits.reshape(height, -1), axis=1))
    header = struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, 0)
    parts = [(b"IHDR", header), *chunks, (b"IDAT", zlib.compress(rows)), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I4s", len(body), name) + body + struct.pack(">I", zlib.crc32(name + body))
        for name, body in parts
    )


def run(chain, source, ctx=None):
    """The image that a chain makes of a file's bytes or of an array."""
    sample = {"data" if isinstance(source, bytes) else "image": source}
    ctx = ctx or Context(0)
    for op in chain:
        sample = op(sample, ctx)
    assert list(sample) == ["image"]
    return sample["image"]


def outcome(chain, source, seed=0):
    """All that can be seen of a run: its error, or its image and the generator's next draw."""
    ctx = Context(seed)
    try:
        image = run(chain, source, ctx)
    except SampleError as error:
        return str(error)
    return image.shape, image.dtype, zlib.crc32(image.tobytes()), ctx.rng.random()


def assert_fusion_is_exact(chain, source, seed=0):
    """The reference is the unfused chain, on the libraries alone."""
    with using("libraries"):
        expected = outcome(chain, source, seed)
    fused = outcome(fuse(chain), source, seed)
    assert fused == expected, f"fused: {fused}, unfused: {expected}"
    return expected


each_decoder = pytest.mark.parametrize("kernel", ["libraries", "avx2"])
