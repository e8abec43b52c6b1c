"""torchvision's way from an image to a tensor, as one look-up of each byte in a table.

The table is made by running the transforms themselves on every byte, so it is theirs bit for bit.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from asyncreader.native import Format

from ._pillow import is_rgb, pixels_of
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

    def tensor(self, pixels: DeferredPixels) -> Any:
        (width, height), is_planar = pixels.size, self.format.planar
        if min(width, height) < 2:  # torch's strides are then others.
            return NotImplemented
        shape = (3, height, width) if is_planar else (height, width, 3)
        nbytes = 3 * height * width * self.format.dtype.itemsize
        if is_planar and _lenders and (memory := _lenders[-1](nbytes)) is not None:
            tensor = torch.from_numpy(out := np.ndarray(shape, self.format.dtype, memory))
            tensor = tensor if tensor.dtype is self.dtype else tensor.view(self.dtype)
        else:
            tensor = torch.empty(shape, dtype=self.dtype, device="cpu")
            # Not `numpy()`, after which a tensor cannot be resized.
            memory = (ctypes.c_ubyte * nbytes).from_address(tensor.data_ptr())
            out = np.ndarray(shape, self.format.dtype, memoryview(memory))
        if not pixels.write(self.format, out):
            return NotImplemented
        tensor = tensor if is_planar else tensor.permute(2, 0, 1)
        return tensor if self.kind is None else tensor.as_subclass(self.kind)


def _table(key: Any, transforms: Sequence[Any]) -> PixelTable | None:
    key = key, torch.get_default_dtype()
    if key not in _tables:
        if len(_tables) >= _MOST_TABLES:
            return None
        _tables[key] = _tabulate(transforms)
    return _tables[key]


def _tabulate(transforms: Sequence[Any]) -> PixelTable | None:
    ramp = np.repeat(np.arange(256, dtype=np.uint8).reshape(8, 32, 1), 3, axis=2)
    value: Any = Image.fromarray(ramp)
    try:
        with originals():
            for transform in transforms:
                value = transform(value)
    except Exception:  # It will be raised again, for the sample.
        return None
    is_planar = value.is_contiguous()
    if value.shape != (3, 8, 32) or not (is_planar or value.permute(1, 2, 0).is_contiguous()):
        return None
    if value.requires_grad or value.element_size() not in _BITS:
        return None
    bits = value.detach().as_subclass(torch.Tensor).contiguous().view(_BITS[value.element_size()])
    format = Format(planar=is_planar, table=bits.numpy().reshape(3, 256))
    return PixelTable(format, value.dtype, None if type(value) is torch.Tensor else type(value))


@replaces(_FUNCTIONS, "to_tensor")
def _to_tensor(original: Any, pic: Any) -> Any:
    is_array = type(pic) is np.ndarray and native().takes(pic) and pic.strides[0] > 0
    if not (is_array or is_rgb(pic)) or (table := _table(original, [original])) is None:
        return NotImplemented
    if is_array and not pic.flags.writeable:  # torch warns of it.
        return NotImplemented
    pixels = DeferredPixels.of(pic) if is_array else pixels_of(pic)
    return NotImplemented if pixels is None else table.tensor(pixels)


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
    if not is_rgb(image) or (settings := _settings(steps[first])) is None:
        return NotImplemented, first
    key = [settings]
    for step in steps[first + 1 :]:
        if type(step).__name__ not in _PIXELWISE or (settings := _settings(step)) is None:
            break
        key.append(settings)
    end = first + len(key)
    table = _table(tuple(key), steps[first:end])
    if table is None or (pixels := pixels_of(image)) is None:
        return NotImplemented, first
    return table.tensor(pixels), end
