"""Bending a word by moving control points: moving least squares with similarity transforms.

Points are complex numbers, x + iy. Each warp gives where its points are, and where they go.
"""

from __future__ import annotations

import functools

import cv2
import numpy as np

from .._shared.operators import Array

_CELL = 100  # The transform is worked out on a grid this coarse, and interpolated.
_INWARDS_X = np.array([1, -1, -1, 1])
_INWARDS_Y = np.array([1j, 1j, -1j, -1j])


def _corners(height: int, width: int) -> Array:
    return np.array([0, width, complex(width, height), complex(0, height)])


def _with_cuts(height: int, width: int, parts: int) -> Array:
    """The corners, then the top and bottom of each cut between `parts` columns."""
    cuts = [complex(width // parts * k, y) for k in range(1, parts) for y in (0, height)]
    return np.concatenate([_corners(height, width), cuts])


def distort(height: int, width: int, rng: np.random.Generator) -> tuple[Array, Array]:
    parts = int(rng.integers(3, 7))
    reach = width // parts // 3
    source = _with_cuts(height, width, parts)
    x, y = rng.integers(0, reach, (2, len(source)))
    moves = (x - reach / 2) + 1j * (y - reach / 2)
    moves[:4] = x[:4] * _INWARDS_X + y[:4] * _INWARDS_Y
    return source, source + moves


def stretch(height: int, width: int, rng: np.random.Generator) -> tuple[Array, Array]:
    parts = int(rng.integers(3, 7))
    reach = width // parts * 4 // 5
    source = _with_cuts(height, width, parts)
    target = source.copy()
    target[4:] += (rng.integers(0, reach, parts - 1) - reach / 2).repeat(2)
    return source, target


def perspective(height: int, width: int, rng: np.random.Generator) -> tuple[Array, Array]:
    source = _corners(height, width)
    return source, source + rng.integers(0, height // 2, 4) * _INWARDS_Y


@functools.lru_cache(maxsize=1024)
def _grid(length: int) -> tuple[Array, Array]:
    """The nodes along one side, and each pixel's weights on them."""
    pixels = np.arange(length)
    cells, into = np.divmod(pixels, _CELL)
    nodes = np.minimum(np.arange(cells[-1] + 2) * _CELL, length - 1)
    far = into / np.minimum(_CELL, length - cells * _CELL)
    weights = np.zeros((length, len(nodes)), np.float32)
    weights[pixels, cells] = 1 - far
    weights[pixels, cells + 1] = far
    return nodes, weights


def _origins(nodes: Array, source: Array, target: Array) -> Array:
    """Where each node's pixel comes from."""
    apart = target - nodes[:, None]
    # A node on a target takes nearly all the weight, and so comes from that point's source.
    weights = 1 / np.maximum(apart.real**2 + apart.imag**2, 1e-12)
    weights /= weights.sum(1, keepdims=True)
    target_mean, source_mean = weights @ target, weights @ source
    spread = target - target_mean[:, None]
    weighted = weights * spread.conj()
    turn = (weighted * (source - source_mean[:, None])).sum(1) / (weighted * spread).sum(1).real
    origins: Array = source_mean + (nodes - target_mean) * turn
    return origins


def warp(image: Array, source: Array, target: Array) -> Array:
    height, width = image.shape[:2]
    (node_y, along_y), (node_x, along_x) = _grid(height), _grid(width)
    nodes = node_x + 1j * node_y[:, None]
    offsets = (_origins(nodes.ravel(), source, target).reshape(nodes.shape) - nodes).astype("F")
    x = along_y @ (offsets.real @ along_x.T + np.arange(width, dtype=np.float32))
    y = (along_y @ offsets.imag + np.arange(height, dtype=np.float32)[:, None]) @ along_x.T
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
