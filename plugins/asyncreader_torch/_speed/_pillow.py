"""Lets Pillow's images put off their decoding, and note crops, a resize and flips until then.

Such an image is of Pillow's own class, but lacks the attribute that holds its pixels, the *core*.
Whatever asks for that makes them, so all that is not replaced here works as it always does.
"""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from PIL import Image

from ._pixels import DeferredPixels, Rgb, has_filter, noise
from ._switch import (
    REPLACEMENTS,
    Replacement,
    are_stock,
    depends_on_replacements,
    for_this_batch,
    originals,
    replaces,
)

Corners: TypeAlias = tuple[int, int, int, int]

_CORE = "_im" if "_im" in vars(Image.Image()) else "im"
_PIXELS, _FILE = "_deferred_pixels", "_deferred_file"
_ONE_PIXEL = {mode: Image.new(mode, (1, 1)).im for mode in ("RGB", "L", "RGBA", "LA", "P", "1")}
_BLANK = Image.new("RGB", (1, 1))
_FILTERS = {int(filter): filter.name.lower() for filter in Image.Resampling} | {None: "bicubic"}
_FLIPS = {0: (False, True), 1: (True, False), 3: (True, True)}  # By `Image.Transpose`.
_INTEGERS = frozenset({int, np.int64, np.int32})
_LEAST_PIXELS = 64 * 64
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
            samples = array if image.mode == "RGB" else array[..., 0]
            made = Image.frombytes(image.mode, pixels.size, np.ascontiguousarray(samples).data)
        attributes.setdefault(_CORE, made.im)
    elif (data := attributes.get(_FILE)) is not None and _CORE not in attributes:
        with originals():
            (made := type(image)(io.BytesIO(data))).load()
        attributes.setdefault(_CORE, made.im)
    attributes.pop(_PIXELS, None)
    attributes.pop(_FILE, None)
    try:
        return attributes[_CORE]
    except KeyError:
        raise AttributeError(_CORE) from None


REPLACEMENTS.append(Replacement("PIL.Image", f"Image.{_CORE}", lambda _: _MadeOnDemand()))


def _defer(image: Any, name: str, source: Any) -> Any:
    attributes = vars(image)
    attributes[name] = source
    del attributes[_CORE]
    depends_on_replacements(image, _core_of)
    return image


def left_to_pillow(image: Any, data: bytes) -> None:
    """For a file's image that counts as loaded. Pillow decodes it if its pixels are ever needed."""
    _defer(image, _FILE, data)


def deferred(image: Any) -> DeferredPixels | None:
    attributes = vars(image)
    return None if _CORE in attributes else attributes.get(_PIXELS)


def _is_made(image: Any) -> bool:
    return vars(image).get(_CORE) is not None


def has_pixels(image: Any) -> bool:
    """Made, or deferred."""
    return vars(image).get(_CORE, True) is not None


def stand_in(image: Any) -> Any:
    """One pixel with its mode and `info`, which shows what an operation does with the `info`."""
    return image._new(_ONE_PIXEL[image.mode])


def with_pixels(new: Any, pixels: DeferredPixels) -> Any:
    new._size = pixels.size
    return _defer(new, _PIXELS, pixels)


def is_rgb(image: Any) -> bool:
    return plain_mode(image) == "RGB"


def plain_mode(image: Any) -> str | None:
    """None with a palette, or for a class that is not Pillow's, whose methods are not known."""
    kind = type(image)
    is_pillows = kind is Image.Image or (
        kind.__module__.startswith("PIL.") and isinstance(image, Image.Image)
    )
    return image.mode if is_pillows and image.palette is None else None


def is_small(image: Any) -> bool:
    """Then the way to the kernel and back costs more than it saves."""
    width, height = image.size
    return bool(width * height < _LEAST_PIXELS)


def pixels_of(
    image: Any, *, only_deferred: bool = False, however_few: bool = False
) -> DeferredPixels | None:
    """An RGB image's, as they are now. It is loaded, as Pillow's operations would load it."""
    if not is_rgb(image):
        return None
    if (pixels := deferred(image)) is None:
        image.load()
        pixels = deferred(image)
    if pixels or only_deferred or not is_rgb(image):
        return pixels
    if (is_small(image) and not however_few) or max(image.size) > _LONGEST_SIDE:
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
    attributes = vars(self)
    return (
        _PixelAccess(self) if _PIXELS in attributes and _CORE not in attributes else NotImplemented
    )


