"""The operators that several dialects have, and running operators outside a reader."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from asyncreader import Context, SampleError, ops

Array: TypeAlias = NDArray[Any]
Box: TypeAlias = tuple[int, int, int, int]  # Top, left, height, width.
Sample: TypeAlias = dict[str, Any]

_PROVIDERS = dict.fromkeys(("polys", "ignore_tags", "texts"), "DetLabelEncode")


class Op(ops.Operator):
    """Never writes to a sample's arrays, which may be the caller's or the cache's."""

    uses_globals = False

    def __repr__(self) -> str:
        return type(self).__name__

    def field(self, sample: Sample, name: str) -> Any:
        if name not in sample:
            hint = f" Put {_PROVIDERS[name]} before it." if name in _PROVIDERS else ""
            raise SampleError(f"{self!r} needs {name!r}, but the sample has {list(sample)}.{hint}")
        return sample[name]

    def text(self, sample: Sample) -> str:
        label = self.field(sample, "label")
        if not isinstance(label, str):
            raise SampleError(
                f"{self!r} needs the label as text, not {type(label).__name__}. "
                "Put it before any other label encoder."
            )
        return label

    def image(self, sample: Sample) -> Array:
        image = self.field(sample, "image")
        if not isinstance(image, np.ndarray):
            raise SampleError(
                f"{self!r} needs pixels, not {type(image).__name__}. Put DecodeImage before it."
            )
        if image.ndim != 3 or image.shape[2] != 3 or image.dtype != np.uint8 or not image.size:
            raise SampleError(
                f"{self!r} needs uint8 of shape (height, width, 3), not {image.dtype} of shape "
                f"{image.shape}. Put it before NormalizeImage and ToCHWImage."
            )
        return image


class DeterministicOp(Op):
    deterministic = True


class KeepKeys(DeterministicOp):
    """Drops the other fields. The drop-ins make the list, since a reader's samples are dicts."""

    def __init__(self, keys: Iterable[str]) -> None:
        self.keys = tuple(keys)

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        return {key: self.field(sample, key) for key in self.keys}


class CropImage(ops.CenterCrop):
    """Rounds half of an odd margin down."""

    deterministic = True
    uses_globals = False

    def box(self, height: int, width: int, ctx: Context) -> Box:
        _, _, rows, columns = super().box(height, width, ctx)
        return (height - rows) // 2, (width - columns) // 2, rows, columns


def run_operators(
    sample: Mapping[str, Any], operators: Iterable[Callable[..., Any]] | None, **context: Any
) -> Sample | None:
    """Runs them on a copy of the dict, with fresh random draws. None: one rejected the sample."""
    ctx = Context(secrets.randbits(128), **context)
    result: Sample | None = dict(sample)
    for operator in operators or ():
        result = operator(result, ctx)
        if result is None:
            break
    return result
