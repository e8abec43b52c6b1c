"""Records and readers for the device's checks."""

import io

import cv2
import numpy as np
from PIL import Image

import asyncreader as ar


def picture(seed, height, width):
    """Like a photo: fine detail in brightness shows a shift of one pixel, and colour is smooth."""
    rng = np.random.default_rng(seed)
    brightness, colour = (
        cv2.resize(rng.random((height // grain + 2, width // grain + 2, 3)), (width, height))
        for grain in (3, 16)
    )
    return (155 * brightness[..., :1] + 100 * colour).astype(np.uint8)


def encode(pixels, kind="JPEG", mode="RGB", orientation=1, **options):
    exif = Image.Exif()
    exif[0x0112] = orientation
    file = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, kind, exif=exif, quality=95, **options)
    return file.getvalue()


def arrays(count, height=21, width=30):
    return [{"image": picture(n, height, width), "label": n % 10} for n in range(count)]


def jpegs(count):
    """Of many sizes, in each orientation and chroma format, grey ones too."""
    return [
        encode(
            picture(n, 70 + 13 * (n % 9), 190 - 11 * (n % 11)),
            mode="L" if n % 7 == 6 else "RGB",
            orientation=1 + n % 8,
            subsampling=n % 3,
        )
        for n in range(count)
    ]


def overflowing():
    """A regular file, but for factors so large that libjpeg-turbo's transform overflows."""
    data = bytearray(encode(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)))
    factors = data.index(b"\xff\xdb") + 5
    data[factors : factors + 64] = b"\xff" * 64
    return bytes(data)


def on_disk(folder, files):
    for number, data in enumerate(files):
        (folder / f"{number}.jpg").write_bytes(data)
    return [{"path": str(folder / f"{n}.jpg"), "label": n % 10} for n in range(len(files))]


def reader(source, transforms=(), **options):
    return ar.Reader(source, transforms, **{"batch_size": 5, "workers": 0, "seed": 3} | options)


def read(source, transforms=(), **options):
    with reader(source, transforms, **options) as batches:
        return list(batches)