def derived(
    image: Any, change: Callable[[DeferredPixels], DeferredPixels], *, only_deferred: bool = True
) -> Any:
    if only_deferred and _is_made(image):
        return NotImplemented
    pixels = pixels_of(image, only_deferred=only_deferred)
    return NotImplemented if pixels is None else with_pixels(stand_in(image), change(pixels))


@replaces("PIL.Image", "Image.copy")
def _copy(_: Any, self: Any) -> Any:
    return derived(self, lambda pixels: pixels)


def is_number(value: Any, most: float) -> bool:
    return isinstance(value, int | float) and abs(value) <= most


def image_of(pixels: DeferredPixels | Rgb, info: dict[Any, Any]) -> Any:
    vars(image := object.__new__(Image.Image)).update(vars(_BLANK), info=info)
    is_deferred = isinstance(pixels, DeferredPixels)
    return with_pixels(image, pixels if is_deferred else DeferredPixels.of(pixels))  # type: ignore[arg-type]


def agree(ours: Callable[[Rgb, Any], Any], theirs: Callable[[Any, Any], Any], *cases: Any) -> bool:
    """On noise of few levels, where exact results are often whole numbers, and on any."""
    image = np.concatenate([noise(24, 40) // 64 * 75, noise(24, 40)])
    picture = Image.fromarray(image)
    return all(np.array_equal(ours(image, case), theirs(picture, case)) for case in cases)


def integers(values: Any, how_many: int) -> list[int] | None:
    if type(values) not in (tuple, list) or len(values) != how_many:
        return None
    return [*map(int, values)] if _INTEGERS.issuperset(map(type, values)) else None


def is_within_limit(width: int, height: int) -> bool:
    """Or Pillow would warn of a decompression bomb."""
    return Image.MAX_IMAGE_PIXELS is None or width * height <= Image.MAX_IMAGE_PIXELS


def _can_resize(sides: Sequence[int], filter: str) -> bool:
    return 0 < min(sides) <= max(sides) <= _LONGEST_SIDE and has_filter(filter)


@replaces("PIL.Image", "Image.crop")
def _crop(_: Any, self: Any, box: Any = None) -> Any:
    if _is_made(self) or (corners := integers(box, 4)) is None:
        return NotImplemented
    left, top, right, bottom = corners
    is_inside = 0 <= left < right <= self.width and 0 <= top < bottom <= self.height
    if not (is_inside and is_within_limit(right - left, bottom - top)):
        return NotImplemented
    return derived(self, lambda pixels: pixels.cropped(*corners))


@replaces("PIL.Image", "Image.resize")
def _resize(
    _: Any, self: Any, size: Any, resample: Any = None, box: Any = None, reducing_gap: Any = None
) -> Any:
    if self.mode != "RGB":
        return NotImplemented
    sides = integers(size, 2)
    filter = _FILTERS.get(resample) if resample is None or isinstance(resample, int) else None
    if box is not None or reducing_gap is not None or sides is None or filter is None:
        return NotImplemented
    width, height = sides
    if (width, height) == self.size:
        return derived(self, lambda pixels: pixels)
    if not _can_resize(sides, filter):
        return NotImplemented
    return derived(self, lambda pixels: pixels.resized(width, height, filter), only_deferred=False)


def crop_and_resize(image: Any, corners: Corners, size: tuple[int, int], filter: Any) -> Any:
    """As the two calls, for a box within an RGB image, but with no image between them."""
    pixels, name = deferred(image), _FILTERS[filter]
    width, height = corners[2] - corners[0], corners[3] - corners[1]
    if (
        pixels is None
        or not (width and height and is_within_limit(width, height))
        or not (_can_resize(size, name) and size != (width, height) and _crops_as_ever())
    ):
        return image.crop(corners).resize(size, filter)
    return with_pixels(stand_in(image), pixels.cropped(*corners).resized(*size, name))


@for_this_batch
def _crops_as_ever() -> bool:
    return are_stock(Image.Image, "crop resize")


@replaces("PIL.Image", "Image.transpose")
def _transpose(_: Any, self: Any, method: Any) -> Any:
    if not isinstance(method, int) or method not in _FLIPS:
        return NotImplemented
    return derived(self, lambda pixels: pixels.flipped(*_FLIPS[method]))


@replaces("PIL.Image", "Image.__array_interface__")
def _array_interface(_: Any, self: Any) -> Any:
    if _is_made(self) or (pixels := pixels_of(self, only_deferred=True)) is None:
        return NotImplemented
    array = pixels.fresh_array()
    return {"version": 3, "data": array.data.toreadonly(), "shape": array.shape, "typestr": "|u1"}
