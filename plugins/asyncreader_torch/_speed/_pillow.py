"""Lets Pillow's images put off their decoding, and note crops, a resize and flips until then.

Such an image is of Pillow's own class, but lacks the attribute that holds its pixels, the *core*.
Whatever asks for that makes them, so all that is not replaced here works as it always does.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, JpegImagePlugin

from ._pixels import DeferredPixels, Rgb, has_filter, noise
from ._switch import REPLACEMENTS, Replacement, depends_on_replacements, originals, replaces

_CORE = "_im" if "_im" in vars(Image.Image()) else "im"
_PIXELS = "_deferred_pixels"
_ONE_PIXEL = {mode: Image.new(mode, (1, 1)).im for mode in ("RGB", "L")}
_FILTERS = {int(filter): filter.name.lower() for filter in Image.Resampling} | {None: "bicubic"}
_FLIPS = {0: (False, True), 1: (True, False), 3: (True, True)}  # By `Image.Transpose`.
_LEAST_PIXELS = 64 * 64  # Taking fewer out of Pillow costs more than the kernel saves.
_LONGEST_SIDE = 1 << 14


class _MadeOnDemand:
    """Python asks this only for an image that has no core."""

    def __get__(self, image: Any, _: Any = None) -> Any:
        return self if image is None else _core_of(image)


def _core_of(image: Any) -> Any:
    attributes = vars(image)
    if (pixels := attributes.get(_PIXELS)) is not None and _CORE not in attributes:
        array = pixels.array()
        with originals():
            made = Image.fromarray(array)
            made = made if image.mode == "RGB" else made.getchannel(0)
        attributes.setdefault(_CORE, made.im)
    attributes.pop(_PIXELS, None)
    try:
        return attributes[_CORE]
    except KeyError:
        raise AttributeError(_CORE) from None


REPLACEMENTS.append(Replacement("PIL.Image", f"Image.{_CORE}", lambda _: _MadeOnDemand()))


def _defer(image: Any, pixels: DeferredPixels) -> Any:
    vars(image)[_PIXELS] = pixels
    del vars(image)[_CORE]
    depends_on_replacements(image, _core_of)
    return image


def _deferred(image: Any) -> DeferredPixels | None:
    attributes = vars(image)
    return None if _CORE in attributes else attributes.get(_PIXELS)


def has_pixels(image: Any) -> bool:
    """Made, or deferred."""
    return vars(image).get(_CORE, True) is not None


def stand_in(image: Any) -> Any:
    """One pixel with its mode and `info`, which shows what an operation does with the `info`."""
    return image._new(_ONE_PIXEL[image.mode])


def with_pixels(new: Any, pixels: DeferredPixels) -> Any:
    new._size = pixels.size
    return _defer(new, pixels)


def is_rgb(image: Any) -> bool:
    """And of one of Pillow's own classes, whose methods are known."""
    is_pillows = isinstance(image, Image.Image) and type(image).__module__.startswith("PIL.")
    return is_pillows and image.mode == "RGB" and image.palette is None


def pixels_of(image: Any, *, only_deferred: bool = False) -> DeferredPixels | None:
    """An RGB image's, as they are now. It is loaded, as Pillow's operations would load it."""
    if not is_rgb(image):
        return None
    if (pixels := _deferred(image)) is None:
        image.load()
        pixels = _deferred(image)
    if pixels or only_deferred or not is_rgb(image):
        return pixels
    if image.width * image.height < _LEAST_PIXELS or max(image.size) > _LONGEST_SIDE:
        return None
    return DeferredPixels.of(np.frombuffer(image.tobytes(), np.uint8).reshape(*image.size[::-1], 3))


class _PixelAccess:
    """What `load` returns. Nearly every caller drops it."""

    def __init__(self, image: Any) -> None:
        self._image, self._real = image, None

    def _access(self) -> Any:
        if self._real is None:
            _core_of(self._image)
            self._real = self._image.load()
        return self._real

    def __getitem__(self, place: Any) -> Any:
        return self._access()[place]

    def __setitem__(self, place: Any, colour: Any) -> None:
        self._access()[place] = colour

    def __getattr__(self, name: str) -> Any:
        return getattr(self._access(), name)


