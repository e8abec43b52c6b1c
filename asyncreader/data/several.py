"""Steps that yield. Under them, a row's one field is the list of its record's samples."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from ..base.errors import SampleError
from .async_step import Async, is_of_kind
from .context import Sample
from .values import PLAIN, as_array, owned

SEVERAL = "\0samples"

_MOST_SAMPLES, _MOST_BYTES = 100_000, 1 << 30


def yields(op: Any) -> bool:
    op = op.function if isinstance(op, Async) else op
    return is_of_kind(op, inspect.isgeneratorfunction) or is_of_kind(op, inspect.isasyncgenfunction)


class SampleList:
    """What has become of one record. It is bounded, since a step may yield without end."""

    def __init__(self) -> None:
        self._samples: list[Sample] = []
        self._count = self._nbytes = 0

    @staticmethod
    def taken(sample: Any, op: object) -> Sample | None:
        """A copy, since the step may fill the same dict or array again."""
        if sample is None:
            return None
        if not isinstance(sample, Mapping):
            raise SampleError(f"{op!r} gave {type(sample).__name__}, but a sample is a dict.")
        return {
            name: value if type(value) in PLAIN else owned(as_array(value))
            for name, value in sample.items()
        }

    def add(self, sample: Sample | None) -> None:
        """None stands for one that was rejected."""
        self._count += 1
        if (sample := self.taken(sample, None)) is not None:
            self._samples.append(sample)
            self._nbytes += sum(map(_size, sample.values()))
        if self._count > _MOST_SAMPLES or self._nbytes > _MOST_BYTES:
            raise SampleError(
                f"it gave over {_MOST_SAMPLES:,} samples or 1 GiB, the most for one record. Does a "
                "step yield without end?"
            )

    def result(self) -> Sample | None:
        """None if all that it had were rejected."""
        return None if self._count and not self._samples else {SEVERAL: self._samples}


def _size(value: Any) -> int:
    return len(value) if isinstance(value, str | bytes | list) else int(getattr(value, "nbytes", 0))
