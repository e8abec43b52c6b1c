"""One step that does the work of several adjacent operators.

It makes the same draws in the same order and gives the same bits. It saves the pixels that a crop
would throw away, and the arrays between the operators.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._context import Context, Sample
from ._arguments import Box
from ._builtin import Array, ImageOperator
from ._decode import Decode, Encoded
from ._geometry import Crop, RandomResizedCrop, Resize
from ._masks import Eraser
from ._operator import Operator, is_deterministic, uses_globals
from ._tensor import Normalize, ToCHW

_FILTER_REACH = 4
"""No filter reads further than this many pixels, of the input or of the output."""
_LEAST_REDUCED_SIDE = 16


class Fused(Operator):
    """[Decode], crops, [a resize, crops], any other image operators, [Normalize, erasing, ToCHW]"""

    deterministic = True

    def __init__(self, operators: Sequence[Any]) -> None:
        self.operators = tuple(operators)
        self.deterministic = all(map(is_deterministic, operators))
        self.uses_globals = any(map(uses_globals, operators))
        rest = list(operators)
        self._decode: Decode | None = rest.pop(0) if isinstance(rest[0], Decode) else None
        self._crops: list[Crop] = []
        self._resize: Resize | None = None
        self._late_crops: list[Crop] = []
        if self._decode is not None:
            self._take_geometry(rest)
        self._erasings: list[Eraser] = []
        self._to_chw = False
        self._normalize = self._take_ending(rest)
        self._steps: list[Callable[[Array, Context], Array]] = [op._pixels for op in rest]

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.operators))

    @property
    def reduces(self) -> bool:
        """Whether it may decode at a reduced size, and so differ from its parts."""
        return self._decode is not None and self._decode.reduce and self._resize is not None

    def _take_geometry(self, rest: list[Any]) -> None:
        """Those whose draws need only a size, and so can be made before decoding."""
        while rest and self._resize is None and isinstance(rest[0], Crop | Resize):
            op = rest.pop(0)
            if isinstance(op, Crop):
                self._crops.append(op)
            self._resize = op if isinstance(op, Resize) else getattr(op, "_resize", None)
        while rest and isinstance(rest[0], Crop) and not isinstance(rest[0], RandomResizedCrop):
            self._late_crops.append(rest.pop(0))

    def _take_ending(self, rest: list[Any]) -> Normalize | None:
        """A Normalize and what can be done in its output array."""
        at = next((i for i, op in enumerate(rest) if isinstance(op, Normalize | ToCHW)), len(rest))
        ending = rest[at:]
        normalize = next((op for op in ending if isinstance(op, Normalize)), None)
        if normalize is not None:
            self._erasings = [op for op in ending if isinstance(op, Eraser)]
            self._to_chw = any(isinstance(op, ToCHW) for op in ending)
            del rest[at:]
        return normalize

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        decoded = None
        if self._decode is None:
            image = self.operators[0]._image(sample)
        else:
            image, decoded = self._read(self._decode, sample, ctx)
            del sample["data"]
        for step in self._steps:
            image = step(image, ctx)
        if self._normalize is not None:
            image = self._normalize._run(image, False, self._to_chw, ctx)
            for erasing in self._erasings:
                erasing._in_place(image, self._to_chw, ctx)
        elif decoded is not None and np.may_share_memory(image, decoded):
            image = image.copy()
        sample["image"] = image
        return sample

    def _read(self, decode: Decode, sample: Sample, ctx: Context) -> tuple[Array, Array]:
        """The image after the leading crops and resize, and the scratch that it may still be in."""
        file = Encoded(decode, sample)
        box = _narrow(self._crops, file.height, file.width, ctx)
        resize = self._resize
        if resize is None:
            decoded = file.part(box)
            return decoded, decoded
        height, width, name = resize._draw(box[2], box[3], ctx)
        shrink = _shrink(box, height, width) if decode.reduce else 1
        if not self._late_crops:
            decoded = file.part(box, None, shrink)
            return resize._resampler.resize(decoded, height, width, name), decoded
        top, left, rows, columns = _narrow(self._late_crops, height, width, ctx)
        needed_top, needed_rows = _sources(top, rows, height, box[2], shrink)
        needed_left, needed_columns = _sources(left, columns, width, box[3], shrink)
        needed = (box[0] + needed_top, box[1] + needed_left, needed_rows, needed_columns)
        decoded = file.part(box, needed, shrink)
        image = resize._resampler.resize(decoded, height, width, name)
        return image[top : top + rows, left : left + columns], decoded


def _narrow(crops: list[Crop], height: int, width: int, ctx: Context) -> Box:
    top = left = 0
    for crop in crops:
        down, right, height, width = crop._draw(height, width, ctx)
        top += down
        left += right
    return top, left, height, width


def _sources(start: int, count: int, resized: int, side: int, shrink: int) -> tuple[int, int]:
    """The stretch of an axis that these pixels of its resized version are computed from."""
    step = side / resized
    reach = _FILTER_REACH * max(step, shrink) + 2 * shrink
    first = max(0, int(start * step - reach))
    return first, min(side, int((start + count) * step + reach) + 1) - first


def _shrink(box: Box, height: int, width: int) -> int:
    """The most that the box can be reduced by, and still cover the output."""
    room = min(
        box[2] // max(height, _LEAST_REDUCED_SIDE), box[3] // max(width, _LEAST_REDUCED_SIDE)
    )
    return 8 if room >= 8 else 4 if room >= 4 else 2 if room >= 2 else 1


def stock(op: object, kind: type | tuple[type, ...] = ImageOperator) -> bool:
    """Whether calling `op` does just what the built-in class does."""
    return isinstance(op, kind) and type(op).__call__ in (ImageOperator.__call__, Decode.__call__)
