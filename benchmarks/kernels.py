"""CPU microseconds per image for common chains on one core: on the libraries, and natively.

    python benchmarks/kernels.py LIST [--root FOLDER]

Files are read beforehand, and results go round a batch-sized array as they do in a reader.
"""

import argparse
import io
import os
import statistics
import time
from unittest import mock

import cv2
import numpy as np
from loaders import FORMATS, converted

from asyncreader import Context, native, ops, sources
from asyncreader.ops._plan import fuse

ROWS = 64


class RowContext(Context):
    """Hands out a row of a batch, so that writes miss the cache as real ones do."""

    batch = np.empty(0)

    def empty(self, field, shape, dtype):
        if self.batch.shape[1:] == shape and self.batch.dtype == dtype:
            return self.batch[self.index % ROWS]
        return np.empty(shape, dtype)


def recipe(**resize):
    return [ops.Decode(), ops.RandomResizedCrop(224, **resize), ops.RandomFlip()]


def evaluation(**resize):
    return [ops.Decode(), ops.Resize(short=256, **resize), ops.CenterCrop(224)]


def run(chain, sample, index):
    ctx, sample = RowContext(index, index=index), dict(sample)
    for op in chain:
        sample = op(sample, ctx)
    return sample["image"]


def microseconds(chain, kernels, samples):
    """The chain's time per image with each. They take turns, so a busy machine slows all alike."""
    totals = np.zeros(len(kernels))
    for first in range(0, len(samples), 16):
        for number, kernel in enumerate(kernels):
            with mock.patch.object(native, "kernel", lambda kernel=kernel: kernel):
                start = time.process_time()
                for index, sample in enumerate(samples[first : first + 16], first):
                    run(chain, sample, index)
                totals[number] += time.process_time() - start
    return totals / len(samples) * 1e6


def resaved(images, size):
    """The images as JPEGs of another (width, height)."""
    resized = (cv2.resize(image, size, interpolation=cv2.INTER_CUBIC) for image in images)
    return [{"data": cv2.imencode(".jpg", image[..., ::-1])[1].tobytes()} for image in resized]


def copies(photos, options):
    return [{"data": converted(io.BytesIO(photo["data"]), options)} for photo in photos[:50]]


def print_times(photos, images, large, rounds):
    end = [ops.Normalize(), ops.ToCHW()]
    small = [ops.Pad(margins=4), ops.RandomCrop(32), ops.RandomFlip(), *end]
    erase = [ops.Normalize(), ops.RandomErasing(0.25, mode="pixel"), ops.ToCHW()]
    bicubic = recipe(interpolation="bicubic")
    policy = ops.RandAugment(2, 9, variant="timm-increasing", magnitude_std=0.5)
    rows = {
        "decoding alone": ([ops.Decode()], photos),
        "recipe": (recipe() + end, photos),
        **{
            f"recipe, {name}": (recipe() + end, copies(photos, options))
            for name, options in FORMATS.items()
        },
        "recipe, already decoded": (recipe()[1:] + end, [{"image": x} for x in images]),
        "recipe with erasing": (recipe() + erase, photos),
        "recipe, antialias=False": (recipe(antialias=False) + end, photos),
        "recipe, Lanczos": (recipe(interpolation="lanczos") + end, photos),
        "timm, without mixing": ([*bicubic, policy, *erase], photos),
        "evaluation": (evaluation() + end, photos),
        "evaluation, antialias=False": (evaluation(antialias=False) + end, photos),
        "32 x 32: pad, crop, flip": ([ops.Decode(), *small], resaved(images, (32, 32))),
        "12 megapixels": (recipe() + end, large),
    }
    kernels = [None, native.Kernel(native.library(), avx2=False), native.kernel()]
    print(f"{'chain':32}{'libraries':>10}{'portable':>10}{'native':>10}{'ratio':>8}")
    for name, (chain, samples) in rows.items():
        first = run(chain, samples[0], 0)
        RowContext.batch = np.ones((ROWS, *first.shape), first.dtype)
        times = [microseconds(fuse(chain), kernels, samples) for _ in range(rounds)]
        medians = list(map(statistics.median, zip(*times, strict=True)))
        columns = "".join(f"{median:10.0f}" for median in medians)
        print(f"{name:32}{columns}{medians[0] / medians[-1]:8.2f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("list", help="an image list: a path and a label on each line")
    parser.add_argument("--root", help="where its paths start (default: the list's folder)")
    parser.add_argument("--images", type=int, default=250)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    if native.library() is None:
        parser.error("the native kernel is missing or turned off")
    cv2.setNumThreads(0)
    source = sources.ImageList(options.list, root=options.root or os.path.dirname(options.list))
    paths = [source[index]["path"] for index in range(min(len(source), options.images))]
    photos = [{"data": data} for data in Context().read(paths)]
    kernel = native.kernel()
    print(f"{len(photos)} images; AVX2: {kernel.avx2}, AVX-512: {kernel.avx512}")
    images = [run([ops.Decode()], photo, 0) for photo in photos]
    print_times(photos, images, resaved(images[:8], (4000, 3000)), options.rounds)


if __name__ == "__main__":
    main()
