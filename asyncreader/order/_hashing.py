"""Random orders from integer arithmetic alone, so no library version can change them.

Saved states depend on every constant here.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..data.context import digest

_SORTED_UP_TO = 1 << 12
_ROUNDS = 6


def words(positions: NDArray[np.int64], *key: int | str) -> NDArray[np.uint64]:
    """64 random bits for each position; distinct positions give distinct words."""
    return _scramble(positions.astype(np.uint64), _key_word(*key))


def permute(positions: NDArray[np.int64], size: int, *key: int | str) -> NDArray[np.int64]:
    """The items at `positions` of a random permutation of range(size), which is never built."""
    if size <= _SORTED_UP_TO:  # A Feistel network on few bits is measurably uneven.
        return np.argsort(words(np.arange(size), *key)).astype(np.int64)[positions]
    keys = [_key_word(*key, round_) for round_ in range(_ROUNDS)]
    bits = (size - 1).bit_length()
    values = _feistel(positions.astype(np.uint64), bits, keys)
    # Walking on along the cycle brings values past the end back into range.
    while (outside := np.flatnonzero(values >= np.uint64(size))).size:
        values[outside] = _feistel(values[outside], bits, keys)
    return values.astype(np.int64)


def draw(size: int, *key: int | str) -> int:
    return int(_key_word(*key)) % size


def _key_word(*key: int | str) -> np.uint64:
    return np.uint64(int.from_bytes(digest(*key)[:8], "little"))


def _feistel(values: NDArray[np.uint64], bits: int, keys: list[np.uint64]) -> NDArray[np.uint64]:
    low_bits, high_bits = bits // 2, bits - bits // 2
    for key in keys:
        low = values & np.uint64((1 << low_bits) - 1)
        high = (values >> np.uint64(low_bits)) ^ (_scramble(low, key) >> np.uint64(64 - high_bits))
        values = np.bitwise_or(low << np.uint64(high_bits), high)
        low_bits, high_bits = high_bits, low_bits
    return values


def _scramble(values: NDArray[np.uint64], key: np.uint64) -> NDArray[np.uint64]:
    """SplitMix64's output for these counters."""
    mixed = values * np.uint64(0x9E3779B97F4A7C15) + key
    mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    result: NDArray[np.uint64] = mixed ^ (mixed >> np.uint64(31))
    return result