@replaces("PIL.Image", "Image.load")
def load(_: Any, self: Any) -> Any:
    return NotImplemented if _deferred(self) is None else _PixelAccess(self)


def _derived(
    image: Any, change: Callable[[DeferredPixels], DeferredPixels], *, only_deferred: bool = True
) -> Any:
    pixels = pixels_of(image, only_deferred=only_deferred)
    return NotImplemented if pixels is None else with_pixels(stand_in(image), change(pixels))


@replaces("PIL.Image", "Image.copy")
def _copy(_: Any, self: Any) -> Any:
    return _derived(self, lambda pixels: pixels)


@replaces("PIL.Image", "Image.convert")
def _convert(original: Any, self: Any, mode: Any = None) -> Any:
    if type(mode) is not str or mode != "RGB":
        return NotImplemented
    if self.mode != "L" or type(self) is not JpegImagePlugin.JpegImageFile:
        return _derived(self, lambda pixels: pixels)
    self.load()
    pixels = _deferred(self)
    return with_pixels(original(stand_in(self), mode), pixels) if pixels else NotImplemented


def is_number(value: Any, most: float) -> bool:
    return isinstance(value, int | float) and abs(value) <= most


def image_of(array: Rgb, info: dict[Any, Any]) -> Any:
    image = with_pixels(Image.new("RGB", (1, 1)), DeferredPixels.of(array))
    image.info = info
    return image


def agree(ours: Callable[[Rgb, Any], Any], theirs: Callable[[Any, Any], Any], *cases: Any) -> bool:
    """On noise of few levels, where exact results are often whole numbers, and on any."""
    image = np.concatenate([noise(24, 40) // 64 * 75, noise(24, 40)])
    picture = Image.fromarray(image)
    return all(np.array_equal(ours(image, case), theirs(picture, case)) for case in cases)


def integers(values: Any, how_many: int) -> list[int] | None:
    if type(values) not in (tuple, list) or len(values) != how_many:
        return None
    are_whole = all(type(value) is int or isinstance(value, np.integer) for value in values)
    return [*map(int, values)] if are_whole else None


@replaces("PIL.Image", "Image.crop")
def _crop(_: Any, self: Any, box: Any = None) -> Any:
    if (corners := integers(box, 4)) is None:
        return NotImplemented
    left, top, right, bottom = corners
    is_inside = 0 <= left < right <= self.width and 0 <= top < bottom <= self.height
    most = Image.MAX_IMAGE_PIXELS
    if not is_inside or (most is not None and (right - left) * (bottom - top) > most):
        return NotImplemented
    return _derived(self, lambda pixels: pixels.cropped(*corners))


@replaces("PIL.Image", "Image.resize")
def _resize(
    _: Any, self: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> Any:
    sides = integers(size, 2)
    filter = _FILTERS.get(resample) if resample is None or isinstance(resample, int) else None
    if box is not None or reducing_gap is not None or sides is None or filter is None:
        return NotImplemented
    width, height = sides
    if (width, height) == self.size:
        return _derived(self, lambda pixels: pixels)
    if not (0 < min(sides) <= max(sides) <= _LONGEST_SIDE and has_filter(filter)):
        return NotImplemented
    return _derived(self, lambda pixels: pixels.resized(width, height, filter), only_deferred=False)


@replaces("PIL.Image", "Image.transpose")
def _transpose(_: Any, self: Any, method: Any) -> Any:
    if not isinstance(method, int) or method not in _FLIPS:
        return NotImplemented
    return _derived(self, lambda pixels: pixels.flipped(*_FLIPS[method]))


@replaces("PIL.Image", "Image.__array_interface__")
def _array_interface(_: Any, self: Any) -> Any:
    if (pixels := pixels_of(self, only_deferred=True)) is None:
        return NotImplemented
    array = pixels.fresh_array()
    return {"version": 3, "data": array.data.toreadonly(), "shape": array.shape, "typestr": "|u1"}
