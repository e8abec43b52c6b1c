"""Writes down seeded calls of the portable kernel for replay.c, each checked against the libraries.

python -m tests.native.record COUNT > FILE
"""

import ctypes
import random
import struct
import sys
from unittest import mock

from asyncreader import native, ops
from tests.ops.images import assert_fusion_is_exact

from . import cases


class Recorder(native.Kernel):
    def __init__(self, file, avx2=False):
        super().__init__(native.library(), avx2)
        decode, unpack, transform = self._decode, self._unpack, self._transform

        def write(height, width, outcome, source, raster, job, format, out):
            parts = source, raster, job, format, ctypes.string_at(out, self._result_size)
            file.write(
                struct.pack("<8q", height, width, outcome, *map(len, parts)) + b"".join(parts)
            )
            return outcome

        def recorded_decode(data, size, *rest):
            return write(0, 0, decode(data, size, *rest), data, b"", *rest)

        def recorded_unpack(samples, size, *rest):
            return write(0, 0, unpack(samples, size, *rest), ctypes.string_at(samples, size), *rest)

        def recorded_transform(pixels, height, width, *rest):
            [pitch] = struct.unpack_from("<q", rest[0])
            source = ctypes.string_at(pixels, (height - 1) * pitch + 3 * width)
            return write(height, width, transform(pixels, height, width, *rest), source, b"", *rest)

        self._decode, self._transform = recorded_decode, recorded_transform
        self._unpack = recorded_unpack

    def _job(self, geometry, format, out, *rest):
        self._result_size = out.nbytes
        return super()._job(geometry, format, out, *rest)


def main(count):
    recorder = Recorder(sys.stdout.buffer)
    with mock.patch.object(native, "kernel", lambda: recorder):
        for seed in range(count):
            pick = random.Random(seed)
            data = pick.choice([*cases.REGULAR.values()])(pick, pick.choice([150, 150, 500]))
            assert_fusion_is_exact(cases.chain(pick), data, seed)
            assert_fusion_is_exact([ops.Decode(max_pixels=500_000)], cases.damaged(pick, data))
            assert_fusion_is_exact(cases.chain(pick)[1:], cases.picture(pick, 150), seed)


if __name__ == "__main__":
    main(int(sys.argv[1]))
