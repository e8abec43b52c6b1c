"""PNG files of every kind that the kernel takes, with any filter on any row."""

import struct
import zlib

import numpy as np

from tests.ops.images import exif

START = b"\x89PNG\r\n\x1a\n"


def chunks_of(data):
    at = len(START)
    while at + 8 <= len(data):
        length, name = struct.unpack_from(">I4s", data, at)
        yield name, data[at + 8 : at + 8 + length]
        at += 12 + length


def joined(chunks):
    return START + b"".join(
        struct.pack(">I4s", len(body), name) + body + zlib.crc32(name + body).to_bytes(4)
        for name, body in chunks
    )


def unsealed(data):
    """With its rows in the open, so that a change to them gets past the checksums."""
    chunks = list(chunks_of(data))
    first = [name for name, _ in chunks].index(b"IDAT")
    rows = zlib.decompress(b"".join(body for name, body in chunks if name == b"IDAT"))
    rest = [chunk for chunk in chunks[first:] if chunk[0] != b"IDAT"]
    return joined([*chunks[:first], (b"rows", rows), *rest])


def sealed(data):
    """The reverse, with every checksum made right."""
    return joined(
        (b"IDAT", zlib.compress(body, 1)) if name == b"rows" else (name, body)
        for name, body in chunks_of(data)
    )


def filtered(rows, step, filters):
    padded = np.pad(rows.astype(int), ((1, 0), (step, 0)))
    left, up, corner = padded[1:, :-step], padded[:-1, step:], padded[:-1, :-step]
    near = np.stack([left, up, corner])
    paeth = np.take_along_axis(near, abs(left + up - corner - near).argmin(0)[None], 0)[0]
    guesses = np.stack([0 * up, left, up, (left + up) // 2, paeth])[filters, range(len(rows))]
    return np.column_stack([filters, rows - guesses]).astype(np.uint8).tobytes()


def png_of(pick, image):
    height, width, _ = image.shape
    kind, channels = pick.choice([(0, 1), (2, 3), (2, 3), (3, 1), (4, 2), (6, 4)])
    depth = pick.choice([1, 2, 4, 8, 8]) if channels == 1 else 8
    alpha = pick.choice([image[::-1, :, 0], image[..., 2] | 0xFF])
    samples = np.dstack([image[..., : 3 if channels > 2 else 1], alpha])[..., :channels]
    bits = np.unpackbits(samples[..., None], axis=3)[..., :depth]
    rows = np.packbits(bits.reshape(height, -1), axis=1)
    filters = pick.choices(pick.sample(range(5), pick.choice([1, 2, 5])), k=height)
    stream = zlib.compress(filtered(rows, channels, filters), pick.choice([0, 1, 6, 9]))

    chunks = [(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0))]
    chunks += pick.choice([[], [(b"gAMA", (45455).to_bytes(4)), (b"tEXt", b"Title\0a test")]])
    if kind == 3:
        colours = pick.choice([1 << depth, pick.randint(1, 1 << depth)])
        chunks.append((b"PLTE", pick.randbytes(3 * colours)))
        alphas = pick.choice([b"\0", pick.randbytes(pick.randint(1, colours))])
        chunks += pick.choice([[], [(b"tRNS", alphas)]])
    elif kind == 0 and pick.random() < 0.4:
        chunks.append((b"tRNS", (int(samples[0, 0, 0]) >> 8 - depth).to_bytes(2)))
    size = pick.choice([7, 8192, len(stream)])
    chunks += [(b"IDAT", stream[at : at + size]) for at in range(0, len(stream), size)]
    if pick.random() < 0.3:
        chunks.insert(pick.choice([1, len(chunks)]), (b"eXIf", exif(pick.randint(1, 8))))
    return joined([*chunks, (b"IEND", b"")]) + pick.choice([b"", b"", b"more"])
