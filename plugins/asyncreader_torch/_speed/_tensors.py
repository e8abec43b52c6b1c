"""torchvision's way from an image to a tensor, as one look-up of each byte in a table.

The table is made by running the transforms themselves on every byte, so it is theirs bit for bit.
"""

from __future__ import annotations

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from asyncreader.native import Format

from ._pillow import is_rgb, pixels_of
from ._pixels import DeferredPixels, native
from ._switch import is_stock, originals, replaces

_FUNCTIONS = "torchvision.transforms.functional"
# Transforms that make a tensor of an image, and those that then treat all its pixels alike.
_FROM_IMAGE = {"ToTensor", "PILToTensor", "ToImage", "MaybeToTensor", "MaybePILToTensor"}
_PIXELWISE = {"ConvertImageDtype", "ToDtype", "Normalize", "ToPureTensor"}
_METHODS = "__call__", "forward", "transform", "_transform"
_SETTINGS = "mean", "std", "inplace", "dtype", "scale"
_USED_FUNCTIONS = "to_tensor", "pil_to_tensor", "convert_image_dtype", "normalize"
_PACKAGES = "torch", "torchvision", "timm", "asyncreader_torch"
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
            tensor = torch.frombuffer(memory, dtype=self.dtype).view(shape)
        else:
            tensor = torch.empty(shape, dtype=self.dtype, device="cpu")
            # Not `numpy()`, after which a tensor cannot be resized.
            memory = (ctypes.c_ubyte * nbytes).from_address(tensor.data_ptr())
        if not pixels.write(self.format, np.ndarray(shape, self.format.dtype, memory)):
            return NotImplemented
        tensor = tensor if is_planar else tensor.permute(2, 0, 1)
        return tensor if self.kind is None else tensor.as_subclass(self.kind)


def _table(key: Any, transforms: Sequence[Any], functions: Sequence[Any]) -> PixelTable | None:
    key = key, torch.get_default_dtype()
    if key not in _tables:
        if len(_tables) >= _MOST_TABLES:
            return None
        are_stock = all(one is None or is_stock(one, *_PACKAGES) for one in functions)
        _tables[key] = _tabulate(transforms) if are_stock else None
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
    if not (is_array or is_rgb(pic)) or (table := _table(original, [original], ())) is None:
        return NotImplemented
    if is_array and not pic.flags.writeable:  # torch warns of it.
        return NotImplemented
    pixels = DeferredPixels.of(pic) if is_array else pixels_of(pic)
    return NotImplemented if pixels is None else table.tensor(pixels)


def _settings(transform: Any) -> tuple[Any, ...] | None:
    """All that its result depends on, or None if that is not known."""
    kind, own = type(transform), vars(transform)
    if kind.__module__.partition(".")[0] not in _PACKAGES or not own.keys().isdisjoint(_METHODS):
        return None
    if own.get("_forward_hooks") or own.get("_forward_pre_hooks"):
        return None
    settings = []
    for name in own.keys() & _SETTINGS:
        value = own[name]
        if isinstance(value, torch.Tensor | np.ndarray):
            value = None if getattr(value, "requires_grad", False) else value.tolist()
        if type(value) in (list, tuple):
            if not all(isinstance(number, int | float) for number in value):
                return None  # It may have a value for each pixel.
            value = tuple(value)
        elif not isinstance(value, int | float | torch.dtype):
            return None
        settings.append((name, value))
    return kind, frozenset(settings)


def _through_table(steps: Sequence[Any], first: int, image: Any) -> tuple[Any, int]:
    """The result of the longest run of steps that has a table, and where that ends."""
    hooks = torch.nn.modules.module
    if not is_rgb(image) or hooks._global_forward_hooks or hooks._global_forward_pre_hooks:
        return NotImplemented, first
    key = [_settings(steps[first])]
    for step in steps[first + 1 :]:
        if type(step).__name__ not in _PIXELWISE or (settings := _settings(step)) is None:
            break
        key.append(settings)
    run = steps[first : first + len(key)]
    functions = [getattr(type(step), name, None) for step in run for name in _METHODS]
    functions += [getattr(sys.modules[_FUNCTIONS], name) for name in _USED_FUNCTIONS]
    table = None if key[0] is None else _table((*key, *functions), run, functions)
    if table is None or (pixels := pixels_of(image)) is None:
        return NotImplemented, first
    return table.tensor(pixels), first + len(run)


def _composed(steps: Any, value: Any) -> Any:
    if type(steps) not in (list, tuple):
        return NotImplemented
    at = 0
    while at < len(steps):
        if type(steps[at]).__name__ in _FROM_IMAGE:
            tensor, end = _through_table(steps, at, value)
            if tensor is not NotImplemented:
                value, at = tensor, end
                continue
        value, at = steps[at](value), at + 1
    return value


@replaces("torchvision.transforms.transforms", "Compose.__call__")
def _compose(_: Any, self: Any, img: Any) -> Any:
    return _composed(self.transforms, img)


@replaces("torchvision.transforms.v2._container", "Compose.forward")
def _compose_v2(_: Any, self: Any, inputs: Any) -> Any:
    return _composed(self.transforms, inputs) if self.transforms else NotImplemented
