"""Progressive JPEGs with any order of scans. The libraries' encoders all write the same one."""

import itertools
import struct

import numpy as np

from tests.ops.images import segment

AC_SYMBOLS = [run << 4 | size for run in range(16) for size in range(11)]


def huffman(pick, symbols):
    """A table with short and long codes, and the bits of each symbol."""
    symbols, counts = pick.sample(symbols, len(symbols)), [0] * 16
    for number in range(len(symbols)):
        counts[(number + 2 if number < 4 else pick.randint(9, 16)) - 1] += 1
    codes, code, waiting = {}, 0, iter(symbols)
    for length, count in enumerate(counts, 1):
        for symbol in itertools.islice(waiting, count):
            codes[symbol], code = f"{code:0{length}b}", code + 1
        code *= 2
    return bytes(counts + symbols), codes


def coded(codes, run, value):
    size = abs(value).bit_length()
    bits = value if value > 0 else value + (1 << size) - 1
    return codes[run << 4 | size] + (f"{bits:0{size}b}" if size else "")


def dc_bits(codes, units, shift, refines):
    last = {}
    for component, block in itertools.chain(*units):
        value = block[0] >> shift
        yield str(value & 1) if refines else coded(codes, 0, value - last.get(component, 0))
        last[component] = value


def ac_bits(codes, units, band, shift, refines):
    ended, owed = 0, ""

    def end_of_band():
        return codes[(ended.bit_length() - 1) << 4] + f"{ended:b}"[1:] + owed if ended else ""

    for [(_, block)] in units:
        sizes = [abs(block[k]) >> shift for k in band]
        new = [n for n, size in enumerate(sizes) if size == 1 or (size and not refines)]
        if new:
            yield end_of_band()
            ended, owed = 0, ""
        run, passed = 0, ""
        for n, size in enumerate(sizes):
            if n in new:
                yield coded(codes, run, size if block[band[n]] > 0 else -size) + passed
                run, passed = 0, ""
            elif size:
                passed += str(size & 1)
            elif (run := run + 1) == 16 and new and n < new[-1]:
                yield codes[0xF0] + passed
                run, passed = 0, ""
        if run or passed:
            ended, owed = ended + 1, owed + passed
    yield end_of_band()


def script(pick, components):
    """Scans as (components, band, shift, refines), in a random order that is legal."""
    groups = pick.choice([[[0, 1, 2]], [[0], [1, 2]], [[0], [1], [2]], [[0, 2], [1]]])
    bands = [(group, range(1)) for group in (groups if components == 3 else [[0]])]
    firsts = len(bands)
    for component in range(components):
        edges = [1, *sorted(pick.sample(range(2, 64), pick.randrange(3))), 64]
        bands += [([component], range(*pair)) for pair in itertools.pairwise(edges)]
    lacking = [pick.randint(1, 4) for _ in bands]
    later = [n for n, count in enumerate(lacking) for _ in range(count - (n < firsts))]
    order = [*range(firsts), *pick.sample(later, len(later))]
    for place, n in enumerate(order):
        lacking[n] -= 1
        yield *bands[n], lacking[n], n in order[:place]


def scripted_jpeg(pick, height, width):
    components, (h, v) = (
        pick.choice([1, 3, 3]),
        pick.choice([(1, 1), (2, 1), (2, 2), (1, 2), (4, 1)]),
    )
    factors = [(h, v), (1, 1), (1, 1)] if components == 3 else [(h := 1, v := 1)]
    rows, columns = -(-height // (8 * v)), -(-width // (8 * h))
    rng, planes = np.random.default_rng(pick.randrange(1 << 30)), []
    for across, down in factors:
        shape = rows * down, columns * across
        kept = rng.random((*shape, 64)) < rng.choice([0, 0, 0.05, 0.5, 1], (*shape, 1))
        planes.append(
            (rng.laplace(0, pick.choice([2, 20]), kept.shape).astype(int) * kept).tolist()
        )
    names = [bytes([c + 1, x << 4 | y, 0]) for c, (x, y) in enumerate(factors)]
    data = b"\xff\xd8" + segment(0xDB, bytes([0, *(pick.randint(1, 3) for _ in range(64))]))
    data += segment(0xC2, struct.pack(">BHHB", 8, height, width, components) + b"".join(names))
    for group, band, shift, refines in script(pick, components):
        if group == [0]:
            lines = planes[0][: -(-height // 8)]
            units = [[(0, block)] for line in lines for block in line[: -(-width // 8)]]
        else:
            units = [
                [
                    (c, planes[c][row * factors[c][1] + y][column * factors[c][0] + x])
                    for c in group
                    for y, x in np.ndindex(factors[c][::-1])
                ]
                for row, column in np.ndindex(rows, columns)
            ]
        table, codes = huffman(pick, AC_SYMBOLS if band[0] else range(12))
        interval = pick.choice([0, 0, 1, 5])
        data += segment(0xC4, bytes([bool(band[0]) << 4]) + table)
        data += segment(0xDD, interval.to_bytes(2))
        listed = [len(group), *itertools.chain(*((c + 1, 0) for c in group)), band[0], band[-1]]
        data += segment(0xDA, bytes([*listed, refines * (shift + 1) << 4 | shift]))
        for number, start in enumerate(range(0, len(units), interval or len(units))):
            some = units[start : start + (interval or len(units))]
            if band[0]:
                bits = "".join(ac_bits(codes, some, band, shift, refines))
            else:
                bits = "".join(dc_bits(codes, some, shift, refines))
            bits += "1" * (-len(bits) % 8)
            data += bytes([0xFF, 0xD0 + (number - 1) % 8]) if number else b""
            data += int(bits, 2).to_bytes(len(bits) // 8).replace(b"\xff", b"\xff\0")
    return data + b"\xff\xd9"
