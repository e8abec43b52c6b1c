"""The end of a chain on the device: normalising, layout, a mix and the output's type."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...base.errors import explain
from ...data.context import Context, Mix, Sample
from ...data.stack import RowError
from ...ops import MixDraw, Normalize, OneOf, Operator
from ...ops.internal import Mixer, Tail, channel_values, uses_globals
from .._stage import mix_valid_rows
from ._device import Transfer
from ._kernels import FINISH, TYPES, pack

_UNCHANGED = Normalize(0, 1, scale=1)
_PAIRS = "\0pairs"  # A field that no sample has.


class DevicePixels(NamedTuple):
    """A batch on the device: (rows, height, width), with or without channels after."""

    address: int
    shape: tuple[int, ...]
    dtype: str


class TailCheck(Operator):
    """Stands in for the tail in a worker, and fails the samples that the tail would fail."""

    uses_globals = False

    def __init__(self, tail: Tail) -> None:
        assert tail.normalize is not None
        self._first: Any = tail.operators[0]
        self._normalize = tail.normalize

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        image = self._first._image(sample)
        statistics(self._normalize, image.shape[2] if image.ndim == 3 else 1)
        # Normalize begins with this conversion, so the kernel needs to know only two types.
        sample["image"] = image if image.dtype == np.uint8 else image.astype(np.float32, copy=False)
        return sample


def statistics(normalize: Normalize, channels: int) -> list[tuple[float, float]]:
    mean = channel_values(normalize.mean, channels, normalize)
    return list(zip(mean, channel_values(normalize.std, channels, normalize), strict=True))


def can_mix(mix: Sequence[Mix]) -> bool:
    """The kernel mixes once, as the built-in operators do."""
    return len(mix) <= 1 and all(map(_is_stock, mix))


def _is_stock(op: Any) -> bool:
    if uses_globals(op):  # Only workers seed those.
        return False
    if isinstance(op, OneOf):
        return type(op).__call__ is OneOf.__call__ and all(map(_is_stock, op.operators))
    kind = type(op)
    return (
        isinstance(op, Mixer)
        and kind.__call__ is Mixer.__call__
        and kind.mix_pixels is Mixer.mix_pixels
    )


@dataclass(frozen=True)
class DeviceEnding:
    """By default it converts to `dtype` and does nothing else."""

    dtype: str
    normalize: Normalize = _UNCHANGED
    planar: bool = False
    mix: Mix | None = None
    value_type: str = "float32"
    """What the transforms give, and so what the CPU would round to before and after mixing."""

    @classmethod
    def of(cls, tail: Tail | None, mix: Sequence[Mix], dtype: str | None) -> DeviceEnding:
        tail = tail or Tail((), None, "hwc")
        normalize = tail.normalize or _UNCHANGED
        given, planar = tail.dtype.name, tail.layout == "chw"
        return cls(dtype or given, normalize, planar, next(iter(mix), None), given)

    def run(
        self,
        transfer: Transfer,
        pixels: DevicePixels,
        fields: dict[str, Any],
        valid: NDArray[np.bool_],
        ctx: Context,
    ) -> dict[str, Any]:
        """`fields` with "image" on the device, and with the labels mixed."""
        rows, height, width, channels = (*pixels.shape, 1)[:4]
        total = channels + self.normalize.zero_channel
        shape: tuple[int, ...] = (total, height, width) if self.planar else (height, width, total)
        if len(pixels.shape) == 3 and total == 1 and not self.planar:
            shape = (height, width)
        mixing = _MixRecorder(shape, self.planar)
        fields = mixing.draw(self.mix, fields, valid, ctx)
        image, address = transfer.result((rows, *shape), self.dtype)
        pairs = fields.pop(_PAIRS, None)
        job = pack(
            FINISH,
            pixels=pixels.address,
            out=address,
            stats=transfer.send(np.array(statistics(self.normalize, channels), np.float32)),
            pairs=transfer.send(_unmixed(rows) if pairs is None else pairs),
            pixel_type=TYPES.index(pixels.dtype),
            value_type=TYPES.index(self.value_type),
            out_type=TYPES.index(self.dtype),
            planar=self.planar,
            rows=rows,
            height=height,
            width=width,
            channels=channels,
            out_channels=total,
            box=mixing.box,
            scale=self.normalize._factor,
            divisor=self.normalize._divisor,
            own_weight=mixing.weight,
            partner_weight=1 - mixing.weight,
        )
        transfer.launch("finish", job, height * width)
        return fields | {"image": image}


def _unmixed(rows: int) -> NDArray[np.int32]:
    return np.arange(rows, dtype=np.int32).repeat(2).reshape(rows, 2)


class _MixRecorder:
    """Runs the operator itself, for its draws and labels, and notes what it does to pixels."""

    def __init__(self, shape: tuple[int, ...], planar: bool) -> None:
        self._shape, self._planar = shape, planar
        self.box, self.weight = [0] * 6, 1.0

    def draw(
        self, op: Any, fields: dict[str, Any], valid: NDArray[np.bool_], ctx: Context
    ) -> dict[str, Any]:
        try:
            while isinstance(op, OneOf):
                op = op.pick(ctx)
            if op is None:
                return fields
            rows = fields | {"image": None, _PAIRS: _unmixed(len(valid))}
            return mix_valid_rows(rows, valid, lambda real: self._mix(op, real, ctx))
        except Exception as error:
            raise RowError(explain(error)) from error

    def _mix(self, op: Mixer, fields: dict[str, Any], ctx: Context) -> dict[str, Any]:
        pairs = fields.pop(_PAIRS)

        def note(images: NDArray[Any], draw: MixDraw) -> None:
            if len(draw.partners) != len(pairs):
                raise RowError(f"{op!r} drew {len(draw.partners)} partners for {len(pairs)} rows")
            pairs[:, 1] = pairs[list(draw.partners), 0]
            self.weight = draw.weight if draw.box is None else 0.0
            self.box = self._spans(draw, op._packed(images))

        spy: Any = copy.copy(op)
        spy.mix_pixels = note
        outline = np.broadcast_to(np.float32(0), (len(pairs), *self._shape))
        return {**spy(fields | {"image": outline}, ctx), "image": None, _PAIRS: pairs}

    def _spans(self, draw: MixDraw, packed: bool) -> list[int]:
        """The box lies on the axes that the operator takes for height and width."""
        spans = [range(side) for side in self._shape]
        if draw.box is not None:
            top, left, height, width = draw.box
            first = len(spans) - 2 - packed
            if first < 0:
                raise RowError("channels_last=True needs images that have a channel axis")
            spans[first] = spans[first][top : top + height]
            spans[first + 1] = spans[first + 1][left : left + width]
        if not self._planar:
            spans = [*(spans[2:] or [range(1)]), *spans[:2]]
        return [edge for span in spans for edge in (span.start, span.stop)]
