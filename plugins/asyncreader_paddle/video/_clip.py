"""A clip whose operators have been drawn but not yet run.

PaddleVideo's operators choose sizes and boxes, and core operators do the pixel work. Put off to
the end, that work covers only the pixels that survive, and goes straight into the batch.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from asyncreader import Context, SampleError, ops

from .._shared.operators import Array, Box, CropImage, Sample

# The keys of a step's settings.
STEP = "short_cycle_step"
FRAMES = "num_frames"
CROP = "crop_size"

_TO_FLOAT = ops.Normalize(0, 1, scale=1)
_MIRROR = ops.RandomFlip(1)
_TO_CHW = ops.ToCHW()


class _Cut(CropImage):
    def __init__(self, top: int, left: int, height: int, width: int) -> None:
        super().__init__((height, width))
        self._box = top, left, height, width

    def box(self, height: int, width: int, ctx: Context) -> Box:
        return self._box


@functools.lru_cache(256)
def _resize(height: int, width: int, antialias: bool) -> ops.Resize:
    return ops.Resize((height, width), antialias=antialias)


class Clip:
    """`layout` is the order of the result's axes. Until then, frames stay (height, width, 3)."""

    def __init__(
        self, frames: Sequence[Array] | Array, *, layout: str = "thwc", pyav: bool = False
    ) -> None:
        self._frames = list(frames)
        self._views: list[list[Any]] = [[]]
        self.height, self.width = self._frames[0].shape[:2]
        self.layout = layout
        self.pyav = pyav
        self._cast_due = False
        self._is_float = self._frames[0].dtype.kind == "f"

    @classmethod
    def of(cls, array: Any, layout: str, pyav: bool) -> Clip:
        """From frames or an array in that layout."""
        array = np.asarray(array)
        if array.ndim != 4 or array.shape[layout.index("c")] != 3 or not array.size:
            raise SampleError(
                f"expected an RGB clip with the axes {layout.upper()}, not shape {array.shape}"
            )
        if array.dtype != np.uint8:
            array = array.astype(np.float32, copy=False)
        frames = np.ascontiguousarray(array.transpose([layout.index(axis) for axis in "thwc"]))
        return cls(frames, layout=layout, pyav=pyav)

    def __len__(self) -> int:
        return len(self._frames) * len(self._views)

    @property
    def is_float(self) -> bool:
        return self._is_float or self._cast_due

    def to_float(self) -> None:
        self._cast_due = not self._is_float

    def normalize(self, operator: ops.Normalize) -> None:
        self._then(operator)
        self._is_float, self._cast_due = True, False

    def resize(self, height: int, width: int, *, antialias: bool) -> None:
        if (height, width) == (self.height, self.width):
            return
        if self._cast_due:
            self.normalize(_TO_FLOAT)
        self._then(_resize(height, width, antialias))
        self.height, self.width = height, width

    def check_room(self, height: int, width: int) -> None:
        if height > self.height or width > self.width:
            raise SampleError(
                f"cannot cut {width} × {height} from frames of {self.width} × {self.height} "
                "(width × height). Scale them first."
            )

    def crop(self, top: int, left: int, height: int, width: int) -> None:
        self.check_room(height, width)
        self._then(_Cut(top, left, height, width))
        self.height, self.width = height, width

    def pad(self, margin: int) -> None:
        self._then(ops.Pad(margins=margin))
        self.height, self.width = self.height + 2 * margin, self.width + 2 * margin

    def mirror(self) -> None:
        self._then(_MIRROR)

    def split(
        self, corners: Sequence[tuple[int, int]], size: tuple[int, int], mirrored: bool
    ) -> None:
        """Joins crops at these (x, y) along time, each followed by its mirror image if asked."""
        height, width = size
        self.check_room(height, width)
        if any(self._views):  # What the views share is done once.
            unused = Context()
            done = [ops.EachFrame(view).apply(self._frames, unused) for view in self._views]
            self._frames = [frame for clip in done for frame in clip]
        endings: list[list[Any]] = [[], [_MIRROR]] if mirrored else [[]]
        self._views = [[_Cut(y, x, height, width), *end] for x, y in corners for end in endings]
        self.height, self.width = height, width

    def render(self, ctx: Context, field: str = "image") -> Array:
        if self._cast_due:
            self.normalize(_TO_FLOAT)
        sides = {"t": len(self), "h": self.height, "w": self.width, "c": 3}
        shape = tuple(sides[axis] for axis in self.layout)
        out = ctx.empty(field, shape, np.float32 if self._is_float else np.uint8)
        axis = self.layout.index("t")
        ending = [] if self.layout == "thwc" else [_TO_CHW]
        unused = Context()  # Every draw has been made.
        for view, part in zip(self._views, np.split(out, len(self._views), axis), strict=True):
            ops.EachFrame([*view, *ending], axis=axis).apply(self._frames, unused, out=part)
        return out

    def _then(self, operator: Any) -> None:
        for view in self._views:
            view.append(operator)


class ClipOperator:
    """Changes the sample's clip, in place."""

    random = False

    def apply(self, clip: Clip, sample: Sample, ctx: Context) -> None:
        raise NotImplementedError
