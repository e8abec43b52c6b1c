"""What the kernel is asked to make: a geometry, and a format for the result."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Box: TypeAlias = tuple[int, int, int, int]
"""Top, left, height and width."""
Filter: TypeAlias = tuple[str, bool]
"""Its name, and whether it antialiases."""

_FORMAT = struct.Struct("<3i7f24x4096s")  # `Format` of rows.h.


class Geometry(NamedTuple):
    """Cut out `box`, resize that to `size`, cut out `window`, and flip.

    `window` and `kept` are in the resized image's coordinates. Padding makes the window reach
    past the image, or past an earlier crop. Then only `kept` has pixels, and the rest is `fill`.
    """

    box: Box
    size: tuple[int, int]
    filter: Filter | None
    """None if there is no resize."""
    window: Box
    kept: Box
    fill: tuple[int, int, int] | None = (0, 0, 0)
    """None for a padding that only the libraries can do."""
    flip_rows: bool = False
    flip_columns: bool = False

    @classmethod
    def whole(
        cls,
        height: int,
        width: int,
        size: tuple[int, int] | None = None,
        filter: Filter | None = None,
    ) -> Geometry:
        """All of an image, as it is or resized."""
        window = (0, 0, *(size or (height, width)))
        return cls((0, 0, height, width), window[2:], filter, window, window)

    def narrowed(self) -> Geometry:
        """The same result from a box no larger than what is kept, if there is no resize."""
        top, left, rows, columns = self.kept
        if self.filter is not None or not rows:
            return self
        return self._replace(
            box=(self.box[0] + top, self.box[1] + left, rows, columns),
            size=(rows, columns),
            window=(self.window[0] - top, self.window[1] - left, *self.window[2:]),
            kept=(0, 0, rows, columns),
        )


class Format:
    """A result's layout and values. Without a table, they are the three channels' bytes.

    `table[c, v]` is `(v * scale - mean[c]) / std[c]`, each step in float32, as float32 or float16.
    With no `scale`, it may hold anything. A fourth row, of zeros, adds a channel.
    """

    __slots__ = ("channels", "dtype", "packed", "planar")

    def __init__(
        self,
        *,
        planar: bool,
        table: NDArray[Any] | None = None,
        scale: float = 0,
        mean: Sequence[float] = (0, 0, 0),
        std: Sequence[float] = (1, 1, 1),
    ) -> None:
        self.planar = planar
        self.dtype: np.dtype[Any] = np.dtype(np.uint8) if table is None else table.dtype
        self.channels = 3 if table is None else len(table)
        numbers = np.array([scale, *mean, *std], np.float32).tolist()
        values = b"" if table is None else table.tobytes()
        self.packed = _FORMAT.pack(self.dtype.itemsize, self.channels, planar, *numbers, values)

    def shape(self, geometry: Geometry) -> tuple[int, int, int]:
        _, _, height, width = geometry.window
        return (self.channels, height, width) if self.planar else (height, width, self.channels)

    def fits(self, geometry: Geometry, out: NDArray[Any]) -> bool:
        """Whether the kernel can write to it. Its rows and planes may lie apart."""
        size = self.dtype.itemsize
        within_row = (size,) if self.planar else (self.channels * size, size)
        return (
            (out.shape, out.dtype) == (self.shape(geometry), self.dtype)
            and out.strides[-len(within_row) :] == within_row
            and min(out.strides) >= 0
            and out.flags.aligned
        )


PACKED_BYTES = Format(planar=False)
PLANAR_BYTES = Format(planar=True)
