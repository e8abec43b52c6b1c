"""Takes a regular PNG file apart, and inflates its rows with ISA-L. unfilter.c does the rest."""

from __future__ import annotations

import struct

from isal import igzip_lib, isal_zlib

from ._raster import (
    IRREGULAR_DATA,
    IRREGULAR_HEADER,
    LONGEST_SIDE,
    TOO_LARGE,
    UNUSUAL_CODING,
    Colour,
    Raster,
)

PNG_START = b"\x89PNG\r\n\x1a\n"

_HEADER = struct.Struct(">8x8sIIBBHB4x")
_CHUNK = struct.Struct(">I4s")
_GREY, _RGB, _INDEXED = 0, 2, 3
_CHANNELS = {_GREY: 1, _RGB: 3, _INDEXED: 1, 4: 2, 6: 4}
_ORDER = {b"IHDR": 0, b"PLTE": 1, b"tRNS": 2, b"IDAT": 3, b"IEND": 4}
_METADATA = frozenset({b"eXIf", b"tEXt", b"zTXt", b"iTXt"})
_MOST_INFLATION = 1032  # Deflate's own limit.


class PngFile:
    """A file whose chunks have been found. Unless `declined` is empty, nothing else is valid."""

    def __init__(self, data: bytes) -> None:
        self._view = memoryview(data)
        self._chunks: list[tuple[int, int]] = []  # From each one's name to its checksum.
        self._pixels: list[memoryview] = []
        self._palette = self._transparency = b""
        self.has_metadata = False
        self.declined = self._read_header(data) or self._find_chunks(data) or self._check_colours()

    def is_whole(self) -> bool:
        view, crc32 = self._view, isal_zlib.crc32
        return all(
            crc32(view[start:end]) == int.from_bytes(view[end : end + 4])
            for start, end in self._chunks
        )

    def unpack(self, box: object, background: Colour | None) -> Raster | str:
        """It inflates all the rows, whatever the box, since only the last has the checksum."""
        channels = _CHANNELS[self._kind]
        if self._kind == _RGB and self._transparency and background is not None:
            return UNUSUAL_CODING
        size = self.height * (1 + (self.width * channels * self._depth + 7) // 8)
        stream = b"".join(self._pixels)
        # ISA-L does not look at the window's size, which zlib refuses past 32 KiB.
        if size > _MOST_INFLATION * len(stream) or stream[0] > 0x78 or not self.is_whole():
            return IRREGULAR_DATA
        inflater = igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_ZLIB)
        try:
            rows = inflater.decompress(stream, size + 1)
        except igzip_lib.IsalError:  # type: ignore[misc]  # Its stub calls the class an instance.
            return IRREGULAR_DATA
        if len(rows) != size or not inflater.eof or inflater.unused_data:
            return IRREGULAR_DATA
        if channels % 2 and not self._transparency:
            background = None
        palette = self._colours() if channels == 1 else b""
        return Raster(
            rows, self.height, self.width, channels, background, self._depth, True, palette
        )

    def _read_header(self, data: bytes) -> str:
        if len(data) < _HEADER.size:
            return IRREGULAR_HEADER
        start, width, height, depth, kind, methods, interlaced = _HEADER.unpack_from(data)
        self.height, self.width, self._depth, self._kind = height, width, depth, kind
        if start != b"\0\0\0\x0dIHDR" or kind not in _CHANNELS or methods or not width * height:
            return IRREGULAR_HEADER
        if interlaced or not (depth == 8 or (depth in (1, 2, 4) and _CHANNELS[kind] == 1)):
            return UNUSUAL_CODING
        return TOO_LARGE if max(height, width) > LONGEST_SIDE else ""

    def _find_chunks(self, data: bytes) -> str:
        at, reached, name, size = len(PNG_START), -1, b"", len(data)
        while name != b"IEND":
            if at + 12 > size:
                return IRREGULAR_DATA
            before = name
            length, name = _CHUNK.unpack_from(data, at)
            start, end = at + 8, at + 8 + length
            self._chunks.append((at + 4, end))
            at = end + 4
            if name != b"IDAT" or before != name:
                if not name.isalpha() or _ORDER.get(name, 5) <= reached:
                    return IRREGULAR_HEADER
                if name in (b"acTL", b"CgBI"):  # An animation, or Apple's variant.
                    return UNUSUAL_CODING
                reached = _ORDER.get(name, reached)
            if name == b"IDAT":
                self._pixels.append(self._view[start:end])
            elif name == b"PLTE":
                self._palette = data[start:end]
            elif name == b"tRNS":
                if not length:
                    return IRREGULAR_HEADER
                self._transparency = data[start:end]
            elif name in _METADATA:
                self.has_metadata = True
        return "" if at <= size and self._pixels else IRREGULAR_DATA

    def _check_colours(self) -> str:
        (colours, odd), key = divmod(len(self._palette), 3), self._transparency
        if self._kind == _INDEXED:
            regular = 0 < colours <= 256 and not odd and len(key) <= colours
        elif self._kind == _GREY:
            regular = not key or (len(key) == 2 and int.from_bytes(key) < 1 << self._depth)
        else:
            regular = not key or (self._kind == _RGB and len(key) == 6)
        return "" if regular else IRREGULAR_HEADER

    def _colours(self) -> bytes:
        """Red, green, blue and alpha for each index. Those past the palette are black."""
        if self._kind == _INDEXED:
            channels = [self._palette[c::3] for c in range(3)]
            alphas = self._transparency
        elif self._depth < 8 or self._transparency:
            channels = [bytes(range(0, 256, 255 // ((1 << self._depth) - 1)))] * 3
            alphas = self._transparency and b"\xff" * self._transparency[1] + b"\0"
        else:
            return b""
        table = bytearray(b"\0\0\0\xff" * 256)
        for number, values in enumerate((*channels, alphas)):
            table[number : 4 * len(values) : 4] = values
        return bytes(table)
