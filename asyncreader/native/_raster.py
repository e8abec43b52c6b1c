"""What _png.py and _webp.py hand to the kernel, and their reasons for declining a file."""

from __future__ import annotations

import struct
from typing import Any, NamedTuple, TypeAlias

Colour: TypeAlias = tuple[int, int, int]

UNUSUAL_CODING = "unusual coding"
IRREGULAR_HEADER = "irregular header"
IRREGULAR_DATA = "irregular or damaged data"
TOO_LARGE = "too large"
LONGEST_SIDE = 65500  # As in base.h.

_RASTER = struct.Struct("<10i1024s")  # `Raster` of raster.h.


class Raster(NamedTuple):
    """Samples that a library has unpacked. raster.h explains the fields."""

    samples: Any
    height: int
    width: int
    channels: int
    background: Colour | None
    """None unless there is transparency to lay on it."""
    depth: int = 8
    filtered: bool = False
    palette: bytes = b""
    """Four bytes for each index. Empty for plain grey, and for more channels than one."""

    def packed(self) -> bytes:
        _, height, width, channels, background, depth, filtered, palette = self
        flags = filtered, channels == 1 and not palette, background is not None
        return _RASTER.pack(
            height, width, channels, depth, *flags, *(background or (0, 0, 0)), palette
        )
