"""Pillow's bilinear enlargement, bit for bit, of a window of many frames at once.

Pillow resizes along x, rounds to bytes, then resizes along y. When it enlarges, each new line is a
blend of two old ones, which `cv2.addWeighted` does in SIMD. Frames lie side by side in a sheet of
(height, frames, width, 3), so that one call serves them all.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np
from PIL import Image

from ._arguments import Box
from ._builtin import Array

MAX_SIDE = 2048
"""Past this, float32 could not tell a tie from its neighbours."""
_ONE = 1 << 22  # Pillow's weights are multiples of 1 / _ONE.

Line: TypeAlias = tuple[int, int, float, float]
"""Two old lines, the weight of the second, and a bias."""


class Stage(NamedTuple):
    """Cut out `box`, and resize that."""

    box: Box
    height: int
    width: int


@functools.lru_cache(256)
def _lines(old: int, new: int) -> tuple[Line, ...]:
    first, rest = np.divmod((2 * np.arange(new) + 1) * old - new, 2 * new)
    # A blend is a multiple of 1 / steps, so only exact ties can be rounded differently. Pillow's
    # go the way in which it rounded the weight, or up if that was exact. A nudge of a quarter of
    # a step at most sends ours the same way.
    steps = 2 * new // np.gcd(rest, 2 * new)
    error = np.sign((rest * _ONE + new) // (2 * new) * 2 * new - rest * _ONE)
    weight = rest / (2 * new) + error / (4 * 255 * steps)
    bias = (error == 0) / (4 * steps)
    pairs = np.clip([first, first + 1], 0, old - 1).tolist()
    return tuple(zip(*pairs, weight.tolist(), bias.tolist(), strict=True))


def _blend(rows: Array, lines: Sequence[Line]) -> Array:
    """`rows` start at the first line that is needed."""
    out = np.empty((len(lines), *rows.shape[1:]), np.uint8)
    old, origin = list(rows.reshape(len(rows), 1, -1)), lines[0][0]
    for row, (a, b, weight, bias) in zip(out.reshape(len(out), 1, -1), lines, strict=True):
        cv2.addWeighted(old[a - origin], 1 - weight, old[b - origin], weight, bias, row)
    return out


def enlarge(frames: Sequence[Array], stages: Sequence[Stage], window: Box) -> list[Array]:
    """The `window` of each frame after the stages, none of which may shrink a side."""
    top, left, rows, columns = window
    passes: list[tuple[Sequence[Line], Sequence[Line]]] = []
    for box, height, width in reversed(stages):
        down: Sequence[Line] = ()
        across: Sequence[Line] = ()
        if height != box[2]:
            down = _lines(box[2], height)[top : top + rows]
            top, rows = down[0][0], down[-1][1] + 1 - down[0][0]
        if width != box[3]:
            across = _lines(box[3], width)[left : left + columns]
            left, columns = across[0][0], across[-1][1] + 1 - across[0][0]
        top, left = top + box[0], left + box[1]
        passes.insert(0, (across, down))
    sheet = np.stack([frame[top : top + rows, left : left + columns] for frame in frames], 1)
    for across, down in passes:
        if across:
            turned = _blend(cv2.transpose(sheet.reshape(-1, sheet.shape[2], 3)), across)
            sheet = cv2.transpose(turned).reshape(len(sheet), len(frames), -1, 3)
        if down:
            sheet = _blend(sheet, down)
    return list(sheet.swapaxes(0, 1))


@functools.cache
def matches_pillow() -> bool:
    """Another build of either library, such as Pillow-SIMD, may round in its own way."""
    image = np.random.default_rng(0).integers(0, 256, (40, 45, 3), np.uint8)
    [ours] = enlarge([image], [Stage((0, 0, 40, 45), 64, 66)], (0, 0, 64, 66))
    theirs = Image.fromarray(image).resize((66, 64), Image.Resampling.BILINEAR)
    return np.array_equal(ours, np.asarray(theirs))
