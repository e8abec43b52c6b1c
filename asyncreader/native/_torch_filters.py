"""torch's antialiased resize of uint8 tensors on a CPU, in NumPy. taps.c has the same weights.

They are Pillow's weights rounded to 16 bits, and the pass across always comes first.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


def _triangle(x: NDArray[Any]) -> NDArray[Any]:
    return np.where(x < 1, 1 - x, 0)


def _cubic(x: NDArray[Any]) -> NDArray[Any]:
    far = np.where(x < 2, (((x - 5) * x + 8) * x - 4) * -0.5, 0)
    return np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, far)


TORCH_FILTERS = {"torch-bilinear": (_triangle, 1), "torch-bicubic": (_cubic, 2)}
"""For each name, the weight at a distance, and how far it reaches."""


def resize_as_torch(image: NDArray[Any], height: int, width: int, name: str) -> NDArray[Any]:
    across = _resize_first_axis(image.swapaxes(0, 1), width, name).swapaxes(0, 1)
    return np.ascontiguousarray(_resize_first_axis(across, height, name))


def _resize_first_axis(image: NDArray[Any], size: int, name: str) -> NDArray[Any]:
    if len(image) == size:
        return image
    places, weights, bits = _taps(len(image), size, name)
    sums = np.full((size, *image.shape[1:]), 1 << (bits - 1), np.int32)
    for place, weight in zip(places, weights, strict=True):
        sums += image[place] * weight.reshape(size, *[1] * (image.ndim - 1))
    return (sums >> bits).clip(0, 255).astype(np.uint8)


def _taps(old: int, new: int, name: str) -> tuple[NDArray[Any], NDArray[Any], int]:
    """The inputs and their weights, both (taps, outputs), and the weights' bits after the point."""
    weigh, support = TORCH_FILTERS[name]
    stretch = max(old / new, 1)
    centres = (np.arange(new) + 0.5) * (old / new)
    first = np.maximum((centres - support * stretch + 0.5).astype(np.intp), 0)
    stop = np.minimum((centres + support * stretch + 0.5).astype(np.intp), old)
    places = first + np.arange((stop - first).max())[:, None]
    shares = weigh(abs((places - centres + 0.5) * (1 / stretch))) * (places < stop)
    shares /= shares.cumsum(axis=0)[-1]  # Unlike `sum`, it always adds in order.
    largest = shares.max()
    bits = next(bits for bits in range(22, 0, -1) if int(largest * (1 << bits) + 0.5) < 1 << 15)
    weights = (shares * (1 << bits) + np.copysign(0.5, shares)).astype(np.int32)
    return np.minimum(places, old - 1), weights, bits
