"""What `check` learns of one sample, in a worker."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from ..base.errors import SampleError
from ..data.context import Context, Sample, Transform
from ..ops.internal import fuse, probe, uses_globals
from ..sources.internal import path_of
from ..worker import apply
from ._objects import draw_every_mask
from ._shards import is_image


class _Image(NamedTuple):
    format: str
    height: int
    width: int
    size: int
    path: str | None
    only_alpha: bool


@dataclass(frozen=True)
class Facts:
    sample: int
    images: Sequence[_Image] = ()
    classes: Sequence[int] = ()
    rejection: str | None = None


class Inspect(ops.Operator):
    """Runs `chain`, if there is one, and decodes strictly each image that it was given."""

    def __init__(self, chain: Sequence[Transform] | None, decode: ops.Decode, size: int) -> None:
        self._chain = None if chain is None else fuse(chain)
        self._decode, self._size = decode, size
        self.uses_globals = any(map(uses_globals, chain or ()))

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if ctx.index == self._size:
            return {"facts": Facts(ctx.index)}
        label = sample.get("label")
        if self._chain is None:
            image = self._image(None, sample, ctx)
            if "masks" in sample:
                draw_every_mask(sample["masks"].for_size((image.height, image.width)))
            classes = (
                np.unique(sample["labels"]).tolist() if "labels" in sample else classes_of(label)
            )
            return {"facts": Facts(ctx.index, [image], classes)}
        files, read = [(None, sample.get("data"))], ctx.read

        def noting(paths: Sequence[Any]) -> list[bytes]:
            contents = read(paths)
            files.extend(zip(paths, contents, strict=True))
            return contents

        ctx.read, ctx.source_size = noting, self._size  # type: ignore[method-assign]
        result = apply(self._chain, sample, ctx)
        # Transforms also read videos and features. They have refused what should be an image.
        images = [self._image(path, {"data": data}, ctx) for path, data in files if is_image(data)]
        if result is None:
            return {"facts": Facts(ctx.index, rejection=ctx._rejection or "rejected")}
        # A class may be a word in the list, which only the transforms turn into a number.
        if isinstance(label, str) and isinstance(result.get("label"), int | np.integer):
            label = result["label"]
        return {"facts": Facts(ctx.index, images, classes_of(label))}

    def _image(self, path: Any, file: Sample, ctx: Context) -> _Image:
        path, data = path_of({"path": path}), file["data"]
        try:
            pixels = self._decode(dict(file), ctx)["image"]
        except SampleError as error:
            note = " (a reader decodes it all the same)" if self._is_tolerated(file, ctx) else ""
            raise SampleError(error.reason + note, path=path) from None
        only_alpha = self._decode.background is None and _is_blank(pixels)
        if only_alpha:
            contrast = 0 if pixels[0, 0].max() > 127 else 255
            composite = copy.copy(self._decode)
            composite.background = contrast, contrast, contrast
            only_alpha = not _is_blank(composite({"data": data}, ctx)["image"])
        return _Image(*probe(data), len(data), path, only_alpha)

    def _is_tolerated(self, file: Sample, ctx: Context) -> bool:
        lenient = copy.copy(self._decode)
        lenient.strict = False
        try:
            lenient(dict(file), ctx)
        except SampleError:
            return False
        return True


def _is_blank(pixels: np.ndarray) -> bool:
    """The middle row settles it for nearly every picture."""
    return all((part == pixels[0, 0]).all() for part in (pixels[len(pixels) // 2], pixels))


def classes_of(label: Any) -> list[int]:
    """Of a class number, or of a row of zeros and ones."""
    if type(label) is int:
        return [label]
    if not isinstance(label, np.ndarray | np.integer):
        return []
    if label.size == 1 and label.dtype.kind in "iu":
        return [int(label.item())]
    row = label[0] if isinstance(label, np.ndarray) and label.ndim == 2 else label
    flags = row.ndim == 1 and np.isin(row, (-1, 0, 1)).all()
    return np.flatnonzero(row == 1).tolist() if flags else []
