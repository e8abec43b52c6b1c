"""Keeps shared memory, which is reused, away from code that could go on referring to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..data.context import Context, Sample, Transform
from ..ops import Operator
from ..ops.internal import may_keep


class _Detach(Operator):
    """Operators replace fields in place, and the transform before may have kept the dict."""

    uses_globals = False

    def __call__(self, sample: Sample, ctx: Context) -> Sample:
        return sample.copy()


class Lend(Operator):
    uses_globals = False

    def __call__(self, sample: Sample, ctx: Any) -> Sample:
        ctx._lends = True
        return sample


def guarded(chain: Sequence[Transform], *, is_last: bool = True) -> list[Transform]:
    """The chain as a worker runs it.

    If it `is_last` for its sample, the operators after its last foreign one write straight into
    the batch.
    """
    steps: list[Transform] = []
    ours_from = 0
    for op in chain:
        steps.append(op)
        if may_keep(op):
            steps.append(_Detach())
            ours_from = len(steps)
    if is_last and ours_from < len(steps):
        steps.insert(ours_from, Lend())
    return steps
