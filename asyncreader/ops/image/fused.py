"""One step that does the work of several adjacent operators.

It makes the same draws in the same order and gives the same bits. It saves the pixels that a crop
would throw away, and the arrays between the operators.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ... import native
from ...base.arrays import Array
from ...data.context import Context, Sample
from ...native import PACKED_BYTES, PLANAR_BYTES, Format, Geometry
from ..base.builtin import ImageOperator, size_of
from ..base.eraser import Eraser
from ..base.left_behind import refuse_targets, targets_in
from ..base.operator import Operator, is_deterministic, uses_globals
from .decode import Decode, Encoded
from .geometry_run import GeometryRun, group_geometry
from .render import render
from .tensor import Normalize, ToCHW


class Fused(Operator):
    """[Decode, geometry], any image operators, [geometry], [Normalize, erasing, ToCHW]

    Each end is one call of the native kernel. With nothing between them, both are the same call.
    """

    deterministic = True
    field = "image"

    def __init__(self, operators: Sequence[Any]) -> None:
        self.operators = tuple(operators)
        self.deterministic = all(map(is_deterministic, operators))
        self.uses_globals = any(map(uses_globals, operators))
        self._mover = next((op for op in operators if getattr(op, "_moves", False)), None)
        rest = list(operators)
        self._decode: Decode | None = rest.pop(0) if isinstance(rest[0], Decode) else None

        at = next((i for i, op in enumerate(rest) if isinstance(op, Normalize | ToCHW)), len(rest))
        ending = rest[at:]
        self._normalize = next((op for op in ending if isinstance(op, Normalize)), None)
        self._to_chw = next((op for op in ending if isinstance(op, ToCHW)), None)
        self._erasings = [op for op in ending if isinstance(op, Eraser)]
        self._planar = self._to_chw is not None
        self._format: Format | None = PLANAR_BYTES if self._planar else PACKED_BYTES
        if self._normalize is not None:
            self._format = self._normalize._format(self._planar)

        self._middle = group_geometry(rest[:at])
        self._first = self._take_run(0) if self._decode else GeometryRun()
        self._one_call = not self._middle and self._format is not None
        self._last = self._first if self._one_call else self._take_run(-1)
        self.is_one_call = (self._one_call or self._decode is None) and not (
            self._middle or self._erasings or self._format is None
        )

    def __repr__(self) -> str:
        return " + ".join(map(repr, self.operators))

    def _take_run(self, end: int) -> GeometryRun:
        found = self._middle and isinstance(self._middle[end], GeometryRun)
        return self._middle.pop(end) if found else GeometryRun()

    def _size(self, sample: Sample) -> tuple[int, int]:
        if self._decode is None:
            return size_of(self.operators[0]._image(sample).shape)
        return Encoded(self._decode, sample).size

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        if self._mover is not None and getattr(ctx, "_targets", None) is None:
            refuse_targets(self._mover, sample, lambda: self._size(sample))
        if self._decode is None:
            image = self._rest(self.operators[0]._image(sample), ctx)
        elif self._one_call:
            assert self._format is not None
            image, left_to_do = self._decode._read(sample, ctx, self._first, self._format, ctx)
            if left_to_do is not None:
                image = self._finish(image, left_to_do, ctx)
        else:
            image, left_to_do = self._decode._read(sample, ctx, self._first, PACKED_BYTES, None)
            if left_to_do is not None:
                image = self._first.apply(image, left_to_do)
            image = self._rest(image, ctx)
        for erasing in self._erasings:
            erasing._in_place(image, self._planar, ctx)
        sample["image"] = image
        return sample

    def prepare(
        self, sample: Sample, file: Array | None, ctx: Context, out: Array
    ) -> Callable[[], int] | None:
        """Makes the draws of a step that `is_one_call`, for a JPEG's bytes or the sample's image.

        The result fills `out` and returns 0. If it does not, or if there is none, the step must
        be called in the usual way, with new draws.
        """
        kernel, format, decode = native.kernel(), self._format, self._decode
        if kernel is None or format is None or "original" in sample:
            return None
        if decode is None:
            source = sample["image"]
            if not kernel.takes(source) or targets_in(sample, lambda: source.shape[:2]):
                return None
            height, width, _ = source.shape
        elif file is not None and (found := decode._upright_jpeg(kernel, file, ctx)):
            source, (height, width, turn) = file, found
        else:
            return None
        geometry = self._last.draw(height, width, ctx)
        fits = out.shape == format.shape(geometry) and out.dtype == format.dtype
        if not (fits and kernel.can_do(geometry)):
            return None
        if decode is None:
            return kernel.transforming(source, geometry, format, out)
        return kernel.decoding(source, turn, decode.order == "bgr", geometry, format, out)

    def _rest(self, image: Array, ctx: Context) -> Array:
        for step in self._middle:
            image = step._pixels(image, ctx)
        return self._finish(image, self._last.draw(image.shape[0], image.shape[1], ctx), ctx)

    def _finish(self, image: Array, geometry: Geometry, ctx: Context) -> Array:
        result = render(image, geometry, self._format, ctx)
        if result is not None:
            return result
        image = self._last.apply(image, geometry)
        if self._normalize is not None:
            return self._normalize._run(image, False, self._planar, ctx)
        return image if self._to_chw is None else self._to_chw._pixels(image, ctx)


def runs_of(transforms: Sequence[Any]) -> list[list[Any]]:
    """The same transforms, in groups that can each be one step."""
    runs: list[list[Any]] = []
    for op in transforms:
        if runs and _continues(runs[-1], op):
            runs[-1].append(op)
        else:
            runs.append([op])
    return runs


def _continues(run: list[Any], op: Any) -> bool:
    if not stock(op) or not (stock(run[0], Decode) or (stock(run[0]) and _takes_hwc(run[0]))):
        return False
    transposed = any(isinstance(step, ToCHW) for step in run)
    if op._channels_first != transposed:
        return False
    if any(isinstance(step, Normalize) for step in run):
        return isinstance(op, Eraser | ToCHW)
    return isinstance(op, Normalize) or not transposed


def _takes_hwc(op: Any) -> bool:
    return not op._channels_first


def stock(op: object, kind: type | tuple[type, ...] = ImageOperator) -> bool:
    """Whether calling `op` does just what the built-in class does."""
    return isinstance(op, kind) and type(op).__call__ in (ImageOperator.__call__, Decode.__call__)
