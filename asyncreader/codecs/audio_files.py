"""Finds damage in sound files. FFmpeg skips it, and takes a cut file's end for the sound's."""

from __future__ import annotations

import re
import struct
import zlib

from ..base.errors import SampleError

_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_OGG_HEADER_BYTES = 27
_OGG_FIRST, _OGG_LAST = 2, 4  # Flags of a stream's pages.
_MATROSKA, _SEGMENT, _CLUSTER = b"\x1a\x45\xdf\xa3", b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75"
# The IDs of Matroska's other elements at those two levels.
_IN_SEGMENT = "114d9b74 1549a966 1654ae6b 1c53bb6b 1043a770 1254c367 1941a469"
_IN_CLUSTER = "a3 a0 e7 ec bf a7 ab af 5854"
_ELEMENTS = tuple(map(bytes.fromhex, f"{_IN_CLUSTER} {_IN_SEGMENT}".split()))
_MOST_HEADER_BYTES = 32  # That a stated size leaves out, with the next file's first four.
_JOINED = "it is several files joined end to end. Give each as a record of its own"
_PIPED_BYTES = 0x7F000000  # A recorder that writes to a pipe states no size, or one over this.
_MP3_FRAME_COUNT = re.compile(rb"(?:(?:Xing|Info)\0\0\0[\1\3\7\x0f]|VBRI.{10})(.{4})", re.DOTALL)
_MP3_PADDING_SAMPLES = 4096
_MP4_PADDING_SECONDS = 0.25  # Encoders count their padding in different ways.


def without_id3(data: bytes) -> bytes:
    """Taggers put one in front of any format, and in front of each other's."""
    at = 0
    while len(header := data[at : at + 10]) == 10 and header.startswith(b"ID3"):
        size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(header[:5:-1]))
        has_footer = bool(header[5] & 0x10)
        at += 10 + size + 10 * has_footer
    return data[at:]


def check_file(data: bytes) -> None:
    if data.startswith(b"RIFX"):
        raise SampleError("it is a big-endian WAV file, which FFmpeg would decode as noise")
    if data.startswith(b"OggS"):
        _check_ogg(data)
    elif len(data) < (size := _stated_bytes(data)):
        raise SampleError(f"the file is cut short: it has {len(data):,} of its {size:,} bytes")
    elif data.startswith(_MATROSKA):
        _check_matroska(data, size)
    elif data.startswith(b"ftyp", 4):
        _check_mp4(data)
    elif size and data[:4] in data[size : size + _MOST_HEADER_BYTES]:
        raise SampleError(_JOINED)


def check_length(data: bytes, kind: str, seconds: float, stated: float, rate: int) -> None:
    """`stated` is FFmpeg's length, which for other kinds of file is a guess."""
    if kind in ("flac", "nistsphere"):
        slack = 0.002
    elif kind == "mp3" and (found := _MP3_FRAME_COUNT.search(data, 0, 64)):
        stated = int.from_bytes(found[1]) * (1152 if rate >= 32_000 else 576) / rate
        slack = _MP3_PADDING_SAMPLES / rate
    elif kind.startswith("mov"):
        slack = _MP4_PADDING_SECONDS
    else:
        return
    if seconds < stated - slack:
        raise SampleError(
            f"the file is cut short or damaged: only {seconds:.2f} of its {stated:.2f} s decode"
        )


def _stated_bytes(data: bytes) -> int:
    """The least that the file must have, by its header."""
    match data[:4]:
        case b"RIFF":  # Some writers count the first eight bytes too, and some do not.
            size = int.from_bytes(data[4:8], "little")
        case b"RF64":
            size = int.from_bytes(data[20:28], "little")
        case b"riff":  # Wave64.
            size = int.from_bytes(data[16:24], "little")
        case b"FORM":  # AIFF.
            size = int.from_bytes(data[4:8])
        case b".snd":
            size = int.from_bytes(data[8:12])
        case b"caff" if (at := data.find(b"data\0\0\0\0", 0, 1 << 16)) > 0:
            size = at + int.from_bytes(data[at + 4 : at + 12])
        case start if start == _MATROSKA and (at := data.find(_SEGMENT, 0, 256)) > 0:
            size = _element(data, at)[1] or 0
        case _:
            size = 0
    return size if size < _PIPED_BYTES else 0


