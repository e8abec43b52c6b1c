"""Limits on the parts that a JPEG 2000 file declares. The decoder sets up each, filled or not."""

from __future__ import annotations

import math
import struct
from collections.abc import Iterator

from ...base.errors import SampleError

_MAX_TILES = 16_384
_BLOCKS_ALWAYS_ALLOWED = 250_000
_VALUES_PER_BLOCK = 256  # Encoders put 1,024 or 4,096 in one.
_MAX_BLOCK_LAYERS = 100_000_000
_PACKETS_ALWAYS_ALLOWED = 100_000
_PACKETS_PER_BYTE = 16  # In a whole file, each takes at least a byte.

_CODESTREAM = b"\xff\x4f\xff\x51"
_STYLE, _COMPONENT_STYLE, _TILE_PART, _TILE_DATA = 0xFF52, 0xFF53, 0xFF90, 0xFF93
# The markers that the decoder knows. It searches any other's segment for one of these.
_SEGMENTS = {0xFF00 + low for low in bytes.fromhex("50515253555758595c5d5e5f606163647475777890")}
_WHOLE_PRECINCTS = b"\xff" * 33


def check_jpeg2000(data: bytes) -> None:
    at = _find_codestream(data)
    if not data.startswith(_CODESTREAM, at):
        return
    right, bottom, x, y, columns, rows, left, top, components = struct.unpack_from(
        ">8IH", data, at + 8
    )
    tiles = -((left - right) // max(1, columns)) * -((top - bottom) // max(1, rows))
    if tiles * max(4, components) > 4 * _MAX_TILES:
        raise SampleError(
            f"the JPEG2000 file has {tiles:,} tiles of {components} components, and the limit "
            f"is {_MAX_TILES:,} of 4"
        )
    width, height = right - x, bottom - y
    # Tiles and components may each have a style. The costliest stands for all.
    styles = set(_styles(data, at + 2, components))
    layers = max((layers for layers, _ in styles), default=1)
    values = width * height * min(4, components)
    for _, style in styles:
        counts = _count_in_tile(style, min(columns, width), min(rows, height))
        precincts, blocks = (count * tiles * components for count in counts)
        _check(blocks, "code blocks", _BLOCKS_ALWAYS_ALLOWED + values // _VALUES_PER_BLOCK)
        _check(blocks * layers, "layers of code blocks", _MAX_BLOCK_LAYERS)
        packets = _PACKETS_ALWAYS_ALLOWED + _PACKETS_PER_BYTE * len(data)
        _check(precincts * layers, "layers of precincts", packets)


def _check(count: int, what: str, limit: int) -> None:
    if count > limit:
        raise SampleError(f"the JPEG2000 file has {count:,} {what}, and its limit is {limit:,}")


def _find_codestream(data: bytes) -> int:
    """It is the whole file, or the content of a box."""
    at = 0
    while at < len(data) and not data.startswith(_CODESTREAM, at):
        length, content = int.from_bytes(data[at : at + 4]), at + 8
        if length == 1:
            length, content = int.from_bytes(data[content : content + 8]), at + 16
        at = content if data.startswith(b"jp2c", at + 4) else at + max(8, length)
    return at


def _styles(data: bytes, at: int, components: int) -> Iterator[tuple[int, bytes]]:
    """Of each coding style: its layers, then its levels and sizes of blocks and precincts."""
    part_end = 0
    while at + 4 <= len(data):
        marker, length = struct.unpack_from(">HH", data, at)
        if marker == _TILE_DATA:
            at = max(at + 2, part_end)
            continue
        body = data[at + 4 : at + 2 + length] if marker in _SEGMENTS else b""
        if marker == _TILE_PART:
            part_end = at + (int.from_bytes(body[2:6]) or len(data))
        elif marker == _STYLE and body[9:]:
            yield int.from_bytes(body[2:4]), body[5:]
        elif marker == _COMPONENT_STYLE and (style := body[2 + (components > 256) :])[4:]:
            yield 1, style
        at += 2 + length if body else 2


def _count_in_tile(style: bytes, width: int, height: int) -> tuple[int, int]:
    """About how many precincts and code blocks one component has. Sizes are powers of two."""
    levels, block_x, block_y = style[0], style[1] + 2, style[2] + 2
    precincts = blocks = 0
    for level, sizes in zip(range(levels, -1, -1), style[5:] or _WHOLE_PRECINCTS, strict=False):
        x, y = sizes & 15, sizes >> 4
        precincts += math.ceil(width / 2 ** (level + x)) * math.ceil(height / 2 ** (level + y))
        # Each level but the smallest has three bands of half its size. No block spans precincts.
        half, bands = (0, 1) if level == levels else (1, 3)
        x, y = min(x, block_x + half), min(y, block_y + half)
        blocks += bands * math.ceil(width / 2 ** (level + x)) * math.ceil(height / 2 ** (level + y))
    return precincts, blocks
