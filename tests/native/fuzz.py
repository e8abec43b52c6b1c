"""Fuzzes the kernel and the GPU's source for memory safety, and for equality with the libraries.

    .ci/native fuzz 1800 [sequential|progressive|png|webp]

That builds both with coverage, AddressSanitizer and UBSan, and runs this under libFuzzer for so
many seconds. An input is a byte for the chain, a byte for its draws, and then the file.
A PNG's rows are compressed, and its checksums made, after the fuzzer has changed it.
"""

import functools
import random
import sys
from pathlib import Path

import atheris
import numpy as np

from asyncreader import native, ops
from asyncreader.ops._plan import fuse
from tests.conformance.cuda.cpu import Kernels
from tests.conformance.cuda.test_jpeg_kernels import decoded, on_host, packed
from tests.ops.images import outcome

from . import cases, pngs
from .support import PATHS, kernel_for

MAX_PIXELS = 40_000
SEED_BYTES = 2


def chains_of(number):
    """The part that a device's decoder does, the whole, and the whole fused."""
    pick = random.Random(number)
    order, background = pick.choice(["rgb", "bgr"]), pick.choice([255, None])
    head, ending = [ops.Decode(max_pixels=MAX_PIXELS, order=order, background=background)], []
    if number % 4:
        head += cases.geometry(pick, 50, cases.DEVICE_FILTERS if number % 2 else cases.FILTERS)
        ending = pick.choice(cases.ENDINGS)
    return head, [*head, *ending], fuse([*head, *ending])


CHAINS = list(map(chains_of, range(256)))
KERNELS = {path: kernel_for(path) for path in (*PATHS, "libraries")}
BY_LIBRARIES = ops.Decode._by_libraries
compared = 0


class Declined(Exception):
    pass


def decline(*_):
    raise Declined


def result(path, chain, data, seed):
    """None for a file that the kernel declines: the libraries are not what is fuzzed here."""
    native.kernel = lambda: KERNELS[path]
    ops.Decode._by_libraries = BY_LIBRARIES if path == "libraries" else decline
    try:
        return outcome(chain, data, seed)
    except Declined:
        return None


def check_device(device, head, data, seed):
    """Whatever it takes, the host's kernel takes too, with the same pixels."""
    native.kernel, ops.Decode._by_libraries = lambda: KERNELS["avx2"], decline
    job = packed(head, data, seed, cached=seed % 4 < 2)
    if job is not None and (found := decoded(device, *job)) is not None:
        assert np.array_equal(found, on_host(head, data, seed))


def test_one(kind, device, fuzzed):
    global compared
    if len(fuzzed) < SEED_BYTES:
        return
    (head, chain, fused), seed, data = CHAINS[fuzzed[0]], fuzzed[1], fuzzed[SEED_BYTES:]
    if kind == "png":
        data = pngs.sealed(data)
    if device is not None and (fuzzed[0] % 2 or len(head) == 1):
        check_device(device, head, data, seed)
    ours = result("avx2", fused, data, seed)
    assert ours == result("portable", fused, data, seed) == result("avx512", fused, data, seed)
    if ours is not None:
        theirs = result("libraries", chain, data, seed)
        # Fused, a size is checked before decoding, so a damaged file may fail for either cause.
        is_too_large = isinstance(ours, str) and "would turn" in ours
        assert ours == theirs or (is_too_large and isinstance(theirs, str)), (ours, theirs)
        compared += 1
        if compared % 10_000 == 0:
            print(f"{compared} inputs were not declined, and equal the libraries'.", flush=True)


def main():
    kind, corpus = sys.argv.pop(1), Path(sys.argv[1])
    corpus.mkdir(parents=True, exist_ok=True)
    for number in range(400):
        pick = random.Random(number)
        data = cases.REGULAR[kind](pick, pick.choice([24, 24, 60, 130]))
        data = pngs.unsealed(data) if kind == "png" else data
        (corpus / f"seed-{number}").write_bytes(pick.randbytes(SEED_BYTES) + data)
    device = Kernels(Path.cwd()) if kind == "sequential" else None
    atheris.Setup(sys.argv, functools.partial(test_one, kind, device))
    atheris.Fuzz()


if __name__ == "__main__":
    main()
