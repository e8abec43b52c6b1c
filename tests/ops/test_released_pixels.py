"""With the changelog's upgrade steps, a program gets the first release's pixels.

The digests were taken from that release, without the arguments in `STEPS`. The inputs are
lossless and follow from arithmetic alone, so they do not depend on the libraries' versions.
"""

import hashlib

import numpy as np
import pytest

import asyncreader as ar
from asyncreader import ops

from .images import png

STEPS = {
    "decode": {"background": None, "white": "guess"},
    "resize": {"antialias": False},
    "joint": {"mask_fill": 0, "pairs": ()},
}


def records(targets):
    made = []
    for number, (colour_type, depth, top) in enumerate(
        [(2, 8, 256), (6, 8, 256), (4, 8, 256), (0, 16, 4096), (2, 16, 256), (6, 16, 65536)]
    ):
        shape = 40 + 9 * number, 90 - 7 * number, {0: 1, 2: 3, 4: 2, 6: 4}[colour_type]
        values = (np.arange(np.prod(shape), dtype=np.int64) ** 2 * 7919 // 13 % top).reshape(shape)
        made.append({"data": png(values, colour_type, depth), "label": number})
        if targets:
            made[-1] |= {"mask": values[..., 0] % 5 + 1, "pose": [[3, 4], [20, 9]]}
    return made


def programs(decode, resize, joint):
    read, crop = ops.Decode(**decode), ops.RandomResizedCrop(24, **resize)
    jitter = [ops.ScaleJitter(48, **resize), ops.RandomCropOrPad(48), ops.RandomFlip()]
    return {
        "train": ([read, crop, ops.RandomFlip(), ops.Normalize(), ops.ToCHW()], []),
        "evaluate": ([read, ops.Resize(short=28, **resize), ops.CenterCrop(24)], []),
        "nearest": ([read, ops.Resize(17, interpolation="nearest", **resize)], []),
        "letterbox": ([read, ops.Letterbox(32, **resize)], []),
        "mixup": ([read, crop, ops.Normalize()], [ops.Mixup(1)]),
        "cutmix": ([read, crop], [ops.Cutmix(1)]),
        "segmentation": ([read, ops.Joint(jitter, points="pose", **joint)], []),
    }


def digest(name, steps):
    chain, mix = programs(**steps)[name]
    source, found = records(name == "segmentation"), hashlib.sha256()
    with ar.Reader(source, chain, mix=mix, batch_size=3, shuffle=True, seed=3, workers=0) as reader:
        for batch in (batch for _ in range(3) for batch in reader):
            arrays = [batch["image"], batch.get("mask", 0)]
            if "pose" in batch:
                arrays.append(batch["pose"].values)
            if mix:  # The mixed loss weighs each class as before.
                shares, lam = np.eye(6), batch["lam"][:, None]
                arrays.append(shares[batch["label"]] * lam + shares[batch["label_b"]] * (1 - lam))
            for array in arrays:  # Whole numbers stay exact, and floats lose their last bits.
                found.update(np.rint(np.asarray(array, float) * 64).astype("<i8").tobytes())
    return found.hexdigest()[:16]


RELEASED = {
    "train": "a10cf403ca46f472",
    "evaluate": "788804a3d7fb12c8",
    "nearest": "3067696061e940e0",
    "letterbox": "d951ab51b925bf53",
    "mixup": "8f70f492cbce166a",
    "cutmix": "1273a0a38a6df8d7",
    "segmentation": "ae4f09b7bb2df662",
}


@pytest.mark.parametrize("name", RELEASED)
def test_the_upgrade_steps_give_the_released_pixels(name):
    assert digest(name, STEPS) == RELEASED[name]
