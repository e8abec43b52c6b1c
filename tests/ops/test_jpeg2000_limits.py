import struct

import numpy as np
import pytest

from asyncreader import SampleError
from tests.ops.test_image_files import decode, saved


def segment(marker, body):
    return struct.pack(">BBH", 255, marker, len(body) + 2) + body


def style(layers=1, block=6, precinct=15):
    """Sizes are powers of two."""
    fields = (1, 0, layers, 0, 0, block - 2, block - 2, 0, 1, 17 * precinct)
    return segment(0x52, struct.pack(">BBH7B", *fields))


def empty_image(side, main=b"", tile=b""):
    size = struct.pack(">H8IH3B", 0, side, side, 0, 0, side, side, 0, 0, 1, 7, 1, 1)
    head = b"\xff\x4f" + segment(0x51, size) + (main or style()) + segment(0x5C, b"\x40\x40")
    part = segment(0x90, struct.pack(">HIBB", 0, 15 + len(tile), 0, 1))
    return head + part + tile + b"\xff\x93\0\xff\xd9"


@pytest.mark.parametrize("place", ["main", "tile"])
@pytest.mark.parametrize(
    ("side", "segments", "message"),
    [
        (1024, style(precinct=0), "1,048,576 code blocks"),
        (4096, style(block=2), "1,048,576 code blocks"),
        (1024, style() + segment(0x53, bytes([0, 1, 0, 4, 4, 0, 1, 0])), "1,048,576 code blocks"),
        (256, style(layers=1000, precinct=4), "256,000 layers of precincts"),
        (4096, style(layers=65_535), "268,431,360 layers of code blocks"),
    ],
    ids=["precincts", "blocks", "component", "packets", "layers"],
)
def test_too_many_parts_are_refused(place, side, segments, message):
    with pytest.raises(SampleError, match=f"has {message}, and its limit is"):
        decode(empty_image(side, **{place: segments}))


def test_the_limits_hold_in_a_jp2_box():
    sound = saved(np.zeros((1024, 1024), np.uint8), "JPEG2000")
    data = (
        sound[: sound.index(b"jp2c") - 4] + b"\0\0\0\0jp2c" + empty_image(1024, style(precinct=0))
    )
    with pytest.raises(SampleError, match="1,048,576 code blocks"):
        decode(data)


@pytest.mark.parametrize("tile_size", [None, (64, 64)])
@pytest.mark.parametrize("top", [1, 256])
def test_a_finely_divided_sound_file_opens(tile_size, top):
    image = np.random.default_rng(0).integers(0, top, (200, 256, 3), np.uint8)
    options = {"precinct_size": (32, 32), "codeblock_size": (16, 16), "num_resolutions": 4}
    layers = [*range(60, 1, -2), 0]
    data = saved(image, "JPEG2000", tile_size=tile_size, quality_layers=layers, **options)
    assert np.array_equal(decode(data), image)
