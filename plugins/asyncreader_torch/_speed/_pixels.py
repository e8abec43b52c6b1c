"""Pixels that have not been made yet: a source, and what is to be cut from it."""

from __future__ import annotations

import functools
import io
import weakref
from collections import Counter, deque
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from asyncreader.native import PACKED_BYTES, Format, Geometry, Kernel, kernel

from ._switch import checked_once, originals

Rgb: TypeAlias = NDArray[np.uint8]

UPRIGHT = False, False, False

_MOST_PARTS = 16

_counts = Counter[str]()
_parts: deque[weakref.ref[DeferredPixels]] = deque()
_whole = functools.lru_cache(256)(Geometry.whole)


def count(declined: str) -> None:
    """A file that the kernel takes, or why it does not."""
    _counts[declined] += 1


def take_counts() -> Counter[str] | None:
    if not _counts:
        return None
    taken = _counts.copy()
    _counts.clear()
    return taken


def native() -> Kernel:
    found = kernel()
    assert found is not None  # Or nothing would have been replaced.
    return found


def noise(height: int, width: int) -> Rgb:
    return np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)


def sample_jpegs() -> list[bytes]:
    """With each usual subsampling."""
    files = [io.BytesIO() for _ in range(3)]
    for subsampling, file in enumerate(files):
        Image.fromarray(noise(35, 45)).save(file, "JPEG", subsampling=subsampling)
    return [file.getvalue() for file in files]


def decoded(data: bytes, height: int, width: int, bgr: bool = False) -> Rgb | str:
    """All of a file, or why not."""
    out, whole = np.empty((height, width, 3), np.uint8), Geometry.whole(height, width)
    return native().decode(data, UPRIGHT, bgr, whole, PACKED_BYTES, out) or out


def _by_pillow(data: bytes) -> Rgb:
    with originals():
        return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"))


@checked_once
def decodes_as_pillow() -> bool:
    return all(np.array_equal(decoded(data, 35, 45), _by_pillow(data)) for data in sample_jpegs())


@checked_once
def has_filter(name: str) -> bool:
    return native().has_filter((name, True))


class EncodedFile:
    _latest_uses = [0]  # noqa: RUF012  # Of the file before. The next will have as many.

    def __init__(self, data: bytes, height: int, width: int) -> None:
        self._data, self._size = data, (height, width)
        self._uses = [0]
        self._whole: list[Rgb] = []

    def write(self, geometry: Geometry, format: Format, out: NDArray[Any]) -> Rgb | None:
        """Decodes just what is needed, or else gives the whole image, to be cut from."""
        self._uses[0] += 1
        if not self._whole:
            is_one_view = self._uses[0] == 1 and EncodedFile._latest_uses[0] <= 1
            EncodedFile._latest_uses = self._uses
            if is_one_view:
                if not native().decode(self._data, UPRIGHT, False, geometry, format, out):
                    return None
            elif not isinstance(whole := decoded(self._data, *self._size), str):
                self._whole.append(whole)
            if not self._whole:
                self._whole.append(_by_pillow(self._data))
        return self._whole[0]


class DeferredPixels:
    """They never change, so any number of images may share them."""

    __slots__ = "__weakref__", "_geometry", "_source"

    def __init__(self, source: EncodedFile | Rgb, geometry: Geometry) -> None:
        self._source, self._geometry = source, geometry

    @classmethod
    def of(cls, array: Rgb) -> DeferredPixels:
        """Nothing else may change the array from now on."""
        return cls(array, _whole(*array.shape[:2]))

    @classmethod
    def of_file(cls, data: bytes, height: int, width: int) -> DeferredPixels:
        """Pillow must be certain to decode it without an error."""
        return cls(EncodedFile(data, height, width), _whole(height, width))

    @property
    def size(self) -> tuple[int, int]:
        """As Pillow gives it."""
        return self._geometry.window[3], self._geometry.window[2]

    def cropped(self, left: int, top: int, right: int, bottom: int) -> DeferredPixels:
        box, size, filter, window, _, fill, flip_rows, flip_columns = self._geometry
        first_row = window[0] + (window[2] - bottom if flip_rows else top)
        first_column = window[1] + (window[3] - right if flip_columns else left)
        window = first_row, first_column, bottom - top, right - left
        if filter is None:  # Then no more than that need be decoded.
            box, size = (box[0] + first_row, box[1] + first_column, *window[2:]), window[2:]
            window = (0, 0, *size)
        return self._part(
            Geometry(box, size, filter, window, window, fill, flip_rows, flip_columns)
        )

    def resized(self, width: int, height: int, filter: str) -> DeferredPixels:
        if self._geometry.filter or self._geometry.flip_rows or self._geometry.flip_columns:
            self.array()
        box, whole = self._geometry.box, (0, 0, height, width)
        return self._part(Geometry(box, whole[2:], (filter, True), whole, whole))

    def flipped(self, rows: bool, columns: bool) -> DeferredPixels:
        old = self._geometry
        return self._part(Geometry(*old[:6], old.flip_rows ^ rows, old.flip_columns ^ columns))

    def _part(self, geometry: Geometry) -> DeferredPixels:
        """Only the latest few stay deferred, or each thumbnail in a cache would keep its photo."""
        _parts.append(weakref.ref(part := DeferredPixels(self._source, geometry)))
        if len(_parts) > _MOST_PARTS and (oldest := _parts.popleft()()) is not None:
            oldest.array()
        return part

    def array(self) -> Rgb:
        """To be read only. From now on it is their source."""
        source, geometry = self._source, self._geometry
        if not isinstance(source, EncodedFile) and geometry == _whole(*source.shape[:2]):
            return source
        array = self.fresh_array()
        self._source, self._geometry = array, _whole(*array.shape[:2])
        return array

    def fresh_array(self) -> Rgb:
        out = np.empty((*self.size[::-1], 3), np.uint8)
        if not self.write(PACKED_BYTES, out):
            out[:] = self._by_pillow()
        return out

    def write(self, format: Format, out: NDArray[Any]) -> bool:
        """False if they are too large for the kernel."""
        source, geometry = self._source, self._geometry
        whole = source.write(geometry, format, out) if isinstance(source, EncodedFile) else source
        return whole is None or native().transform(whole, geometry, format, out)

    def _by_pillow(self) -> Rgb:
        source, geometry = self._source, self._geometry
        whole = source._whole[0] if isinstance(source, EncodedFile) else source
        top, left, height, width = geometry.box
        array = whole[top : top + height, left : left + width]
        if geometry.filter is not None:
            filter = Image.Resampling[geometry.filter[0].upper()]
            with originals():
                array = np.asarray(Image.fromarray(array).resize(geometry.size[::-1], filter))
        top, left, height, width = geometry.window
        array = array[top : top + height, left : left + width]
        return array[:: 1 - 2 * geometry.flip_rows, :: 1 - 2 * geometry.flip_columns]
