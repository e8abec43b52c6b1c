"""The packer and the kernels of jpeg.cu, run on the CPU, against the native kernel.

It needs only g++. `.ci/native` runs it under the sanitizers too, with more ASYNCREADER_CASES.
"""

import os
import random
from collections import Counter

import cv2
import numpy as np

from asyncreader import Context, SampleError, native, ops
from asyncreader.feed.cuda._kernels import IMAGES, SOURCE, pack
from asyncreader.feed.cuda._pack import PlanImage
from asyncreader.feed.internal import NotTaken
from asyncreader.ops._plan import fuse
from tests.gpu.inputs import overflowing
from tests.native import cases
from tests.native.support import kernel_for
from tests.ops.images import run

from .cpu import fenced

CASES = int(os.environ.get("ASYNCREADER_CASES", 250))


def room(nbytes):
    """Under AddressSanitizer, both ends are guarded to the byte."""
    memory = (
        np.empty(nbytes, np.uint8) if "ASAN_OPTIONS" in os.environ else fenced(nbytes + nbytes % 8)
    )
    memory[:] = 0xAB
    return memory[:nbytes]


def packed(chain, data, seed, cached):
    """The packed image, what it needs and its size; or None if the worker must decode it."""
    kernel = kernel_for("avx2" if seed % 2 else "portable")
    try:
        planned = PlanImage(chain)({"data": data}, Context(seed))["image"]
    except (NotTaken, SampleError):
        return None
    assert kernel.can_do(planned.geometry)
    planned = planned._replace(known=kernel.entry_points(data) if cached else b"")
    most = kernel.pack(*planned, memoryview(b""))
    if isinstance(needs := kernel.pack(*planned, room(4).data), str):
        return None
    image = room(needs.nbytes)
    assert kernel.pack(*planned, image.data) == needs and needs.nbytes <= most.nbytes
    return image, needs, planned.geometry.window[2:]


def decoded(kernels, image, needs, size):
    """None if the kernels decline it."""
    scratch, out = room(needs.scratch_bytes), room(size[0] * size[1] * 3)
    row = image.ctypes.data, scratch.ctypes.data, needs.entry_points, needs.between, 0
    sources = np.array([row], SOURCE)
    height, width = size
    job = pack(
        IMAGES, sources=sources.ctypes.data, out=out.ctypes.data, rows=1, height=height, width=width
    )
    for name in "decode", "first_pass", "last_pass":
        kernels.run(name, (3, 2), 7, job.tobytes())  # Too few threads for some, many for others.
    return None if sources["declined"][0] else out.reshape(*size, 3)


def on_host(chain, data, seed):
    return run(fuse(chain), data, Context(seed))


def chain_of(pick):
    decode = ops.Decode(order=pick.choice(["rgb", "bgr"]), upright=pick.random() < 0.9)
    moves = [cases.EdgeBox(), ops.RandomFlip(), ops.RandomFlip(direction="vertical")]
    return [
        decode,
        *pick.choices(moves, k=pick.choice([0, 0, 1, 4])),
        *cases.geometry(pick, 100, cases.DEVICE_FILTERS),
    ]


def test_regular_files_are_taken_and_exact(kernels):
    for seed in range(CASES):
        pick = random.Random(seed)
        data, chain = cases.regular_jpeg(pick, 700 if seed % 25 == 0 else 150), chain_of(pick)
        expected = on_host(chain, data, seed)
        for cached in False, True:
            found = decoded(kernels, *packed(chain, data, seed, cached))
            assert np.array_equal(found, expected), (seed, cached)


def test_damaged_files_are_declined_or_exact(kernels):
    seen = Counter()
    for seed in range(4 * CASES):
        pick = random.Random(seed)
        data = cases.damaged(pick, cases.regular_jpeg(pick, 60))
        chain = [ops.Decode(max_pixels=100_000), *pick.choice([[], [cases.EdgeBox()]])]
        if (job := packed(chain, data, seed, seed % 4 < 2)) is None:
            seen["by the packer"] += 1
        elif (found := decoded(kernels, *job)) is None:
            seen["by the kernel"] += 1
        else:
            seen["taken"] += 1
            assert np.array_equal(found, on_host(chain, data, seed)), seed
    assert min(seen["taken"], seen["by the packer"]) > CASES / 2 and seen["by the kernel"], seen


def test_only_the_kernel_sees_overflow(kernels):
    assert decoded(kernels, *packed([ops.Decode()], overflowing(), 0, False)) is None


def test_stale_arrays_cause_no_fault(kernels):
    """Noise in place of some of the weights, codes, entry points and data. A fault would crash."""
    changed, header = 0, kernels.size_of("Packed")
    for seed in range(CASES):
        pick, noise = random.Random(seed), np.random.default_rng(seed)
        image, *rest = packed(chain_of(pick), cases.regular_jpeg(pick), seed, False)
        before = decoded(kernels, image, *rest)
        start, stop = sorted(
            pick.choice([(header, len(image)), noise.integers(header, len(image), 2)])
        )
        image[start:stop] = pick.choice([0, 255, noise.integers(0, 256, stop - start)])
        changed += not np.array_equal(decoded(kernels, image, *rest), before)
    assert changed > CASES / 2


def test_entry_points_of_another_file_cause_no_fault(kernels):
    kernel, data = native.kernel(), cases.regular_jpeg(random.Random(3))
    planned = PlanImage([ops.Decode()])({"data": data}, Context(0))["image"]
    size, image = len(kernel.entry_points(data)), room(1 << 20)
    for known in bytes(size), b"\xff" * size, bytes(size - 12) + b"\xff" * 12:
        assert (
            kernel.pack(*planned._replace(known=known), image.data) == "irregular or damaged data"
        )


def test_only_the_crops_rows_are_packed():
    pixels = np.random.default_rng(0).integers(0, 256, (800, 300, 3), np.uint8)
    data = cv2.imencode(".jpg", pixels)[1].tobytes()
    for cached in False, True:
        image, *_ = packed([ops.Decode(), ops.CenterCrop((80, 300))], data, 0, cached)
        assert len(data) / 10 < len(image) < len(data) / 5
    assert len(native.kernel().entry_points(data)) < len(data) / 20
