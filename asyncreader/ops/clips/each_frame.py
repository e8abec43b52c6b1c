"""Image operators on a clip."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...base.arrays import Array
from ...base.errors import SampleError
from ...data.context import Context, Sample, Transform
from ...native import Geometry
from .._plan import fuse, split_tail
from ..base import arguments as check
from ..base.builtin import BuiltIn, size_of
from ..base.compose import moves_pixels
from ..base.left_behind import targets_in
from ..base.operator import is_deterministic, uses_globals
from ..image.fused import stock
from ..image.geometry import Crop, Resize
from ..image.geometry_run import GeometryRun, group_geometry


class EachFrame(BuiltIn):
    """Runs image operators on every frame of the clip in "image", with the same draws for all.

    The results are stacked along `axis`: after `ToCHW`, 0 gives (frames, channels, height, width)
    and 1 gives (channels, frames, height, width).
    """

    deterministic = True

    def __init__(self, operators: Sequence[Transform], *, axis: int = 0) -> None:
        if not check.is_series(operators) or not all(map(callable, operators)):
            raise check.refuse("operators", "a list of image operators", operators)
        if axis not in (0, 1):
            raise check.refuse("axis", "0 or 1", axis)
        self.operators = tuple(operators)
        self.axis = axis
        self.deterministic = all(map(is_deterministic, operators))
        self.uses_globals = any(map(uses_globals, operators))
        self._moves = moves_pixels(operators)
        rest, self._tail = split_tail(operators)
        leading = []
        while rest and stock(rest[0], (Crop, Resize)):
            leading.append(rest.pop(0))
        self._runs: list[GeometryRun] = group_geometry(leading)
        self._middle = fuse(rest)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        clip = sample.get("image")
        if not isinstance(clip, np.ndarray | list | tuple) or not len(clip) or np.ndim(clip[0]) < 3:
            found = f"shape {clip.shape}" if isinstance(clip, np.ndarray) else list(sample)
            raise SampleError(
                f'{self!r} needs an "image" of (frames, height, width, channels), but got {found}. '
                "Put ops.DecodeClip first."
            )
        if self._moves and (left := targets_in(sample, lambda: size_of(clip[0].shape))):
            raise SampleError(
                f"{self!r} moves the pixels, but not {left[0]!r}. Drop or rename the field, or "
                "move both in a transform of your own."
            )
        sample["image"] = self.apply(clip, ctx)
        return sample

    def apply(
        self, frames: Sequence[Array] | Array, ctx: Context, *, out: Array | None = None
    ) -> Array:
        """The result for frames of one shape. `out` may be a slice of a longer clip."""
        listed = list(frames)
        if len(shapes := {frame.shape for frame in listed}) != 1:
            raise SampleError(f"{self!r} needs frames of one shape, not {sorted(shapes)}.")
        places: dict[int, list[int]] = {}
        for place, frame in enumerate(listed):
            places.setdefault(id(frame), []).append(place)
        images = self._shaped([listed[same[0]] for same in places.values()], ctx)
        if self._middle:
            images = self._transformed(images, ctx)
        tail = self._tail
        for image, (first, *repeats) in zip(images, places.values(), strict=True):
            shape, dtype = image.shape, image.dtype
            if tail is not None:
                image = np.atleast_3d(image)
                shape, dtype = tail.shape(image.shape), tail.dtype if tail.normalize else dtype
            whole = (*shape[: self.axis], len(listed), *shape[self.axis :])
            if out is None:
                out = ctx.empty("image", whole, dtype)
            if (out.shape, out.dtype) != (whole, dtype):
                raise SampleError(
                    f"{self!r} made a frame of {dtype} {shape} for {out.dtype} {out.shape}."
                )
            rows = out.swapaxes(0, self.axis)
            if tail is None:
                rows[first] = image
            else:
                tail.write(image, rows[first])
            for place in repeats:
                rows[place] = rows[first]
        assert out is not None
        return out

    def _shaped(self, frames: list[Array], ctx: Context) -> Iterator[Array]:
        """The frames after the leading crops and resizes, whose draws need only a size."""
        size = frames[0].shape[:2]
        drawn: list[tuple[GeometryRun, Geometry]] = []
        for run in self._runs:
            drawn.append((run, run.draw(size[0], size[1], ctx)))
            size = drawn[-1][1].window[2:]

        def shaped(frame: Array) -> Array:
            for run, geometry in drawn:
                frame = run.apply(frame, geometry)
            return frame

        return map(shaped, frames)

    def _transformed(self, images: Iterator[Array], ctx: Context) -> Iterator[Array]:
        key = 0 if self.deterministic else int(ctx.rng.integers(1 << 62))
        rewind = _mark_globals() if self.uses_globals else None
        for image in images:
            same = Context(key, epoch=ctx.epoch, index=ctx.index, settings=ctx.settings)
            same._max_pixels = ctx._max_pixels
            if rewind is not None:
                rewind()
                image = image.copy()  # Other people's operators may write to their input.
            sample: Any = {"image": image}
            for op in self._middle:
                if (sample := op(sample, same)) is None:
                    raise SampleError(f"{op!r} rejected a frame, which a clip cannot do without.")
            yield np.asarray(sample["image"])


def _mark_globals() -> Callable[[], None]:
    """Returns a function that takes the global generators back to where they are now."""
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    states = random.getstate(), np.random.get_state(), torch and torch.get_state()

    def rewind() -> None:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch is not None:
            torch.set_state(states[2])

    return rewind
