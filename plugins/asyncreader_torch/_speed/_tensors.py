"""torchvision's way from an image to a tensor, as one look-up of each byte in a table.

The table is made by running the transforms themselves on every byte, so it is theirs bit for bit.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from asyncreader.native import Format

from ._pillow import pixels_of, plain_mode
from ._pixels import DeferredPixels, native
from ._switch import LIBRARIES, are_stock, for_this_batch, originals, replaces

_FUNCTIONS = "torchvision.transforms.functional"
# Transforms that make a tensor of an image, and those that then treat all its pixels alike.
FROM_IMAGE = {"ToTensor", "PILToTensor", "ToImage", "MaybeToTensor", "MaybePILToTensor"}
_PIXELWISE = {"ConvertImageDtype", "ToDtype", "Normalize", "ToPureTensor"}
_METHODS = "__call__", "forward", "transform", "_transform", "get_params", "make_params"
_SETTINGS = "mean", "std", "inplace", "dtype", "scale"
_USED = "to_tensor pil_to_tensor convert_image_dtype normalize"
_ARRAYS, _NUMBERS = (np.ndarray, torch.Tensor), frozenset({float, int, bool, np.float64})
_BITS = {2: torch.int16, 4: torch.float32}
_MODES = "RGB", "L"
_MOST_TABLES = 64

_lenders: list[Callable[[int], Any]] = []
_tables: dict[Any, PixelTable | None] = {}


@contextlib.contextmanager
def writing_to(lend_row: Callable[[int], Any]) -> Iterator[None]:
    """It is asked for so many bytes of the batch, for a tensor that may well end up there."""
    _lenders.append(lend_row)
    try:
        yield
    finally:
        _lenders.pop()


class PixelTable(NamedTuple):
    format: Format
    dtype: Any
    kind: Any  # The result's class, if it is a subclass of Tensor.
    levels: NDArray[Any] | None  # For a grey image, which NumPy looks up.

    def tensor(self, image: Any) -> Any:
        """Of an array in RGB, or of an image in the table's mode."""
        pixels: DeferredPixels | None = None
        if type(image) is np.ndarray:
            pixels = DeferredPixels.of(image)
        elif self.levels is not None:
            image.load()  # That may change a file's size or mode.
            if image.mode != "L":
                return NotImplemented
        elif (pixels := pixels_of(image, however_few=True)) is None:
            return NotImplemented
        (width, height), channels = (pixels or image).size, self.format.channels
        if min(width, height) < 2:  # torch's strides are then others.
            return NotImplemented
        is_planar = self.format.planar
        tensor, out = self._empty(
            (channels, height, width) if is_planar else (height, width, channels)
        )
        if self.levels is not None:
            self.levels.take(np.frombuffer(image.tobytes(), np.uint8), None, out.ravel(), "wrap")
        elif pixels is None or not pixels.write(self.format, out):
            return NotImplemented
        tensor = tensor if is_planar else tensor.permute(2, 0, 1)
        return tensor if self.kind is None else tensor.as_subclass(self.kind)

    def _empty(self, shape: tuple[int, int, int]) -> tuple[Any, NDArray[Any]]:
        """A tensor, in the batch if possible, and its memory as an array."""
        bits = self.format.dtype
        nbytes = math.prod(shape) * bits.itemsize
        is_contiguous = self.format.planar or self.levels is not None
        if is_contiguous and _lenders and (row := _lenders[-1](nbytes)) is not None:
            tensor = torch.from_numpy(out := np.ndarray(shape, bits, row))
            return tensor if tensor.dtype is self.dtype else tensor.view(self.dtype), out
        tensor = torch.empty(shape, dtype=self.dtype, device="cpu")
        # Not `numpy()`, after which a tensor cannot be resized.
        memory = (ctypes.c_ubyte * nbytes).from_address(tensor.data_ptr())
        return tensor, np.ndarray(shape, bits, memoryview(memory))


def _table(key: Any, transforms: Sequence[Any], mode: str) -> PixelTable | None:
    key = key, mode, torch.get_default_dtype()
    if key not in _tables:
        if len(_tables) >= _MOST_TABLES:
            return None
        _tables[key] = _tabulate(transforms, mode)
    return _tables[key]


def _tabulate(transforms: Sequence[Any], mode: str) -> PixelTable | None:
    try:
        with originals():
            value = Image.frombytes("L", (32, 8), bytes(range(256))).convert(mode)
            value = functools.reduce(lambda value, step: step(value), transforms, value)
    except Exception:  # It will be raised again, for the sample.
        return None
    return _table_of(value, len(mode))


def _table_of(value: Any, channels: int) -> PixelTable | None:
    is_planar = value.stride() == (256, 32, 1)
    is_packed = value.stride() == (1, 32 * channels, channels)
    if value.shape != (channels, 8, 32) or not (is_planar or is_packed):
        return None
    if value.requires_grad or value.element_size() not in _BITS:
        return None
    bits = value.detach().as_subclass(torch.Tensor).contiguous().view(_BITS[value.element_size()])
    table = bits.numpy().reshape(channels, 256)
    kind, levels = type(value), table[0] if channels == 1 else None
    format = Format(planar=is_planar, table=table)
    return PixelTable(format, value.dtype, None if kind is torch.Tensor else kind, levels)


@replaces(_FUNCTIONS, "to_tensor")
def _to_tensor(original: Any, pic: Any) -> Any:
    is_array = type(pic) is np.ndarray and native().takes(pic) and pic.strides[0] > 0
    # torch warns of an array that is not writeable.
    mode = "RGB" if is_array and pic.flags.writeable else plain_mode(pic)
    table = _table(original, [original], mode) if mode in _MODES else None
    return NotImplemented if table is None else table.tensor(pic)


def is_plain_step(step: Any) -> bool:
    """Whether calling it runs its class's code, and no hook."""
    own, shared = vars(step), torch.nn.modules.module
    hooks = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    has_hooks = hooks or shared._global_forward_hooks or shared._global_forward_pre_hooks
    return not has_hooks and own.keys().isdisjoint(_METHODS)


@for_this_batch
def _is_stock_step(kind: Any) -> bool:
    is_known = kind.__module__.partition(".")[0] in LIBRARIES
    return is_known and are_stock(kind, " ".join(_METHODS)) and are_stock(_FUNCTIONS, _USED)


def _settings(step: Any) -> tuple[Any, ...] | None:
    """All that its result depends on, or None if that is not known."""
    if not (_is_stock_step(type(step)) and is_plain_step(step)):
        return None
    settings, own = [type(step)], vars(step)
    for name in _SETTINGS:
        if name not in own:
            continue
        value: Any = own[name]
        if isinstance(value, _ARRAYS):
            value = None if getattr(value, "requires_grad", False) else value.tolist()
        if type(value) in (list, tuple):
            if not _NUMBERS.issuperset(map(type, value)):
                return None  # It may have a value for each pixel.
            value = tuple(value)
        elif type(value) not in _NUMBERS and type(value) is not torch.dtype:
            return None
        settings.append(value)
    return tuple(settings)


def through_table(steps: Sequence[Any], first: int, image: Any) -> tuple[Any, int]:
    """The result of the longest run of steps that has a table, and where that ends."""
    if (mode := plain_mode(image)) not in _MODES or (settings := _settings(steps[first])) is None:
        return NotImplemented, first
    key = [settings]
    for step in steps[first + 1 :]:
        if type(step).__name__ not in _PIXELWISE or (settings := _settings(step)) is None:
            break
        key.append(settings)
    end = first + len(key)
    table = _table(tuple(key), steps[first:end], mode)
    return NotImplemented if table is None else table.tensor(image), end
