"""A sample's "original": the image that its targets were drawn on, and the way back to it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...base.arrays import Array
from ...base.errors import SampleError
from ...data.context import Sample
from ...data.values import as_array
from .placement import Placement

UNKNOWN_SIZE = 0, 0


@dataclass(frozen=True, repr=False)
class Original:
    """Maps from a transformed image back to the one that it was made from."""

    size: tuple[int, int]
    """The original's height and width. A source that was not told gives zeros, until decoding."""
    _placement: Placement | None = None  # None while nothing has moved.
    _upright: bool = False  # The targets are known to be for the image as viewers turn it.
    _per_box: tuple[str, ...] = ()  # These two are a source's fields, which Joint need not be told.
    _masks: tuple[str, ...] = ()

    @property
    def mirrored(self) -> bool:
        """Whether left hands have become right hands."""
        return self._way_there.mirrored

    def boxes(self, boxes: ArrayLike) -> Array:
        """(..., 4) of left, top, right and bottom, clipped to the part that was seen."""
        given = _ending_in("boxes", boxes, (4,))
        return self._way_there.inverse().boxes(given).astype(np.float32)

    def points(self, points: ArrayLike) -> Array:
        """(..., 2) of x and y. A third column is left as it is."""
        given = _ending_in("points", points, (2, 3))
        given[..., :2] = self._way_there.inverse().points(given[..., :2])
        return given.astype(np.float32)

    def masks(self, masks: ArrayLike, *, fill: float = 0) -> Array:
        """(..., height, width), with a batch's padding or without. Unseen parts get `fill`."""
        given, back = np.asarray(as_array(masks)), self._way_there.inverse()
        height, width = back.source_size
        if given.ndim < 2 or given.shape[-2] < height or given.shape[-1] < width:
            raise ValueError(
                f"Masks of shape {given.shape} do not cover the image of {height} × {width}. "
                "Resize them to the model's input first."
            )
        out = np.empty((*given.shape[:-2], *self.size), given.dtype)
        for index in np.ndindex(given.shape[:-2]):
            out[index] = back.mask(given[index], fill)
        return out

    def __repr__(self) -> str:
        return "<Original of {} × {}>".format(*self.size)

    @property
    def _way_there(self) -> Placement:
        return self._placement or Placement.whole(self.size)


def _ending_in(name: str, values: Any, widths: tuple[int, ...]) -> Array:
    given = np.array(as_array(values), np.float64)
    if given.shape == (0,):
        return given.reshape(0, widths[0])
    if not given.ndim or given.shape[-1] not in widths:
        raise ValueError(f"{name} must have shape (..., {widths[0]}), not {given.shape}.")
    return given


def settle_size(sample: Sample, size: tuple[int, int]) -> Original | None:
    """The sample's "original". If its source did not know the size, it takes this one."""
    original: Original | None = sample.get("original")
    if original is not None and original.size == UNKNOWN_SIZE:
        sample["original"] = original = replace(original, size=size)
        for name in original._masks:
            if hasattr(sample.get(name), "for_size"):
                sample[name] = sample[name].for_size(size)
    return original


def check_original(sample: Sample, stored: tuple[int, int], orientation: int, turns: bool) -> None:
    """Whether a file of that `stored` size and EXIF orientation will decode to the annotated image.

    `turns` says that the decoder applies the orientation.
    """
    original = sample["original"]
    if type(original) is not Original or original._placement is not None:
        return
    upright = (stored[1], stored[0]) if orientation > 4 else stored
    if original.size == UNKNOWN_SIZE:
        if orientation != 1 and len(sample.get("boxes", ())) and turns != original._upright:
            raise _undecided(orientation) if turns else _wrong_way(orientation, turns)
        settle_size(sample, upright if turns else stored)
        return
    if original.size not in (stored, upright) or (original._upright and original.size != upright):
        sizes = (*original.size, *upright)
        raise SampleError("its annotation is for {} × {} pixels, but it has {} × {}".format(*sizes))
    if orientation == 1:
        return
    if stored == upright and not original._upright:
        if turns:
            raise _undecided(orientation)
    elif turns != (original.size == upright):
        raise _wrong_way(orientation, turns)


def _undecided(orientation: int) -> SampleError:
    return SampleError(
        f"it has the EXIF orientation {orientation}, and its size does not tell whether it "
        "was annotated as viewers show it or as it is stored. Pass upright=True to the "
        "source for the first, or upright=False to Decode for the second"
    )


def _wrong_way(orientation: int, turns: bool) -> SampleError:
    way = "as it is stored" if turns else "as viewers show it"
    return SampleError(
        f"it has the EXIF orientation {orientation}, and was annotated {way}. "
        f"That needs Decode(upright={not turns})"
    )
