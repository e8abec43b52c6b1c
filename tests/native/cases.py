"""Seeded files and chains, for the property tests, the fuzzer and the runs on other processors."""

import random
import re

import cv2
import numpy as np

from asyncreader import ops
from tests.ops.images import SAMPLINGS, encoded, exif, noise, saved, segment, smooth

from .pngs import png_of
from .scripted import scripted_jpeg

DEVICE_FILTERS = [
    {"antialias": False},
    {"antialias": True},
    {"antialias": True, "interpolation": "bicubic"},
]
HOST_FILTERS = ("box", "hamming", "lanczos", "torch-bilinear", "torch-bicubic")
FILTERS = [*DEVICE_FILTERS, *({"interpolation": name} for name in HOST_FILTERS)]
ENDINGS = [
    [],
    [ops.ToCHW()],
    [ops.Normalize()],
    [ops.Normalize(), ops.ToCHW()],
    [ops.Normalize(divide=True), ops.ToCHW()],
    [ops.ToCHW(), ops.Normalize(0.5, 0.3, scale=1, layout="chw", zero_channel=True)],
    [ops.Normalize(dtype="float16"), ops.ToCHW()],
    [ops.Normalize(dtype="float16", zero_channel=True)],
]


class EdgeBox(ops.RandomCrop):
    """Any box, and often one that ends at or near an edge of the image or of a block."""

    def __init__(self):
        super().__init__(1)

    def box(self, height, width, ctx):
        pick = random.Random(ctx.rng.random())

        def stretch(side):
            ends = [
                pick.choice([0, side, pick.randint(0, side), pick.randint(0, side) // 8 * 8])
                + pick.choice([0, 0, -2, -1, 1, 2])
                for _ in range(2)
            ]
            start = min(max(min(ends), 0), side - 1)
            return start, min(max(max(ends), start + 1), side) - start

        (top, rows), (left, columns) = stretch(height), stretch(width)
        return top, left, rows, columns


def side(pick, longest):
    return pick.randint(1, pick.choice([6, 40, longest, longest]))


def picture(pick, longest):
    height, width, seed = side(pick, longest), side(pick, longest), pick.randrange(1 << 30)
    grain = noise(height, width, seed)
    kind = pick.choice(["noise", "smooth", "photo", "extremes"])
    if kind == "noise":
        return grain
    if kind == "extremes":
        return grain // 128 * np.uint8(255)
    return cv2.add(smooth(height, width, seed), grain // 16 * np.uint8(kind == "photo"))


def regular_jpeg(pick, longest=150, progressive=False):
    """One that the kernel must take."""
    image, sampling = picture(pick, longest), pick.choice([*SAMPLINGS, "420", "grey"])
    quality, optimised = pick.choice([1, 100, *pick.choices(range(1, 101), k=4)]), pick.randrange(2)
    if sampling in ("444", "420") and pick.random() < 0.2:
        tables = [[pick.randint(1, 40) for _ in range(64)] for _ in range(3)]
        subsampling = ":".join(sampling)
        data = saved(
            image, "JPEG", qtables=tables, subsampling=subsampling, progressive=progressive
        )
    else:
        options = [cv2.IMWRITE_JPEG_QUALITY, quality, cv2.IMWRITE_JPEG_OPTIMIZE, optimised]
        options += [cv2.IMWRITE_JPEG_RST_INTERVAL, pick.choice([0, 0, 1, 3, 11, 500])]
        options += [cv2.IMWRITE_JPEG_PROGRESSIVE, int(progressive)]
        stored = image[..., 0] if sampling == "grey" else image
        data = encoded(stored, sampling, options)
    if pick.random() < 0.2:  # Fill bytes, before the markers that no header can hold by chance.
        scan = data.index(b"\xff\xda")
        filled = re.sub(rb"(?=\xff[\xd0-\xd9])", lambda _: b"\xff" * pick.randrange(3), data[scan:])
        data = data[:2] + b"\xff" + data[2:scan] + b"\xff\xff" + filled
    if pick.random() < 0.3:
        data = data[:2] + segment(0xE1, b"Exif\0\0" + exif(pick.randint(1, 8))) + data[2:]
    return data + pick.choice([b"", b"", b"\xff\xd8 a video"])


def regular_progressive(pick, longest=150):
    if pick.random() < 0.4:
        return scripted_jpeg(pick, side(pick, min(longest, 60)), side(pick, min(longest, 60)))
    return regular_jpeg(pick, longest, progressive=True)


def regular_png(pick, longest=150):
    return png_of(pick, picture(pick, longest))


def regular_webp(pick, longest=150):
    image = picture(pick, longest)
    options = {"lossless": pick.random() < 0.3, "quality": pick.randint(0, 100), "method": 0}
    if pick.random() < 0.4:
        # libwebp decodes an alpha of up to 16 levels in a way of its own.
        image = np.dstack([image, image[::-1, :, 0] & pick.choice([255, 0xE0])])
    if pick.random() < 0.3:
        options["exif"] = exif(pick.randint(1, 8))
    return saved(image, "WEBP", **options)


REGULAR = {
    "sequential": regular_jpeg,
    "progressive": regular_progressive,
    "png": regular_png,
    "webp": regular_webp,
}


def damaged(pick, data):
    changed = bytearray(data)
    scan = data.index(b"\xff\xda") if data.startswith(b"\xff") else 30
    for _ in range(pick.choice([1, 1, 2, 5])):
        at = pick.randrange(pick.choice([2, scan, scan]), max(scan + 1, len(changed)))
        kind = pick.choice(["byte", "byte", "bit", "bit", "drop", "marker"])
        if kind == "byte":
            changed[at : at + 1] = pick.randbytes(1)
        elif kind == "bit":
            changed[at : at + 1] = bytes(b ^ 1 << pick.randrange(8) for b in changed[at : at + 1])
        elif kind == "drop":
            del changed[at : at + pick.randint(1, 9)]
        else:
            changed[at:at] = bytes([255, pick.choice([0xC0, 0xD0, 0xD1, 0xD9, 0xDA, 0xFF])])
    return bytes(changed)


def geometry(pick, longest=100, filters=FILTERS):
    """Operators that the kernel does in one call."""
    size = side(pick, longest), side(pick, longest)
    margins = [pick.randrange(12) for _ in range(4)]
    crop, resize = EdgeBox(), ops.Resize(size, **pick.choice(filters))
    later = [
        crop,
        crop,
        ops.Pad(margins=margins, fill=(1, 20, 255)),
        ops.RandomFlip(),
        ops.RandomFlip(direction="vertical"),
    ]
    first = [op for op in (crop, resize) if pick.random() < 0.7]
    return first + pick.sample(later, pick.choice([0, 0, 1, 2, 5]))


def chain(pick):
    order, background = pick.choice(["rgb", "bgr"]), pick.choice([255, None, (9, 200, 70)])
    decode = ops.Decode(order=order, upright=pick.random() < 0.9, background=background)
    return [decode, *geometry(pick), *pick.choice(ENDINGS)]
