"""Limits on what a small image file may cost. All are checked before a pixel is decoded."""

from __future__ import annotations

import io
import re
from collections.abc import Mapping
from typing import Any

from ...base.errors import SampleError

MAX_PIXELS = 150_000_000
_MAX_SCANS = 256  # Encoders write about ten.
_TILE_PIXELS_ALWAYS_ALLOWED = 4096 * 4096
_TILE_WIDTH, _TILE_LENGTH = 322, 323
_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd9-\xfe]")


def check_pixels(height: int, width: int, limit: int) -> None:
    if height * width > limit:
        raise too_large(f"{height} × {width} pixels", limit)


def too_large(size: str, limit: int) -> SampleError:
    return SampleError(
        f"the image is too large: {size}, and the limit is {limit:,}. "
        "Decode(max_pixels=) raises it."
    )


def check_scans(data: bytes, first_at: int) -> None:
    """Each scan of a JPEG is a pass over the whole image, and can be a dozen bytes long."""
    if data.count(b"\xff\xda", first_at) < _MAX_SCANS:
        return
    # That count includes whatever follows the image, such as a phone's video.
    scans, at = 1, first_at
    while (marker := _MARKER.search(data, at)) and marker[0] != b"\xff\xd9":
        scans += marker[0] == b"\xff\xda"
        if scans > _MAX_SCANS:
            raise SampleError(f"the JPEG file has more than {_MAX_SCANS} scans, which is the limit")
        at = marker.end() + int.from_bytes(data[marker.end() : marker.end() + 2])


def check_tiff_tiles(tags: Mapping[int, Any], height: int, width: int, max_pixels: int) -> None:
    """A tile is decoded whole, however little of it lies within the image."""
    rows, columns = (max(1, int(tags.get(tag, 1))) for tag in (_TILE_LENGTH, _TILE_WIDTH))
    limit = max(max_pixels, _TILE_PIXELS_ALWAYS_ALLOWED)
    if rows * columns > limit:
        raise too_large(f"its tiles have {rows} × {columns} pixels", limit)
    covered = (height + -height % rows) * (width + -width % columns)
    if covered > 4 * limit and height * width <= max_pixels:
        raise too_large(f"its tiles cover {covered:,} pixels", 4 * limit)


class MeteredFile(io.BytesIO):
    """Ends the reading of a TIFF whose thousands of tags all claim the same long value."""

    _ROUNDS = 16

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._allowance = self._ROUNDS * len(data) + (1 << 20)

    def read(self, size: int | None = -1, /) -> bytes:
        data = super().read(size)
        self._allowance -= len(data)
        if self._allowance < 0:
            raise SampleError(
                f"the TIFF file's tags hold more than {self._ROUNDS} times its size, "
                "which is the limit"
            )
        return data

    def read_pixels(self, size: int) -> bytes:
        return super().read(size)
