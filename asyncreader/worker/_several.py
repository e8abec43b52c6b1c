"""Runs a chain in which a transform may yield any number of samples."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from ..data.context import Context, Sample, Transform
from ..data.several import SEVERAL, SampleList, yields
from ._transform import apply, without_file


class EachSample:
    """The whole chain as one transform, whose result has the list of a record's samples."""

    def __init__(self, chain: Sequence[Transform]) -> None:
        self.operators = list(chain)

    def __call__(self, sample: Sample, ctx: Context) -> Sample | None:
        found = SampleList()
        for given in sample.get(SEVERAL, [sample]):
            data = given.get("data") if "path" in given else None
            for each in self._from(0, given, ctx):
                found.add(without_file(each, data))
        return found.result()

    def _from(self, start: int, sample: Any, ctx: Context) -> Iterator[Sample | None]:
        """None stands for one that was rejected."""
        chain: list[Any] = self.operators
        stop = next((n for n in range(start, len(chain)) if yields(chain[n])), len(chain))
        if (sample := apply(chain[start:stop], sample, ctx)) is None or stop == len(chain):
            yield sample
            return
        with contextlib.closing(chain[stop](sample, ctx)) as yielded:
            for each in yielded:
                taken = SampleList.taken(each, chain[stop])
                yield from [None] if taken is None else self._from(stop + 1, taken, ctx)