def _element(data: bytes, at: int) -> tuple[int, int | None]:
    """Where a Matroska element's content starts and ends. The end is None if it states none."""
    name_bytes = 9 - int.from_bytes(data[at : at + 1]).bit_length()
    at += name_bytes
    size_bytes = 9 - int.from_bytes(data[at : at + 1]).bit_length()
    unknown = (1 << 7 * size_bytes) - 1  # As a browser's recorder states it.
    size = int.from_bytes(data[at : at + size_bytes]) & unknown
    is_stated = size_bytes <= 8 and size != unknown
    return at + size_bytes, at + size_bytes + size if is_stated else None


def _check_matroska(data: bytes, stated_bytes: int) -> None:
    """Each element must lead to the next. Where one does not, FFmpeg goes on at a later cluster."""
    at, limit = _element(data, 0)[1] or 0, stated_bytes or len(data)
    while at < limit and not data.startswith(_MATROSKA, at):
        start, end = _element(data, at)
        if data.startswith((_SEGMENT, _CLUSTER), at):
            at = start
        elif data.startswith(_ELEMENTS, at) and end is not None and end <= limit:
            at = end
        elif stated_bytes or data.find(_CLUSTER, at) >= 0:
            raise SampleError(f"the file is damaged, at byte {at:,}")
        else:  # A recording that was stopped in mid-write.
            return
    if data.find(_MATROSKA, at) >= 0:  # FFmpeg would decode it with the first one's settings.
        raise SampleError(_JOINED)


def _check_mp4(data: bytes) -> None:
    """Each box must lead to the next. Where one does not, FFmpeg takes that for the end."""
    at = 0
    while (name := data[at + 4 : at + 8]).strip().isalnum():
        if at and name == b"ftyp":
            raise SampleError(_JOINED)
        size = int.from_bytes(data[at : at + 4])
        at += (int.from_bytes(data[at + 8 : at + 16]) if size == 1 else size) or len(data)
    if data.find(b"moof", at) >= 0:
        raise SampleError(f"the file is damaged, at byte {at:,}")


def _check_ogg(data: bytes) -> None:
    """Each page has a checksum and a number. Recorders do not mark the last as such."""
    at, has_ended = 0, False
    # A stream's next number, once it has had sound: a recorded broadcast begins anywhere.
    due: dict[bytes, int] = {}
    while data.startswith(b"OggS", at):
        table = at + _OGG_HEADER_BYTES
        body = table + int.from_bytes(data[table - 1 : table])
        page = data[at : body + sum(data[table:body])].translate(_REVERSED_BITS)
        # Ogg's CRC is zlib's with the bits in the other order, and without its inversions.
        found = zlib.crc32(page[:22] + bytes(4) + page[26:], 0xFFFFFFFF) ^ 0xFFFFFFFF
        if len(page) < _OGG_HEADER_BYTES or found != int.from_bytes(page[22:26]):
            break
        flags, position, stream, number = struct.unpack_from("<Bq4sI", data, at + 5)
        if due.pop(stream, number) != number and not flags & _OGG_FIRST:
            break
        if not (has_ended := bool(flags & _OGG_LAST)) and position > 0:
            due[stream] = number + 1
        at += len(page)
    is_harmless = has_ended or data.startswith(b"TAG", at) or not data[at:].strip(b"\0")
    if not is_harmless or data.find(b"OggS", at) >= 0:
        raise SampleError(f"the file is cut short or damaged, in the page at byte {at:,}")
