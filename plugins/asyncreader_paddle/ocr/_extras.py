"""Extra samples, for the operators that join or paste them.

Asking for a record sends the sample back to the read stage, after which its chain starts
again. So the records are asked for before anything is decoded.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from asyncreader import Context, SampleError, ops

from .._shared.operators import Op, Sample
from ._common import DecodeImage
from ._labels import Open
from ._polygons import DetLabelEncode
from ._samplers import Selection
from ._words import RecConAug

_ROUNDS = 5  # Each asks for twice as many as the last. Then the sample goes on with what it has.


class FetchExtras(Op):
    """Sets "ext_data" for the `chain`. Extras go through `prefix`, and unusable ones are redrawn.

    A bad record is not reported here, since it has a turn of its own in the epoch.
    """

    def __init__(
        self, chain: Sequence[Any], prefix: Sequence[Any], opener: Open, selection: Selection
    ) -> None:
        first, *others = [op for op in chain if hasattr(op, "ext_data_num")]
        self._count = int(first.ext_data_num)
        self._opener, self._selection = opener, selection
        self._prefix = list(prefix)
        if list(map(type, prefix[:2])) == [DecodeImage, DetLabelEncode]:
            self._prefix[:2] = prefix[1], prefix[0]  # The label alone may rule a draw out.
        # Where only RecConAug sees them, its coin is tossed here and it decodes what it reaches.
        ours = all(isinstance(op, Op | ops.Normalize | ops.ToCHW) for op in chain)
        self._lazy = ours and not others and isinstance(first, RecConAug)
        self._chance = 1.0
        if self._lazy:
            self._chance, first.prob = first.prob, 1.0

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        sample["ext_data"] = []
        if self._count > 0 and ctx.rng.random() < self._chance:
            extras = self._usable(self._fetch(self._count, ctx), ctx)
            sample["ext_data"] = extras if self._lazy else list(extras)
        return sample

    def _fetch(self, count: int, ctx: Context) -> list[Sample | SampleError]:
        return ctx.fetch(self._selection.draw(count, ctx.rng))

    def _usable(self, records: list[Sample | SampleError], ctx: Context) -> Iterator[Sample]:
        wanted = self._count
        for attempt in range(_ROUNDS):
            for record in self._fetch(wanted << attempt, ctx) if attempt else records:
                if isinstance(record, dict) and (extra := self._prepare(record, ctx)):
                    yield extra
                    if not (wanted := wanted - 1):
                        return

    def _prepare(self, record: Sample, ctx: Context) -> Sample | None:
        # The sample's own context would hand out its row of the batch.
        apart = Context(ctx.rng.bit_generator.random_raw(), epoch=ctx.epoch, settings=ctx.settings)
        try:
            extra = {**self._opener(record, ctx), "ext_data": []}
            for op in self._prefix:
                result = op(extra, apart)
                if result is None or ("polys" in result and np.shape(result["polys"])[1] != 4):
                    return None
                extra = result
        except Exception:
            return None
        return extra


class DropExtras(Op):
    """Ends a chain that has no KeepKeys."""

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        sample.pop("ext_data", None)
        return sample
