"""Turns a torchvision transform into a chain whose head and tail are ours, with the same results.

Only exact types count, since a subclass may do anything.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2
from torchvision.transforms._presets import ImageClassification

from asyncreader import ConfigError, ops

from ._photos import Chain, RandomBox, Tail

_FROM_PICTURE = {"ToTensor", "PILToTensor", "ToImage"}
_PIXELWISE = {"ConvertImageDtype", "ToDtype", "Normalize", "ToPureTensor"}
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.float64}  # OpenCV has no int64.


class _Stops(Exception):
    """Why the head ends here."""


def plan(transform: Any, target_transform: Any) -> tuple[Chain | None, str]:
    """The chain, unless nothing can be sped up, and an account of it."""
    listed = list(_flattened(_of_preset(transform)))
    head: list[Any] = []
    count, least, stop = 0, (0, 0), "there are no transforms"
    try:
        for one in listed:
            operators, least = _geometry(one, least)
            head, count = head + operators, count + 1
    except (_Stops, ConfigError) as reason:
        stop = f"the kernel stops at {_name(listed[count])}, as {reason}"
    start, end, tail = _find_tail(listed, count)
    if not head and tail is None:
        return None, stop
    between, after = listed[count:start], listed[end:]
    fast = [*map(_name, listed[:count] + listed[start:end])]
    if between:
        fast = ["decoding", *fast] if head else fast
    else:
        fast, stop = ["decoding", *fast], "" if tail is None else "they are given a tensor"
        if tail is not None:
            tail.transforms = ()  # So that workers need not import torchvision.
        if after and (parts := _box_and_resize(after[0])):
            head, after = [*head, parts[0]], [parts[1], *after[1:]]
            fast.append("the crop of RandomResizedCrop")
    account = f"Sped up: {', '.join(fast)}."
    if between or after:
        account += f" Run as they are: {', '.join(map(_name, between + after))} ({stop})."
    return Chain(head, between, tail, after, target_transform), account


def _box_and_resize(crop: Any) -> tuple[RandomBox, Any] | None:
    """A tensor is resized in another way than a picture, but decoding can still stop at the box."""
    if _kind(crop) != "RandomResizedCrop":
        return None
    try:
        box = RandomBox(ops.RandomResizedCrop(1, scale=crop.scale, ratio=crop.ratio))
    except ConfigError:
        return None
    resize = v2.Resize if isinstance(crop, v2.Transform) else v1.Resize
    return box, resize(crop.size, crop.interpolation, antialias=crop.antialias)


def _name(transform: Any) -> str:
    return str(getattr(transform, "__name__", type(transform).__name__))


def _kind(transform: Any) -> str | None:
    """Its class's name, if it is torchvision's own and nothing has been hooked on to it."""
    kind, own = type(transform), getattr(transform, "__dict__", {})
    if not any(getattr(module, kind.__name__, None) is kind for module in (v1, v2)):
        return None
    hooked = own.get("_forward_hooks") or own.get("_forward_pre_hooks")
    return (
        None if hooked or any(hasattr(kind, n) and callable(own[n]) for n in own) else kind.__name__
    )


def _of_preset(preset: Any) -> Any:
    """What `weights.transforms()` does to a picture."""
    if type(preset) is not ImageClassification:
        return preset
    resize = v1.Resize(preset.resize_size, preset.interpolation)
    crop, normalize = v1.CenterCrop(preset.crop_size), v1.Normalize(preset.mean, preset.std)
    return v1.Compose(
        [resize, crop, v1.PILToTensor(), v1.ConvertImageDtype(torch.float), normalize]
    )


def _flattened(transform: Any) -> Iterator[Any]:
    if _kind(transform) == "Compose":
        for part in transform.transforms:
            yield from _flattened(part)
    elif transform is not None:
        yield transform


def _geometry(transform: Any, least: tuple[int, int]) -> tuple[list[Any], tuple[int, int]]:
    """Our operators for it, and the least height and width that an image can have after it."""
    kind = _kind(transform)
    if kind == "RGB":
        return [], least
    if kind in ("RandomHorizontalFlip", "RandomVerticalFlip"):
        direction = "horizontal" if kind == "RandomHorizontalFlip" else "vertical"
        return [ops.RandomFlip(transform.p, direction=direction)], least
    if kind not in ("Resize", "RandomResizedCrop", "CenterCrop", "RandomCrop"):
        raise _Stops("it has no equal there")
    if getattr(transform, "max_size", None) is not None:
        raise _Stops("it has a max_size")
    given = transform.size if isinstance(transform.size, Sequence) else [transform.size]
    size = given[0], given[-1]
    if kind == "CenterCrop":
        if size[0] > least[0] or size[1] > least[1]:
            raise _Stops("it pads small images, which no resize before it rules out")
        return [ops.CenterCrop(size)], size
    if kind == "RandomCrop":
        return [*_padding(transform), ops.RandomCrop(size)], size
    # A picture is always antialiased, whatever the transform's own `antialias` says.
    filter = getattr(transform.interpolation, "value", transform.interpolation)
    options: dict[str, Any] = {"interpolation": filter, "antialias": True}
    if kind == "RandomResizedCrop":
        options |= {"scale": transform.scale, "ratio": transform.ratio}
        return [ops.RandomResizedCrop(size, **options)], size
    options |= {"short": size[0]} if len(given) == 1 else {"size": size}
    return [ops.Resize(**options)], size


def _padding(crop: Any) -> list[Any]:
    sides = set(crop.padding) if isinstance(crop.padding, Sequence) else {crop.padding or 0}
    if sides == {0} and not crop.pad_if_needed:
        return []
    is_plain = crop.padding_mode == "constant" and type(crop.fill) is int and 0 <= crop.fill < 256
    if crop.pad_if_needed or len(sides) > 1 or not is_plain:
        raise _Stops("it does not pad all sides alike with one grey level")
    return [ops.Pad(margins=sides.pop(), fill=crop.fill)]


def _find_tail(listed: list[Any], first: int) -> tuple[int, int, Tail | None]:
    """Where a picture becomes a tensor, and the transforms after it that treat all pixels alike."""
    kinds = [*map(_kind, listed), None]
    start = next((n for n in range(first, len(listed)) if kinds[n] in _FROM_PICTURE), None)
    if start is not None:
        longest = next(n for n in range(start + 1, len(kinds)) if kinds[n] not in _PIXELWISE)
        for end in range(longest, start, -1):
            if tail := _tabulate(listed[start:end]):
                return start, end, tail
    return len(listed), len(listed), None


def _tabulate(transforms: list[Any]) -> Tail | None:
    """Runs them on every byte, so the table is theirs bit for bit."""
    ramp = np.repeat(np.arange(256, dtype=np.uint8).reshape(16, 16, 1), 3, axis=2)
    value: Any = Image.fromarray(ramp)
    for transform in transforms:
        if np.ndim(getattr(transform, "mean", 0)) > 1 or np.ndim(getattr(transform, "std", 0)) > 1:
            return None  # It has a value for each pixel.
        try:
            value = transform(value)
        except Exception:  # It will be raised again, for a sample.
            return None
    if tuple(value.shape) != (3, 16, 16) or value.element_size() not in _BITS:
        return None
    table = value.detach().contiguous().view(_BITS[value.element_size()]).numpy().reshape(3, 256)
    kind, dtype = type(value), str(value.dtype).removeprefix("torch.")
    is_packed = not value.is_contiguous()
    return Tail(table.copy(), dtype, None if kind is torch.Tensor else kind, is_packed, transforms)
